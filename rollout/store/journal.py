"""Records that are kept as they come, so that a job that was stopped can go on."""

import os
from pathlib import Path
from typing import Generic, TypeVar

from rowcall.rollout.store.jsonl import read_jsonl, to_line

T = TypeVar("T")


class Journal(Generic[T]):
    def __init__(self, path: Path, kind: type[T]) -> None:
        self._path = path
        self.records: list[T] = []
        if path.exists():
            with path.open("rb") as lines:  # a kill may have cut the last one short
                os.truncate(path, sum(len(line) for line in lines if line.endswith(b"\n")))
            self.records = list(read_jsonl(path, kind))

    def add(self, record: T) -> None:
        with self._path.open("ab") as file:
            file.write(to_line(record))
        self.records.append(record)
