"""Writing a finished table with each cell's source."""

import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from rowcall.configs.errors import InputError
from rowcall.models.durable import replacing
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.findings import Answer, Cell
from rowcall.rollout.evaluation.formats import as_csv

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_XLSX_CELL_CHARS = 32767


def writer_for(path: Path) -> Callable[[Answer], None]:
    encode = {".csv": _csv, ".xlsx": _xlsx, ".md": _markdown, ".json": _json}.get(path.suffix.lower())
    if encode is None:
        raise InputError(f"{path}: the table is written as .csv, .xlsx, .md or .json")

    def write(answer: Answer) -> None:
        with replacing(path) as file:
            file.write(encode(answer))

    return write


def _grid(answer: Answer) -> Iterator[list[str]]:
    """The values, and then their sources, so that the left of the sheet is just the table that was asked for."""
    yield [*answer.columns, *(f"{column} (source)" for column in answer.columns)]
    for row in answer.rows:
        yield [*(cell.value or "" for cell in row.values()), *map(_sources, row.values())]


def _sources(cell: Cell) -> str:
    unstated = f"not stated, but inferred from {cell.derived_from}" if cell.derived_from else "no page says this"
    own = [cell.source or unstated] if cell.value else []
    return "; ".join([*own, *(f"{rival.source or 'no page'} says {rival.value}" for rival in cell.rivals)])


def _csv(answer: Answer) -> bytes:
    return as_csv(_grid(answer))


def _xlsx(answer: Answer) -> bytes:
    from openpyxl import Workbook

    book, content = Workbook(), io.BytesIO()
    for number, row in enumerate(_grid(answer), start=1):
        for place, text in enumerate(row, start=1):
            cell = book.active.cell(number, place, _NOT_IN_XML.sub(" ", text)[:_XLSX_CELL_CHARS])
            cell.data_type, cell.number_format = "s", "@"
    book.active.freeze_panes = "A2"
    book.save(content)
    return content.getvalue()


def _markdown(answer: Answer) -> bytes:
    header, *rows = _grid(answer)
    table = write_table(Table(tuple(header), tuple(map(tuple, rows)))).removeprefix("```markdown").removesuffix("```")
    return (table.strip().replace("[", "\\[") + "\n").encode()  # or a page's text could make a link or load an image


def _json(answer: Answer) -> bytes:
    return (json.dumps(asdict(answer), indent=2, ensure_ascii=False) + "\n").encode()
