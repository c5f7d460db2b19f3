"""What the importers share: tasks whose rows are on a list page and whose cells are on other pages."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rowcall.configs.errors import InputError
from rowcall.configs.schema import Split
from rowcall.rewards.table import Table, normalise, shows
from rowcall.rollout.corpus import Page
from rowcall.rollout.tasks import Leads, Task

MIN_ROWS = 3
_SHARES: dict[Split, float] = {"train": 0.7, "test": 0.2, "validation": 0.1}


@dataclass(frozen=True, slots=True)
class Listing:
    """A titled set of rows, and the tables that may be asked about it. The first column is the key."""

    title: str
    tables: Sequence[Table]
    aliases: Sequence[str] = ()
    """Other names of the rows' entities, such as their pages' titles."""

    @property
    def keys(self) -> list[str]:
        return [row[0] or "" for row in self.tables[0].rows]


def build(
    listings: Iterable[Listing], pages: Sequence[Page], page_per_cell: bool = False
) -> tuple[list[Task], list[Page]]:
    # A title that names one of its rows would give that row away in the question.
    usable = {
        listing.title: listing
        for listing in listings
        if len(listing.keys) >= MIN_ROWS and not any(shows(listing.title, key) for key in listing.keys)
    }
    if not usable:
        raise InputError(f"no table in the source makes a task: each needs {MIN_ROWS} rows whose cells are on pages")
    families = _families(usable.values())
    splits = _splits(families)
    tasks = [
        Task(
            id=f"{title}: {', '.join(table.columns[1:])}",
            split=splits[families[title]],
            question=f'Make a table of "{title}" with the columns {" | ".join(table.columns)}.',
            key=table.columns[:1],
            gold=table,
            family=families[title],
            leads=Leads((title,), page_per_cell),
        )
        for title, listing in usable.items()
        for table in listing.tables
    ]
    return tasks, [*pages, *(Page(title, "\n".join(listing.keys)) for title, listing in usable.items())]


def _families(listings: Iterable[Listing]) -> dict[str, str]:
    """For each listing, the first title among all that it is linked to by shared rows."""
    from scipy.cluster.hierarchy import DisjointSet

    linked, first_seen = DisjointSet(), dict[str, str]()
    for listing in listings:
        linked.add(listing.title)
        for entity in map(normalise, (*listing.keys, *listing.aliases)):
            linked.merge(listing.title, first_seen.setdefault(entity, listing.title))
    return {title: min(family) for family in linked.subsets() for title in family}


def _splits(families: Mapping[str, str]) -> dict[str, Split]:
    """Whole families go to whichever split is furthest below its share. A giant one would swamp a held-out split."""
    sizes = Counter(families.values())
    giant = len(families) * _SHARES["validation"] / 2
    order = sorted(sizes, key=lambda name: (sizes[name] <= giant, hashlib.sha256(name.encode()).digest()))
    filled, splits = dict.fromkeys(_SHARES, 0), dict[str, Split]()
    for name in order:
        is_giant = sizes[name] > max(giant, 1)
        splits[name] = "train" if is_giant else min(_SHARES, key=lambda split: filled[split] / _SHARES[split])
        filled[splits[name]] += sizes[name]
    return splits
