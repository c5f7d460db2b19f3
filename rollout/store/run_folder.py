"""A run folder holds one folder for each stage. Nothing in it is ever replaced by another run."""

import fcntl
import json
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rowcall.configs.errors import InputError
from rowcall.configs.load import dump_config, load_config
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import adapter_files, fingerprint
from rowcall.models.durable import write_text
from rowcall.rollout.store.files import TASKS

CONFIG, VERSIONS, EPISODES, METRICS, REPORT = (
    "config.yaml",
    "run.json",
    "episodes.jsonl",
    "metrics.jsonl",
    "report.json",
)
RESUME_OR_MOVE = "Pass --resume to continue it, or choose another out."
_WITHOUT_EFFECT = frozenset(
    {
        "out",
        "wandb",
        "concurrency",
        "url",
        "api_key_env",
        "cache",
        "replay",
        "per_second",
        "jina_per_second",
        "retry_seconds",
        "serve",
        "hardware",
        "stages",
    }
)
_PACKAGES = ("rowcall", "torch", "transformers", "trl", "peft", "accelerate")


def holds_results(folder: Path) -> bool:
    """A stage that failed before it produced anything leaves only its description, and may simply start again."""
    return folder.is_dir() and any(
        path.name not in (CONFIG, VERSIONS) and not path.name.startswith(".") for path in folder.iterdir()
    )


def require_unused(folder: Path, way_out: str = "Choose another output folder.") -> None:
    if holds_results(folder):
        raise InputError(f"{folder} holds an earlier run. {way_out}")


def require_same(folder: Path, saved: Config, now: Config, free: Set[str]) -> None:
    """Refuse to resume under other settings, apart from the `free` ones and those that change no result."""
    before, after = (config.model_dump(mode="json") for config in (saved, now))
    for key, old, new in _differences(before, after, _WITHOUT_EFFECT | free):
        raise InputError(f"{folder} was made with {key}={old}, so it cannot resume with {key}={new}")


def start_or_resume(folder: Path, config: Config, free: Set[str], files: Iterable[Path] = ()) -> None:
    """Results are only ever added to by the same settings, and by the same content in the files that they name."""
    adapters = (model.adapter for model in (config.model, config.partner) if model and model.adapter)
    skills = sorted(config.skills.bank.glob("*/*/SKILL.md")) if config.skills.bank else ()
    named = [config.data / TASKS, *files, *skills, *(file for adapter in adapters for file in adapter_files(adapter))]
    contents = {str(path): fingerprint([path]) for path in named}
    if holds_results(folder):
        require_same(folder, load_config(folder / CONFIG), config, free)
        before = json.loads((folder / VERSIONS).read_bytes()).get("contents", contents)
        if changed := [path for path in contents if contents[path] != before.get(path)]:
            raise InputError(f"{changed[0]} has changed since {folder} was made, so it cannot resume")
    describe_stage(folder, config, contents)


def describe_stage(folder: Path, config: Config, contents: dict[str, str] | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / CONFIG, dump_config(config))
    packages = {name: version(name) for name in _PACKAGES}
    write_json(folder / VERSIONS, {"version": 1, "packages": packages, "contents": contents or {}})


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep a second job out of a folder. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another job is writing to {folder}") from None
        except OSError:
            pass  # some cluster file systems have no locks
        yield


def _differences(before: Any, now: Any, free: Set[str], key: str = "") -> Iterator[tuple[str, object, object]]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before:
            if name not in free:
                yield from _differences(before[name], now[name], free, f"{key}.{name}".lstrip("."))
    elif before != now:
        yield key, before, now
