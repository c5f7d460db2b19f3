"""Groups that start at one agent's dispatch, so that the rest of its episode is not paid for again.

A task is played once. Some of its agents are then drawn, and each plays its job several more times in that episode.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import exp, floor, sqrt
from random import Random

from rowcall.configs.errors import OutageError
from rowcall.configs.section import Roles
from rowcall.configs.training import GrpoConfig
from rowcall.rewards.write_log import identity
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import together
from rowcall.rollout.episode import Agent, Episode, Move, Role
from rowcall.rollout.fork import State
from rowcall.rollout.play import continue_episode, play
from rowcall.rollout.policies.reuse import GroupTurns, Reusing
from rowcall.train.counterfactual import Counterfactual, Counterfactuals, has_own_writes
from rowcall.train.gain.forks import Forks, forks_of
from rowcall.train.returns import Credit
from rowcall.train.rl.advantage import advantages
from rowcall.train.rl.groups import Trained
from rowcall.train.samples import trained_agents

MEASURE = "return from dispatch"
_EVEN_SHARE = 0.1
"""Of the draws, so that every agent has a chance and no weight is huge."""
_LEAST_SHORTFALL = 0.15
"""An agent that made no mistake this time may still make one."""


@dataclass(frozen=True, slots=True)
class Dispatch:
    root: Credit
    agent: Agent
    priority: float


@dataclass(frozen=True, slots=True)
class DispatchGroup:
    dispatch: Dispatch
    members: list[tuple[Agent, float]]
    """The agent as it played each time, and the return that followed. Outages are left out."""
    sampled_tokens: int

    def trained(self, weight: float, estimator: str) -> Iterator[Trained]:
        values = advantages([value for _, value in self.members], estimator)
        for (agent, _), advantage in zip(self.members, values, strict=True):
            yield Trained(agent, set(range(len(agent.turns))), advantage, weight)

    def record(self) -> Forks:
        outcomes = [(own.move(own.turns[0]) if own.turns else Move.STOP, own, value) for own, value in self.members]
        return forks_of(State(self.dispatch.root.episode, self.dispatch.agent.id, 0), MEASURE, outcomes)


async def dispatches(root: Credit, roles: Roles) -> list[Dispatch]:
    """A priority guesses at the spread of a group's returns for each unit of its cost, as in Neyman allocation."""
    episode, task = root.episode, root.task
    assert episode.score is not None
    stakes = {0: (1.0, 1 - episode.score.item_f1)}
    if has_own_writes(episode, task):
        stakes |= await _subagents_stakes(root)

    def priority(agent: Agent) -> float:
        share, shortfall = stakes[agent.id]
        differs = 1 - exp(min(0.0, sum(sum(turn.logprobs) for turn in agent.turns)))
        cost = agent.tokens if agent.role is Role.FILLER else episode.tokens * share
        return share * sqrt(differs * max(shortfall, _LEAST_SHORTFALL) / max(cost, 1))

    return [Dispatch(root, agent, priority(agent)) for agent in trained_agents(episode, roles) if agent.id in stakes]


def chances(priorities: Sequence[float], count: int) -> list[float]:
    """Each one's chance of being among `count` that are drawn: in proportion to its priority, and at most 1."""
    even = _EVEN_SHARE * sum(priorities) / len(priorities) if any(priorities) else 1.0
    sizes = [priority + even for priority in priorities]
    left, total = count, sum(sizes)
    for size in sorted(sizes, reverse=True):
        if size * left < total:
            return [min(1.0, size * left / total) for size in sizes]
        left, total = left - 1, total - size
    return [1.0] * len(sizes)


def draw(offered: Sequence[Dispatch], count: int, rng: Random) -> list[tuple[Dispatch, float]]:
    """By systematic sampling. Each comes with 1 / its chance as a weight, so priorities change only the noise."""
    own = chances([dispatch.priority for dispatch in offered], count)
    ends = list(accumulate(own, initial=rng.random()))
    return [(offered[at], 1 / own[at]) for at in range(len(offered)) if floor(ends[at + 1]) > floor(ends[at])]


async def play_group(
    dispatch: Dispatch, policies: Policies, grpo: GrpoConfig, seed: int, turns: GroupTurns
) -> DispatchGroup:
    """Those whom the agent sends, or causes to be sent, are not trained. They take their `turns` from the episode or
    from another member, where those had the same state."""
    root, agent = dispatch.root, dispatch.agent
    rest = None if agent.role.leads else Counterfactuals(root.episode).without(agent)

    async def member(number: int) -> tuple[Agent, float, int] | None:
        shared = Reusing(policies.subagent, turns, but=agent.role) if grpo.reuse else policies.subagent
        try:
            episode, own, before = await _play_again(root, rest, replace(policies, subagent=shared), seed, number)
            if episode.outage:
                return None
            return episode.agents[own], (await root.fork(episode).whole()).total, episode.sampled_tokens - before
        except OutageError:
            return None

    members = [own for own in await together(map(member, range(grpo.group_size))) if own]
    return DispatchGroup(dispatch, [(own, value) for own, value, _ in members], sum(tokens for *_, tokens in members))


async def _play_again(
    root: Credit, rest: Counterfactual | None, policies: Policies, seed: int, number: int
) -> tuple[Episode, int, int]:
    """The episode, the agent's number in it, and the sampled tokens that it started with. A lead has no `rest`."""
    own_seed = hash((seed, number))
    if rest is None:
        return await play(root.task, number, policies, root.environment, own_seed), 0, 0
    episode, own = await rest.played_out(policies, root.environment.retrieval, seed)
    before, episode.agents[own].stop = episode.sampled_tokens, None
    return await continue_episode(episode, own, root.task, policies, root.environment, own_seed), own, before


async def _subagents_stakes(root: Credit) -> dict[int, tuple[float, float]]:
    """The share of the table that each one decides, and how much of that share it lost."""
    episode = root.episode
    assert episode.score is not None
    matching, rows = await root.environment.grader.match(root.task, episode.table()), episode.log().rows()
    right = {identity(rows[pair.answer]): pair.right for pair in matching.pairs}
    finders = sum(agent.role is Role.FINDER for agent in episode.agents)
    stakes = {}
    for agent in episode.agents[1:]:
        gaps = [(gap, right[identity(gap.row)]) for gap in agent.assignment.gaps if identity(gap.row) in right]
        if agent.role is Role.FINDER and matching.columns:
            stakes[agent.id] = 1 / finders, 1 - episode.score.column_f1
        elif gaps:
            assigned = sum(len(gap.columns) for gap, _ in gaps)
            wrong = sum(min(len(gap.columns), cells.count(False)) for gap, cells in gaps)
            stakes[agent.id] = assigned / len(matching.columns) / len(rows), wrong / assigned
        else:  # nothing can be right in a false row, or under the wrong columns
            stakes[agent.id] = 0.0, 0.0
    return stakes
