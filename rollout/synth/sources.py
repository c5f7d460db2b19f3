"""The large tables that tasks are cut from: a data set's lists, merged where they are alike and in one split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from random import Random

from rowcall.configs.section import Split
from rowcall.rewards.scorer.cells import Rule, supports
from rowcall.rewards.scorer.values.text import name_of
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Corpus

_LOOK_AHEAD = 100


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    cells: Mapping[str, str]
    """Blank where the pages are known to give no value. A cell that cannot be asked for is absent."""
    list_title: str


@dataclass(frozen=True, slots=True)
class Source:
    split: Split
    key: str
    page_per_cell: bool
    columns: tuple[str, ...]
    """Besides the key."""
    entries: tuple[Entry, ...]
    families: frozenset[str]
    whole_lists: tuple[str, ...]
    """The lists that it has every row of, which a question can therefore name."""
    rules: Mapping[str, Rule] = field(default_factory=dict)


def large_sources(tasks: Iterable[Task], min_rows: int, max_rows: int, rng: Random) -> Iterator[Source]:
    """No list is in two sources, unless it is long enough to be cut. So families stay as small as they can."""
    alike = defaultdict(list)
    for source in sorted(_lists(tasks), key=lambda source: source.whole_lists):
        alike[source.split, source.key, source.page_per_cell].append(source)
    for waiting in alike.values():
        while waiting:
            # Filters and distractors need rows to spare.
            source = _grown(waiting, rng.randint(2 * min_rows, max(2 * min_rows, max_rows)))
            if len(source.entries) >= min_rows:
                yield from _cut(source, max(2 * min_rows, max_rows))


def findable(source: Source, corpus: Corpus, max_chars: int) -> Source:
    """With only the cells that are short and plain, and on the best hit of a search for them."""

    def page(query: str) -> str:
        hits = corpus.search(query, 1)
        return f"{found.title}\n{found.text}" if hits and (found := corpus.visit(hits[0].page.address)) else ""

    def plain(text: str) -> bool:
        return len(text) <= max_chars and "|" not in text and "\n" not in text

    def cells(entry: Entry) -> Iterator[tuple[str, str]]:
        own = "" if source.page_per_cell else page(entry.name)
        for column, value in entry.cells.items() if plain(entry.name) else ():
            if not value or (plain(value) and supports(own or page(f"{entry.name} {column}"), value)):
                yield column, value

    return replace(source, entries=tuple(replace(entry, cells=dict(cells(entry))) for entry in source.entries))


def _lists(tasks: Iterable[Task]) -> Iterator[Source]:
    """Tasks that ask for different columns of one list are one table."""
    asking = defaultdict(list)
    for task in tasks:
        names = tuple(row[0] or "" for row in task.gold.only(task.key).rows)
        if len(task.leads.lists) == 1 and len(set(map(name_of, names))) == len(names):
            asking[task.split, task.leads.lists[0], task.key[0], task.leads.page_per_cell, names].append(task)
    for (split, title, key, page_per_cell, names), own in asking.items():
        cells: list[dict[str, str]] = [{} for _ in names]
        for task in own:
            for known, row in zip(cells, task.gold.rows, strict=True):
                # Without a mark, a blank only says that the table's author did not know.
                given = (
                    (name, cell) for name, cell in zip(task.gold.columns, row, strict=True) if name != key and cell
                )
                known.update((name, "" if cell == task.leads.missing else cell) for name, cell in given)
        yield Source(
            split,
            key,
            page_per_cell,
            tuple(dict.fromkeys(name for task in own for name in task.gold.columns if name != key)),
            tuple(Entry(name, known, title) for name, known in zip(names, cells, strict=True)),
            frozenset(task.family for task in own),
            (title,),
            {name: rule for task in own for name, rule in task.rules.items()},
        )


def _grown(waiting: list[Source], rows: int) -> Source:
    """Takes the first source off the list, with those after it that it needs to reach `rows`."""
    source = waiting.pop(0)
    for other in waiting[:_LOOK_AHEAD]:
        if len(source.entries) >= rows:
            break
        if merged := _merged(source, other):
            source = merged
            waiting.remove(other)
    return source


def _merged(first: Source, second: Source) -> Source | None:
    shared = tuple(own for own in first.columns if own in second.columns)
    if len(shared) < min(len(first.columns), max(2, len(first.columns) - 2)) or first.rules != second.rules:
        return None
    if _names(first.entries) & _names(second.entries) or set(first.whole_lists) & set(second.whole_lists):
        return None
    return replace(
        first,
        columns=shared,
        entries=first.entries + second.entries,
        families=first.families | second.families,
        whole_lists=first.whole_lists + second.whole_lists,
    )


def _names(entries: Sequence[Entry]) -> set[str]:
    return {name_of(entry.name) for entry in entries}


def _cut(source: Source, rows: int) -> Iterator[Source]:
    """Into even pieces of at least `rows`."""
    total = len(source.entries)
    count = max(1, total // rows)
    for start, end in pairwise(total * number // count for number in range(count + 1)):
        others = {entry.list_title for entry in source.entries[:start] + source.entries[end:]}
        inside = dict.fromkeys(entry.list_title for entry in source.entries[start:end])
        yield replace(
            source, entries=source.entries[start:end], whole_lists=tuple(t for t in inside if t not in others)
        )
