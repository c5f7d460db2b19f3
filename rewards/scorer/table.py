"""Tables as the scorer sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

Row = tuple[str | None, ...]
"""One value for each column. None is a pending cell, which matches nothing."""


@dataclass(frozen=True, slots=True)
class Table:
    columns: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()

    def only(self, columns: Sequence[str]) -> "Table":
        places = [self.columns.index(column) for column in columns]
        return Table(tuple(columns), tuple(tuple(row[at] for at in places) for row in self.rows))
