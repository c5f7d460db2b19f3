"""Pages made from a gold table, so that a task of the live web can be played offline, and played in full."""

import re
from collections import Counter
from dataclasses import replace
from typing import Literal

from rowcall.rewards.scorer.table import Row
from rowcall.rollout.data.tasks import Leads, Task
from rowcall.rollout.search.corpus import Page

World = Literal["row_pages", "list_pages"]
_LIST, _LIST_URL = "Complete listing", "list"
_MARK = re.compile(r"n/?an?|[-/]+|无", re.IGNORECASE)


def world_of(task: Task, world: World) -> tuple[Task, list[Page]]:
    """The task with leads to its new pages. A cell that holds the question's mark for a missing value is on none."""
    columns, mark = task.gold.columns, _missing_mark(task)
    listed = columns if world == "list_pages" else task.key

    def cells(row: Row) -> dict[str, str]:
        pairs = zip(columns, row, strict=True)
        return {own: " ".join((cell or "").split()) if own in task.key or cell != mark else "" for own, cell in pairs}

    records = list(map(cells, task.gold.rows))
    lines = [listed, ["---"] * len(listed), *([record[own] for own in listed] for record in records)]
    pages = [Page(_LIST, "\n".join(f"| {' | '.join(line)} |" for line in lines), _LIST_URL)]
    for number, record in enumerate(records if world == "row_pages" else (), start=1):
        facts = (f"{own}: {value}" for own, value in record.items() if value and own not in task.key)
        pages.append(Page(" ".join(record[own] for own in task.key), "\n".join(facts), f"page/{number}"))
    leads = Leads((_LIST,), listed=tuple(own for own in listed if own not in task.key), missing=mark)
    return replace(task, leads=leads), pages


def _missing_mark(task: Task) -> str:
    marks = Counter(cell for row in task.gold.rows for cell in row if cell and _MARK.fullmatch(cell))
    return next((mark for mark, _ in marks.most_common() if mark in task.question), "")
