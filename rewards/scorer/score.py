"""Row, item and column precision, recall and F1: the one scorer behind rewards and evaluation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from statistics import fmean

from rowcall.rewards.scorer.matching import Matching, Pair

HEADLINES = ("success", "row_f1", "item_precision", "item_recall", "item_f1", "column_f1")


@dataclass(frozen=True, slots=True)
class Score:
    """Fractions in [0, 1]. As in DeepWideSearch, the column scores are about finding the rows' keys."""

    success: float = 0.0
    row_precision: float = 0.0
    row_recall: float = 0.0
    row_f1: float = 0.0
    item_precision: float = 0.0
    item_recall: float = 0.0
    item_f1: float = 0.0
    column_precision: float = 0.0
    column_recall: float = 0.0
    column_f1: float = 0.0
    entity: float | None = None
    """Whether the answer is about the task's core entity, where that was checked."""
    unjudged: int = 0
    """Columns, keys and cells that counted as wrong because there was no judge to ask."""


_METRICS = [field.name for field in fields(Score) if field.type is float]


def score_matching(matching: Matching) -> Score:
    return score_tally(tally_of(matching.pairs), len(matching.columns), matching.answer_rows, matching.gold_rows)


def tally_of(pairs: Iterable[Pair]) -> Counter[int]:
    """How many rows have each number of right cells."""
    return Counter(sum(pair.right) for pair in pairs)


def score_tally(tally: Counter[int], width: int, answered: int, wanted: int) -> Score:
    if not tally.total():
        return Score()
    right_cells = sum(right * rows for right, rows in tally.items())
    return Score(
        float(tally[width] == answered == wanted),
        *_precision_recall_f1(tally[width], answered, wanted),
        *_precision_recall_f1(right_cells, answered * width, wanted * width),
        *_precision_recall_f1(tally.total(), answered, wanted),
    )


def all_or_nothing(right: bool) -> Score:
    """A short answer is a table of one cell."""
    return Score(**dict.fromkeys(_METRICS, float(right)))  # type: ignore[arg-type]


def over_trials(scores: Iterable[tuple[str, Score]], combine: Callable[[list[float]], float]) -> dict[str, float]:
    """Each metric combined over a task's trials, and then averaged over tasks."""
    trials = defaultdict(list)
    for task, score in scores:
        trials[task].append(score)
    return {name: fmean(combine([getattr(s, name) for s in own]) for own in trials.values()) for name in _METRICS}


def entity_accuracy(scores: Iterable[Score]) -> float | None:
    checked = [score.entity for score in scores if score.entity is not None]
    return fmean(checked) if checked else None


def _precision_recall_f1(right: int, answered: int, wanted: int) -> tuple[float, float, float]:
    return right / answered, right / wanted, 2 * right / (answered + wanted)
