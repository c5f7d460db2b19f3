"""Typed records, one JSON object on each line."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from rowcall.configs.errors import InputError, describe

T = TypeVar("T")


def read_jsonl(path: Path, kind: type[T]) -> Iterator[T]:
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    yield parse_json(line, kind, f"{path}, line {number}")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return parse_json(path.read_text(encoding="utf-8-sig"), kind, str(path))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None


def parse_json(text: str, kind: type[T], place: str) -> T:
    try:
        record: T = _adapter(kind).validate_json(text)
    except ValidationError as error:
        raise InputError(f"{place}: {describe(error)}") from None
    return record


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    with partial.open("wb") as file:
        file.writelines(map(to_line, records))
    partial.replace(path)


def to_line(record: object) -> bytes:
    line: bytes = _adapter(type(record)).dump_json(record)
    return line + b"\n"


_adapter: Any = cache(TypeAdapter)
