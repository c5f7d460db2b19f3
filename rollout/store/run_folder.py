"""A run folder holds one folder for each stage. Nothing in it is ever replaced by another run."""

import fcntl
import json
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from importlib.metadata import version
from itertools import count, zip_longest
from pathlib import Path
from typing import Any, TextIO

from rowcall.configs.agents import BASE_BUDGETS
from rowcall.configs.errors import InputError
from rowcall.configs.load import dump_config, load_config
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import adapter_files, fingerprint, moved
from rowcall.models.durable import write_text
from rowcall.rollout.store.files import TASKS
from rowcall.rollout.store.jsonl import read_json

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
        "assume",
        "stages",
    }
)
_WITH_EFFECT = frozenset({"search.url"})  # another retriever has other pages
_PACKAGES = ("rowcall", "torch", "transformers", "trl", "peft", "accelerate")


def new_folder(name: str) -> Path:
    candidates = (Path("runs") / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in candidates if not folder.exists())


def holds_results(folder: Path) -> bool:
    """A stage that failed before it produced anything leaves only its description, and may simply start again."""
    return folder.is_dir() and any(
        path.name not in (CONFIG, VERSIONS) and not path.name.startswith(".") for path in folder.iterdir()
    )


def require_unused(folder: Path, way_out: str = "Choose another output folder.") -> None:
    if holds_results(folder):
        raise InputError(f"{folder} holds an earlier run. {way_out}")


def as_begun(config: Config, folder: Path) -> Config:
    """A stage that began with fixed budgets, or without batches, goes on so where the config leaves that open."""
    if not (holds_results(folder) and (folder / CONFIG).exists()):
        return config
    saved, fixed = load_config(folder / CONFIG).agents, dict[str, int](BASE_BUDGETS.items(), rows_per_filler=1)
    kept = {name: getattr(saved, name) for name in fixed if getattr(config.agents, name) is None}
    kept = {name: value for name, value in kept.items() if value == fixed[name]}
    return config.model_copy(update={"agents": config.agents.model_copy(update=kept)})


def require_same(folder: Path, saved: Config, now: Config, free: Set[str]) -> None:
    """Refuse to resume under other settings, apart from the `free` ones and those that change no result."""
    before, after = (config.model_dump(mode="json") for config in (moved(saved, now.out), now))
    # Agents see a tool's schema and not where its code lies, so the schema decides wherever it is known.
    ignored = "tool_schemas" if now.agents.tool_schemas is None else "tools"
    for key, old, new in differences(before, after, _WITHOUT_EFFECT | free | {ignored}):
        if key.startswith(("agents.prompts", "agents.tool")):  # too long to quote
            raise InputError(f"{key} has changed since {folder} was made, so it cannot resume")
        raise InputError(
            f"{folder} was made with {key}={old}, so it cannot resume with {key}={new}. "
            f"Its own settings are in {folder / CONFIG}, which can be passed as the config."
        )


def start_or_resume(folder: Path, config: Config, free: Set[str], files: Iterable[Path] = ()) -> None:
    """Results are only ever added to by the same settings, and by the same content in the files that they name."""
    adapters = (model.adapter for model in (config.model, config.partner) if model and model.adapter)
    skills = sorted(config.skills.bank.glob("*/*/SKILL.md")) if config.skills.bank else ()
    named = [config.data / TASKS, *files, *skills, *(file for adapter in adapters for file in adapter_files(adapter))]
    contents = {str(path): fingerprint([path]) for path in named}
    if holds_results(folder):
        require_same(folder, _with_adapters_of(config, load_config(folder / CONFIG)), config, free)
        before = contents_of(folder) or contents
        for was, now in zip_longest(before, contents):  # in order and not by path, since files may have been moved
            if before.get(was) != contents.get(now):
                raise InputError(f"{now or was} has changed since {folder} was made, so it cannot resume")
    describe_stage(folder, config, contents)


def contents_of(folder: Path) -> dict[str, str]:
    """The fingerprints of what a stage was made from."""
    contents: dict[str, str] = read_json(folder / VERSIONS, dict[str, Any]).get("contents", {})
    return contents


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
        if not _lock(file):
            time.sleep(0.1)  # the viewer holds it for an instant, to see whether a job is running
            if not _lock(file):
                raise InputError(f"another job is writing to {folder}")
        yield


def _lock(file: TextIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # some cluster file systems have no locks
    return True


def differences(before: Any, now: Any, free: Set[str], key: str = "") -> Iterator[tuple[str, object, object]]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            if (inner := f"{key}.{name}".lstrip(".")) in _WITH_EFFECT or name not in free:
                yield from differences(before.get(name), now.get(name), free, inner)
    elif before != now:
        yield key, before, now


def _with_adapters_of(now: Config, saved: Config) -> Config:
    """An adapter is known by its content, wherever it lies."""
    saved = moved(saved, now.out)
    for key in ("model", "partner"):
        old, new = getattr(saved, key), getattr(now, key)
        if old and new and old.adapter and new.adapter:
            saved = saved.model_copy(update={key: old.model_copy(update={"adapter": new.adapter})})
    return saved
