"""Writing a finished table with each cell's source."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rowcall.configs.errors import InputError
from rowcall.models.durable import replacing
from rowcall.rewards.scorer.answers import answer_in
from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.grounding import Basis, Grounding
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Episode

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d[\d,]*(?:\.\d+)?%?")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_XLSX_CELL_CHARS = 32767


@dataclass(frozen=True, slots=True)
class Cell:
    value: str | None
    source: str = ""
    """The page that states the value for this row. Empty if none that its writer read does."""
    rivals: list["Cell"] = field(default_factory=list)
    """Other values that agents wrote for it, guesses among them."""
    derived_from: str = ""
    """Without a source, the page about the row from which the value may have been worked out."""


@dataclass(frozen=True, slots=True)
class Answer:
    question: str
    answer: str
    columns: list[str]
    rows: list[dict[str, Cell]]
    stop: str


def answer_of(episode: Episode) -> Answer:
    log, table, lead, grounding = episode.log(), episode.table(), episode.agents[0], Grounding(episode)

    def logged(row: tuple[str, ...], column: str) -> Cell:
        if (write := log.behind(row, column)) is None:
            return Cell(None)
        rivals = [Cell(rival.value, _stated_on(grounding.of_write(rival))) for rival in log.rivals(row, column)]
        return _finding(write.value, grounding.of_write(write), rivals)

    said, columns = "" if table.rows and not log.columns else answer_in(episode.answer), list(table.columns)
    if log.columns:
        rows = [{column: logged(row, column) for column in columns} for row in log.rows()]
    elif table.rows:
        rows = [dict(zip(columns, map(_finding, row, grounding.of_typed(row)), strict=True)) for row in table.rows]
    else:
        source = next((page for page, text in evidence(episode.turns()) if said and supports(text, said)), "")
        columns, rows = ["Answer"], [{"Answer": Cell(said or None, source)}]
    return Answer(lead.prompt, said, columns, rows, str(lead.stop))


def _finding(value: str | None, basis: Basis | None, rivals: Sequence[Cell] = ()) -> Cell:
    """A guess leaves its cell empty, and is kept among the rivals."""
    if basis is None:
        return Cell(None, rivals=[Cell(value), *rivals] if value else [])
    return Cell(value, _stated_on(basis), list(rivals), "" if basis.quoted else basis.page)


def _stated_on(basis: Basis | None) -> str:
    return basis.page if basis and basis.quoted else ""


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
    """A spreadsheet would run a cell that starts like a formula, and needs the BOM to read UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell for cell in row]
        for row in _grid(answer)
    )
    return text.getvalue().encode("utf-8-sig")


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
