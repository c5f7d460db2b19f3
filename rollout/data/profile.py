"""How large a set's tasks are, and which difficulties they have."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from rowcall.rewards.scorer.values.text import has_han, normalise, shows
from rowcall.rollout.data.tasks import Task

SIZES = {"under 20": range(20), "20 to 63": range(20, 64), "64 to 200": range(64, 201), "over 200": range(201, 10**9)}
_MARKS = frozenset({"na", "n/a", "nan", "none", "null", "unknown", "-", "--", "/", "无", "未知", "暂无", "不详"})
_FORMAT_RULE = re.compile(
    r"yyyy|decimal place|\bround(?:ed)? to\b|\bin (?:digits|arabic numerals)|\bseparated? (?:by|with)\b"
    r"|小数|阿拉伯数字|精确到|分隔|隔开",
    re.IGNORECASE,
)


def _has_missing_values(task: Task) -> bool:
    cells = {cell for row in task.gold.rows for cell in row if cell}
    return task.leads.missing in cells or any(normalise(own) in _MARKS and shows(task.question, own) for own in cells)


_ON_THE_TASK: dict[str, Callable[[Task], object]] = {
    "short answer": lambda task: task.answers,
    "composite key": lambda task: len(task.key) > 1,
    "hidden entity": lambda task: task.entities or task.leads.hops,
    "missing values": _has_missing_values,
    "format rules": lambda task: task.leads.formats or _FORMAT_RULE.search(task.question),
    "Chinese": lambda task: has_han(task.question),
}
_IN_THE_LEADS: dict[str, Callable[[Task], object]] = {
    "filter": lambda task: task.leads.constraints,
    "several list pages": lambda task: len(task.leads.lists) > 1 and not task.answers,
    "table pages": lambda task: task.leads.listed,
}


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    tasks: int
    median_rows: float
    most_rows: int
    median_columns: float
    most_columns: int
    sizes: dict[str, float]
    """The share of its tables with so many rows."""
    kinds: dict[str, float | None]
    """The share of its tasks with each difficulty. None where only leads could tell, and it has none."""


def profile(name: str, tasks: Sequence[Task]) -> Profile:
    def share(test: Callable[[Task], object]) -> float:
        return sum(bool(test(task)) for task in tasks) / (len(tasks) or 1)

    tables = [task.gold for task in tasks if not task.answers]
    rows, columns = [len(own.rows) for own in tables], [len(own.columns) for own in tables]
    has_leads = any(task.leads.lists for task in tasks)
    return Profile(
        name,
        len(tasks),
        *_median_and_most(rows),
        *_median_and_most(columns),
        {size: sum(count in counts for count in rows) / (len(rows) or 1) for size, counts in SIZES.items()},
        {kind: share(test) for kind, test in _ON_THE_TASK.items()}
        | {kind: share(test) if has_leads else None for kind, test in _IN_THE_LEADS.items()},
    )


def _median_and_most(counts: Sequence[int]) -> tuple[float, int]:
    return median(counts or [0]), max(counts, default=0)
