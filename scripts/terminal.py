"""Tables on the terminal. Text from models, pages and files is printed as text, never as markup."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from rowcall.rollout.evaluation.formats import one_line

if TYPE_CHECKING:
    from rowcall.rewards.stats.bootstrap import Estimate


def print_rows(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    Console().print(grid(title, columns, rows))


def grid(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Grid:
    table = Grid(title=plain(title), title_justify="left")
    for column in columns:
        table.add_column(plain(column), overflow="fold")
    for row in rows:
        table.add_row(*(plain(f"{cell:.3f}" if isinstance(cell, float) else str(cell)) for cell in row))
    return table


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(plain(note))


def interval(estimate: "Estimate | None", sign: str = "", digits: int = 3) -> str:
    return "undefined" if estimate is None else f"{estimate:{sign}.{digits}f}"


def duration(hours: float) -> str:
    return f"{hours:.1f} h" if hours >= 1.5 else f"{60 * hours:.0f} min" if hours >= 0.025 else f"{3600 * hours:.0f} s"


def plain(text: str) -> Text:
    return Text(one_line(text))
