"""Groups of whole episodes: one task played several times, with each agent's return and advantage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

from rowcall.configs.errors import OutageError
from rowcall.configs.schema import Config
from rowcall.configs.section import Roles
from rowcall.configs.training import GrpoConfig
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode
from rowcall.rollout.fork import choices
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.reuse import GroupTurns, Reusing
from rowcall.train.counterfactual import has_own_writes
from rowcall.train.gain.reward import ForkedTurn, fork_turn
from rowcall.train.returns import Credit, Objective, Return
from rowcall.train.rl.advantage import Job, advantages, job_advantages
from rowcall.train.samples import trained_agents


class Trained(NamedTuple):
    """Turns of one agent that share an advantage."""

    agent: Agent
    turns: set[int]
    advantage: float
    weight: float = 1.0
    """How many episodes' worth of them it stands for."""


@dataclass(frozen=True, slots=True)
class Rewarded:
    episode: Episode
    whole: Return | None = None
    """None after an outage."""
    shares: dict[int, float] = field(default_factory=dict)
    """Each sub-agent's difference reward. Empty where all get the episode's return."""
    forked: list[ForkedTurn] = field(default_factory=list)

    @property
    def sampled_tokens(self) -> int:
        return self.episode.sampled_tokens + sum(turn.sampled_tokens for turn in self.forked)


@dataclass(frozen=True, slots=True)
class Method:
    """What is trained, on what, and how."""

    roles: Roles
    objective: Objective
    grpo: GrpoConfig

    @classmethod
    def of(cls, config: Config) -> "Method":
        return cls(config.roles, Objective(config.rewards, config.grpo.token_price, config.grpo.grounded), config.grpo)


async def play_rewarded(
    task: Task,
    trial: int,
    policies: Policies,
    environment: Environment,
    method: Method,
    seed: int,
    group: GroupTurns | None = None,
) -> Rewarded:
    """Forks never reuse the `group`'s turns, because their repeats have to be independent."""
    sharing, grpo, roles = policies, method.grpo, method.roles
    if grpo.reuse and group is not None and roles == "planner":
        sharing = replace(policies, subagent=Reusing(policies.subagent, group))
    elif grpo.reuse and group is not None and roles == "subagent":
        sharing = replace(policies, planner=Reusing(policies.planner, group))
    episode = await play(task, trial, sharing, environment, seed)
    if episode.outage:
        return Rewarded(episode)
    rng, credit = Random(f"forks {seed} {trial}"), Credit(episode, task, environment, method.objective)
    trained = [state for state in choices(episode, task) if episode.agents[state.agent].role.among(roles)]
    states = [state for state in trained if rng.random() < grpo.fork_share]
    try:
        whole, subagents = await credit.whole(), episode.agents[1:] if roles != "planner" else []
        shares = await credit.shares(subagents, whole, policies, rng.getrandbits(60))
        forked = await together(
            fork_turn(state, shares.get(state.agent, whole.total), credit, policies, grpo.forks, rng.getrandbits(60))
            for state in states
        )
    except OutageError as error:
        episode.score, episode.outage = None, str(error)
        return Rewarded(episode)
    shared = grpo.credit == "shared" or not has_own_writes(episode, task)
    return Rewarded(episode, whole, {} if shared else shares, [turn for turn in forked if turn])


def trained_turns(group: Sequence[Rewarded], roles: Roles, estimator: str) -> Iterator[Trained]:
    """Outages are left out, and shift no baseline."""
    scored = [rewarded for rewarded in group if rewarded.whole]
    of_episodes = advantages([rewarded.whole.total for rewarded in group if rewarded.whole], estimator)
    jobs = [[(Job.of(own.episode.agents[id]), share) for id, share in own.shares.items()] for own in scored]
    for rewarded, shared, of_jobs in zip(scored, of_episodes, job_advantages(jobs, estimator), strict=True):
        own = dict(zip(rewarded.shares, of_jobs, strict=True)) if len(scored) > 1 else {}
        for agent in trained_agents(rewarded.episode, roles):
            forked = {turn.state.turn for turn in rewarded.forked if turn.state.agent == agent.id}
            agent.advantage = own.get(agent.id, shared)
            yield Trained(agent, set(range(len(agent.turns))) - forked, agent.advantage)
        for turn in rewarded.forked:
            weight = 1 / len(turn.takes)
            yield from (Trained(agent, {turn.state.turn}, advantage, weight) for agent, advantage in turn.takes)
