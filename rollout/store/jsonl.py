"""Typed records, one JSON object on each line. A record with a canary is encrypted, so that crawlers never read it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from rowcall.configs.errors import InputError, describe
from rowcall.models.durable import replacing
from rowcall.rollout.store.cipher import decrypt, digest, encrypt
from rowcall.rollout.store.files import open_text

T = TypeVar("T")
_NO_RECORD = re.compile(r"\s*(?:$|#|//|```)")  # blank, a comment, or the fence of a chat that it was copied from


@dataclass(frozen=True, slots=True)
class _Sealed:
    sealed: str
    canary: str


def read_jsonl(path: Path, kind: type[T]) -> Iterator[T]:
    return (record for _, record in read_numbered(path, kind))


def read_numbered(path: Path, kind: type[T]) -> Iterator[tuple[str, T]]:
    """Each record with its place, for messages about it. The file may also be one JSON array."""
    with open_text(path) as file:
        lines = ((number, line) for number, line in enumerate(file, start=1) if not _NO_RECORD.match(line))
        for at, (number, line) in enumerate(lines):
            if at == 0 and line.lstrip().startswith("["):
                items = parse_json(line + "".join(rest for _, rest in lines), list[Any], str(path))
                for count, item in enumerate(items, start=1):
                    place = f"{path}, item {count}"
                    yield place, parse_json(dump(item).decode(), kind, place)
            else:
                place = f"{path}, line {number}"
                yield place, parse_json(line.rstrip().removesuffix(","), kind, place)


def read_json(path: Path, kind: type[T]) -> T:
    with open_text(path) as file:
        return parse_json(file.read(), kind, str(path))


def parse_json(text: str, kind: type[T], place: str) -> T:
    try:
        if text.startswith('{"sealed":'):
            sealed = _adapter(_Sealed).validate_json(text)
            text = decrypt(sealed.sealed, digest(sealed.canary))
        record: T = _adapter(kind).validate_json(text)
    except ValueError as error:
        raise InputError(f"{place}: {describe(error) if isinstance(error, ValidationError) else error}") from None
    return record


def parse_record(fields: object, kind: type[T], place: str) -> T:
    try:
        record: T = _adapter(kind).validate_python(fields)
    except ValidationError as error:
        raise InputError(f"{place}: {describe(error)}") from None
    return record


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.writelines(map(to_line, records))


def dump(record: object) -> bytes:
    """In the clear, even with a canary."""
    content: bytes = _adapter(type(record)).dump_json(record)
    return content


def to_line(record: object) -> bytes:
    line = dump(record)
    if canary := record.get("canary") if isinstance(record, dict) else getattr(record, "canary", ""):
        line = _adapter(_Sealed).dump_json(_Sealed(encrypt(line.decode(), digest(canary)), canary))
    return line + b"\n"


_adapter: Any = cache(TypeAdapter)
