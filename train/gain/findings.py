"""What a set of measured states says: about the gain itself, about a forecast of it, and about acting on one."""

from dataclasses import dataclass

import numpy as np

from rowcall.rewards.gain import PRICES, oracle_bound
from rowcall.rewards.stats.bootstrap import Estimate, Floats
from rowcall.rollout.gate.units import Units
from rowcall.train.gain.forecasts import Forecast


@dataclass(frozen=True, slots=True)
class Population:
    states: int
    families: int
    think: Estimate
    search: Estimate
    mean_gain: Estimate
    mean_gain_bounds: tuple[float, float]
    """Over every verdict that the unjudged answers could get."""
    second_moment: Estimate
    gain_variance: Estimate
    extra_tokens: Estimate
    oracle_bound: Estimate


@dataclass(frozen=True, slots=True)
class Brier:
    mean: Estimate
    think: float
    search: float
    level: float
    gain: float
    noise: float
    """The last three add up to the mean."""


@dataclass(frozen=True, slots=True)
class Policy:
    price: float
    search_rate: float
    score: float
    tokens: float
    utility: float
    over_think: Estimate
    over_search: Estimate
    over_random: Estimate
    """Over searching at random, at the same rate. Only the policy itself pays for forecasts and probes."""


@dataclass(frozen=True, slots=True)
class Accuracy:
    gain_risk: Estimate
    excess_risk: Estimate
    """Over the constant forecast."""
    gain_r2: Estimate | None
    """None if the true gain does not measurably vary."""
    brier: Brier | None
    policies: list[Policy]


@dataclass(frozen=True, slots=True)
class FreeSelector:
    """Utility over the better fixed policy, of choosing by other draws of the same state at no charge."""

    price: float
    gain: Estimate
    cost: Estimate
    both: Estimate


def population(units: Units) -> Population:
    gains, sample = units.gains, units.bootstrap
    mean, theta = sample.means(gains.gain), sample.means(gains.theta)
    low, high = (float(sample.weights @ bound) for bound in gains.gain_bounds())
    return Population(
        states=len(units.draws),
        families=len(set(units.families)),
        think=sample.estimate(gains.think.mean),
        search=sample.estimate(gains.search.mean),
        mean_gain=Estimate.of(mean),
        mean_gain_bounds=(low, high),
        second_moment=Estimate.of(theta),
        gain_variance=Estimate.of(theta - mean**2),
        extra_tokens=sample.estimate(gains.extra_tokens),
        oracle_bound=Estimate.of(oracle_bound(mean, theta)),
    )


def accuracy(units: Units, forecast: Forecast, constant: float) -> Accuracy:
    gains, sample = units.gains, units.bootstrap
    risk = gains.risk(forecast.gain)
    return Accuracy(
        gain_risk=sample.estimate(risk),
        excess_risk=sample.estimate(risk - gains.risk(constant)),
        gain_r2=share_of_variance(units, -risk, plus=1),
        brier=_brier(units, *forecast.probabilities) if forecast.probabilities else None,
        policies=[_gated(units, forecast, price) for price in PRICES],
    )


def share_of_variance(units: Units, values: Floats, plus: float = 0) -> Estimate | None:
    """A mean, as a share of the variance of the true gain."""
    means = units.bootstrap.means
    variance = means(units.gains.theta) - means(units.gains.gain) ** 2
    # A resample without variance has no bounded share, and must widen the interval, not drop out of it.
    return Estimate.of(plus + means(values) / np.maximum(variance, 1e-12)) if variance[0] > 1e-12 else None


def free_selector(units: Units, price: float) -> FreeSelector:
    gains, sample = units.gains, units.bootstrap
    gain, tokens = (float(sample.weights @ values) for values in (gains.gain, gains.extra_tokens))
    fixed = gains.utility(float(gain > price * tokens / 1000), price)
    held = (None, tokens), (gain, None), (None, None)
    return FreeSelector(price, *(sample.estimate(gains.free_selector(price, *parts) - fixed) for parts in held))


def two_probes(units: Units) -> list[Policy]:
    agree, score, tokens = units.gains.two_probes()
    return [_policy(units, np.asarray(1 - agree), score, tokens, price) for price in PRICES]


def _brier(units: Units, think: Floats, search: Floats) -> Brier:
    gains, sample = units.gains, units.bootstrap
    parts = gains.think.brier(think), gains.search.brier(search), *gains.brier_parts(think, search)
    return Brier(sample.estimate(gains.brier(think, search)), *(float(sample.weights @ part) for part in parts))


def _gated(units: Units, forecast: Forecast, price: float) -> Policy:
    gains = units.gains
    searches = np.where(forecast.gain > price * forecast.extra_tokens / 1000, 1.0 - forecast.failed, 0.0)
    score, tokens = gains.think.mean + searches * gains.gain, gains.think.tokens + searches * gains.extra_tokens
    return _policy(units, searches, score, tokens + forecast.tokens, price)


def _policy(units: Units, searches: Floats, score: Floats, tokens: Floats, price: float) -> Policy:
    means, utility = units.bootstrap.means, score - price * tokens / 1000
    rate, own, think, search = map(means, (searches, utility, *(units.gains.utility(arm, price) for arm in (0, 1))))
    leads = own - think, own - search, own - (rate * search + (1 - rate) * think)
    mean_score, mean_tokens = (float(units.bootstrap.weights @ values) for values in (score, tokens))
    return Policy(price, float(rate[0]), mean_score, mean_tokens, float(own[0]), *map(Estimate.of, leads))
