"""Bootstrap intervals over tasks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

RESAMPLES = 10_000


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean and its 95% interval. A single family of tasks gives no interval."""

    mean: float
    low: float | None = None
    high: float | None = None


def estimate(values: Mapping[str, float], families: Mapping[str, str]) -> Estimate:
    """The mean over tasks. Tasks of one family share rows, so they are resampled together."""
    tasks = sorted(values)
    scores = np.array([values[task] for task in tasks])
    _, family_of = np.unique([families[task] for task in tasks], return_inverse=True)
    totals, sizes = np.bincount(family_of, weights=scores), np.bincount(family_of)
    if len(sizes) < 2:
        return Estimate(float(scores.mean()))
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sizes), size=len(sizes)) for _ in range(RESAMPLES))
    low, high = np.percentile([totals[draw].sum() / sizes[draw].sum() for draw in draws], [2.5, 97.5])
    return Estimate(float(scores.mean()), float(low), float(high))


def paired_gain(before: Mapping[str, float], after: Mapping[str, float], families: Mapping[str, str]) -> Estimate:
    """The mean difference on the tasks that both sides have."""
    return estimate({task: after[task] - before[task] for task in before.keys() & after.keys()}, families)
