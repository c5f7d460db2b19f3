"""Learning curves, and what it cost each trainer to reach a score."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rowcall.scripts.bench.spread import Spread


@dataclass(frozen=True, slots=True)
class Point:
    seconds: float
    sampled_tokens: float
    item_f1: float

    def __str__(self) -> str:
        return f"{self.item_f1:.3f} at {self.seconds:.0f}s"


@dataclass(frozen=True, slots=True)
class Curve:
    side: str
    seed: int
    settings: str
    points: list[Point]
    """The first is the start."""

    def reaching(self, target: float) -> Point | None:
        """Where the line between two points first crosses it."""
        for before, after in pairwise(self.points):
            if after.item_f1 >= target:
                share = (target - before.item_f1) / (after.item_f1 - before.item_f1)
                seconds = before.seconds + share * (after.seconds - before.seconds)
                tokens = before.sampled_tokens + share * (after.sampled_tokens - before.sampled_tokens)
                return Point(seconds, tokens, target)
        return None


@dataclass(frozen=True, slots=True)
class Cost:
    seconds: Spread
    sampled_tokens: Spread
    runs: int
    reached: int
    """Runs that fell short count with all that they spent, which is less than they would need."""

    @classmethod
    def of(cls, curves: Sequence[Curve], target: float) -> "Cost":
        crossings = [curve.reaching(target) for curve in curves]
        ends = [crossing or curve.points[-1] for crossing, curve in zip(crossings, curves, strict=True)]
        seconds, tokens = Spread.of(end.seconds for end in ends), Spread.of(end.sampled_tokens for end in ends)
        return cls(seconds, tokens, len(curves), sum(map(bool, crossings)))

    @property
    def median_is_known(self) -> bool:
        return 2 * self.reached > self.runs
