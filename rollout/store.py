"""A run folder holds one folder for each stage. Nothing in it is ever replaced by another run."""

import json
from importlib.metadata import version
from pathlib import Path

from rowcall.configs.errors import InputError
from rowcall.configs.load import dump_config
from rowcall.configs.schema import Config

CONFIG, VERSIONS, EPISODES, METRICS, REPORT = (
    "config.yaml",
    "run.json",
    "episodes.jsonl",
    "metrics.jsonl",
    "report.json",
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


def describe_stage(folder: Path, config: Config) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(dump_config(config), encoding="utf-8")
    write_json(folder / VERSIONS, {"version": 1, "packages": {name: version(name) for name in _PACKAGES}})


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
