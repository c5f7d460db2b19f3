"""What the importers share: tasks whose rows are on a list page and whose cells are on other pages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rollout.data.importers.splits import link_families, split_families
from rowcall.rollout.data.tasks import Leads, Task
from rowcall.rollout.search.corpus import Page

MIN_ROWS = 3


@dataclass(frozen=True, slots=True)
class Listing:
    """A titled set of rows, and the tables that may be asked about it. The first column is the key."""

    title: str
    tables: Sequence[Table]
    aliases: Sequence[str] = ()
    """Other names of the rows' entities, such as their pages' titles."""
    missing: str = ""
    """What the tables hold where the pages give no value."""

    @property
    def keys(self) -> list[str]:
        return [row[0] or "" for row in self.tables[0].rows]


def build(
    listings: Iterable[Listing], pages: Sequence[Page], page_per_cell: bool = False, min_rows: int = MIN_ROWS
) -> tuple[list[Task], list[Page]]:
    # A title that names one of its rows would give that row away in the question.
    usable = {
        listing.title: listing
        for listing in listings
        if len(listing.keys) >= min_rows and not any(shows(listing.title, key) for key in listing.keys)
    }
    if not usable:
        raise InputError(f"no table in the source makes a task: each needs {min_rows} rows whose cells are on pages")
    families = link_families({title: map(normalise, (*own.keys, *own.aliases)) for title, own in usable.items()})
    splits = split_families(families)
    tasks = [
        Task(
            id=f"{title}: {', '.join(table.columns[1:])}",
            split=splits[families[title]],
            question=f'Make a table of "{title}" with the columns {" | ".join(table.columns)}.{mark_rule(mark)}',
            key=table.columns[:1],
            gold=table,
            family=families[title],
            leads=Leads((title,), page_per_cell, missing=mark),
        )
        for title, listing in usable.items()
        for table in listing.tables
        for mark in [listing.missing if any(listing.missing in row for row in table.rows) else ""]
    ]
    return tasks, [*pages, *(Page(title, "\n".join(listing.keys)) for title, listing in usable.items())]


def mark_rule(mark: str) -> str:
    """The sentence that a question gains if its gold has a mark for missing values."""
    return f' Where the pages give no value, write "{mark}".' if mark else ""


def letters(number: int) -> str:
    """A, B, ... AA: a number in a title could be taken for a row's key."""
    return (letters((number - 1) // 26) if number > 26 else "") + chr(ord("A") + (number - 1) % 26)
