"""Writing and deleting so that a kill, a power cut or a full disk leaves the old state or the new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_DISK_FULL = ("No space left on device", "Disk quota exceeded", "File too large", "inline_container.cc")  # torch's


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def flush_folder(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def remove_folder(folder: Path) -> None:
    """It is hidden first, because half of a checkpoint could pass for a whole one."""
    hidden = folder.with_name(".removed")
    shutil.rmtree(hidden, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(hidden))


def is_disk_full(error: BaseException | None) -> bool:
    """safetensors and torch report it in errors of their own, without an errno."""
    return error is not None and (any(words in str(error) for words in _DISK_FULL) or is_disk_full(error.__context__))
