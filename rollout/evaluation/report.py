"""What an evaluation found, as `report.json` holds it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rowcall.configs.errors import InputError
from rowcall.rewards.stats.bootstrap import Estimate, estimate
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.evaluation.summary import Summary
from rowcall.rollout.play import gold_fingerprint

SIZES = {"short answer": 0, "1–5": 1, "6–20": 6, "21–50": 21, "51–150": 51, "151–500": 151, "over 500": 501}
"""Bands of gold rows, each with its smallest."""


@dataclass(frozen=True, slots=True)
class Gain:
    before: str
    after: str
    item_f1: Estimate
    utility: Estimate


@dataclass(frozen=True, slots=True)
class Subset:
    """A model's score on some of the tasks."""

    tasks: int
    item_f1: Estimate


@dataclass(frozen=True, slots=True)
class Seeds:
    """Item-F1 over several runs of one method."""

    runs: int
    mean: float
    deviation: float


@dataclass(frozen=True, slots=True)
class Report:
    split: str
    tasks: int
    trials: int
    models: dict[str, Summary]
    blame: dict[str, dict[str, int]]
    """For each model, its missed cells by cause."""
    gains: list[Gain]
    notes: list[str]
    by_size: dict[str, dict[str, Subset]] = field(default_factory=dict)
    by_kind: dict[str, dict[str, Subset]] = field(default_factory=dict)
    seeds: dict[str, Seeds] = field(default_factory=dict)
    """Only where runs are laid side by side."""
    fingerprint: str = ""
    """Of the tasks and their gold, where that is known."""


def by_size(scores: Mapping[str, float], dataset: Dataset) -> dict[str, Subset]:
    bands = {
        task: [n for n, rows in SIZES.items() if rows <= len(dataset.tasks[task].gold.rows)][-1] for task in scores
    }
    subsets = _subsets(scores, bands, dataset)
    return {band: subsets[band] for band in SIZES if band in subsets}


def by_kind(scores: Mapping[str, float], dataset: Dataset) -> dict[str, Subset]:
    return _subsets(scores, {task: _kind(dataset.tasks[task]) for task in scores}, dataset)


def tasks_fingerprint(tasks: Iterable[Task]) -> str:
    return hashlib.sha256(repr(sorted((task.id, gold_fingerprint(task)) for task in tasks)).encode()).hexdigest()[:16]


def require_names(names: Sequence[str], things: Sequence[object]) -> None:
    if len(names) != len(things):
        raise InputError(f"--name: give {len(things)}, not {len(names)}: one each for {', '.join(map(str, things))}")
    if not all(name.strip() and name.isprintable() for name in names):
        raise InputError("--name: a name is one line of text, and is not blank")


def _kind(task: Task) -> str:
    return task.stratum or ("short answer" if task.answers else "table")


def _subsets(scores: Mapping[str, float], names: Mapping[str, str], dataset: Dataset) -> dict[str, Subset]:
    parts = defaultdict[str, dict[str, float]](dict)
    for task, score in scores.items():
        parts[names[task]][task] = score
    return {name: Subset(len(own), estimate(own, dataset.families)) for name, own in sorted(parts.items())}
