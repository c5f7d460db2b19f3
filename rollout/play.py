"""Playing an episode: from its question, or from where its record ends."""

import hashlib
import json
import time
from dataclasses import dataclass, field
from random import Random

from rowcall.configs.errors import DeclinedError, OutageError
from rowcall.models.client import on_one_replica
from rowcall.rewards.scorer.answers import answer_in
from rowcall.rewards.write_log import TableLog, bare
from rowcall.rollout.agents.dispatcher import Dispatcher, Policies, new_agent
from rowcall.rollout.agents.planner import PlannerEnvironment
from rowcall.rollout.agents.react import ReactEnvironment
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.roles import roles_of
from rowcall.rollout.agents.tools import FillCells
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode, Result, Role, Stop
from rowcall.rollout.scoring.grading import Grader


@dataclass(frozen=True, slots=True)
class Environment:
    """What all of a job's episodes are played and scored with."""

    retrieval: RetrievalTools
    grader: Grader = field(default_factory=Grader)


async def play(task: Task, trial: int, policies: Policies, environment: Environment, seed: int) -> Episode:
    lead = new_agent(
        0, roles_of(environment.retrieval.limits, deep=bool(task.answers))[0], task.question, environment.retrieval
    )
    episode = Episode(task.id, trial, [lead], canary=task.canary, gold=gold_fingerprint(task))
    return await continue_episode(episode, 0, task, policies, environment, seed)


def gold_fingerprint(task: Task) -> str:
    """Of all that decides whether a cell or an answer is right."""
    rules = {name: (rule.metric, rule.preprocess, rule.criterion) for name, rule in task.rules.items()}
    content = json.dumps([task.key, task.gold.columns, task.gold.rows, rules, task.answers], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:16]


async def continue_episode(
    episode: Episode, agent_id: int, task: Task, policies: Policies, environment: Environment, seed: int
) -> Episode:
    """Let one agent go on from where its record ends, and score the outcome."""
    dispatcher = Dispatcher(
        episode, policies, environment.retrieval, Random(f"{seed} {task.id} {episode.trial}").getrandbits(60)
    )
    try:
        await conduct(episode, dispatcher, agent_id)
        if task.answers:
            episode.answer = answer_in(episode.answer)
        episode.score = await environment.grader.score(task, episode.table(), episode.answer)
    except OutageError as error:
        episode.outage, episode.declined = str(error), isinstance(error, DeclinedError)
        _cut_off(episode, Stop.OUTAGE)
    return episode


async def conduct(episode: Episode, dispatcher: Dispatcher, agent_id: int = 0) -> None:
    """Run an agent until it ends or the time is up, and put the table and the answer on record."""
    started = time.monotonic()
    try:
        with on_one_replica():
            async with dispatcher.budgets.time_limit() as limit:
                episode.answer = await _run(dispatcher, episode.agents[agent_id])
    except TimeoutError:
        if not limit.expired():
            raise
        _cut_off(episode, Stop.TIME)
        dispatcher.budgets.hit.add("seconds")
    finally:
        table = dispatcher.table
        episode.key, episode.columns, episode.constraints = table.key, table.columns, table.constraints
        episode.writes, episode.seconds = table.writes, time.monotonic() - started
        episode.replaced, episode.budgets_hit = dispatcher.replaced, tuple(sorted(dispatcher.budgets.hit))
    episode.answer = episode.answer or _best_candidate(table)


async def _run(dispatcher: Dispatcher, agent: Agent) -> str:
    """Returns what a lead agent answered, or said last."""
    if agent.role.leads:
        await dispatcher.run(
            agent,
            environment := PlannerEnvironment(dispatcher)
            if agent.role is Role.PLANNER
            else ReactEnvironment(dispatcher),
        )
        return environment.answer or (agent.turns[-1].reply.content if agent.stop is Stop.DONE else "")
    await dispatcher.send(agent)
    # A finder's rows are worth what fillers will make of them, and the frozen planner cannot send any.
    if rows := [list(row) for row, finders in dispatcher.table.finders().items() if finders == {agent.id}]:
        await PlannerEnvironment(dispatcher).use(FillCells(rows=list(rows)))
    return ""


def _best_candidate(table: TableLog) -> str:
    if not (table.constraints and (rows := table.rows(dropped_too=True))):
        return ""
    return " ".join(bare(table.label(max(rows, key=table.constraints_met))))


def _cut_off(episode: Episode, stop: Stop) -> None:
    for agent in episode.agents:
        if agent.stop is None and agent.turns and not agent.turns[-1].results:
            agent.turns[-1].results = [Result(f"Stopped: {stop}.") for _ in agent.turns[-1].reply.calls]
        agent.stop = agent.stop or stop
