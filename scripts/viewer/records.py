"""What lies around an episode in its run folder. The run may still be writing it, or may have been damaged."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.files import TASKS
from rowcall.rollout.store.jsonl import parse_json
from rowcall.train.gain.forks import Forks

Json = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Stored:
    path: Path
    place: int
    episode: Episode

    @property
    def stage(self) -> Path:
        return self.path.parent.parent if step_of(self.path) else self.path.parent

    @cached_property
    def config(self) -> Config | None:
        return config_in(self.stage) or config_in(self.stage.parent)

    @cached_property
    def forks(self) -> list[Forks]:
        file = self.stage / "forks" / self.path.name if step_of(self.path) else self.stage / "forks.jsonl"
        trial = self.episode.task_id, self.episode.trial
        records = (record for record in whole_records(file, Forks) if (record.task_id, record.trial) == trial)
        return [record for record in records if record.episode in (None, self.place)]

    @cached_property
    def is_ahead(self) -> bool:
        """Rollouts run ahead of the trainer, which may stop before it gets to them."""
        return (step_of(self.path) or 0) > max((line["step"] for line in metrics_in(self.stage)), default=0)


def step_of(path: Path) -> int | None:
    """The GRPO step whose episodes a file holds."""
    number = path.stem.removeprefix("step-")
    return int(number) if number.isdecimal() else None


def checkpoint_step(name: str) -> int:
    """GRPO's start has no number."""
    return int(number) if (number := name.rpartition("-")[2]).isdecimal() else 0


def whole_records(path: Path, kind: type[T]) -> Iterator[T]:
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(InputError):
            yield parse_json(line.decode(errors="replace"), kind, "")


def metrics_in(stage: Path) -> list[dict[str, float]]:
    lines = whole_records(stage / run_folder.METRICS, Json)
    numbers = ({name: value for name, value in line.items() if _is_number(value)} for line in lines)
    return [line for line in numbers if "step" in line]


def config_in(folder: Path) -> Config | None:
    file = folder / run_folder.CONFIG
    return _config_as_of(file, file.stat().st_mtime_ns) if file.is_file() else None


def dataset_in(folder: Path) -> Dataset | None:
    """A run may be read far from its data."""
    try:
        return _dataset_as_of(folder, (folder / TASKS).stat().st_mtime_ns)
    except (InputError, OSError):
        return None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


@lru_cache(maxsize=64)
def _config_as_of(file: Path, _modified: int) -> Config | None:
    try:
        return load_config(file)
    except InputError:
        return None


@lru_cache(maxsize=8)
def _dataset_as_of(folder: Path, _modified: int) -> Dataset:
    return Dataset(folder)
