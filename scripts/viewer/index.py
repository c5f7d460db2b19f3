"""A list of a run's episodes that is quick to make, and to keep up with while the run goes on."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rowcall.configs.errors import InputError
from rowcall.rollout.episode import Episode
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import dump, parse_json

# Episodes are mostly token ids, so the list is read off each line's two ends. A quote inside a string is escaped,
# which is why no page or reply can look like one of these.
_HEAD = re.compile(rb'\{"task_id":("(?:[^"\\]|\\.)*"),"trial":(\d+),')
_SCORE = re.compile(rb'"score":(?:null|\{[^}]*?"item_f1":([^,}]+))')
_EARLY_STOP = re.compile(rb'"stop":"(?!done)(\w+)')
_NO_EPISODES = ("checkpoint-", ".", "logs", "wandb", "forks", "index")


class Entry(NamedTuple):
    id: str
    source: str
    task: str
    trial: int
    item_f1: float | None
    stop: str
    """Why its agents stopped, apart from those that were done."""
    sealed: bool


@dataclass(slots=True)
class _File:
    identity: int
    size: int = 0
    entries: list[Entry] = field(default_factory=list)


class Index:
    def __init__(self, run: Path) -> None:
        self.run = run.resolve()
        self._files: dict[str, _File] = {}

    def entries(self) -> list[Entry]:
        return [entry for path in self._episode_files() for entry in self._read(path)]

    def episode(self, id: str) -> tuple[Path, Episode]:
        """Only files that were listed are ever opened."""
        name, _, offset = id.rpartition("@")
        if name not in self._files or not offset.isdigit():
            raise InputError(f"there is no episode {id}")
        with (self.run / name).open("rb") as file:
            file.seek(int(offset))
            return self.run / name, parse_json(file.readline().decode(), Episode, id)

    def folders(self) -> Iterator[Path]:
        for folder, inside, _ in os.walk(self.run):
            in_validation = Path(folder).name == "validation"
            inside[:] = sorted(name for name in inside if in_validation or not name.startswith(_NO_EPISODES))
            yield Path(folder)

    def _episode_files(self) -> Iterator[Path]:
        for folder in self.folders():
            yield from sorted(
                folder.glob("step-*.jsonl") if folder.name == "episodes" else folder.glob(run_folder.EPISODES)
            )

    def _read(self, path: Path) -> list[Entry]:
        name, status = path.relative_to(self.run).as_posix(), path.stat()
        known = self._files.get(name)
        if known is None or known.identity != status.st_ino or known.size > status.st_size:
            known = self._files[name] = _File(status.st_ino)
        if known.size < status.st_size:
            source = unquote(re.sub(r"/?episodes\.jsonl$|episodes/|\.jsonl$", "", name)) or self.run.name
            with path.open("rb", buffering=2**20) as file:
                file.seek(known.size)
                for line in file:
                    if not line.endswith(b"\n"):  # it is being written
                        break
                    known.entries += [_entry(line, f"{name}@{known.size}", source)] if line.strip() else []
                    known.size += len(line)
        return known.entries


def _entry(line: bytes, id: str, source: str) -> Entry:
    sealed = line.startswith(b'{"sealed":')
    if not (head := _HEAD.match(line)):  # encrypted, or saved again by another program
        head = _HEAD.match(line := dump(parse_json(line.decode("utf-8-sig"), Episode, id)))
    score = _SCORE.match(line, max(0, line.rfind(b'"score":')))
    if not (head and score):
        raise InputError(f"{id} is not an episode")
    stops = b", ".join(sorted(set(_EARLY_STOP.findall(line)))).decode() or "done"
    return Entry(id, source, json.loads(head[1]), int(head[2]), float(score[1]) if score[1] else None, stops, sealed)
