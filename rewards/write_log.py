"""The table that agents fill: an append-only log of writes, and the rows that it adds up to."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rowcall.rewards.scorer.cells import read_value, same_value
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.dates import Date
from rowcall.rewards.scorer.values.text import normalise

Key = tuple[str, ...]
YES, NO, NOT_APPLICABLE = "yes", "no", "n/a"
REJECTION = ""
"""The column of a write that takes its row out of the table. Its value is the reason."""
_REPEAT = re.compile(r"(?<=\S) ?\{\d+\}$")


@dataclass(frozen=True, slots=True)
class Write:
    agent: int
    turn: int
    row: Key
    """The key that the row was added under. It goes on naming the row after the key's cells are corrected."""
    column: str
    value: str
    source: str
    """The page on which the agent had seen the value. Empty if it had seen it on none."""
    offer: bool = False
    """Counts only if the cell is still pending. It is logged anyway, to tell who else would have filled the cell."""


class TableLog:
    def __init__(
        self, key: Sequence[str], columns: Sequence[str], writes: Iterable[Write] = (), constraints: Sequence[str] = ()
    ) -> None:
        """`columns` has them all. Constraints hold yes or no, decide which rows stay, and are not submitted."""
        self.key, self.columns, self.constraints = tuple(key), tuple(columns), tuple(constraints)
        self.writes: list[Write] = []
        self._rows: dict[Key, dict[str, str]] = {}
        self._cell_writes: dict[tuple[Key, str], list[Write]] = defaultdict(list)
        self._standing: dict[tuple[Key, str], Write] = {}
        self._names: dict[Key, Key] = {}
        self._by_meaning: dict[Hashable, Key] = {}
        self._unindexed: list[Key] = []
        self._columns = {normalise(column): column for column in columns}
        for write in writes:
            self.append(write)

    def append(self, write: Write) -> None:
        self.writes.append(write)
        name = identity(write.row)
        cells = self._rows.setdefault(name, {})
        self._cell_writes[name, write.column].append(write)
        if not (write.offer and write.column in cells):
            cells[write.column] = write.value
            self._standing[name, write.column] = write
            if write.column in self.key:
                self._unindexed.append(self._names.setdefault(name, write.row))

    @property
    def size(self) -> tuple[int, int]:
        """Its rows and columns. Dropped rows count too, since they took work."""
        return len(self._names), len(self.columns)

    def find(self, key: Key) -> Key | None:
        """The row that a key means: as it was added, as it was corrected, or with a date in another spelling."""
        if (row := self._names.get(identity(key))) is not None:
            return row
        while self._unindexed:
            row = self._unindexed.pop()
            self._by_meaning[meaning(self.label(row))] = row
        return self._by_meaning.get(meaning(key))

    def label(self, row: Key) -> Key:
        """What agents are shown as a row's key."""
        name = identity(row)
        writes = [self._standing.get((name, column)) for column in self.key]
        corrected = any(write and not write.agent and write.value not in write.row for write in writes)
        return tuple(write.value for write in writes if write) if corrected else row

    def standing(self) -> list[Write]:
        """The write behind each submitted cell."""
        hidden = {REJECTION, *self.constraints}
        return [
            write
            for (row, column), write in self._standing.items()
            if column not in hidden and self._stays(self._rows[row])
        ]

    def behind(self, row: Key, column: str) -> Write | None:
        return self._standing.get((identity(row), column))

    def writes_to(self, row: Key, column: str) -> Sequence[Write]:
        return self._cell_writes.get((identity(row), column), ())

    def rivals(self, row: Key, column: str) -> list[Write]:
        """The writes that gave a cell another value than the one that stands."""
        standing, writes = self.behind(row, column), self.writes_to(row, column)
        if standing is None or len(writes) < 2:
            return []
        differing = (write for write in writes if not same_value(write.value, standing.value))
        return [write for write in differing if normalise(write.value) != normalise(standing.value)]

    def disputed(self, row: Key, column: str) -> bool:
        """Sub-agents disagree, and the planner has not settled it."""
        standing = self.behind(row, column)
        return standing is not None and standing.agent > 0 and bool(self.rivals(row, column))

    def finders(self) -> dict[Key, set[int]]:
        """For each row, by its identity, the agents that added it. A planner that corrects a key is not one."""
        first = self.key[:1]
        return {
            row: {write.agent for write in writes if write.agent or write is writes[0]}
            for (row, column), writes in self._cell_writes.items()
            if column in first
        }

    def column(self, name: str) -> str | None:
        """The column that a name means, however it is spelled."""
        return self._columns.get(normalise(name))

    def cells(self, row: Key) -> Mapping[str, str] | None:
        return self._rows.get(identity(row))

    def rows(self, dropped_too: bool = False) -> list[Key]:
        kept = (
            row for row, cells in self._rows.items() if self._stays(cells) or (dropped_too and self.key[0] in cells)
        )
        return [self._names[row] for row in kept]

    def pending(self, row: Key) -> list[str]:
        cells = self._rows[identity(row)]
        return [column for column in self.columns if column not in cells] if self._stays(cells) else []

    def constraints_met(self, row: Key) -> int:
        cells = self._rows[identity(row)]
        return sum(cells.get(constraint) == YES for constraint in self.constraints)

    def snapshot(self) -> Table:
        """The table as it would be submitted now."""
        columns = tuple(column for column in self.columns if column not in self.constraints)
        return Table(
            columns, tuple(tuple(map(cells.get, columns)) for cells in self._rows.values() if self._stays(cells))
        )

    def summary(self) -> str:
        """What an agent sees unasked. It does not grow with the table."""
        rows = [cells for cells in self._rows.values() if self._stays(cells)]
        gaps = {column: sum(column not in cells for cells in rows) for column in self.columns}
        pending = ", ".join(f"{column} ({count})" for column, count in gaps.items() if count)
        dropped = f" Dropped: {len(self._rows) - len(rows)}." if len(rows) < len(self._rows) else ""
        return f"{len(rows)} rows. Pending: {pending or 'none'}.{dropped}"

    def _stays(self, cells: Mapping[str, str]) -> bool:
        fails = self.constraints and any(cells.get(constraint) == NO for constraint in self.constraints)
        return self.key[0] in cells and REJECTION not in cells and not fails


@lru_cache(maxsize=2**16)
def identity(row: Key) -> Key:
    return tuple(map(normalise, row))


def meaning(row: Key) -> Hashable:
    """An identity in which the spellings of a date are one."""
    return (*(date_of(part) or normalise(part) for part in bare(row)), *_REPEAT.findall(row[-1].replace(" {", "{")))


def date_of(part: str) -> Date | None:
    value = read_value(part)
    return value if isinstance(value, Date) and value.month else None


def numbered(key: Key, number: int) -> Key:
    """Rows that share a key are told apart as `Paris`, `Paris {2}` and so on. The number is never submitted."""
    return key if number == 1 else (*key[:-1], f"{key[-1]} {{{number}}}")


def bare(row: Key) -> Key:
    return tuple(_REPEAT.sub("", part) for part in row)
