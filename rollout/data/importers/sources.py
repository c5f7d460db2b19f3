"""Finding and reading the files of a public data set, in a folder or on the Hub."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rowcall.configs.errors import InputError, first_line
from rowcall.rollout.data.spreadsheets import read_table
from rowcall.rollout.store.jsonl import parse_record, read_json, read_numbered

T = TypeVar("T")
_SHEETS = (".csv", ".tsv", ".xlsx")
DATA_FILES = (".jsonl", ".json", ".parquet", *_SHEETS)


def locate(source: str, hub_files: Sequence[str] | None) -> Path:
    """A path as it is, or the files of `owner/name` that match the patterns, downloaded to the Hub's cache."""
    path = Path(source).expanduser()
    if path.exists():
        return path
    if hub_files is None or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) or path.parent.is_dir():
        raise InputError(f"{source}: no such file or folder")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(source, repo_type="dataset", allow_patterns=list(hub_files)))
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"{source} is no file or folder here, and the Hub did not give it: {cause}") from None


def data_files(source: Path, *patterns: str) -> list[Path]:
    """The source itself if it is a file, or else the files under it that match the first pattern that any does."""
    if source.is_file():
        return [source]
    for pattern in patterns:
        found = [path for path in sorted(source.rglob(pattern)) if path.suffix.lower() in DATA_FILES]
        if found := [path for path in found if not any(part[0] in ".~" for part in path.relative_to(source).parts)]:
            return found
    raise InputError(f"{source} has no data file named like {patterns[0]}. Name the file itself.")


def read_records(path: Path, kind: type[T], columns: Sequence[str] = ()) -> Iterator[tuple[str, T]]:
    """Each record with its place, from JSON lines, a JSON list, Parquet, or a sheet with some of the `columns`."""
    if path.suffix.lower() not in (".json", ".parquet", *_SHEETS):
        yield from read_numbered(path, kind)
        return
    for number, fields in enumerate(_rows(path, columns), start=1):
        place = f"{path}, record {number}"
        yield place, parse_record(fields, kind, place)


def _rows(path: Path, columns: Sequence[str]) -> Iterator[Any]:
    match path.suffix.lower():
        case ".json":
            yield from read_json(path, list[Any])
        case suffix if suffix in _SHEETS:
            table = read_table(path, columns)
            yield from (dict(zip(table.columns, row, strict=True)) for row in table.rows)
        case _:
            from pyarrow import ArrowInvalid, parquet

            try:
                for batch in parquet.ParquetFile(path).iter_batches(1024):
                    yield from batch.to_pylist()
            except ArrowInvalid as error:
                raise InputError(f"{path}: {error}") from None
