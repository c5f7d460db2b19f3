"""`gain report`: everything that the records allow to be said. Only test states are scored."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np

from rowcall.configs.errors import InputError
from rowcall.rewards.gain import PRICES
from rowcall.rewards.stats.bootstrap import Estimate
from rowcall.rollout.gate.predictor import fit_predictor
from rowcall.rollout.gate.records import BASELINE, DRAWS, INPUTS, PREDICTIONS, Baseline, Draws, Input, Prediction
from rowcall.rollout.gate.units import Units, development_and_test, read_by_unit
from rowcall.rollout.store.jsonl import read_json
from rowcall.train.gain import findings, forecasts
from rowcall.train.gain.findings import Accuracy, FreeSelector, Policy, Population
from rowcall.train.gain.forecasts import Forecast

CURVE_SHARES, CURVE_REPEATS = (0.125, 0.25, 0.5, 1.0), 5
BINS = 8


@dataclass(frozen=True, slots=True)
class Sources:
    draws: Path
    predictions: Path | None = None
    baseline: Path | None = None
    inputs: Path | None = None
    development: Path | None = None
    """Draws to fit on, besides those in `draws` that are not test states."""
    extra_tokens: float | None = None

    def found(self) -> "Sources":
        """With the files of a `gain collect` folder, if `draws` is one."""
        if not self.draws.is_dir():
            return self
        predictions, baseline, inputs = (
            path if (path := self.draws / name).is_file() else None for name in (PREDICTIONS, BASELINE, INPUTS)
        )
        files = self.predictions or predictions, self.baseline or baseline, inputs
        return Sources(self.draws / DRAWS, *files, self.development, self.extra_tokens)


@dataclass(frozen=True, slots=True)
class GainReport:
    population: Population
    forecasts: dict[str, Accuracy]
    r2_over: dict[str, Estimate | None]
    """The given forecast's gain R² less each other's, paired by state."""
    reliability: list[tuple[float, float]]
    """The given forecast against the measured gain, in bins of equal size."""
    free_selector: list[FreeSelector]
    two_probes: list[Policy]
    learning_curves: dict[str, list[tuple[float, float]]]
    """Gain R² against the number of development states."""
    notes: list[str]


def report_gain(sources: Sources) -> GainReport:
    sources, notes = sources.found(), list[str]()
    seen, unseen = development_and_test(read_by_unit(sources.draws, Draws).values())
    seen += read_by_unit(sources.development, Draws).values() if sources.development else ()
    if not unseen:
        raise InputError(f"{sources.draws} has no test states")
    if shared := {record.task_id for record in seen} & {record.task_id for record in unseen}:
        raise InputError(f"the task {min(shared)} is both a development task and a test task")
    test, development = Units(unseen), Units(seen) if seen else None
    for stratum, count in Counter(stratum for stratum, _ in set(zip(test.strata, test.families, strict=True))).items():
        if count < 2:
            notes.append(f"There are no intervals, because the stratum {stratum!r} has a single family.")
    baseline = _baseline(sources, development, test, notes)
    compared, learners = _forecasts(sources, baseline, development, test)
    others = {name: other for name, other in compared.items() if name != "given"}
    own, risk = compared.get("given"), test.gains.risk
    return GainReport(
        population=findings.population(test),
        forecasts={name: findings.accuracy(test, each, baseline.constant_effect) for name, each in compared.items()},
        r2_over={
            name: findings.share_of_variance(test, risk(other.gain) - risk(own.gain))
            for name, other in others.items()
            if own
        },
        reliability=_reliability(test, own) if own else [],
        free_selector=[findings.free_selector(test, price) for price in PRICES],
        two_probes=findings.two_probes(test) if all(record.reward_cases for record in unseen) else [],
        learning_curves={name: _curve(learn, seen, test) for name, learn in learners.items()},
        notes=notes,
    )


def _baseline(sources: Sources, development: Units | None, test: Units, notes: list[str]) -> Baseline:
    fitted = (development or test).baseline()
    baseline = read_json(sources.baseline, Baseline) if sources.baseline else fitted
    stated = sources.extra_tokens, baseline.mean_extra_tokens if sources.baseline else None
    tokens = next((value for value in stated if value is not None), None)
    if not (development or sources.baseline):
        notes.append("With no development states and no --baseline, the prior is the test states' own mean.")
    if not development and tokens is None:
        notes.append("With no development states and no --extra-tokens, a search's cost is the test states' mean.")
    return replace(baseline, mean_extra_tokens=fitted.mean_extra_tokens if tokens is None else tokens)


def _forecasts(
    sources: Sources, baseline: Baseline, development: Units | None, test: Units
) -> tuple[dict[str, Forecast], dict[str, Callable[[Units], Forecast]]]:
    """The forecasts to compare, and the ways to learn one from development states."""
    compared: dict[str, Forecast] = {}
    learners: dict[str, Callable[[Units], Forecast]] = {}
    if path := sources.predictions:
        predictions = read_by_unit(path, Prediction)
        raw = compared["given"] = forecasts.given(test.join(predictions, path), baseline)
        if development and raw.probabilities and all(record.unit_id in predictions for record in development.draws):
            learners["calibrated"] = lambda seen: forecasts.calibrated(
                seen, forecasts.given(seen.join(predictions, path), baseline), raw
            )
    compared["global prior"] = forecasts.global_prior(baseline, len(test.draws))
    if not development:
        return compared, {}
    learners["stratum means"] = lambda seen: forecasts.stratum_means(seen, test)
    if file := sources.inputs:
        inputs = read_by_unit(file, Input)
        states = test.join(inputs, file)
        if states[0].features:
            learners["pending cells"] = lambda seen: forecasts.pending_cells(seen, seen.join(inputs, file), states)

            def learn_ridge(seen: Units, hidden_state: bool) -> Forecast:
                predictor = fit_predictor(seen, seen.join(inputs, file), hidden_state)
                return forecasts.given(list(map(predictor.predict, states)), baseline)

            learners["features"] = partial(learn_ridge, hidden_state=False)
            if states[0].hidden_state:
                learners["features and hidden state"] = partial(learn_ridge, hidden_state=True)
    return compared | {name: learn(development) for name, learn in learners.items()}, learners


def _curve(learn: Callable[[Units], Forecast], seen: Sequence[Draws], test: Units) -> list[tuple[float, float]]:
    """Each point is the mean over a few random sets of whole families."""
    family_of, weights, gains = Units(seen).families, test.bootstrap.weights, test.gains
    families, variance = sorted(set(family_of)), weights @ gains.theta - (weights @ gains.gain) ** 2
    points = []
    for size in sorted({max(1, round(share * len(families))) for share in CURVE_SHARES}) if variance > 1e-12 else ():
        repeats = range(CURVE_REPEATS if size < len(families) else 1)
        chosen = [set(Random(repeat).sample(families, size)) for repeat in repeats]
        subsets = [[d for d, family in zip(seen, family_of, strict=True) if family in own] for own in chosen]
        risk = fmean(weights @ gains.risk(learn(Units(subset)).gain) for subset in subsets)
        points.append((fmean(map(len, subsets)), float(1 - risk / variance)))
    return points


def _reliability(test: Units, forecast: Forecast) -> list[tuple[float, float]]:
    bins = np.array_split(np.argsort(forecast.gain, kind="stable"), min(BINS, len(forecast.gain)))
    return [(float(forecast.gain[own].mean()), float(test.gains.gain[own].mean())) for own in bins]
