"""Tables in users' files: CSV, TSV, xlsx and Markdown, with whatever stands above and around them."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from rowcall.configs.errors import InputError, suggest
from rowcall.rewards.scorer.cells import read_value
from rowcall.rewards.scorer.markdown import table_in
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.dates import Date
from rowcall.rewards.scorer.values.text import name_of, normalise
from rowcall.rollout.store.files import open_text

MAX_BYTES, MAX_CELLS = 64 * 2**20, 2_000_000
MAX_UNZIPPED_BYTES = 4 * MAX_BYTES
HEADER_WITHIN = 50
_DELIMITERS = ",;\t|"
_MARKDOWN_RULE = re.compile(r"^(?=.*\|)(?=.*-)[ :|-]++$", re.MULTILINE)
_TOTALS = frozenset({"total", "totals", "grandtotal", "sum", "合计", "总计"})
_NUMBERING = re.compile(r"unnamed: ?\d+", re.IGNORECASE)  # what pandas calls a column without a name

Rows = Iterable[Sequence[str]]


def read_gold(path: Path, key: Sequence[str]) -> tuple[Table, tuple[str, ...]]:
    """The table whose header has the key columns, and the key in the file's own spelling."""
    table = _read(path, key)
    own = {normalise(name): name for name in table.columns}
    for name in key:
        if normalise(name) not in own:
            hint = suggest(name, table.columns) if table.columns else "It holds no table."
            raise InputError(f"{path} has no column {name}. {hint}")
    if not table.rows:
        raise InputError(f"{path} has no rows under its header")
    rows = tuple(tuple(cell or "" for cell in row) for row in table.rows)
    return Table(table.columns, rows), tuple(dict.fromkeys(own[normalise(name)] for name in key))


def read_answer(path: Path, gold: Table) -> Table:
    return _read(path, gold.columns)


def oddities(path: Path, table: Table, other: Table, key: Sequence[str]) -> Iterator[str]:
    """What a spreadsheet may have added to one table and not to the other. It cannot safely be taken out."""
    own, others = (
        dict(zip(map(normalise, t.columns), zip(*t.rows, strict=True), strict=False)) for t in (table, other)
    )
    for name in {normalise(name) for name in key} & own.keys() & others.keys():
        extra = {normalise(cell or "") for cell in own[name]} - {normalise(cell or "") for cell in others[name]}
        if "" in extra:
            yield f"{path} has a row with no {name}, such as a row of units or a note. It counted as a row."
        if total := next(iter(extra & _TOTALS), None):
            yield f"{path} has a row named {total}. It counted as a row."
    for name in own.keys() & others.keys():
        serials = all(re.fullmatch(r"(\d{4,5}(\.\d+)?)?", cell or "") for cell in own[name][:100])
        dates = (isinstance(read_value(cell or ""), Date) for cell in others[name][:100])
        if serials and any(own[name]) and any(dates):
            yield f"{path} has numbers for the dates of {name}. Save day counts as dates."


def _read(path: Path, wanted: Sequence[str]) -> Table:
    suffix = path.suffix.lower()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size / 2**20:.0f} MB, and the limit is {MAX_BYTES // 2**20} MB")
    if suffix in (".xls", ".ods", ".numbers", ".parquet", ".json", ".jsonl", ".pdf", ".docx"):
        raise InputError(f"{path}: tables are read from CSV, TSV, xlsx and Markdown. Save it as one of those.")
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, wanted)
    with open_text(path) as file:
        text = file.read()
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.")
    if max(map(text.count, f"{_DELIMITERS}\n")) > 2 * MAX_CELLS:
        raise _too_many_cells(path)
    if suffix in (".md", ".markdown") or _MARKDOWN_RULE.search(text):
        table = table_in(text)
        if len(table.rows) * len(table.columns) > MAX_CELLS:
            raise _too_many_cells(path)
        return table
    lines = re.sub(r"\n```\s*\Z", "", text).split("\n")  # copied from a chat, with its fence
    return _best_table([partial(_delimited, lines, delimiter) for delimiter in _DELIMITERS], wanted, path)


def _best_table(readings: Sequence[Callable[[], Rows]], wanted: Sequence[str], path: Path) -> Table:
    """Among ways to read a file, by delimiter or by sheet, the one with the likeliest header near its top."""
    names, candidates = set(map(name_of, wanted)), []
    for order, rows in enumerate(readings):
        for number, row in enumerate(islice(rows(), HEADER_WITHIN)):
            if cells := [name_of(cell) for cell in row if cell.strip()]:
                # A title may hold a wanted name too, but has fewer cells. Without any, the first real row is taken.
                found = len(names.intersection(cells))
                candidates.append(((found, len(cells) if found else len(cells) > 1), -order, -number))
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


def _read_workbook(path: Path, wanted: Sequence[str]) -> Table:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNZIPPED_BYTES:
                raise InputError(f"{path} unzips to more than the limit of {MAX_UNZIPPED_BYTES // 2**20} MB")
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            return _best_table([partial(_sheet_rows, sheet) for sheet in visible], wanted, path)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not an xlsx workbook that can be read: {error}") from None


def _sheet_rows(sheet: Any) -> Rows:
    sheet.reset_dimensions()  # some writers state a wrong size
    return ([_as_shown(cell.value, cell.number_format or "") for cell in row] for row in sheet.iter_rows())


def _as_shown(value: object, number_format: str) -> str:
    match value:
        case None:
            return ""
        case datetime() if value.time() == time():
            return value.date().isoformat()[: 7 if value.day == 1 and "d" not in number_format.lower() else 10]
        case time() if "s" not in number_format.lower():
            return f"{value.hour}:{value.minute:02}"
        case bool():
            return str(value)
        case int() | float() if number_format.endswith("%"):
            return f"{value * 100:.15g}%"
        case int() if re.fullmatch("00+", number_format):
            return str(value).zfill(len(number_format))
        case float():
            return f"{value:.15g}"
    return str(value)


def _too_many_cells(path: Path) -> InputError:
    return InputError(f"{path} has more than the limit of {MAX_CELLS:,} cells")
