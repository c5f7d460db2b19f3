"""From episodes to the rows that a trainer forwards: one for each agent's conversation."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rowcall.configs.section import Roles
from rowcall.models.chat import ChatFormat
from rowcall.rollout.episode import Agent, Episode
from rowcall.rollout.policies.tokens import in_tokens_of


@dataclass(frozen=True, slots=True)
class Sample:
    ids: NDArray[np.int64]
    trained: NDArray[np.bool_]
    logprobs: NDArray[np.float32]
    """The sampler's, where there was one."""
    advantage: float = 1.0
    sampler: str = ""
    weight: float = 1.0
    """How many episodes' worth it stands for. The advantage includes this already."""


@dataclass(slots=True)
class Step:
    """Everything behind one optimizer step."""

    samples: list[Sample]
    tokens: int
    """Those trained on, and those that were not forwarded because they have no advantage."""
    metrics: dict[str, float] = field(default_factory=dict)
    denominator: float | None = None
    """What the loss is divided by, if not the tokens."""


def largest_pass(context: int, pack_tokens: int) -> list[Sample]:
    """Conversations of the longest length that fill a pass, share nothing, and add no gradient."""
    whole, rest = divmod(max(context, pack_tokens), context)
    return [
        Sample(np.full(size, token), np.arange(size) == 1, np.zeros(size, np.float32), advantage=0.0, weight=0.0)
        for token, size in enumerate([context] * whole + [rest] * (rest > 1))
    ]


def trained_agents(episode: Episode, roles: Roles) -> list[Agent]:
    return [agent for agent in episode.agents if agent.turns and agent.role.among(roles)]


def to_sample(agent: Agent, turns: Collection[int] | None = None, advantage: float = 1.0) -> Sample:
    """The conversation up to the last of the turns to train on, which by default are all."""
    wanted = range(len(agent.turns)) if turns is None else turns
    ids = np.array(agent.ids(), dtype=np.int64)
    trained, logprobs = np.zeros(len(ids), dtype=np.bool_), np.zeros(len(ids), dtype=np.float32)
    end = 0
    for number, turn in enumerate(agent.turns[: max(wanted) + 1]):
        start = end + len(turn.prompt_ids)
        end = start + len(turn.sampled_ids)
        trained[start:end] = number in wanted and not turn.forced
        logprobs[start:end] = turn.logprobs or 0.0
    return Sample(ids[:end], trained[:end], logprobs[:end], advantage, agent.turns[-1].policy)


def by_conversation(agent: Agent, turns: Collection[int]) -> Iterator[tuple[Agent, set[int]]]:
    """The conversations that hold some of an agent's turns, and those turns' numbers in each."""
    for first, conversation in agent.conversations():
        if own := {number - first for number in turns if 0 <= number - first < len(conversation.turns)}:
            yield conversation, own


def sft_samples(episode: Episode, roles: Roles, chat: ChatFormat) -> list[Sample]:
    """A teacher's failed turns stay in the context, but are not imitated."""
    return [
        to_sample(in_tokens_of(chat, conversation), turns)
        for agent in trained_agents(episode, roles)
        for conversation, turns in by_conversation(agent, [n for n, turn in enumerate(agent.turns) if turn.valid])
    ]
