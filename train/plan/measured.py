"""What a run, its smoke test and `rowcall bench gpu` have measured, which replaces what a plan assumes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.files import cache_folder
from rowcall.rollout.store.jsonl import read_jsonl, write_jsonl

SMOKE = ".smoke"
"""The folder, in a run's own, of its smoke test."""
_MOST_RECORDS = 500
# These change how many steps or episodes there are, or where things lie, and not how long one takes.
_SAME_PACE = frozenset({
    "out", "stages", "seed", "url", "api_key_env", "adapter", "tool_schemas", "prompts", "wandb", "rollout", "gain",
    "steps", "minutes", "sampled_tokens", "epochs", "tasks", "trials", "teacher_trials", "learning_rate", "decay_steps",
    "concurrency",
})  # fmt: skip
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Benched:
    model: str
    device: str
    flops: float


@dataclass(frozen=True, slots=True)
class _Timed:
    seconds: float


def keep_bench(result: Benched) -> None:
    write_jsonl(_bench_file(), [*_first(_bench_file(), Benched)[1 - _MOST_RECORDS :], result])


def benched(model: str, on_gpu: bool) -> Benched | None:
    latest = reversed(_first(_bench_file(), Benched))
    return next((own for own in latest if own.model == model and (own.device != "CPU") == on_gpu), None)


def training_speed(config: Config, stage: str) -> tuple[float, Path] | None:
    """Tokens a second on each rank, and where they were measured: in this stage if it has run, or else in the other."""
    stages = (stage, "sft" if stage == "grpo" else "grpo")
    for folder in (out / name for out in (config.out, config.out / SMOKE) for name in stages):
        steps, saved = [step for step in _steps(folder) if step.get("step/forwarded_tokens")], _saved(folder)
        if steps and saved and _trainer(saved, folder.name) == _trainer(config, stage):
            seconds = sum(step.get("perf/update_s", step["perf/step_s"]) for step in steps)
            tokens = sum(step["step/forwarded_tokens"] for step in steps)
            return tokens / seconds / getattr(saved, folder.name).ranks, folder
    return None


def pace(config: Config, phase: str) -> float | None:
    """The seconds for each step or episode, if this run has taken some under the same settings."""
    if phase in ("sft", "grpo"):
        steps, free = _steps(config.out / phase), {"grpo" if phase == "sft" else "sft", "teacher", "eval"}
        alike = len(steps) > 1 and _alike(config.out / phase, config.with_frozen_partner(), free)
        return fmean(step["perf/step_s"] for step in steps) if alike else None
    paces, finished = [], (config.out / phase / run_folder.REPORT).exists()
    for journal in _journals(config, phase):
        played = config.as_taught() if phase == "teach" else config.with_frozen_partner().as_evaluated()
        saved = _alike(journal.parent, played, {"sft", "grpo", "validation", "data"})
        seconds = [own.seconds for own in _first(journal, _Timed)]
        # By Little's law, once the episodes that began together have ended.
        if saved and seconds and (finished or len(seconds) >= min(saved.concurrency, _MOST_RECORDS)):
            paces.append(max(fmean(seconds) / saved.concurrency, max(seconds) / lines(journal)))
    return fmean(paces) if paces else None


def done(config: Config, phase: str) -> int:
    """How many of its steps or episodes."""
    files = [config.out / phase / run_folder.METRICS] if phase in ("sft", "grpo") else _journals(config, phase)
    return sum(lines(file) for file in files if file.exists())


def _journals(config: Config, phase: str) -> Iterator[Path]:
    folders = {"teach": "sft/teacher*" if config.teacher else None, "eval": "eval/*"}.get(phase)
    return config.out.glob(f"{folders}/{run_folder.EPISODES}") if folders else iter(())


def _trainer(config: Config, stage: str) -> object:
    return config.model.name, config.hardware, getattr(config, stage).gradient_checkpointing


def _alike(folder: Path, config: Config, free: set[str]) -> Config | None:
    """The folder's own config, if it would run at the pace of this one."""
    if (saved := _saved(folder)) is None:
        return None
    before, now = (own.model_dump(mode="json") for own in (saved, config))
    return None if any(run_folder.differences(before, now, _SAME_PACE | free)) else saved


def _saved(folder: Path) -> Config | None:
    return load_config(folder / run_folder.CONFIG) if (folder / run_folder.CONFIG).is_file() else None


def _steps(folder: Path) -> list[dict[str, Any]]:
    return [step for step in _first(folder / run_folder.METRICS, dict[str, Any]) if step.get("perf/step_s")]


def _first(path: Path, kind: type[T]) -> list[T]:
    records: list[T] = []
    with suppress(FileNotFoundError, InputError):  # a running job may be halfway through its last line
        records += islice(read_jsonl(path, kind), _MOST_RECORDS)
    return records


def lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)


def _bench_file() -> Path:
    return cache_folder() / "bench.jsonl"
