"""A list of runs' episodes that is quick to make, and to keep up with while they go on."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import NamedTuple
from urllib.parse import unquote

from rowcall.configs.errors import InputError
from rowcall.rollout.episode import Episode
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import dump, parse_json
from rowcall.scripts.viewer.records import Stored, checkpoint_step, step_of

# Episodes are mostly token ids, so the list is read off each line's two ends. A quote inside a string is escaped,
# which is why no page or reply can look like one of these.
_HEAD = re.compile(rb'\{"task_id":("(?:[^"\\]|\\.)*"),"trial":(\d+),')
_SCORE = re.compile(rb'"score":(?:null|\{[^}]*?"item_f1":([^,}]+)).*\}\s*$')
_EARLY_STOP = re.compile(rb'"stop":"(?!done)(\w+)')
_VALIDATED = re.compile(r"((?:.*/)?validation)/(start|checkpoint-\d+)(/.*)?")
_NO_EPISODES = ("checkpoint-", "damaged-", ".", "logs", "wandb", "forks", "index")
_TAIL_BYTES = 300


class Entry(NamedTuple):
    id: str
    """Made of what the episode is and not of where it lies, so that a link outlasts a resume."""
    stage: str
    step: int | None
    task: str
    trial: int
    item_f1: float | None
    stop: str
    """Why its agents stopped, apart from those that were done."""
    sealed: bool


@dataclass(slots=True)
class _File:
    path: Path
    stage: str
    step: int | None
    modified: int = 0
    size: int = 0
    tail: bytes = b""
    """What ends at `size`, for as long as the file is only added to."""
    lines: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)
    places: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Each episode's line, from 0, and offset."""
    repeats: Counter[tuple[str, int]] = field(default_factory=Counter)
    damaged: list[int] = field(default_factory=list)

    def catch_up(self) -> None:
        with self.path.open("rb", buffering=2**20) as file:
            file.seek(self.size)
            for line in file:
                if not line.endswith(b"\n"):  # it is being written
                    break
                try:
                    self._add(line)
                except (InputError, ValueError):
                    self.damaged += [self.lines + 1] if line.strip() else []
                self.lines, self.size, self.tail = self.lines + 1, self.size + len(line), line[-_TAIL_BYTES:]

    def was_only_added_to(self) -> bool:
        with self.path.open("rb") as file:
            file.seek(self.size - len(self.tail))
            return file.read(len(self.tail)) == self.tail and bool(file.read(1))

    def _add(self, line: bytes) -> None:
        sealed = line.startswith(b'{"sealed":')
        if not (head := _HEAD.match(line)):  # encrypted, or saved again by another program
            head = _HEAD.match(line := dump(parse_json(line.decode("utf-8-sig"), Episode, "")))
        if not (head and (score := _SCORE.match(line, max(0, line.rfind(b'"score":'))))):
            raise ValueError
        task, trial = json.loads(head[1]), int(head[2])
        # A step may play a task twice. Anywhere else, the later line is a retry and takes the earlier one's place.
        again = self.repeats[task, trial] if step_of(self.path) else 0
        self.repeats[task, trial] += 1
        id = ":".join(str(part) for part in (self.stage, self.step, task, f"{trial}{'+' * again}") if part is not None)
        stops = b", ".join(sorted(set(_EARLY_STOP.findall(line)))).decode() or "done"
        item_f1 = float(score[1]) if score[1] else None
        self.entries[id] = Entry(id, self.stage, self.step, task, trial, item_f1, stops, sealed)
        self.places[id] = self.lines, self.size


class Index:
    def __init__(self, runs: Sequence[Path]) -> None:
        self.runs = list(dict.fromkeys(run.resolve() for run in runs))
        self._root = Path(os.path.commonpath(self.runs))
        self._files: dict[Path, _File] = {}
        self._reading = Lock()

    def name(self, folder: Path) -> str:
        return unquote(folder.relative_to(self._root).as_posix()) if folder != self._root else folder.name

    def entries(self) -> list[Entry]:
        """Newest first."""
        with self._reading:
            self._files = {path: self._read(path) for path in self.episode_files()}
            files = sorted(self._files.values(), key=lambda file: file.modified)
            latest = {file.stage: file.modified for file in files}
            files.sort(key=lambda file: (latest[file.stage], file.stage, file.step or 0))
            return [entry for file in files for entry in file.entries.values()][::-1]

    def damage(self) -> list[str]:
        return [
            f"{self.name(path)}, line {', '.join(map(str, file.damaged))}: damaged, and left out."
            for path, file in self._files.items()
            if file.damaged
        ]

    def open(self, id: str) -> Stored:
        """Only files that were listed are ever opened."""
        if not any(id in file.places for file in self._files.values()):
            self.entries()
        with self._reading:
            for path in [path for path, file in self._files.items() if id in file.places]:
                known = self._files[path] = self._read(path)
                if id in known.places:
                    number, offset = known.places[id]
                    with path.open("rb") as file:
                        file.seek(offset)
                        line = file.readline().decode("utf-8-sig", errors="replace")
                    return Stored(path, number, parse_json(line, Episode, f"{self.name(path)}, line {number + 1}"))
        raise InputError(f"there is no episode {id}")

    def folders(self) -> list[Path]:
        return list(dict.fromkeys(folder for run in self.runs for folder in _folders(run)))

    def episode_files(self) -> Iterator[Path]:
        for folder in self.folders():
            yield from folder.glob(run_folder.EPISODES)
            yield from filter(step_of, folder.glob("step-*.jsonl") if folder.name == "episodes" else ())

    def _read(self, path: Path) -> _File:
        known, status = self._files.get(path), path.stat()
        if known and (known.modified, known.size) == (status.st_mtime_ns, status.st_size):
            return known
        if not (known and known.was_only_added_to()):
            known = _File(path, *self._stage_and_step(path))
        known.modified = status.st_mtime_ns
        known.catch_up()
        return known

    def _stage_and_step(self, path: Path) -> tuple[str, int | None]:
        if step := step_of(path):
            return self.name(path.parent.parent if path.parent != self._root else path.parent), step
        if validated := _VALIDATED.fullmatch(path.parent.relative_to(self._root).as_posix()):
            return unquote(validated[1] + (validated[3] or "")), checkpoint_step(validated[2])
        return self.name(path.parent), None


def _folders(run: Path) -> Iterator[Path]:
    def may_hold_episodes(folder: Path) -> bool:
        """A model in an evaluation may have any name."""
        named = folder.parent.name == "validation" or (folder / run_folder.CONFIG).is_file()
        return named or not folder.name.startswith(_NO_EPISODES)

    for folder, inside, _ in os.walk(run):
        inside[:] = sorted(name for name in inside if may_hold_episodes(Path(folder, name)))
        yield Path(folder)
