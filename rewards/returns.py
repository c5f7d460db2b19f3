"""Returns, and the value of a state. All are in the return's own units, so roles and rewards can be mixed."""

from collections.abc import Sequence
from statistics import fmean


def net_return(score: float, tokens: float, token_price: float) -> float:
    return score - token_price * tokens / 1000


def rounded(difference: float, digits: int = 12) -> float:
    """Differences of F1 scores carry rounding residue, and a tie must be exactly zero."""
    return round(difference, digits)


def state_value(searched: Sequence[float], stopped: Sequence[float], chance: float) -> float:
    """V = Q_stop + p·Δ, from the net returns of forks and the policy's chance p of searching.

    Less this, searching earns (1 - p)·Δ on average and stopping -p·Δ. A move with no chance needs no fork.
    """
    gain = _mean(searched) - _mean(stopped)
    return _mean(stopped) + chance * gain


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else 0.0
