"""Users' text files, and their cache folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rowcall.configs.errors import InputError

TASKS, CORPUS = "tasks.jsonl", "corpus.jsonl"
"""The files of a data set."""


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rowcall"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
