"""Tables in users' files: CSV, TSV, xlsx and Markdown, with whatever stands above and around them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode

from rowcall.configs.errors import InputError, suggest
from rowcall.models.checkpoint import fingerprint
from rowcall.rewards.scorer.cells import read_value
from rowcall.rewards.scorer.markdown import table_in
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import name_of, normalise
from rowcall.rollout.data.workbooks import Spelling, exact, open_sheets
from rowcall.rollout.store.files import open_text

MAX_BYTES, MAX_CELLS = 64 * 2**20, 2_000_000
HEADER_WITHIN = 50
_DELIMITERS = "\t;,|"
_MARKDOWN_RULE = re.compile(r"^(?=.*\|)(?=.*-)[ :|-]++$", re.MULTILINE)
_TOTALS = frozenset({"total", "totals", "grandtotal", "sum", "合计", "总计"})
_NUMBERING = re.compile(r"unnamed: ?\d+", re.IGNORECASE)  # what pandas calls a column without a name

Rows = Iterable[Sequence[str]]


def read_gold(path: Path, key: Sequence[str], spell: Spelling = exact) -> tuple[Table, tuple[str, ...]]:
    """The table whose header has the key columns, and the key in the file's own spelling."""
    table = read_table(path, key, spell)
    own = {normalise(name): name for name in table.columns}
    for name in key:
        if normalise(name) not in own:
            hint = suggest(name, table.columns) if table.columns else "It holds no table."
            raise InputError(f"{path} has no column {name}. {hint}")
    if not table.rows:
        raise InputError(f"{path} has no rows under its header")
    rows = tuple(tuple(cell or "" for cell in row) for row in table.rows)
    return Table(table.columns, rows), tuple(dict.fromkeys(own[normalise(name)] for name in key))


def has_markdown_table(text: str) -> bool:
    return bool(_MARKDOWN_RULE.search(text.replace("\r", "")))


def copies_of(tables: Collection[Path]) -> Callable[[Path], bool]:
    """Tells whether a file is one of these, or holds the same cells in another format."""

    def cells(path: Path) -> frozenset[object] | None:
        with suppress(InputError):
            if path.suffix.lower() in (".csv", ".tsv", ".txt", ".md", ".markdown", ".xlsx", ".xlsm"):
                rows = read_table(path).rows
                return frozenset(frozenset(read_value(cell) for cell in row if cell) for row in rows) or None
        return None

    def marks(path: Path) -> set[object]:
        return {mark for mark in (fingerprint([path]), cells(path)) if mark}

    known = set[object]().union(*map(marks, tables))
    return lambda path: not known.isdisjoint(marks(path))


def without_margins(table: Table, other: Table, key: Sequence[str]) -> tuple[Table, list[str]]:
    """Without a row of units under the header and a row of totals at the end, unless the other table has one too."""
    names = set(map(normalise, key))

    def keys(of: Table) -> list[str]:
        places = [at for at, name in enumerate(of.columns) if normalise(name) in names]
        return ["".join(normalise(row[at] or "") for at in places) for row in of.rows] if places else []

    own, others, rows, dropped = keys(table), set(keys(other)), table.rows, []
    if own and own[-1] in _TOTALS - others:
        rows, dropped = rows[:-1], ["totals"]
    if (
        len(own) > 1
        and own[0] == ""
        and "" not in others
        and all(isinstance(read_value(c or ""), str) for c in rows[0])
    ):
        rows, dropped = rows[1:], ["units", *dropped]
    return Table(table.columns, rows), dropped


