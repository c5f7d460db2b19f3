"""A state's forks as they are kept for reading: what the agent did in each, without its token ids."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from rowcall.rollout.episode import Agent, Move, Turn
from rowcall.rollout.fork import State


@dataclass(frozen=True, slots=True)
class Continuation:
    move: Move
    value: float
    turns: list[Turn]


@dataclass(frozen=True, slots=True)
class Forks:
    task_id: str
    trial: int
    agent: int
    turn: int
    measure: str
    """What the values are."""
    continuations: list[Continuation]
    canary: str = ""
    episode: int | None = None
    """Its episode's place in a GRPO step's file, since a step may play one task twice."""
    version: Literal[1] = 1


def forks_of(state: State, measure: str, outcomes: Iterable[tuple[Move, Agent, float]]) -> Forks:
    continuations = [
        Continuation(
            move, value, [replace(t, prompt_ids=[], sampled_ids=[], logprobs=[]) for t in agent.turns[state.turn :]]
        )
        for move, agent, value in outcomes
    ]
    episode = state.episode
    return Forks(episode.task_id, episode.trial, state.agent, state.turn, measure, continuations, episode.canary)
