"""A document's table as text: a line for each row, with a value in every column."""

import re
from collections.abc import Sequence
from itertools import takewhile, zip_longest
from typing import NamedTuple

MAX_SPAN = 100
MAX_GROWTH = 30
"""How many times its own size a table may gain by spans. A few bytes of markup can ask for gigabytes."""
_MAX_HEADER_ROWS = 4
_LINK = re.compile(r"\[([^\[\]\n]*)\]\((?:[^\n()]|\([^\n()]*\))+\)")


class Cell(NamedTuple):
    text: str
    columns: int = 1
    rows: int = 1
    heads: bool = False
    """Whether it is marked as a heading."""


def table_lines(rows: Sequence[Sequence[Cell]]) -> list[str]:
    """A spanned cell is repeated in each place that it covers. Header rows merge into the last, and leave blanks."""
    grid = _spread(rows)
    width = max(map(len, grid), default=0)
    blank = [not any(cell.text for cell in row) for row in grid]
    banners = [blank[at] or (width > 1 and all(cell is row[0] for cell in row)) for at, row in enumerate(grid)]
    titles = len(list(takewhile(bool, banners)))
    # A banner inside the table keeps a bar, so that the rows below it still belong to the header.
    lines = [
        "" if blank[at] else row[0].text + " |" * (at > titles) if banners[at] else row_line([c.text for c in row])
        for at, row in enumerate(grid)
    ]
    end = titles
    while end < len(grid) and not banners[end] and all(c.heads or not c.text for c in grid[end]):
        end += 1
    if 1 < end - titles <= _MAX_HEADER_ROWS and end < len(grid):
        columns = zip_longest(*grid[titles:end], fillvalue=Cell(""))
        names = [" ".join(dict.fromkeys(cell.text for cell in column if cell.text)) for column in columns]
        lines[titles:end] = [*[""] * (end - titles - 1), row_line(names)]
    return lines


def row_line(cells: Sequence[str]) -> str:
    return " ".join(" | ".join(cells).split())


def escaped(text: str) -> str:
    """A bar in a cell would pass for the start of the next."""
    return text.replace("|", r"\|")


def link(text: str, address: str) -> str:
    return address if text in ("", address) else f"[{text}]({address})"


def without_links(text: str) -> str:
    return _LINK.sub(r"\1", text)


def _spread(rows: Sequence[Sequence[Cell]]) -> list[list[Cell]]:
    grid: list[list[Cell]] = []
    above: dict[int, tuple[Cell, int]] = {}  # by column, a cell and the row at which it ends
    room = MAX_GROWTH * sum(len(cell.text) + 3 for row in rows for cell in row)
    for number, row in enumerate(rows):
        above = {at: (cell, end) for at, (cell, end) in above.items() if end > number and room > 0}
        places, at = {at: cell for at, (cell, _) in above.items()}, 0
        for cell in row:
            while at in places:
                at += 1
            for column in range(at, at + (min(cell.columns, MAX_SPAN) if room > 0 else 1)):
                places[column], above[column] = cell, (cell, number + cell.rows)
                room -= len(cell.text) + 3
        grid.append([places.get(column, Cell("")) for column in range(max(places, default=-1) + 1)])
        room -= len(grid[-1]) + sum(len(cell.text) for cell, end in above.values() if end > number + 1)
    return grid
