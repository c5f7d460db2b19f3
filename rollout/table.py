"""The table that agents fill: an append-only log of writes, and the rows that it adds up to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rowcall.rewards.table import Table
from rowcall.rewards.values.text import normalise

Key = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Write:
    agent: int
    turn: int
    row: Key
    column: str
    value: str
    source: str
    """The page on which the agent had seen the value. Empty if it had seen it on none."""
    offer: bool = False
    """Counts only if the cell is still pending. It is logged anyway, to tell who else would have filled the cell."""


class TableLog:
    def __init__(self, key: Sequence[str], columns: Sequence[str], writes: Iterable[Write] = ()) -> None:
        self.key = tuple(key)
        self.columns = tuple(columns)
        self.writes: list[Write] = []
        self._rows: dict[Key, dict[str, str]] = {}
        self._standing: dict[tuple[Key, str], Write] = {}
        self._columns = {normalise(column): column for column in columns}
        for write in writes:
            self.append(write)

    def append(self, write: Write) -> None:
        self.writes.append(write)
        cells = self._rows.setdefault(identity(write.row), {})
        if not (write.offer and write.column in cells):
            cells[write.column] = write.value
            self._standing[identity(write.row), write.column] = write

    def standing(self) -> list[Write]:
        """The write behind each cell."""
        return list(self._standing.values())

    def finders(self) -> dict[Key, set[int]]:
        """For each row, by its identity, the agents that added it."""
        found = defaultdict(set)
        for write in self.writes:
            if write.column in self.key:
                found[identity(write.row)].add(write.agent)
        return found

    def column(self, name: str) -> str | None:
        """The column that a name means, however it is spelled."""
        return self._columns.get(normalise(name))

    def cells(self, row: Key) -> Mapping[str, str] | None:
        return self._rows.get(identity(row))

    def rows(self) -> list[Key]:
        return [tuple(cells[column] for column in self.key) for cells in self._rows.values()]

    def pending(self, row: Key) -> list[str]:
        cells = self._rows[identity(row)]
        return [column for column in self.columns if column not in cells]

    def snapshot(self) -> Table:
        return Table(self.columns, tuple(tuple(map(cells.get, self.columns)) for cells in self._rows.values()))

    def summary(self) -> str:
        """What an agent sees unasked. It does not grow with the table."""
        gaps = {column: sum(column not in cells for cells in self._rows.values()) for column in self.columns}
        pending = ", ".join(f"{column} ({count})" for column, count in gaps.items() if count)
        return f"{len(self._rows)} rows. Pending: {pending or 'none'}."


@lru_cache(maxsize=2**16)
def identity(row: Key) -> Key:
    return tuple(map(normalise, row))
