"""`rowcall bench learn`: wall-clock time to a fixed held-out Item-F1, against TRL's stock `AsyncGRPOTrainer`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from rowcall.configs.load import load_config
from rowcall.configs.schema import Config, Roles, Split
from rowcall.models.engine.process import Engines, embedded_engine
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.evaluation.evaluate import play_or_resume
from rowcall.rollout.evaluation.summary import task_means
from rowcall.rollout.records.journal import Journal
from rowcall.scripts.bench.lab import RECIPE, World, prepare
from rowcall.scripts.bench.spread import Spread
from rowcall.scripts.bench.towns import Careless, make_towns
from rowcall.scripts.streams import libraries_on_stderr
from rowcall.scripts.terminal import print_rows

SIDES = ("rowcall", "stock")
MARKS = (0.25, 0.5, 1.0)
"""When adapters are scored, as shares of the time that a run is given."""
TUNING_SEED = 100
_WORLD = World(partial(make_towns, rows=[7]), Careless.team)
_BOTH = ("grpo.group_size=4", "grpo.groups_per_step=1", "eval.tasks=48")
_OWN = ("grpo.reuse=true", "grpo.max_staleness=2")
_STOCK = ("grpo.max_staleness=4", "concurrency=12")
_STOCK_STEP_TOKENS = {"subagent": 4096, "planner": 1024, "both": 5120}


@dataclass(frozen=True, slots=True)
class Point:
    seconds: float
    sampled_tokens: float
    item_f1: float


@dataclass(frozen=True, slots=True)
class Curve:
    side: str
    seed: int
    learning_rate: float
    points: list[Point]

    def reaching(self, target: float) -> Point | None:
        """Where the line between two points first crosses it."""
        for before, after in pairwise(self.points):
            if after.item_f1 >= target:
                share = (target - before.item_f1) / (after.item_f1 - before.item_f1)
                spent = (
                    getattr(before, k) + share * (getattr(after, k) - getattr(before, k))
                    for k in ("seconds", "sampled_tokens")
                )
                return Point(next(spent), next(spent), target)
        return None


@dataclass(frozen=True, slots=True)
class Cost:
    seconds: Spread
    sampled_tokens: Spread
    reached: int
    """Runs that fell short count with all that they spent, which is less than they would need."""


@dataclass(frozen=True, slots=True)
class Race:
    roles: Roles
    target: float
    ratio: float | None
    """A lower bound if stock runs fell short, and None unless most of Rowcall's got there."""
    costs: dict[str, Cost]
    curves: list[Curve]
    tuning: list[Curve]

    def print(self) -> None:
        curves = [
            (
                c.side,
                c.seed,
                f"{c.learning_rate:g}",
                "  ".join(f"{p.item_f1:.3f} at {p.seconds:.0f}s" for p in c.points),
            )
            for c in self.curves
        ]
        print_rows("Held-out Item-F1", ("Trainer", "Seed", "Rate", "Curve"), curves)
        costs = [(side, own.reached, own.seconds, own.sampled_tokens) for side, own in self.costs.items()]
        print_rows(f"To {self.target:.3f}", ("Trainer", "Runs that got there", "Seconds", "Sampled tokens"), costs)
        print(f"Ratio: {self.ratio:.2f}" if self.ratio else "No ratio: most of Rowcall's runs fell short.")


@dataclass(frozen=True, slots=True)
class Track:
    """`configs` has each side's settings. They differ only in how a step's size is given."""

    configs: dict[str, Config]
    out: Path
    seconds: float
    engines: Engines = field(default_factory=Engines)
    """For scoring. It is idle during a race."""

    def score(self, adapter: Path | None, split: Split) -> float:
        base = self.configs["rowcall"].with_frozen_partner().with_adapter(adapter)
        config = base.model_copy(update={"eval": base.eval.model_copy(update={"split": split})})
        episodes = play_or_resume(
            config, Dataset(config.data), (adapter or self.out / "start") / split, self.engines, split
        )
        return fmean(task_means(episodes, "item_f1").values())

    def curve(
        self, side: str, seed: int, rate: float, marks: Sequence[float], split: Split, target: float = 2
    ) -> Curve:
        """Adapters are scored after the race, and only until one has reached the target."""
        from rowcall.train.race import race

        journal, base = Journal(self.out / "curves.jsonl", Curve), self.configs[side]
        if done := [own for own in journal.records if (own.side, own.seed, own.learning_rate) == (side, seed, rate)]:
            return done[0]
        grpo = base.grpo.model_copy(update={"learning_rate": rate, "steps": 10**6})
        config = base.model_copy(update={"seed": seed, "grpo": grpo, "out": self.out / f"{side}-{seed}-{rate:g}"})
        points = [Point(0, 0, self.score(None, split))] if split == "test" else []
        with embedded_engine(config.model.name) as url:  # a new one, so that no run inherits a cache or an adapter
            served = config.model_copy(update={"model": config.model.model_copy(update={"url": url})})
            snapshots = race(served.with_frozen_partner(), side == "stock", [mark * self.seconds for mark in marks])
        for snapshot in snapshots:
            points.append(Point(snapshot.seconds, snapshot.sampled_tokens, self.score(snapshot.adapter, split)))
            if points[-1].item_f1 >= target:
                break
        journal.add(Curve(side, seed, rate, points))
        return journal.records[-1]


def bench_learn(track: Track, gain: float, rates: Sequence[float], seeds: int) -> Race:
    """The target is the start's score plus `gain`. Each side takes its best rate on the validation tasks."""
    with libraries_on_stderr(), track.engines:
        target = track.score(None, "test") + gain
        tried = [(side, rate) for side in SIDES for rate in rates if len(rates) > 1]
        tuning = [track.curve(side, TUNING_SEED, rate, MARKS[1:2], "validation") for side, rate in tried]
        ranked = sorted(tuning, key=lambda curve: curve.points[-1].item_f1)
        best = dict.fromkeys(SIDES, rates[0]) | {curve.side: curve.learning_rate for curve in ranked}
        curves = [track.curve(side, seed, best[side], MARKS, "test", target) for seed in range(seeds) for side in SIDES]
    costs = {side: _cost([curve for curve in curves if curve.side == side], target) for side in SIDES}
    ratio = costs["stock"].seconds.median / costs["rowcall"].seconds.median
    return Race(
        track.configs["rowcall"].roles,
        target,
        ratio if 2 * costs["rowcall"].reached > seeds else None,
        costs,
        curves,
        tuning,
    )


def _cost(curves: Sequence[Curve], target: float) -> Cost:
    ends = [curve.reaching(target) or curve.points[-1] for curve in curves]
    seconds, tokens = (Spread.of(getattr(end, name) for end in ends) for name in ("seconds", "sampled_tokens"))
    return Cost(seconds, tokens, sum(curve.reaching(target) is not None for curve in curves))


def towns_track(out: Path, roles: Roles, seconds: float, overrides: Sequence[str]) -> Track:
    """A tiny Qwen3, and tasks with a finder and seven fillers. Each side's step holds about one group."""
    settings = [*prepare(out, _WORLD, ()), f"out={out}", f"roles={roles}", *_BOTH]
    sides = {"rowcall": _OWN, "stock": (*_STOCK, f"grpo.pack_tokens={_STOCK_STEP_TOKENS[roles]}")}
    return Track(
        {side: load_config(RECIPE, [*settings, *own, *overrides]) for side, own in sides.items()}, out / roles, seconds
    )
