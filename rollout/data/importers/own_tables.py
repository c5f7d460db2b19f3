"""Tasks from a user's own tables, with cells that their documents can be shown to hold."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from rowcall.configs.errors import InputError, suggest
from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.conventions import Conventions, respell
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rollout.data.importers.imported import Imported
from rowcall.rollout.data.importers.listing import MIN_ROWS, Listing, build, letters
from rowcall.rollout.data.importers.support import RowPassages
from rowcall.rollout.data.spreadsheets import copies_of, read_gold
from rowcall.rollout.data.workbooks import Spelling, exact, shown
from rowcall.rollout.search.corpus import Corpus, build_index
from rowcall.rollout.search.documents import document_files, read_documents

DEFAULT_ROWS, LEAST_LISTS, LEAST_SUPPORT = 8, 10, 0.5
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".md", ".parquet")


def import_tables(source: Path, documents: Path, key: str | None, max_rows: int | None) -> Imported:
    files = (
        [path for path in document_files(source) if path.suffix.lower() in _SUFFIXES] if source.is_dir() else [source]
    )
    if not files:
        raise InputError(f"{source} has no table. These are read: {', '.join(_SUFFIXES)}")
    if twice := [stem for stem, count in Counter(path.stem for path in files).items() if count > 1]:
        raise InputError(f"{source} has two tables called {twice[0]}. Rename one.")
    skipped = Counter[str]()
    pages = list(read_documents(documents, skipped, copies_of(files)))
    corpus = Corpus(build_index(pages))
    tables = {path.stem.replace("_", " "): _supported(_spellings(path, key), corpus, skipped) for path in files}
    # A small table is cut finer, so that there are lists to hold out.
    size = max_rows or max(MIN_ROWS, min(DEFAULT_ROWS, sum(len(t.rows) for t in tables.values()) // LEAST_LISTS))
    listings = [listing for title, table in tables.items() for listing in _listings(title, table, size, skipped)]
    if not listings:
        reasons = "; ".join(f"{count} {reason}" for reason, count in skipped.items() if count)
        raise InputError(f"no table has {MIN_ROWS} rows whose cells are in {documents}. Left out: {reasons}")
    return Imported(*build(listings, pages), dict(skipped))


def _spellings(path: Path, key: str | None) -> list[Table]:
    """As Excel shows it, exactly, and in each other way to read it. The documents settle what a cell cannot."""
    table = _key_first(path, key, exact)
    in_excel = [_key_first(path, key, shown)] if path.suffix.lower() in (".xlsx", ".xlsm") else []
    abroad = [respell(table, Table(), Conventions(day_first=own, decimal_comma=own)) for own in (False, True)]
    as_days = Table(table.columns, tuple(tuple(_serial_date(cell or "") for cell in row) for row in table.rows))
    return [*in_excel, table, *abroad, as_days]


def _serial_date(cell: str) -> str:
    """A date that has lost its format is Excel's count of days."""
    return str(date(1899, 12, 30) + timedelta(int(cell))) if re.fullmatch("[1-9][0-9]{4}", cell) else cell


def _key_first(path: Path, key: str | None, spell: Spelling) -> Table:
    wanted = [key] if key else []
    table = _read_parquet(path) if path.suffix.lower() == ".parquet" else read_gold(path, wanted, spell)[0]
    names = [normalise(column) for column in table.columns]
    if key and normalise(key) not in names:
        raise InputError(f"{path} has no column {key}. {suggest(key, table.columns)}")
    if len(names) < 2:
        raise InputError(f"{path} needs a column that names its rows, and at least one more")
    at = names.index(normalise(key)) if key else 0
    order = [at, *(other for other in range(len(names)) if other != at)]
    rows = tuple(tuple((row[place] or "").strip() for place in order) for row in table.rows)
    return Table(tuple(table.columns[place] for place in order), rows)


def _read_parquet(path: Path) -> Table:
    from pyarrow import ArrowException, parquet

    try:
        table = parquet.read_table(path)
    except ArrowException as error:
        raise InputError(f"{path}: {error}") from None
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    rows = (tuple(_as_text(record[name]) for name in names) for record in table.to_pylist())
    return Table(tuple(names), tuple(rows))


def _as_text(value: object) -> str:
    text = "" if value is None or value != value else str(value)
    return text if isinstance(value, str) else text.removesuffix(".0").removesuffix(" 00:00:00")


def _supported(spellings: list[Table], corpus: Corpus, skipped: Counter[str]) -> Table:
    """A cell is supported if a passage about its row gives its value. It takes the first spelling that is."""
    columns = spellings[0].columns
    every_row = [
        [[cell or "" for cell in row] for row in alike] for alike in zip(*(t.rows for t in spellings), strict=True)
    ]
    counts = Counter(normalise(first[0]) for first, *_ in every_row)
    rows = [row for row in every_row if row[0][0] and counts[normalise(row[0][0])] == 1]
    skipped["rows whose key is blank or repeated"] += len(every_row) - len(rows)
    passages = RowPassages(corpus, (spelling[0] for row in every_row for spelling in row))
    found = [_found(row, passages) for row in rows]
    places = [at for at in range(len(columns)) if sum(bool(own[at]) for own in found) >= LEAST_SUPPORT * len(rows)]
    if 0 not in places:
        raise InputError(f"the documents mostly lack the names in the column {columns[0]}. Pass another --key.")
    for at in sorted(set(range(len(columns))) - set(places)):
        skipped[f"column ({columns[at]}) that the documents mostly lack"] += 1
    kept = [own for own in found if all(own[at] for at in places)] if places[1:] else []
    skipped["rows with a cell that is blank or not in the documents"] += len(rows) - len(kept)
    return Table(tuple(columns[at] for at in places), tuple(tuple(row[at] for at in places) for row in kept))


def _found(row: list[list[str]], passages: RowPassages) -> list[str]:
    """Blank where the documents lack the cell."""
    cells = [list(dict.fromkeys(spellings)) for spellings in zip(*row, strict=True)]
    values = [spelling for spellings in cells for spelling in spellings]
    about = [passage for name in cells[0] for passage in passages.about(name, values)]
    about.append(" ".join(about))  # a value may be wrapped over two lines
    return [next((own for own in spellings if any(supports(text, own) for text in about)), "") for spellings in cells]


def _listings(title: str, table: Table, size: int, skipped: Counter[str]) -> Iterator[Listing]:
    for number, start in enumerate(range(0, len(table.rows), size), start=1):
        rows = table.rows[start : start + size]
        if len(rows) < MIN_ROWS:
            skipped["rows left over after the last list"] += len(rows)
        else:
            yield Listing(f"{title}, list {letters(number)}", [Table(table.columns, rows)])
