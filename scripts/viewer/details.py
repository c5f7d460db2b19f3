"""What the page shows of one episode: its turns, its table against gold, its forks and its tokens."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.models.chat import load_chat_format
from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.score import score_matching
from rowcall.rewards.scorer.verdicts import Verdicts
from rowcall.rewards.write_log import REJECTION, Write
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode, Move, Turn
from rowcall.rollout.evaluation.blame import blame
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import read_jsonl
from rowcall.train.counterfactual import Counterfactuals
from rowcall.train.gain.forks import Forks
from rowcall.train.gain.reward import MEASURE

Json = dict[str, Any]
_CREDITED_AGENTS = 100  # each one costs a scoring of the table


def details(path: Path, episode: Episode) -> Json:
    task, forks = _task(_config(path), episode), list(_forks(path, episode))
    credits = _credits(episode, task)
    return {
        "task": episode.task_id,
        "question": episode.agents[0].prompt,
        "answer": episode.answer,
        "accepted": task.answers if task else (),
        "score": episode.score and asdict(episode.score),
        "outage": episode.outage,
        "tokens": episode.tokens,
        "searches": episode.searches,
        "agents": [_agent(agent, credits.get(agent.id)) for agent in episode.agents],
        "table": _table(episode, task if task and not task.answers else None),
        "forks": [_fork(record) for record in forks],
    }


def tokens(path: Path, episode: Episode) -> list[list[tuple[str, str]]]:
    """For each agent, runs of text that it `read`, `sampled` without being trained on, or was `trained` on."""
    config, stage = _config(path), path.parent.parent.name if path.parent.name == "episodes" else path.parent.name
    if config is None:
        raise InputError(f"{path} has no {run_folder.CONFIG} beside it to name its model")
    forked = {(record.agent, record.turn) for record in _forks(path, episode) if record.measure == MEASURE}

    def runs(agent: Agent) -> Iterator[tuple[str, str]]:
        own = agent.role.among(config.roles)
        model = config.model if own or stage == "sft" else config.partner or config.model
        if model.api != "tokens":
            return
        chat = load_chat_format(model.name, model.thinking)
        for first, conversation in agent.conversations():
            retold = stage == "sft" or not all(turn.sampled_ids for turn in conversation.turns)
            for number, turn in enumerate((in_tokens_of(chat, conversation) if retold else conversation).turns, first):
                has_advantage = (agent.advantage or (agent.id, number) in forked) and not turn.forced
                trained = own and {"sft": turn.valid, "grpo": has_advantage}.get(stage)
                yield "read", str(chat.tokenizer.decode(turn.prompt_ids))
                yield "trained" if trained else "sampled", str(chat.tokenizer.decode(turn.sampled_ids))

    return [list(runs(agent)) for agent in episode.agents]


def _agent(agent: Agent, credit: float | None) -> Json:
    assignment = agent.assignment
    return {
        "role": agent.role,
        "job": " | ".join(assignment.row) or assignment.task,
        "prompt": agent.opening,
        "stop": agent.stop,
        "credit": credit,
        "advantage": agent.advantage,
        "turns": list(map(_turn, agent.turns)),
    }


def _turn(turn: Turn) -> Json:
    return {
        **asdict(turn.reply),
        "results": [{"text": result.text, "error": result.error} for result in turn.results],
        **{name: getattr(turn, name) for name in ("began", "replied", "forced", "policy")},
    }


def _fork(record: Forks) -> Json:
    values = {move: [own.value for own in record.continuations if own.move is move] for move in Move}
    return {
        **{name: getattr(record, name) for name in ("agent", "turn", "measure")},
        "delta": fmean(values[Move.SEARCH]) - fmean(values[Move.STOP]) if all(values.values()) else None,
        "continuations": [
            {"move": own.move, "value": own.value, "turns": list(map(_turn, own.turns))} for own in record.continuations
        ],
    }


def _table(episode: Episode, task: Task | None) -> Json:
    """Each cell has every write that it got, so the page can show the table as it was at any moment."""
    log, table = episode.log(), episode.table()
    matching = task and task.matcher.match(table, Verdicts())
    gold_names = task.gold.only(task.key).rows if task else ()
    misses = {(m.row, m.column): m.cause for m in blame(episode, task, matching)} if task and matching else {}
    pairs = {pair.answer: pair for pair in matching.pairs} if matching else {}
    gold_place = {table.columns[own]: at for at, own in enumerate(matching.columns)} if matching else {}

    def cell(number: int | None, key: tuple[str, ...], column: str, typed: str | None = None) -> Json:
        writes = [_write(episode, write) for write in log.writes_to(key, column)]
        writes += [{"value": typed, "agent": 0, "time": 0}] if typed else []
        pair, at = pairs.get(number) if number is not None else None, gold_place.get(column)
        if task and pair and at is not None:
            for write in writes:
                write["right"] = task.matcher.is_right(pair.gold, at, write["value"])
            cause = misses.get((gold_names[pair.gold], task.gold.columns[at]))
            return {"writes": writes, "gold": task.gold.rows[pair.gold][at], "blame": cause}
        judged = task and number is not None and column not in log.constraints
        surplus = {"blame": "not a gold row" if matching and matching.columns else "wrong columns"} if judged else {}
        return {"writes": [write | {"right": False} if judged else write for write in writes], **surplus}

    kept = {key: number for number, key in enumerate(log.rows())}
    rows = [
        {
            "cells": [cell(kept.get(key), key, column) for column in log.columns],
            "dropped": key not in kept
            and (getattr(log.behind(key, REJECTION), "value", "") or "it fails a constraint"),
        }
        for key in log.rows(dropped_too=True)
    ] or [
        {"cells": [cell(number, (), *own) for own in zip(table.columns, row, strict=True)]}
        for number, row in enumerate(table.rows)
    ]
    found = {pair.gold for pair in pairs.values()}
    missing = [row for number, row in enumerate(task.gold.rows) if number not in found] if task else []
    return {
        "columns": log.columns or table.columns,
        "rows": rows,
        "missing": missing,
        "gold": task and task.gold.columns,
    }


def _write(episode: Episode, write: Write) -> Json:
    turns = episode.agents[write.agent].turns
    passages = [text for page, text in evidence(turns[: write.turn]) if page == write.source]
    passage = max(passages, key=lambda text: supports(text, write.value), default="")
    own = {name: getattr(write, name) for name in ("value", "agent", "turn", "source", "offer")}
    return own | {"time": turns[write.turn].replied, "passage": passage}


def _credits(episode: Episode, task: Task | None) -> dict[int, float]:
    """What training stored, or else worked out now, by rule."""
    stored = {agent.id: agent.credit for agent in episode.agents if agent.credit is not None}
    if stored or not (task and episode.columns) or task.answers or len(episode.agents) > _CREDITED_AGENTS:
        return stored
    tables = Counterfactuals(episode)
    whole, *without = (
        score_matching(task.matcher.match(table, Verdicts())).item_f1
        for table in (episode.table(), *(tables.without(agent).episode.table() for agent in episode.agents[1:]))
    )
    return {number: whole - score for number, score in enumerate(without, start=1)}


def _forks(path: Path, episode: Episode) -> Iterator[Forks]:
    file = (
        path.parent.with_name("forks") / path.name if path.parent.name == "episodes" else path.with_name("forks.jsonl")
    )
    records = read_jsonl(file, Forks) if file.is_file() else ()
    return (record for record in records if (record.task_id, record.trial) == (episode.task_id, episode.trial))


def _task(config: Config | None, episode: Episode) -> Task | None:
    dataset = config and _dataset(config.data)
    return dataset.tasks.get(episode.task_id) if dataset else None


def _config(path: Path) -> Config | None:
    files = (folder / run_folder.CONFIG for folder in path.parents[:2])
    return next((_config_as_of(file, file.stat().st_mtime_ns) for file in files if file.is_file()), None)


@lru_cache(maxsize=64)
def _config_as_of(file: Path, _modified: int) -> Config:
    return load_config(file)


@lru_cache(maxsize=4)
def _dataset(folder: Path) -> Dataset | None:
    """A run may be read far from its data. It is then shown without gold."""
    try:
        return Dataset(folder)
    except InputError:
        return None
