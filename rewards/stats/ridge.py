"""Ridge regression, with its penalty chosen on folds of whole families."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rowcall.rewards.stats.bootstrap import Floats

PENALTIES = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 1e4, 1e6)
FOLDS = 5


@dataclass(frozen=True, slots=True)
class Linear:
    intercept: float
    weights: list[float]

    def __call__(self, features: Floats) -> Floats:
        values: Floats = features @ np.array(self.weights) + self.intercept
        return values


def fit_ridge(features: Floats, targets: Floats, families: Sequence[str], emphasis: Floats | float = 1.0) -> Linear:
    """Features are standardised, and then multiplied by `emphasis`: less of it means a stronger penalty."""
    fold = np.unique(families, return_inverse=True)[1] % FOLDS
    errors = np.zeros(len(PENALTIES))
    for held_out in (fold == number for number in set(fold)) if fold.any() else ():
        fits = _path(features[~held_out], targets[~held_out], emphasis)
        errors += [((fit(features[held_out]) - targets[held_out]) ** 2).sum() for fit in fits]
    return _path(features, targets, emphasis)[len(errors) - 1 - int(errors[::-1].argmin())]  # ties go to the simplest


def _path(features: Floats, targets: Floats, emphasis: Floats | float) -> list[Linear]:
    centre, spread = features.mean(axis=0), features.std(axis=0)
    scale = emphasis * np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-9)
    left, strengths, right = np.linalg.svd((features - centre) * scale, full_matrices=False)
    along = left.T @ (targets - targets.mean())
    weights = (scale * (right.T @ (along * strengths / (strengths**2 + penalty))) for penalty in PENALTIES)
    return [Linear(float(targets.mean() - centre @ own), own.tolist()) for own in weights]
