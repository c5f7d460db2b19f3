"""A table as CSV, Markdown and LaTeX. Text in it stays text, whoever wrote it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d[\d,]*(?:\.\d+)?%?")
# Markup, any [ but an interval's, and what would make a bare address a link.
_MARKDOWN = re.compile(r"[\\`*_<>|&~$]|\[(?![-+\d., ]+\]$)|:(?=\S)|@(?=\S+\.)|(?<=www)\.", re.IGNORECASE)
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_NEGATIVE = re.compile(r"(?<![\w-])-(?=\d)")
Grid = Sequence[Sequence[str]]
"""A header, and then the rows."""


def as_csv(grid: Iterable[Sequence[str]]) -> bytes:
    """A spreadsheet would run a cell that starts like a formula, and needs the BOM to read UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell for cell in row]
        for row in grid
    )
    return text.getvalue().encode("utf-8-sig")


def as_markdown(grid: Grid, labels: int) -> bytes:
    """The first `labels` columns are aligned left, and the others right."""
    header, *rows = ([_MARKDOWN.sub(r"\\\g<0>", one_line(cell)) for cell in row] for row in grid)
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)).encode()


def as_latex(grid: Grid, labels: int) -> bytes:
    """A `tabular` for the booktabs package."""
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in grid)
    columns = "l" * labels + "r" * (len(grid[0]) - labels)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""]).encode()


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _latex(text: str) -> str:
    """Two hyphens would make a dash, and a row's first [ or * would be an argument of the command before it."""
    return re.sub(r"(?<=-)(?=-)|^(?=\s*[\[*])", "{}", _NEGATIVE.sub("$-$", one_line(text).translate(_LATEX)))
