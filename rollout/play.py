"""Playing episodes: one, or many at once."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from random import Random

from tqdm.auto import tqdm

from rowcall.configs.errors import OutageError
from rowcall.configs.schema import AgentsConfig, Config
from rowcall.models.engine.process import Engines
from rowcall.rollout.agents.loop import together
from rowcall.rollout.agents.planner import PlannerDesk, Team
from rowcall.rollout.corpus import Corpus
from rowcall.rollout.episode import Episode, Stop
from rowcall.rollout.policies.connect import connect_team, serve_players
from rowcall.rollout.tasks import Task

MAX_OUTAGES_IN_A_ROW = 8


async def play(task: Task, trial: int, team: Team, corpus: Corpus, config: AgentsConfig, seed: int) -> Episode:
    started = time.monotonic()
    desk = PlannerDesk(task.question, team, corpus, config, Random(f"{seed} {task.id} {trial}").getrandbits(60))
    episode = Episode(task.id, trial, desk.agents)
    try:
        await desk.run()
        episode.score = task.score(desk.table.snapshot())
    except OutageError as error:
        episode.outage = str(error)
        for agent in episode.agents:
            agent.stop = agent.stop or Stop.OUTAGE
    episode.key, episode.columns, episode.writes = desk.table.key, desk.table.columns, desk.table.writes
    episode.seconds = time.monotonic() - started
    return episode


async def play_all(
    tasks: Sequence[Task], trials: int, team_for: Callable[[Task], Team], corpus: Corpus, config: Config, label: str
) -> list[Episode]:
    """Every trial of every task, in order. A task's trials start together, so they share cached prefixes."""
    places = asyncio.Semaphore(config.concurrency)
    outages_in_a_row = 0

    async def play_one(task: Task, trial: int) -> Episode:
        nonlocal outages_in_a_row
        async with places:
            episode = await play(task, trial, team_for(task), corpus, config.agents, config.seed)
        outages_in_a_row = outages_in_a_row + 1 if episode.outage else 0
        if outages_in_a_row >= min(MAX_OUTAGES_IN_A_ROW, len(tasks) * trials):
            raise OutageError(episode.outage)
        progress.update()
        return episode

    with tqdm(total=len(tasks) * trials, desc=label, unit="episode") as progress:
        return await together(play_one(task, trial) for task in tasks for trial in range(trials))


def play_models(
    tasks: Sequence[Task], trials: int, corpus: Corpus, config: Config, engines: Engines, label: str
) -> list[Episode]:
    """`play_all` with the config's model and partner."""
    served = serve_players(config, engines)

    async def run() -> list[Episode]:
        async with AsyncExitStack() as stack:
            team = await connect_team(served, stack)
            return await play_all(tasks, trials, lambda _: team, corpus, config, label)

    return asyncio.run(run())
