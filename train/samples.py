"""From episodes to the rows that a trainer forwards: one for each agent's conversation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rowcall.configs.schema import Roles
from rowcall.models.chat import ChatFormat
from rowcall.rewards.advantage import episode_return, leave_one_out
from rowcall.rollout.episode import Agent, Episode
from rowcall.rollout.policies.tokens import in_tokens_of


@dataclass(frozen=True, slots=True)
class Sample:
    ids: NDArray[np.int64]
    trained: NDArray[np.bool_]
    logprobs: NDArray[np.float32]
    """The sampler's, where there was one."""
    advantage: float = 1.0


@dataclass(slots=True)
class Step:
    """Everything behind one optimizer step."""

    samples: list[Sample] = field(default_factory=list)
    tokens: int = 0
    """The loss's denominator. It includes tokens that were not forwarded because they have no advantage."""
    metrics: dict[str, float] = field(default_factory=dict)

    def add(self, sample: Sample) -> None:
        self.tokens += int(sample.trained.sum())
        if sample.advantage != 0 and sample.trained.any():
            self.samples.append(sample)


def trained_agents(episode: Episode, roles: Roles) -> list[Agent]:
    return [agent for agent in episode.agents if agent.turns and agent.role.among(roles)]


def to_sample(agent: Agent, advantage: float = 1.0, skip_mistakes: bool = False) -> Sample:
    ids = np.array(agent.ids(), dtype=np.int64)
    trained, logprobs = np.zeros(len(ids), dtype=np.bool_), np.zeros(len(ids), dtype=np.float32)
    end = 0
    for turn in agent.turns:
        start = end + len(turn.prompt_ids)
        end = start + len(turn.sampled_ids)
        trained[start:end] = turn.valid or not skip_mistakes
        logprobs[start:end] = turn.logprobs or 0.0
    return Sample(ids, trained, logprobs, advantage)


def sft_samples(episode: Episode, roles: Roles, chat: ChatFormat) -> list[Sample]:
    """A teacher's failed turns stay in the context, but are not imitated."""
    return [to_sample(in_tokens_of(chat, agent), skip_mistakes=True) for agent in trained_agents(episode, roles)]


def advantages(group: Sequence[Episode], token_price: float) -> list[tuple[Episode, float]]:
    """Episodes that met an outage are left out, and do not shift the others' baseline."""
    scored = [(episode, episode.score.item_f1) for episode in group if episode.score]
    returns = [episode_return(item_f1, episode.tokens, token_price) for episode, item_f1 in scored]
    return [(episode, advantage) for (episode, _), advantage in zip(scored, leave_one_out(returns), strict=True)]


def grpo_step(groups: Sequence[Sequence[Episode]], roles: Roles, token_price: float) -> Step:
    step = Step()
    for group in groups:
        for episode, advantage in advantages(group, token_price):
            for agent in trained_agents(episode, roles):
                step.add(to_sample(agent, advantage))
    return step
