"""What the page shows of one episode: its agents' turns, its table, and its forks and dispatch groups."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from statistics import fmean

from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode, Move, Turn
from rowcall.scripts.viewer.gold import by_rule, gold_of
from rowcall.scripts.viewer.records import Json, Stored
from rowcall.scripts.viewer.table import TableView
from rowcall.train.counterfactual import Counterfactuals, has_own_writes
from rowcall.train.gain.forks import Forks
from rowcall.train.rl import dispatch

_CREDIT_BUDGET = 250_000
"""Agents times writes, since each agent's credit costs a scoring of the table."""


def details(stored: Stored) -> Json:
    episode, (task, about_gold) = stored.episode, gold_of(stored)
    credits, reported = _credits(episode, task), defaultdict[int, int](int)
    for agent in (agent for agent in episode.agents[1:] if agent.turns):
        reported[agent.assignment.turn] = max(reported[agent.assignment.turn], agent.turns[-1].replied)
    return {
        "task": episode.task_id,
        "question": episode.agents[0].prompt,
        "answer": episode.answer,
        "accepted": task.answers if task else (),
        "score": episode.score and asdict(episode.score),
        "outage": episode.outage,
        "tokens": episode.tokens,
        "searches": episode.searches,
        "notices": [notice for notice in (about_gold, *_about_training(stored)) if notice],
        "ahead": stored.is_ahead,
        "agents": [_agent(agent, credits.get(agent.id), {} if agent.id else reported) for agent in episode.agents],
        "table": TableView(episode, task if task and not task.answers else None).as_json(),
        "forks": list(map(_forks, stored.forks)),
    }


def _about_training(stored: Stored) -> Iterator[str]:
    episode, groups = stored.episode, [record for record in stored.forks if record.measure == dispatch.MEASURE]
    turns = [*episode.turns(), *(turn for record in groups for own in record.continuations for turn in own.turns)]
    grouped = groups or any(agent.advantage is not None for agent in episode.agents)
    if stored.is_ahead:
        yield "The trainer has not taken this step, so nothing here has been trained on."
    elif grouped and not any(turn.training for turn in turns):
        yield "This step did not record which of its turns were trained on, so none is marked."


def _agent(agent: Agent, credit: float | None, reported: Mapping[int, int]) -> Json:
    """`reported` is when the last sub-agent that a turn sent had ended. Only then did the turn get its results."""
    assignment = agent.assignment
    return {
        "role": agent.role,
        "job": assignment.rows_named or assignment.task,
        "prompt": agent.opening,
        "stop": agent.stop,
        "credit": credit,
        "advantage": agent.advantage,
        "turns": [_turn(turn) | {"answered": reported.get(at, turn.replied)} for at, turn in enumerate(agent.turns)],
    }


def _turn(turn: Turn) -> Json:
    return {
        **asdict(turn.reply),
        "results": [{"text": result.text, "error": result.error} for result in turn.results],
        "training": turn.training and asdict(turn.training),
        **{name: getattr(turn, name) for name in ("began", "replied", "forced", "policy")},
    }


def _forks(record: Forks) -> Json:
    values = {move: [own.value for own in record.continuations if own.move is move] for move in Move}
    is_group = record.measure == dispatch.MEASURE
    has_gain = all(values.values()) and not is_group
    return {
        **{name: getattr(record, name) for name in ("agent", "turn", "measure")},
        "dispatch": is_group,
        "delta": fmean(values[Move.SEARCH]) - fmean(values[Move.STOP]) if has_gain else None,
        "continuations": [
            {"move": own.move, "value": own.value, "turns": list(map(_turn, own.turns))} for own in record.continuations
        ],
    }


def _credits(episode: Episode, task: Task | None) -> dict[int, float]:
    """What training stored, or else worked out now, by rule."""
    stored = {agent.id: agent.credit for agent in episode.agents if agent.credit is not None}
    affordable = len(episode.agents) * len(episode.writes) <= _CREDIT_BUDGET
    if stored or not (task and has_own_writes(episode, task) and affordable):
        return stored
    whole, tables = by_rule(task, episode.table()), Counterfactuals(episode)
    return {agent.id: whole - by_rule(task, tables.without(agent).episode.table()) for agent in episode.agents[1:]}
