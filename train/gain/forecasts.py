"""The forecasts that `gain report` compares: the given one, its calibration, and what needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rowcall.rewards.stats.bootstrap import Floats
from rowcall.rewards.stats.ridge import fit_ridge
from rowcall.rollout.gate.records import Baseline, Input, Prediction
from rowcall.rollout.gate.units import Units

_MOST_PENDING = 12


@dataclass(frozen=True, slots=True)
class Forecast:
    gain: Floats
    extra_tokens: Floats | float
    probabilities: tuple[Floats, Floats] | None = None
    """Of THINK and of SEARCH."""
    tokens: Floats | float = 0.0
    """What making it cost."""
    failed: Floats | float = 0.0
    """1 where the baseline stands in for it. A policy then does not search."""


def given(predictions: Sequence[Prediction], baseline: Baseline) -> Forecast:
    priors = baseline.probability_priors
    fallback = Prediction("", "ok", baseline.constant_effect, 0, priors["THINK"], priors["SEARCH"])
    usable = [prediction if prediction.status == "ok" else fallback for prediction in predictions]
    think, search = np.array([(p.p_reuse_correct, p.p_new_correct) for p in usable], dtype=float).T
    return Forecast(
        gain=np.array([prediction.delta for prediction in usable]),
        extra_tokens=np.array(
            [baseline.mean_extra_tokens if p.extra_tokens is None else p.extra_tokens for p in usable]
        ),
        probabilities=None if np.isnan(think).any() else (think, search),
        tokens=np.array([prediction.inference_API_tokens for prediction in predictions], dtype=float),
        failed=np.array([prediction.status != "ok" for prediction in predictions], dtype=float),
    )


def global_prior(baseline: Baseline, units: int) -> Forecast:
    think, search = (np.full(units, baseline.probability_priors[arm]) for arm in ("THINK", "SEARCH"))
    return Forecast(np.full(units, baseline.constant_effect), baseline.mean_extra_tokens or 0.0, (think, search))


def stratum_means(development: Units, test: Units) -> Forecast:
    strata, gains = np.array(development.strata), development.gains
    values = np.array([gains.think.mean, gains.search.mean, gains.extra_tokens])
    means = {stratum: values[:, strata == stratum].mean(axis=1) for stratum in set(development.strata)}
    think, search, tokens = np.array([means.get(stratum, values.mean(axis=1)) for stratum in test.strata]).T
    return Forecast(search - think, tokens, (think, search))


def pending_cells(development: Units, seen: Sequence[Input], unseen: Sequence[Input]) -> Forecast:
    """Any function of the number of pending cells, and of nothing else."""

    def counts(states: Sequence[Input]) -> Floats:
        pending = np.array([state.features["pending"] for state in states])[:, None]
        return np.hstack([np.log1p(pending), np.minimum(pending, _MOST_PENDING) == np.arange(_MOST_PENDING + 1)])

    targets = development.gains.gain, development.gains.extra_tokens
    gain, tokens = (fit_ridge(counts(seen), target, development.families)(counts(unseen)) for target in targets)
    return Forecast(np.clip(gain, -1, 1), tokens)


def calibrated(development: Units, seen: Forecast, raw: Forecast) -> Forecast:
    """An affine ridge map from both raw probabilities to each arm, fitted on the development states."""
    assert seen.probabilities and raw.probabilities
    known, unknown = np.column_stack(seen.probabilities), np.column_stack(raw.probabilities)
    arms = development.gains.think, development.gains.search
    think, search = (np.clip(fit_ridge(known, arm.mean, development.families)(unknown), 0, 1) for arm in arms)
    return Forecast(search - think, raw.extra_tokens, (think, search), raw.tokens, raw.failed)
