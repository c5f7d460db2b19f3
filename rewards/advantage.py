"""From scores to what GRPO pays. Everything is in the return's own units, so roles and rewards can be mixed."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

_DIGITS = 12  # differences of F1 scores carry rounding residue, and a tie must be exactly zero


def net_return(score: float, tokens: float, token_price: float) -> float:
    return score - token_price * tokens / 1000


def advantage(own: float, baseline: float) -> float:
    return round(own - baseline, _DIGITS)


def total(advantages: Iterable[float]) -> float:
    """Each was rounded, so their sum has fewer digits to trust."""
    return round(sum(advantages), _DIGITS - 3)


def leave_one_out(returns: Sequence[float]) -> list[float]:
    """Each return less the mean of the others."""
    if len(returns) < 2:
        return [0.0] * len(returns)
    return [advantage(own, (sum(returns) - own) / (len(returns) - 1)) for own in returns]


@dataclass(frozen=True, slots=True)
class Job:
    """What a sub-agent was sent to do. It is fixed at dispatch, so a baseline may depend on it."""

    role: str
    assignment: Hashable
    size: int


def cell_advantages(group: Sequence[Sequence[tuple[Job, float]]]) -> list[list[float]]:
    """Each sub-agent's return, less what the same job returned in the group's other episodes.

    A job that no other episode had is compared with the others of its role, in proportion to its size.
    """
    advantages = []
    for own, episode in enumerate(group):
        same_job, same_role = defaultdict(list), defaultdict(list)
        for job, value in (pair for other, pairs in enumerate(group) if other != own for pair in pairs):
            same_job[job].append(value)
            same_role[job.role].append(value / job.size)
        advantages.append([
            advantage(value, fmean(same_job.get(job) or [job.size * _mean(same_role[job.role])]))
            for job, value in episode
        ])  # fmt: skip
    return advantages


def state_value(searched: Sequence[float], stopped: Sequence[float], chance: float) -> float:
    """V = Q_stop + p·Δ, from the net returns of forks and the policy's chance p of searching.

    Less this, searching earns (1 - p)·Δ on average and stopping -p·Δ. A move with no chance needs no fork.
    """
    gain = _mean(searched) - _mean(stopped)
    return _mean(stopped) + chance * gain


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else 0.0
