"""From episodes to the rows that a trainer forwards: one for each agent's conversation."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from rowcall.configs.section import Roles
from rowcall.configs.training import GrpoConfig
from rowcall.models.chat import ChatFormat
from rowcall.rewards.advantage import total
from rowcall.rollout.episode import Agent, Episode
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.train.credit import agent_advantages
from rowcall.train.rl.groups import Rewarded


@dataclass(frozen=True, slots=True)
class Sample:
    ids: NDArray[np.int64]
    trained: NDArray[np.bool_]
    logprobs: NDArray[np.float32]
    """The sampler's, where there was one."""
    advantage: float = 1.0
    sampler: str = ""


@dataclass(slots=True)
class Step:
    """Everything behind one optimizer step."""

    samples: list[Sample]
    tokens: int
    """The loss's denominator. It includes tokens that were not forwarded because they have no advantage."""
    metrics: dict[str, float] = field(default_factory=dict)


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


def paid_turns(group: Sequence[Rewarded], roles: Roles, grpo: GrpoConfig) -> Iterator[tuple[Agent, set[int], float]]:
    """Conversations, with turns of each that share an advantage. Outages are left out, and shift no baseline."""
    scored = [rewarded for rewarded in group if rewarded.episode.score]
    advantages = agent_advantages([rewarded.episode for rewarded in scored], grpo, subagents=roles != "planner")
    for rewarded, by_agent in zip(scored, advantages, strict=True):
        for agent in trained_agents(rewarded.episode, roles):
            forked = {turn.state.turn for turn in rewarded.forked if turn.state.agent == agent.id}
            agent.advantage = by_agent[agent.id]
            yield agent, set(range(len(agent.turns))) - forked, by_agent[agent.id]
        for turn in rewarded.forked:
            yield from ((agent, {turn.state.turn}, advantage) for agent, advantage in turn.paid)


def net_of_copies(samples: Iterable[Sample]) -> list[Sample]:
    """Copies of a conversation become one, with the sum of their advantages.

    A group's advantages add up to nothing, so what all of its episodes did alike is not forwarded at all.
    """
    copies = defaultdict(list)
    for sample in samples:
        copies[sample.sampler, sample.ids.tobytes(), sample.trained.tobytes()].append(sample)
    netted = (replace(own[0], advantage=total(copy.advantage for copy in own)) for own in copies.values())
    return [sample for sample in netted if sample.advantage]


def grpo_step(groups: Sequence[Sequence[Rewarded]], roles: Roles, grpo: GrpoConfig) -> Step:
    by_group = [net_of_copies(_paid_samples(group, roles, grpo)) for group in groups]
    episodes = [rewarded.episode for group in groups for rewarded in group if rewarded.episode.score]
    turns = [turn for episode in episodes for agent in trained_agents(episode, roles) for turn in agent.turns]
    tokens, tied = sum(len(turn.sampled_ids) for turn in turns), fmean(not samples for samples in by_group)
    return Step(list(chain.from_iterable(by_group)), tokens, {"tied_groups": tied})


def _paid_samples(group: Sequence[Rewarded], roles: Roles, grpo: GrpoConfig) -> Iterator[Sample]:
    for agent, numbers, advantage in paid_turns(group, roles, grpo):
        for conversation, own in by_conversation(agent, numbers):
            if advantage and not all(conversation.turns[number].forced for number in own):
                yield to_sample(conversation, own, advantage)
