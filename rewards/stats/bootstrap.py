"""Bootstrap intervals. Tasks that share rows or pages form a family, and are resampled together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 10_000
Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value and its 95% interval. A single family of tasks gives no interval."""

    mean: float
    low: float | None = None
    high: float | None = None

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}}" + ("" if self.low is None else f" [{self.low:{spec}}, {self.high:{spec}}]")

    @classmethod
    def of(cls, resampled: Floats) -> "Estimate":
        """From a statistic of the sample, followed by the same statistic of each resample."""
        if len(resampled) == 1:
            return cls(float(resampled[0]))
        low, high = np.percentile(resampled[1:], [2.5, 97.5])
        return cls(float(resampled[0]), float(low), float(high))


class Bootstrap:
    """Families are drawn across all strata at once, and each stratum is then given the same weight."""

    def __init__(self, families: Sequence[str], strata: Sequence[str] | None = None) -> None:
        self._family = np.unique(families, return_inverse=True)[1]
        self._stratum = np.unique(strata or [""] * len(families), return_inverse=True)[1]
        sizes = self._totals(np.ones(len(families)))
        counts = _resamples(len(sizes)) if (np.count_nonzero(sizes, axis=0) >= 2).all() else np.ones((1, len(sizes)))
        drawn = _product(counts, sizes)
        whole = drawn.all(axis=1)  # a resample that lost a stratum cannot be weighted
        self._counts, self._drawn = counts if whole.all() else counts[whole], drawn[whole]
        self.weights: Floats = 1 / (sizes.shape[1] * sizes.sum(axis=0)[self._stratum])
        """Each value's share of the mean."""

    def means(self, values: ArrayLike) -> Floats:
        """The weighted mean of the sample, and then of each resample."""
        means: Floats = (_product(self._counts, self._totals(values)) / self._drawn).mean(axis=1)
        return means

    def estimate(self, values: ArrayLike) -> Estimate:
        return Estimate.of(self.means(values))

    def _totals(self, values: ArrayLike) -> Floats:
        totals = np.zeros((self._family.max() + 1, self._stratum.max() + 1))
        np.add.at(totals, (self._family, self._stratum), np.asarray(values, dtype=float))
        return totals


def estimate(values: Mapping[str, float], families: Mapping[str, str]) -> Estimate:
    """The mean over tasks."""
    return Bootstrap([families[task] for task in values]).estimate(list(values.values()))


def paired_gain(before: Mapping[str, float], after: Mapping[str, float], families: Mapping[str, str]) -> Estimate:
    """The mean difference on the tasks that both sides have."""
    return estimate({task: after[task] - before[task] for task in sorted(before.keys() & after.keys())}, families)


@lru_cache(maxsize=2)
def _resamples(families: int) -> NDArray[np.uint8]:
    """How often each family is drawn: once in the sample itself, and then in each resample."""
    rng, counts = np.random.default_rng(0), np.ones((1 + RESAMPLES, families), dtype=np.uint8)
    for row in counts[1:]:
        row[:] = np.bincount(rng.integers(families, size=families), minlength=families)
    return counts


def _product(counts: NDArray[np.uint8] | Floats, totals: Floats) -> Floats:
    """In blocks, so that the counts are never all floats at once."""
    return np.concatenate([counts[at : at + 1000] @ totals for at in range(0, len(counts), 1000)])
