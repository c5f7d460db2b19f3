"""A checkpoint is a peft adapter plus `rowcall.json`, which is written last and so marks it as whole."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from rowcall.configs.errors import InputError, describe
from rowcall.configs.saved import SavedConfig
from rowcall.models.durable import flush_folder, write_text

MANIFEST = "rowcall.json"


class Manifest(BaseModel):
    version: Literal[1] = 1
    stage: Literal["sft", "grpo"]
    step: int
    played: tuple[str, ...] = ("planner", "finder", "filler")
    """The roles that its training tasks have. `config.roles` says which of them it was trained for."""
    config: SavedConfig

    def write(self, folder: Path) -> None:
        flush_folder(folder)
        write_text(folder / MANIFEST, self.model_dump_json(indent=2))


def adapter_files(folder: Path) -> list[Path]:
    files = [folder / "adapter_config.json", folder / "adapter_model.safetensors"]
    if missing := [file.name for file in files if not file.is_file()]:
        raise InputError(f"{folder} is not a LoRA adapter: it has no {missing[0]}")
    return files


def fingerprint(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]


def read_manifest(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError as error:
        raise InputError(f"{folder / MANIFEST}: {describe(error)}") from None


def find_checkpoint(path: Path) -> Path | None:
    """The checkpoint that a path stands for: itself, a stage's final adapter, or that of a run's last stage."""
    candidates = (path, path / "adapter", path / "grpo" / "adapter", path / "sft" / "adapter")
    return next((folder.resolve() for folder in candidates if (folder / MANIFEST).is_file()), None)


def step_checkpoints(stage: Path) -> list[Path]:
    """A stage's whole checkpoints, oldest first."""
    whole = [manifest.parent for manifest in stage.glob(f"checkpoint-*/{MANIFEST}")]
    return sorted(whole, key=lambda folder: int(folder.name.removeprefix("checkpoint-")))
