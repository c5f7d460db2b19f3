"""An episode played for GRPO: with its sub-agents' credit, and some of its turns forked."""

from dataclasses import dataclass, field, replace
from random import Random

from rowcall.configs.errors import OutageError
from rowcall.configs.section import Roles
from rowcall.configs.training import GrpoConfig
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.fork import choices
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.reuse import GroupTurns, Reusing
from rowcall.train.credit import assign_credit
from rowcall.train.gain.reward import ForkedTurn, fork_turn


@dataclass(frozen=True, slots=True)
class Rewarded:
    episode: Episode
    forked: list[ForkedTurn] = field(default_factory=list)

    @property
    def sampled_tokens(self) -> int:
        return self.episode.sampled_tokens + sum(turn.sampled_tokens for turn in self.forked)


async def play_rewarded(
    task: Task,
    trial: int,
    policies: Policies,
    environment: Environment,
    grpo: GrpoConfig,
    roles: Roles,
    seed: int,
    group: GroupTurns | None = None,
) -> Rewarded:
    """Forks never reuse the `group`'s turns, because their repeats have to be independent."""
    sharing = policies
    if grpo.reuse and group is not None and roles == "planner":
        sharing = replace(policies, subagent=Reusing(policies.subagent, group))
    elif grpo.reuse and group is not None and roles == "subagent":
        sharing = replace(policies, planner=Reusing(policies.planner, group))
    episode = await play(task, trial, sharing, environment, seed)
    if episode.outage:
        return Rewarded(episode)
    rng = Random(f"forks {seed} {trial}")
    trained = [state for state in choices(episode, task) if episode.agents[state.agent].role.among(roles)]
    states = [state for state in trained if rng.random() < grpo.fork_share]
    try:
        if roles != "planner":
            await assign_credit(episode, episode.agents[1:], task, environment.grader)
        forked = await together(
            fork_turn(state, task, policies, environment, grpo, rng.getrandbits(60)) for state in states
        )
    except OutageError as error:
        episode.score, episode.outage = None, str(error)
        return Rewarded(episode)
    return Rewarded(episode, forked)
