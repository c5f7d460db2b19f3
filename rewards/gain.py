"""SearchHorizonBench's estimators. Each gives one value for each state, whose mean is the statistic."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rowcall.rewards.stats.bootstrap import Floats

PRICES = (0.0, 0.001, 0.005, 0.01, 0.02)
_MAX_SPLITS = 20


class Draw(NamedTuple):
    """One continuation of a state."""

    reward: float | None
    """None while its answer has not been judged, which counts as 0."""
    tokens: float = 0.0
    case: Hashable = None
    """Shared by equal answers. None agrees with nothing."""


@dataclass(frozen=True, slots=True)
class Measured:
    think: Sequence[Draw]
    search: Sequence[Draw]
    identical: bool = False
    """Both arms made the same request, so the gain is known to be 0."""


@dataclass(frozen=True)
class Arm:
    draws: Sequence[Sequence[Draw]]

    @cached_property
    def mean(self) -> Floats:
        return self._each(fmean)

    @cached_property
    def mean_square(self) -> Floats:
        return self._each(lambda rewards: fmean(reward**2 for reward in rewards))

    @cached_property
    def true_square(self) -> Floats:
        """Unbiased for the square of the arm's true value: the mean product of two different draws."""
        return self._each(lambda y: (sum(y) ** 2 - sum(reward**2 for reward in y)) / (len(y) * (len(y) - 1)))

    @cached_property
    def tokens(self) -> Floats:
        return np.array([fmean(draw.tokens for draw in draws) for draws in self.draws])

    def brier(self, forecast: Floats) -> Floats:
        return forecast**2 - 2 * forecast * self.mean + self.mean_square

    def utility(self, price: float) -> Floats:
        return self.mean - price * self.tokens / 1000

    def _each(self, statistic: Callable[[list[float]], float]) -> Floats:
        return np.array([statistic([draw.reward or 0.0 for draw in draws]) for draws in self.draws])


class BrierParts(NamedTuple):
    """They add up to the mean of both arms' Brier scores. No forecast can change the noise."""

    level: Floats
    gain: Floats
    noise: Floats


class Gains:
    def __init__(self, states: Sequence[Measured]) -> None:
        self.states = states
        self.think = Arm([[*s.think, *s.search] if s.identical else s.think for s in states])
        self.search = Arm([[*s.think, *s.search] if s.identical else s.search for s in states])
        self.gain = self.search.mean - self.think.mean
        self.extra_tokens = self.search.tokens - self.think.tokens
        identical = np.array([state.identical for state in states])
        self._cross = np.where(identical, self.think.true_square, self.search.mean * self.think.mean)
        self.theta = self.search.true_square + self.think.true_square - 2 * self._cross
        """The U-statistic, unbiased for the squared true gain. It can be negative, and clipping would bias it."""

    def risk(self, forecast: Floats | float) -> Floats:
        """Unbiased for the squared error of a forecast of the true gain."""
        return np.asarray(forecast**2 - 2 * forecast * self.gain + self.theta)

    def brier(self, think: Floats, search: Floats) -> Floats:
        return (self.think.brier(think) + self.search.brier(search)) / 2

    def brier_parts(self, think: Floats, search: Floats) -> BrierParts:
        level, seen = (think + search) / 2, (self.think.mean + self.search.mean) / 2
        true_square = (self.think.true_square + self.search.true_square + 2 * self._cross) / 4
        noise = sum(arm.mean_square - arm.true_square for arm in (self.think, self.search)) / 2
        return BrierParts(level**2 - 2 * level * seen + true_square, self.risk(search - think) / 4, np.asarray(noise))

    def utility(self, searches: Floats | float, price: float) -> Floats:
        """Of a policy that searches in each state with the given chance."""
        return searches * self.search.utility(price) + (1 - searches) * self.think.utility(price)

    def free_selector(self, price: float, gain: float | None, extra_tokens: float | None) -> Floats:
        """The utility of choosing by half of a state's draws, on the other half. A number holds that part fixed."""

        def value(state: Measured) -> float:
            think, search = (np.array(_halves(draws)) for draws in (state.think, state.search))
            seen = search[:, None, 0] - think[None, :, 0]  # by split of each arm: reward and tokens
            worth = (seen[..., 0] if gain is None else gain) - price / 1000 * (
                seen[..., 1] if extra_tokens is None else extra_tokens
            )
            held_out = np.where(np.asarray(worth > 0)[..., None], search[:, None, 1], think[None, :, 1])
            return float((held_out[..., 0] - price / 1000 * held_out[..., 1]).mean())

        return np.array([value(state) for state in self.states])

    def two_probes(self) -> tuple[Floats, Floats, Floats]:
        """Agreement, reward and tokens of drawing two THINK answers, keeping them if they agree, and else searching."""
        agree, kept = np.zeros((2, len(self.states)))
        for at, state in enumerate(self.states):
            pairs = list(combinations(state.think, 2))
            agreeing = [(one, two) for one, two in pairs if one.case is not None and one.case == two.case]
            agree[at] = len(agreeing) / len(pairs)
            kept[at] = sum(draw.reward or 0.0 for pair in agreeing for draw in pair) / (2 * len(pairs))
        return agree, kept + (1 - agree) * self.search.mean, 2 * self.think.tokens + (1 - agree) * self.search.tokens

    def gain_bounds(self) -> tuple[Floats, Floats]:
        """The least and the most that the gain could be, once every answer has been judged."""
        low, high = self.gain.copy(), self.gain.copy()
        for at, state in enumerate(self.states):
            swings: dict[Hashable, float] = {}
            for sign, draws in () if state.identical else ((-1, state.think), (1, state.search)):
                for number, draw in enumerate(draws):
                    if draw.reward is None:
                        case = (sign, number) if draw.case is None else draw.case
                        swings[case] = swings.get(case, 0.0) + sign / len(draws)
            low[at] += sum(swing for swing in swings.values() if swing < 0)
            high[at] += sum(swing for swing in swings.values() if swing > 0)
        return low, high


def oracle_bound(mean_gain: Floats, theta: Floats) -> Floats:
    """The most that knowing every state's true gain could add to the better fixed policy, when tokens are free."""
    return np.maximum(0, np.sqrt(np.maximum(theta, 0)) - abs(mean_gain)) / 2


def _halves(draws: Sequence[Draw]) -> list[list[Floats]]:
    """For each way to split the draws, the mean reward and tokens of the half that chooses and of the rest."""
    values = np.array([(draw.reward or 0.0, draw.tokens) for draw in draws])
    count, half = len(draws), len(draws) // 2
    many = comb(count, half) > _MAX_SPLITS  # then every draw still chooses equally often
    splits = (
        [[(at + step) % count for step in range(half)] for at in range(count)]
        if many
        else combinations(range(count), half)
    )
    return [
        [values[list(chosen)].mean(axis=0), np.delete(values, list(chosen), axis=0).mean(axis=0)] for chosen in splits
    ]
