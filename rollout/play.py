"""Playing an episode: from its question, or from where its record ends."""

import time
from dataclasses import dataclass, field
from random import Random

from rowcall.configs.errors import OutageError
from rowcall.models.client import on_one_replica
from rowcall.rewards.answers import answer_in
from rowcall.rollout.agents.crew import Crew, Team
from rowcall.rollout.agents.planner import PlannerDesk
from rowcall.rollout.agents.reader import Reader
from rowcall.rollout.agents.solver import SolverDesk
from rowcall.rollout.agents.tools import FillCells
from rowcall.rollout.episode import Agent, Episode, Role, Stop
from rowcall.rollout.scoring.grading import Grader
from rowcall.rollout.tasks import Task


@dataclass(frozen=True, slots=True)
class Arena:
    """What all of a job's episodes are played and scored with."""

    reader: Reader
    grader: Grader = field(default_factory=Grader)


async def play(task: Task, trial: int, team: Team, arena: Arena, seed: int) -> Episode:
    lead = Agent(0, Role.SOLVER if task.answers else Role.PLANNER, task.question)
    return await carry_on(Episode(task.id, trial, [lead], canary=task.canary), 0, task, team, arena, seed)


async def carry_on(episode: Episode, agent_id: int, task: Task, team: Team, arena: Arena, seed: int) -> Episode:
    """Let one agent go on from where its record ends, and score the outcome."""
    started = time.monotonic()
    crew = Crew(episode, team, arena.reader, Random(f"{seed} {task.id} {episode.trial}").getrandbits(60))
    try:
        with on_one_replica():
            episode.answer = await _run(crew, episode.agents[agent_id])
        episode.score = await arena.grader.score(task, crew.table.snapshot(), episode.answer)
    except OutageError as error:
        episode.outage = str(error)
        for agent in episode.agents:
            agent.stop = agent.stop or Stop.OUTAGE
    episode.key, episode.columns, episode.writes = crew.table.key, crew.table.columns, crew.table.writes
    episode.seconds = time.monotonic() - started
    return episode


async def _run(crew: Crew, agent: Agent) -> str:
    """Returns what a lead agent answered, or said last."""
    if agent.role is Role.SOLVER:
        await crew.run(agent, desk := SolverDesk(crew.reader))
        return desk.answer or _last_words(agent)
    if agent.role is Role.PLANNER:
        await crew.run(agent, PlannerDesk(crew))
        return _last_words(agent)
    await crew.send(agent)
    # A finder's rows are worth what fillers will make of them, and the frozen planner cannot send any.
    if rows := [list(row) for row, finders in crew.table.finders().items() if finders == {agent.id}]:
        await PlannerDesk(crew).use(FillCells(rows=list(rows)))
    return ""


def _last_words(agent: Agent) -> str:
    return answer_in(agent.turns[-1].reply.content) if agent.stop is Stop.DONE else ""
