"""Advantages: how much better an agent did than the others of its group."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from statistics import fmean, pstdev

from rowcall.configs.code import is_code, load_code
from rowcall.configs.errors import InputError
from rowcall.rewards.returns import rounded
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rewards.write_log import identity
from rowcall.rollout.episode import Agent, Role

Estimator = Callable[[Sequence[float]], Sequence[float]]
"""From the returns of a group of two or more, to their advantages."""


def rloo(returns: Sequence[float]) -> list[float]:
    """Each return less the mean of the others. It keeps the return's units, so the gradient is unbiased."""
    return [own - (sum(returns) - own) / (len(returns) - 1) for own in returns]


def standardised(returns: Sequence[float]) -> list[float]:
    """The original GRPO's. Every group then weighs the same, however little is at stake in it."""
    mean, spread = fmean(returns), pstdev(returns)
    return [rounded(own - mean) / (spread + 1e-6) for own in returns]


def positive(returns: Sequence[float]) -> list[float]:
    """RLOO without its negative half: the better samples are imitated, as in reward-weighted regression.

    It is biased, and blind to rare losses. But with few samples a step, pushing a slip down also bends what was right.
    """
    return [max(0.0, advantage) for advantage in rloo(returns)]


def advantages(returns: Sequence[float], estimator: str) -> list[float]:
    if len(returns) < 2:
        return [0.0] * len(returns)
    shipped: dict[str, Estimator] = {"rloo": rloo, "standardised": standardised, "positive": positive}
    values = list(map(float, (load_code(estimator) if is_code(estimator) else shipped[estimator])(returns)))
    if len(values) != len(returns) or not all(map(isfinite, values)):
        raise InputError(f"grpo.advantage gave {values} for {len(returns)} returns, and must give a number for each")
    return list(map(rounded, values))


@dataclass(frozen=True, slots=True)
class Job:
    """What a sub-agent was sent to do. It is fixed at dispatch, so a baseline may depend on it."""

    role: str
    assignment: Hashable
    size: int

    @classmethod
    def of(cls, agent: Agent) -> "Job":
        sent = agent.assignment
        if agent.role is not Role.FILLER:
            return cls(agent.role, (sent.turn, normalise(sent.task)), size=1)
        cells = frozenset((identity(gap.row), normalise(column)) for gap in sent.gaps for column in gap.columns)
        return cls(agent.role, (sent.turn, cells), size=sent.cells)


def job_advantages(group: Sequence[Sequence[tuple[Job, float]]], estimator: str) -> list[list[float]]:
    """Each sub-agent's difference reward, against those of the same job in the group's other episodes.

    A job that no other episode had is compared with the others of its role, in proportion to its size.
    """

    def in_episode(own: int) -> Iterable[float]:
        same_job, same_role = defaultdict(list), defaultdict(list)
        for job, value in (pair for other, pairs in enumerate(group) if other != own for pair in pairs):
            same_job[job].append(value)
            same_role[job.role].append(value / job.size)
        per_size = {role: fmean(values) for role, values in same_role.items()}
        for job, value in group[own]:
            yield advantages([value, *(same_job.get(job) or [job.size * per_size.get(job.role, 0)])], estimator)[0]

    return [list(in_episode(own)) for own in range(len(group))]
