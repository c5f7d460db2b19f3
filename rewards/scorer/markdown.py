"""Tables in Markdown: finding the one that a response gives, and writing one."""

import re
from collections.abc import Iterator, Sequence
from html import unescape
from itertools import groupby

from rowcall.rewards.scorer.table import Row, Table

PENDING = "?"
_RULE_MARKS = "|-: \t\r\u00a0\u202f\u3000"
_THINKING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_FENCED = re.compile(r"```[ \t]*(?:markdown|md)\b((?:[^`]++|`(?!``))*+)", re.IGNORECASE)
_CELL = re.compile(r"((?:\\.|[^|\\]|\\$)*)\|")
_ESCAPES = str.maketrans({"\\": "\\\\", "|": "\\|", "`": "\\`", "<": "&lt;", "&": "&amp;"})
_ESCAPED = re.compile(r"\\([\\|`<>*_\[\]$#~])|<br ?/?>|(&#?\w+;)", re.IGNORECASE)


def without_thinking(response: str) -> str:
    """Some chat templates open the thinking themselves, so a response may only close it."""
    return _THINKING.sub("", response).rpartition("</think>")[2] if "think>" in response else response


def table_in(response: str, last: bool = False) -> Table:
    """The first or last table in a fenced `markdown` block, or else in the text."""
    text = without_thinking(response)
    blocks = [lines for block in _FENCED.findall(text) if (lines := [x for x in block.split("\n") if "|" in x])]
    candidates = blocks or list(_runs_of_rows(text))
    # Prose may hold a pipe too, but has no rule under it.
    candidates = [lines for lines in candidates if any(map(_is_rule, lines[1:]))] or candidates
    return _parse(candidates[-1 if last else 0]) if candidates else Table()


def split_row(line: str) -> list[str]:
    line = line.strip().removeprefix("|")
    if "\\" not in line and "<" not in line and "&" not in line:
        return [cell.strip() for cell in line.removesuffix("|").split("|")]
    cells = _CELL.findall(line + "|")
    return [
        _ESCAPED.sub(lambda mark: mark[1] or unescape(mark[2] or " "), cell).strip()
        for cell in (cells if cells[-1] else cells[:-1])
    ]


def write_table(table: Table) -> str:
    lines = [table.columns, ("---",) * len(table.columns), *table.rows]
    return "\n".join(["```markdown", *(f"| {' | '.join(map(_escape, line))} |" for line in lines), "```"])


def _runs_of_rows(text: str) -> Iterator[list[str]]:
    """A blank line may lie within a table. It ends one only if a new header follows."""
    run: list[str] = []
    for paragraph in re.split(r"\n\s*\n", text):
        for is_table, group in groupby(paragraph.strip().split("\n"), key=lambda line: "|" in line):
            lines = list(group)
            continues = is_table and lines[0].lstrip().startswith("|") and not any(map(_is_rule, lines[1:2]))
            if run and not continues:
                yield run
                run = []
            run += lines if is_table else ()
    if run:
        yield run


def _parse(lines: Sequence[str]) -> Table:
    rules = (at for at, line in enumerate(lines) if at and _is_rule(line))
    start = next(rules, 1) - 1
    header = split_row(lines[start])
    split = (split_row(line) for line in lines[start + 1 :] if line.strip(_RULE_MARKS))
    # A long answer may repeat its header.
    rows = [
        tuple(cells) if len(cells) == len(header) else _fit(cells, len(header)) for cells in split if cells != header
    ]
    named = [at for at, name in enumerate(header) if name]
    if len(named) < len(header):  # a column with no name numbers the rows, or is empty
        return Table(tuple(header[at] for at in named), tuple(tuple(row[at] for at in named) for row in rows))
    return Table(tuple(header), tuple(rows))


def _fit(cells: list[str], width: int) -> Row:
    """Cells that a row lacks are pending. A pipe that was not escaped spoils only its own row."""
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return (
        (*cells[: width - 1], " | ".join(cells[width - 1 :]))
        if len(cells) >= width
        else (*cells, *[None] * (width - len(cells)))
    )


def _is_rule(line: str) -> bool:
    return "-" in line and not line.strip(_RULE_MARKS)


def _escape(cell: str | None) -> str:
    return PENDING if cell is None else " ".join(cell.split()).translate(_ESCAPES)
