"""A data set: a folder with `tasks.jsonl`, `corpus.jsonl` and the corpus's index."""

import hashlib
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp

from tqdm import tqdm

from rowcall.configs.errors import InputError
from rowcall.configs.section import Split
from rowcall.models.checkpoint import fingerprint
from rowcall.models.durable import write_text
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Corpus, Page, build_index
from rowcall.rollout.search.documents import read_documents
from rowcall.rollout.store.files import CORPUS, TASKS, cache_folder
from rowcall.rollout.store.jsonl import read_jsonl, write_jsonl

_INDEX_VERSION = 2
LARGE_BYTES = 2**28


class Dataset:
    def __init__(self, folder: Path) -> None:
        if not (folder / TASKS).is_file():
            raise InputError(f"{folder} is not a data set: it has no {TASKS}. Make one with `rowcall data import`.")
        self.folder = folder
        tasks = list(read_jsonl(folder / TASKS, Task))
        self.tasks = {task.id: task for task in tasks}
        _require_distinct(tasks, str(folder / TASKS))

    @classmethod
    def write(cls, folder: Path, tasks: Sequence[Task], pages: Iterable[Page]) -> "Dataset":
        require_unused(folder)
        _require_distinct(tasks, "the source")
        if first := next(pages := iter(pages), None):
            write_jsonl(folder / CORPUS, _with_progress(chain([first], pages), "writing"))
        write_jsonl(folder / TASKS, tasks)
        if first:
            index_corpus(folder)
        return cls(folder)

    def split(self, name: Split, limit: int | None = None) -> list[Task]:
        """A split's tasks in a fixed, mixed order. A limit takes one task of every family before any second."""
        tasks = sorted((task for task in self.tasks.values() if task.split == name), key=_mixed)
        if not tasks:
            raise InputError(f"{self.folder / TASKS} has no {name} tasks")
        seen: Counter[str] = Counter()
        rounds = {}
        for task in tasks:
            rounds[task.id] = seen[self.families[task.id]]
            seen[self.families[task.id]] += 1
        return sorted(tasks, key=lambda task: rounds[task.id])[:limit]

    def pages(self) -> Iterator[Page]:
        return read_jsonl(self.folder / CORPUS, Page)

    def passages(self) -> int:
        return len(self.corpus) if (self.folder / CORPUS).is_file() else 0

    @cached_property
    def families(self) -> dict[str, str]:
        return {task.id: task.family or task.id for task in self.tasks.values()}

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(index_corpus(self.folder))


def require_unused(folder: Path) -> None:
    if (folder / TASKS).exists() or (folder / CORPUS).exists():
        raise InputError(f"{folder} already holds a data set. Choose another folder.")


def open_corpus(folder: Path, scratch: Path) -> Corpus:
    """A data set's pages, or a folder of documents, which is indexed in `scratch` and itself left untouched."""
    if not (folder / CORPUS).is_file():
        skipped = Counter[str]()
        write_jsonl(scratch / CORPUS, read_documents(folder, skipped))
        for reason, count in (+skipped).items():
            print(f"Left out {count:,} {reason}", file=sys.stderr)
        folder = scratch
    return Corpus(index_corpus(folder))


def index_corpus(folder: Path) -> Path:
    """The index is named for the corpus's content, so an edited corpus is never searched through an old one."""
    if not (folder / CORPUS).is_file():
        raise InputError(f"{folder} has no pages to search. Put a {CORPUS} there.")
    index = folder / "index" / f"v{_INDEX_VERSION}-{_content_of(folder / CORPUS)}"
    if not index.is_dir() and not os.access(index.parent if index.parent.is_dir() else folder, os.W_OK):
        index = cache_folder() / "index" / index.name  # a data set may be someone else's, or mounted read-only
    if not index.is_dir():
        index.parent.mkdir(exist_ok=True)
        partial = Path(mkdtemp(dir=index.parent))
        try:
            build_index(_with_progress(read_jsonl(folder / CORPUS, Page), "indexing"), partial)
            if not index.is_dir():  # another job may have finished first
                shutil.copymode(index.parent, partial)
                partial.rename(index)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return index


def _content_of(corpus: Path) -> str:
    """Hashing Wikipedia takes a minute, so a large file's fingerprint is kept until the file is touched."""
    if (stat := corpus.stat()).st_size < LARGE_BYTES:
        return fingerprint([corpus])
    kept = cache_folder() / f"corpus-{stat.st_ino}-{stat.st_size}-{stat.st_ctime_ns}"
    if not kept.exists():
        write_text(kept, fingerprint([corpus]))
    return kept.read_text(encoding="utf-8")


def _with_progress(pages: Iterable[Page], doing: str) -> Iterable[Page]:
    return tqdm(pages, desc=doing, unit="page", unit_scale=True, delay=10)


def _require_distinct(tasks: Sequence[Task], place: str) -> None:
    for id, count in Counter(task.id for task in tasks).most_common(1):
        if count > 1:
            raise InputError(f"{place}: two tasks have the id {id}")


def _mixed(task: Task) -> bytes:
    return hashlib.sha256(task.id.encode()).digest()
