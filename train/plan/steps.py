"""The conversations in one step of training, from those of the mean episode."""

from collections.abc import Mapping
from dataclasses import replace
from math import sqrt

from rowcall.configs.schema import Config
from rowcall.rollout.episode import Role
from rowcall.train.plan.workload import ByRole, Conversations, pooled, total_tokens


def grpo_step(episode: ByRole, config: Config, distinct: float) -> tuple[ByRole, Conversations]:
    """The conversations that a step plays, and those that it trains on."""
    grpo, own = config.grpo, [role for role in episode if role.among(config.roles)]
    roots, whole = grpo.dispatch_tasks * bool(grpo.dispatch_groups), grpo.groups_per_step * grpo.group_size
    reused = 1 - distinct if grpo.reuse else 0
    # As in `rl/dispatch.py`, agents are drawn by their share of the table, over the root of what they cost.
    stakes = {role: 1 / max(1, episode[role].count) for role in own}
    costs = {
        role: episode[role].length if role is Role.FILLER else total_tokens(episode) * stakes[role] for role in own
    }
    offered = {role: roots * episode[role].count for role in own}
    drawn = _drawn({role: stakes[role] / sqrt(costs[role]) for role in own}, offered, grpo.dispatch_groups)
    sampled = {role: whole * episode[role].count + grpo.group_size * drawn[role] for role in own}
    # The embedded engine computes the samples of a group as one, for as long as they agree.
    computed = 1 if config.hardware.gpus else distinct + (1 - distinct) / grpo.group_size
    played = {role: (roots + whole * (1 - reused)) * size.count for role, size in episode.items()}
    played |= {role: roots * episode[role].count + computed * sampled[role] for role in own}
    for sender in (role for role in own if role is not Role.FILLER):
        for sent in (role for role in episode if role is Role.FILLER or (sender.leads and not role.leads)):
            played[sent] += grpo.group_size * drawn[sender] * stakes[sender] * episode[sent].count * (1 - reused)
    forks = 1 + 2 * grpo.forks * grpo.fork_share
    trained = trained_part({role: replace(episode[role], count=sampled[role] * distinct) for role in own}, config)
    return {role: replace(episode[role], count=count * forks) for role, count in played.items()}, trained


def trained_part(roles: ByRole, config: Config) -> Conversations:
    own = [roles[role] for role in roles if role.among(config.roles)]
    return pooled(own) if own else Conversations(0, 0, 0, 0, 0, 0)


def packed(step: Conversations, pack_tokens: int) -> Conversations:
    """A shared opening is forwarded once in each pass, and once more for each of the roles that a step has."""
    again = step.shared * min(1, (2 + step.count * step.fresh / pack_tokens) / max(1, step.count))
    return replace(step, shared=step.shared - again, read=step.read + again)


def _drawn(priorities: Mapping[Role, float], offered: Mapping[Role, float], groups: float) -> dict[Role, float]:
    """In proportion to their priorities, and none twice."""
    drawn = dict[Role, float]()
    for role in sorted(offered, key=priorities.__getitem__, reverse=True):
        rest = sum(priorities[other] * offered[other] for other in offered if other not in drawn)
        drawn[role] = offered[role] and offered[role] * min(1, priorities[role] * (groups - sum(drawn.values())) / rest)
    return drawn
