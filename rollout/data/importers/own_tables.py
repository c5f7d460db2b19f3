"""Tasks from a user's own tables, with cells that their documents can be shown to hold."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rowcall.configs.errors import InputError, suggest
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rollout.data.importers.imported import Imported
from rowcall.rollout.data.importers.listing import MIN_ROWS, Listing, build
from rowcall.rollout.data.spreadsheets import read_gold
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
    if inside := next((path for path in files if path.resolve().is_relative_to(documents.resolve())), None):
        raise InputError(f"{inside} is among the documents, where agents could read the answers. Move it out.")
    if twice := [stem for stem, count in Counter(path.stem for path in files).items() if count > 1]:
        raise InputError(f"{source} has two tables called {twice[0]}. Rename one.")
    skipped = Counter[str]()
    pages = list(read_documents(documents, skipped))
    corpus = Corpus(build_index(pages))
    tables = {path.stem.replace("_", " "): _supported(_key_first(path, key), corpus, skipped) for path in files}
    # A small table is cut finer, so that there are lists to hold out.
    size = max_rows or max(MIN_ROWS, min(DEFAULT_ROWS, sum(len(t.rows) for t in tables.values()) // LEAST_LISTS))
    listings = [listing for title, table in tables.items() for listing in _listings(title, table, size, skipped)]
    if not listings:
        reasons = "; ".join(f"{count} {reason}" for reason, count in skipped.items() if count)
        raise InputError(f"no table has {MIN_ROWS} rows whose cells are in {documents}. Left out: {reasons}")
    return Imported(*build(listings, pages), dict(skipped))


def _key_first(path: Path, key: str | None) -> Table:
    table = _read_parquet(path) if path.suffix.lower() == ".parquet" else read_gold(path, [key] if key else [])[0]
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


def _supported(table: Table, corpus: Corpus, skipped: Counter[str]) -> Table:
    """A cell is supported if the document that its row's name finds first shows it."""
    counts = Counter(normalise(row[0] or "") for row in table.rows)
    rows = [row for row in table.rows if row[0] and counts[normalise(row[0])] == 1]
    skipped["rows whose key is blank or repeated"] += len(table.rows) - len(rows)
    shown = [_shown([cell or "" for cell in row], corpus) for row in rows]
    places = [at for at in range(len(table.columns)) if sum(own[at] for own in shown) >= LEAST_SUPPORT * len(rows)]
    if 0 not in places:
        raise InputError(f"the documents mostly lack the names in the column {table.columns[0]}. Pass another --key.")
    for at in sorted(set(range(len(table.columns))) - set(places)):
        skipped[f"column ({table.columns[at]}) that the documents mostly lack"] += 1
    kept = [row for row, own in zip(rows, shown, strict=True) if all(own[at] for at in places)] if places[1:] else []
    skipped["rows with a cell that is blank or not in the documents"] += len(rows) - len(kept)
    return Table(tuple(table.columns[at] for at in places), tuple(tuple(row[at] for at in places) for row in kept))


def _shown(row: Sequence[str], corpus: Corpus) -> list[bool]:
    pages = [corpus.visit(hit.page.address) for hit in corpus.search(row[0], 1)]
    text = "\n".join(f"{page.title}\n{page.text}" for page in pages if page)
    return [bool(cell) and shows(text, row[0]) and shows(text, cell) for cell in row]


def _listings(title: str, table: Table, size: int, skipped: Counter[str]) -> Iterator[Listing]:
    for number, start in enumerate(range(0, len(table.rows), size), start=1):
        rows = table.rows[start : start + size]
        if len(rows) < MIN_ROWS:
            skipped["rows left over after the last list"] += len(rows)
        else:
            yield Listing(f"{title}, list {_letters(number)}", [Table(table.columns, rows)])


def _letters(number: int) -> str:
    """A, B, ... AA: a number in the title could be taken for a row's key."""
    return (_letters((number - 1) // 26) if number > 26 else "") + chr(ord("A") + (number - 1) % 26)
