"""From scores to what GRPO pays."""

from collections.abc import Sequence
from statistics import fmean


def episode_return(item_f1: float, tokens: int, token_price: float) -> float:
    return item_f1 - token_price * tokens / 1000


def leave_one_out(returns: Sequence[float]) -> list[float]:
    """Each return less the mean of the others, in the return's own units.

    Averaging the differences, and not the returns, makes a tie exactly zero.
    """
    if len(returns) < 2:
        return [0.0] * len(returns)
    return [fmean(own - other for j, other in enumerate(returns) if j != i) for i, own in enumerate(returns)]
