"""From groups to the samples of one GRPO step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean

from rowcall.configs.section import Roles
from rowcall.configs.training import GrpoConfig
from rowcall.rewards.advantage import total
from rowcall.rollout.episode import Agent
from rowcall.train.credit import agent_advantages
from rowcall.train.rl.groups import Rewarded
from rowcall.train.samples import Sample, Step, by_conversation, to_sample, trained_agents


def turn_advantages(
    group: Sequence[Rewarded], roles: Roles, grpo: GrpoConfig
) -> Iterator[tuple[Agent, set[int], float]]:
    """Conversations, with turns of each that share an advantage. Outages are left out, and shift no baseline."""
    scored = [rewarded for rewarded in group if rewarded.episode.score]
    advantages = agent_advantages([rewarded.episode for rewarded in scored], grpo, subagents=roles != "planner")
    for rewarded, by_agent in zip(scored, advantages, strict=True):
        for agent in trained_agents(rewarded.episode, roles):
            forked = {turn.state.turn for turn in rewarded.forked if turn.state.agent == agent.id}
            agent.advantage = by_agent[agent.id]
            yield agent, set(range(len(agent.turns))) - forked, by_agent[agent.id]
        for turn in rewarded.forked:
            yield from ((agent, {turn.state.turn}, advantage) for agent, advantage in turn.advantages)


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
    by_group = [net_of_copies(_samples_with_advantage(group, roles, grpo)) for group in groups]
    episodes = [rewarded.episode for group in groups for rewarded in group if rewarded.episode.score]
    turns = [turn for episode in episodes for agent in trained_agents(episode, roles) for turn in agent.turns]
    tokens, tied = sum(len(turn.sampled_ids) for turn in turns), fmean(not samples for samples in by_group)
    return Step(list(chain.from_iterable(by_group)), tokens, {"tied_groups": tied})


def _samples_with_advantage(group: Sequence[Rewarded], roles: Roles, grpo: GrpoConfig) -> Iterator[Sample]:
    for agent, numbers, advantage in turn_advantages(group, roles, grpo):
        for conversation, own in by_conversation(agent, numbers):
            if advantage and not all(conversation.turns[number].forced for number in own):
                yield to_sample(conversation, own, advantage)
