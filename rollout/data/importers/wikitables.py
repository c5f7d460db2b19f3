"""Wikipedia tables with their linked passages, as OTT-QA and HybridQA publish them."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rollout.data.importers.listing import MIN_ROWS, Listing, build
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store.jsonl import read_json

MIN_SUPPORT = 0.8
"""The share of a column's values that must appear on the page of their row."""

_Cell = tuple[str, list[str]]


@dataclass(frozen=True, slots=True)
class _WikiTable:
    title: str
    header: list[_Cell]
    data: list[list[_Cell]]
    section_title: str = ""


def import_wikitables(source: Path, max_rows: int | None = None) -> tuple[list[Task], list[Page]]:
    paths = sorted((source / "tables_tok").glob("*.json"))
    if not paths:
        raise InputError(f"{source} has no tables. It should hold the folders tables_tok and request_tok.")
    pages: dict[str, str] = {}
    listings, titles = [], Counter[str]()
    for path in paths:
        passages = read_json(source / "request_tok" / path.name, dict[str, str])
        linked = {
            title: pages.setdefault(title, _join(text))
            for link, text in passages.items()
            if (title := _title(link)) and text
        }
        if listing := _listing(read_json(path, _WikiTable), linked, max_rows):
            titles[listing.title] += 1
            repeat = titles[listing.title]
            listings.append(listing if repeat == 1 else replace(listing, title=f"{listing.title} ({repeat})"))
    return build(listings, [Page(title, text) for title, text in pages.items()])


def _listing(table: _WikiTable, pages: Mapping[str, str], max_rows: int | None) -> Listing | None:
    """The table under the key whose pages support the most columns."""
    title = f"{table.title}: {_join(table.section_title).replace(' -- ', ', ') or 'list'}"
    options = (_keyed_by(at, title, table, pages, max_rows) for at in range(len(table.header)))
    return max(filter(None, options), key=lambda listing: len(listing.tables[0].columns), default=None)


def _keyed_by(
    key: int, title: str, table: _WikiTable, pages: Mapping[str, str], max_rows: int | None
) -> Listing | None:
    header = [_join(name) for name, _ in table.header]
    names = Counter(map(normalise, header))
    named = [at for at, name in enumerate(header) if name and names[normalise(name)] == 1]
    linked = [
        (_title(row[key][1][0]), [_join(text) for text, _ in row])
        for row in table.data
        if len(row) == len(header) and len(row[key][1]) == 1
    ]
    # A row without a page of its own cannot be answered, so it is left off the list too.
    rows = [(page, cells) for page, cells in linked if page in pages and normalise(cells[key])]
    distinct = min(len({page for page, _ in rows}), len({normalise(cells[key]) for _, cells in rows}))
    if key not in named or len(rows) < max(MIN_ROWS, len(table.data) / 2) or distinct < len(rows):
        return None
    supported = [
        at
        for at in named
        if at != key
        and sum(shows(pages[page], cells[at]) for page, cells in rows) >= MIN_SUPPORT * len(rows)
        # A column that mostly repeats the key can be filled with no search.
        and sum(shows(cells[key], cells[at]) for _, cells in rows) < len(rows) / 2
    ]
    rows = [(page, cells) for page, cells in rows if all(normalise(cells[at]) for at in supported)][:max_rows]
    columns = [key, *supported]
    values = [cells[at] for _, cells in rows for at in columns]
    if not supported or any(all(shows(text, value) for value in values) for text in pages.values()):
        return None  # nothing to ask, or one page has the whole answer
    gold = Table(tuple(header[at] for at in columns), tuple(tuple(cells[at] for at in columns) for _, cells in rows))
    return Listing(title, [gold], aliases=[page for page, _ in rows])


def _title(link: str) -> str:
    return unquote(link.removeprefix("/wiki/")).replace("_", " ")


def _join(text: str) -> str:
    """Undo the source's tokenising ("April 15 , 1994"), and drop footnote marks."""
    text = re.sub(r"\s*\[ [^\]]{1,12} \]", "", text)
    return re.sub(r" (?=[,.;:!?)%](?!\w)|'s\b|n't\b)|(?<=[($]) ", "", text).strip()
