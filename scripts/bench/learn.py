"""`rowcall bench learn`: wall-clock time to a fixed held-out Item-F1, against TRL's stock `AsyncGRPOTrainer`."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from statistics import fmean

from rowcall.configs.errors import InputError
from rowcall.configs.section import Roles, Split
from rowcall.models.engine.process import Engines
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.evaluation.evaluate import play_or_resume
from rowcall.rollout.evaluation.summary import task_means
from rowcall.scripts.bench.curves import Cost, Curve, Point
from rowcall.scripts.bench.tracks import ROWCALL, STOCK, Track
from rowcall.scripts.streams import libraries_on_stderr
from rowcall.scripts.terminal import print_rows

TUNING_SEED, TUNING_SHARE = 100, 0.5
_ABLATIONS = ("grpo.dispatch_groups=0 grpo.groups_per_step=1", "grpo.credit=shared")


@dataclass(frozen=True, slots=True)
class Rules:
    gain: float
    """The target is the start's score plus this."""
    seconds: float
    patience: float
    """The stock trainer gets this many times the seconds, in tuning too."""
    marks: int
    seeds: int
    ablate: bool = False

    def limit(self, side: str) -> float:
        return self.seconds * (self.patience if side == STOCK else 1)

    def times(self, side: str) -> list[float]:
        return [self.limit(side) * mark / self.marks for mark in range(1, self.marks + 1)]


@dataclass(frozen=True, slots=True)
class Race:
    roles: Roles
    target: float
    ratio: float | None
    """None unless most of Rowcall's runs got there."""
    ratio_is_lower_bound: bool
    costs: dict[str, Cost]
    curves: list[Curve]
    tuning: list[Curve]
    ablation: list[Curve]
    """Rowcall with one more of its parts taken away each time, for the same seconds."""

    def print(self) -> None:
        for title, curves in (
            ("Validation Item-F1", self.tuning),
            ("Test Item-F1", self.curves),
            ("Ablation", self.ablation),
        ):
            rows = [(own.side, own.seed, own.settings, "  ".join(map(str, own.points))) for own in curves]
            if rows:
                print_rows(title, ("Trainer", "Seed", "Settings", "Curve"), rows)
        costs = [(side, f"{c.reached} of {c.runs}", c.seconds, c.sampled_tokens) for side, c in self.costs.items()]
        print_rows(f"To {self.target:.3f}", ("Trainer", "Got there", "Seconds", "Sampled tokens"), costs)
        if self.ratio is None:
            print("No ratio: most of Rowcall's runs fell short.")
        else:
            print(f"Ratio: {'at least ' * self.ratio_is_lower_bound}{self.ratio:.2f}")


class HeldOutScorer:
    def __init__(self, track: Track, rules: Rules, engines: Engines) -> None:
        self._track, self._rules, self._engines = track, rules, engines
        self._dataset = Dataset(track.start.data)

    def score(self, adapter: Path | None, split: Split) -> float:
        """Every adapter plays the same tasks with the same seeds."""
        start = self._track.start.with_adapter(adapter or self._track.start.model.adapter)
        config = start.model_copy(update={"eval": start.eval.model_copy(update={"split": split})})
        folder = (adapter or start.out / "start") / split
        episodes = play_or_resume(config, self._dataset, folder, self._engines, split)
        return fmean(task_means(episodes, "item_f1").values())

    def tune(self, side: str, settings: str) -> Curve:
        return self._curve(side, TUNING_SEED, settings, [TUNING_SHARE * self._rules.limit(side)], "validation", None)

    def test(self, side: str, seed: int, settings: str, target: float) -> Curve:
        return self._curve(side, seed, settings, self._rules.times(side), "test", target)

    def ablate(self, settings: str) -> list[Curve]:
        """The first is the race's own run, which is not trained again."""
        variants = (" ".join([settings, *_ABLATIONS[:count]]).strip() for count in range(len(_ABLATIONS) + 1))
        return [self._curve(ROWCALL, 0, own, self._rules.times(ROWCALL), "test", None) for own in variants]

    def _curve(
        self, side: str, seed: int, settings: str, marks: Sequence[float], split: Split, target: float | None
    ) -> Curve:
        """Adapters are scored after the run, until one has reached the target. Without a target, only the last is."""
        from rowcall.scripts.bench.timed_training import train_timed

        name = f"{side}-{sha256(settings.encode()).hexdigest()[:6]}-seed-{seed}"
        config = self._track.config(*settings.split(), f"seed={seed}", f"out={self._track.start.out / name}")
        points = [Point(0, 0, self.score(None, split))]
        snapshots = train_timed(config, side == STOCK, marks)
        for snapshot in snapshots if target else snapshots[-1:]:
            points.append(Point(snapshot.seconds, snapshot.sampled_tokens, self.score(snapshot.adapter, split)))
            if target and points[-1].item_f1 >= target:
                break
        return Curve(side, seed, settings, points)


def bench_learn(track: Track, rules: Rules) -> Race:
    """Each side first takes the best of its candidate settings on the validation tasks."""
    with libraries_on_stderr(), Engines() as engines:
        scorer = HeldOutScorer(track, rules, engines)
        if (target := scorer.score(None, "test") + rules.gain) > 1:
            raise InputError(f"the start already scores {target - rules.gain:.3f}. Ask for a smaller --gain.")
        tuning = [scorer.tune(side, one) for side, own in track.candidates.items() if len(own) > 1 for one in own]
        ranked = sorted(tuning, key=lambda curve: curve.points[-1].item_f1)
        best = {side: own[0] for side, own in track.candidates.items()} | {own.side: own.settings for own in ranked}
        curves = [scorer.test(side, seed, best[side], target) for seed in range(rules.seeds) for side in best]
        ablation = scorer.ablate(best[ROWCALL]) if rules.ablate else []
    costs = {side: Cost.of([curve for curve in curves if curve.side == side], target) for side in best}
    own, stock = costs[ROWCALL], costs[STOCK]
    ratio = stock.seconds.median / own.seconds.median if own.median_is_known else None
    return Race(track.start.roles, target, ratio, not stock.median_is_known, costs, curves, tuning, ablation)