def read_table(path: Path, wanted: Sequence[str] = (), spell: Spelling = exact) -> Table:
    """Names that are `wanted` among its columns help to find the header."""
    suffix = path.suffix.lower()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size / 2**20:.0f} MB, and the limit is {MAX_BYTES // 2**20} MB")
    if suffix in (".xls", ".ods", ".numbers", ".parquet", ".json", ".jsonl", ".pdf", ".docx"):
        raise InputError(f"{path}: tables are read from CSV, TSV, xlsx and Markdown. Save it as one of those.")
    if suffix in (".xlsx", ".xlsm"):
        with open_sheets(path, spell) as sheets:
            return _best_table(sheets, wanted, path)
    with open_text(path) as file:
        text = file.read()
    if "\0" in text[:2]:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.")
    text = text.replace("\0", "")  # fixed-width exports pad with it
    if max(map(text.count, f"{_DELIMITERS}\n")) > 2 * MAX_CELLS:
        raise _too_many_cells(path)
    rule = _MARKDOWN_RULE.search(text)
    in_a_cell = rule and suffix in (".csv", ".tsv") and text.count('"', 0, rule.start()) % 2
    if suffix in (".md", ".markdown") or (rule and not in_a_cell):
        table = table_in(text)
        if len(table.rows) * len(table.columns) > MAX_CELLS:
            raise _too_many_cells(path)
        return table
    lines = re.sub(r"\n```\s*\Z", "", text).split("\n")  # copied from a chat, with its fence
    readings = [partial(_delimited, lines, delimiter) for delimiter in _DELIMITERS]
    return _best_table(sorted(readings, key=_even_rows, reverse=True), wanted, path)


def _even_rows(reading: Callable[[], Rows]) -> int:
    """The right delimiter cuts the header and the rows alike. A decimal comma cuts only the rows."""
    widths = Counter(len(row) for row in islice(reading(), HEADER_WITHIN) if len(row) > 1)
    return max(widths.values(), default=0)


def _best_table(readings: Sequence[Callable[[], Rows]], wanted: Sequence[str], path: Path) -> Table:
    """Among ways to read a file, by delimiter or by sheet, the one with the likeliest header near its top."""
    names, candidates = set(map(name_of, wanted)), []
    for order, rows in enumerate(readings):
        top = [[at for at, cell in enumerate(row) if cell.strip()] for row in islice(rows(), HEADER_WITHIN)]
        wide = [filled for filled in top if len(filled) > 1] or [[0]]
        usual_end, usual_count = mode(filled[-1] for filled in wide), mode(map(len, wide))
        for number, (row, filled) in enumerate(zip(rows(), top, strict=False)):
            if filled:
                # A title may hold a wanted name too, but has fewer cells. Without any, the first full row is taken.
                found = len(names.intersection(name_of(row[at]) for at in filled))
                full = filled[-1] >= usual_end and len(filled) > max(1, usual_count / 2)
                candidates.append(((found, len(filled) if found else full), -order, -number))
    if not candidates:
        return Table()
    _, order, number = max(candidates)
    return _under_header(islice(enumerate(readings[-order](), start=1), -number, None), path)


def _under_header(numbered: Iterator[tuple[int, Sequence[str]]], path: Path) -> Table:
    header = [cell.strip() for cell in next(numbered)[1]]
    named = [at for at, name in enumerate(header) if name and not _NUMBERING.fullmatch(name)]
    columns, rows = tuple(header[at] for at in named), []
    for number, row in numbered:
        if any(map(str.strip, row[len(header) :])):
            raise InputError(f"{path}, row {number} has more cells than the header. A value may need quotes.")
        cells = tuple(row[at].strip() if at < len(row) else "" for at in named)
        if any(cells) and cells != columns:  # files that were joined repeat their header
            rows.append(cells)
        if len(rows) * len(columns) > MAX_CELLS or number > MAX_CELLS:
            raise _too_many_cells(path)
    return Table(columns, tuple(rows))


def _delimited(lines: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    """A quote that is never closed spoils its own cell, and not the rest of the file."""
    at = 0
    while at < len(lines):
        start, rest = at, (lines[number] + "\n" for number in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                at = start + reader.line_num
                yield row
        except csv.Error:
            closed = lines[at].count('"') % 2 == 0 and len(lines[at]) < csv.field_size_limit()
            yield next(csv.reader([lines[at]], delimiter=delimiter)) if closed else lines[at].split(delimiter)
            at += 1


def _too_many_cells(path: Path) -> InputError:
    return InputError(f"{path} has more than the limit of {MAX_CELLS:,} cells")
