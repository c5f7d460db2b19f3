"""Pages made from a gold table, so that a task of the live web can be played offline, and played in full."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from rowcall.rewards.scorer.table import Row
from rowcall.rollout.data.tasks import Leads, Task
from rowcall.rollout.search.corpus import Corpus, Hit, Page, build_index

World = Literal["row_pages", "list_pages"]
_LIST, _LIST_URL = "Complete listing", "list"
_MARK = re.compile(r"n/?an?|[-/]+|无", re.IGNORECASE)


class TitleFirst(Corpus):
    """A query that is a page's title finds that page first, so that no loss is the search engine's."""

    def __init__(self, pages: Sequence[Page]) -> None:
        super().__init__(build_index(pages))
        self._titled = {page.title: page for page in pages}

    def search(self, query: str, limit: int) -> list[Hit]:
        hits, own = super().search(query, limit), self._titled.get(" ".join(query.split()))
        first = [Hit(own, max((hit.score for hit in hits), default=1.0))] if own else []
        return [*first, *(hit for hit in hits if hit.page != own)][:limit]


def world_of(task: Task, world: World) -> tuple[Task, Corpus]:
    """The task with leads to its new pages. Rows that share a key share a page, and missing values are on none."""
    columns, mark = task.gold.columns, _missing_mark(task)
    listed = columns if world == "list_pages" else task.key

    def cells(row: Row) -> dict[str, str]:
        pairs = zip(columns, row, strict=True)
        return {own: " ".join((cell or "").split()) if own in task.key or cell != mark else "" for own, cell in pairs}

    records = list(map(cells, task.gold.rows))
    lines = [listed, ["---"] * len(listed), *([record[own] for own in listed] for record in records)]
    facts = defaultdict[str, list[str]](list)
    for record in records if world == "row_pages" else ():
        own_lines = facts[" ".join(record[own] for own in task.key)]
        own_lines += [f"{own}: {value}" for own, value in record.items() if value and own not in task.key]
    pages = [Page(title, "\n".join(own), f"page/{number}") for number, (title, own) in enumerate(facts.items())]
    pages.append(Page(_LIST, "\n".join(f"| {' | '.join(line)} |" for line in lines), _LIST_URL))
    leads = Leads((_LIST,), listed=tuple(own for own in listed if own not in task.key), missing=mark)
    return replace(task, leads=leads), TitleFirst(pages)


def _missing_mark(task: Task) -> str:
    marks = Counter(cell for row in task.gold.rows for cell in row if cell and _MARK.fullmatch(cell))
    return next((mark for mark, _ in marks.most_common() if mark in task.question), "")
