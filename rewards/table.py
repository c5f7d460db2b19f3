"""Tables as the scorer sees them."""

from dataclasses import dataclass

Row = tuple[str | None, ...]
"""One value for each column. None is a pending cell, which matches nothing."""


@dataclass(frozen=True, slots=True)
class Table:
    columns: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()
