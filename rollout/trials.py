"""Playing many episodes at once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tqdm.auto import tqdm

from rowcall.configs.errors import OutageError
from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.rollout.agents.custom.toolbox import with_tool_schemas
from rowcall.rollout.agents.dispatcher import Guide, Policies
from rowcall.rollout.agents.retrieval import open_retrieval
from rowcall.rollout.concurrency import run_blocking, together
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.connect import connect_policies, serve_models
from rowcall.rollout.policies.trained import as_trained
from rowcall.rollout.scoring.grading import open_grader
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.journal import Journal
from rowcall.rollout.store.jsonl import write_jsonl

FREE_ON_RESUME = frozenset(
    {"sft", "grpo", "lora", "teacher", "rollout", "rewards", "validation", "mix", "tasks", "trials"}
)
MAX_OUTAGES_IN_A_ROW = 8
T = TypeVar("T")


@asynccontextmanager
async def open_environment(dataset: Dataset, config: Config) -> AsyncIterator[Environment]:
    opening = open_retrieval(config.agents, config.search, config.skills, lambda: dataset.corpus, config.out)
    async with open_grader(config.judge) as grader, opening as retrieval:
        yield Environment(retrieval, grader)


async def play_trials(
    trials: Sequence[tuple[Task, int]],
    policies_for: Callable[[Task], Policies],
    environment: Environment,
    config: Config,
    label: str,
    keep: Callable[[Episode], object] = id,
) -> list[Episode]:
    """`keep` gets each episode as it ends. Trials start in order, so those of one task share cached prefixes."""
    places = asyncio.Semaphore(config.concurrency)
    outages_in_a_row = 0

    async def play_one(task: Task, trial: int) -> Episode:
        nonlocal outages_in_a_row
        async with places:
            episode = await play(task, trial, policies_for(task), environment, config.seed)
        outages_in_a_row = outages_in_a_row + 1 if episode.outage and not episode.declined else 0
        if outages_in_a_row >= min(MAX_OUTAGES_IN_A_ROW, len(trials)):
            raise OutageError(episode.outage)
        keep(episode)
        progress.update()
        return episode

    with tqdm(total=len(trials), desc=label, unit="episode") as progress:
        return await together(play_one(*trial) for trial in trials)


def every_trial(tasks: Iterable[Task], trials: int) -> list[tuple[Task, int]]:
    return [(task, trial) for task in tasks for trial in range(trials)]


def play_scripted(
    policies_for: Callable[[Task], Policies],
    trials: Sequence[tuple[Task, int]],
    dataset: Dataset,
    config: Config,
    label: str,
) -> list[Episode]:
    async def run() -> list[Episode]:
        async with open_environment(dataset, config) as environment:
            return await play_trials(trials, policies_for, environment, config, label)

    return run_blocking(run())


def with_models(served: Config, dataset: Dataset, job: Callable[[Policies, Environment], Coroutine[Any, Any, T]]) -> T:
    """Run a job with the config's model and partner, which already have their URLs."""

    async def run() -> T:
        async with AsyncExitStack() as stack, open_environment(dataset, as_trained(served)) as environment:
            return await job(await connect_policies(served, stack), environment)

    return run_blocking(run())


def play_journaled(
    config: Config,
    trials: Sequence[tuple[Task, int]],
    dataset: Dataset,
    folder: Path,
    engines: Engines,
    label: str,
    guide: Guide | None = None,
    files: Sequence[Path] = (),
) -> list[Episode]:
    """Trials that the folder already holds are not played again, but outages are. `files` must not have changed."""
    config = with_tool_schemas(as_trained(run_folder.as_begun(config, folder)))
    with run_folder.locked(folder):
        run_folder.start_or_resume(folder, config, FREE_ON_RESUME, files)
        journal = Journal(folder / run_folder.EPISODES, Episode)
        done = {(episode.task_id, episode.trial) for episode in journal.records if episode.score}
        if left := [(task, trial) for task, trial in trials if (task.id, trial) not in done]:
            if config.search.engine == "corpus":
                dataset.corpus  # noqa: B018 - a missing one is refused before a model loads
            with_models(
                serve_models(config, engines),
                dataset,
                lambda policies, environment: play_trials(
                    left, lambda _: replace(policies, guide=guide), environment, config, label, journal.add
                ),
            )
        latest = {(episode.task_id, episode.trial): episode for episode in journal.records}
        episodes = [latest.pop((task.id, trial)) for task, trial in trials]
        write_jsonl(folder / run_folder.EPISODES, [*episodes, *latest.values()])
    if all(episode.outage for episode in episodes):
        raise OutageError(episodes[0].outage)
    return episodes
