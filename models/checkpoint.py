"""A checkpoint is a peft adapter plus `rowcall.json`, which is written last and so marks it as whole."""

import hashlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from rowcall.configs.errors import InputError, describe
from rowcall.configs.saved import SavedConfig
from rowcall.configs.schema import Config
from rowcall.configs.section import Section
from rowcall.models.durable import flush_folder, write_text

MANIFEST = "rowcall.json"
_MODELS = ("model", "partner")
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")


class Manifest(BaseModel):
    version: Literal[1] = 1
    stage: Literal["sft", "grpo"]
    step: int
    played: tuple[str, ...] = ("planner", "finder", "filler")
    """The roles that its training tasks have. `config.roles` says which of them it was trained for."""
    config: SavedConfig
    prompts: dict[str, str] = {}
    """The text of every prompt, shipped or not. The schemas of the user's tools are in `config.agents`."""
    adapters: dict[str, str] = {}
    """The fingerprints of the adapter that `model` started from and of the one that `partner` played."""

    def write(self, folder: Path) -> None:
        flush_folder(folder)
        write_text(folder / MANIFEST, self.model_dump_json(indent=2))


def adapter_files(folder: Path) -> list[Path]:
    files = [folder / name for name in ADAPTER_FILES]
    if missing := [file.name for file in files if not file.is_file()]:
        raise InputError(f"{folder} is not a LoRA adapter: it has no {missing[0]}")
    return files


def adapted_layers(folder: Path) -> set[str]:
    """Their names in the base model."""
    try:
        with safe_open(path := adapter_files(folder)[1], "np") as file:
            names = file.keys()
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    return {name.partition(".lora_")[0].removeprefix("base_model.model.") for name in names if ".lora_" in name}


def fingerprint(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:16]


def adapter_fingerprints(config: Config) -> dict[str, str]:
    return {key: found for key, folder in _adapters(config).items() if (found := _content(folder))}


def read_manifest(folder: Path, checked: Collection[str] = _MODELS) -> Manifest:
    """With its paths as they are now, wherever the run has been moved to.

    For the `checked` models, an adapter that has taken the place of the one that it was trained with is refused.
    """
    manifest, folder = _as_written(folder), folder.resolve()
    was = manifest.config.out
    in_a_run = folder.parent.name == manifest.stage
    config = moved(manifest.config, folder.parents[1] if in_a_run else was)
    for key, old in _adapters(manifest.config).items():
        # Runs of one pipeline refer to each other, and are moved together.
        beside = Path(os.path.normpath(config.out / os.path.relpath(old, was)))
        found = next((place for place in (beside, old) if _is_the_same(place, key, manifest, folder)), None)
        place = found or (beside if old.is_relative_to(was) else old)
        if key in checked and not found and _content(place):
            raise InputError(f"{place} is no longer the {key}.adapter that {folder} was trained with")
        config = config.model_copy(update={key: getattr(config, key).model_copy(update={"adapter": place})})
    return manifest.model_copy(update={"config": config})


def moved(config: Config, out: Path) -> Config:
    """The config once its run folder is at `out`, with all that lies inside it."""

    def move(value: Any) -> Any:
        if isinstance(value, Section):
            return value.model_copy(update={name: move(own) for name, own in value})
        if isinstance(value, Path | str) and Path(value).is_relative_to(config.out):
            new = out / Path(value).relative_to(config.out)
            return value if Path(value).exists() and not new.exists() else type(value)(new)
        return value

    relocated: Config = move(config)
    return relocated


def find_checkpoint(path: Path) -> Path | None:
    """The checkpoint that a path stands for: itself, a stage's final adapter, or that of a run's last stage."""
    candidates = (path, path / "adapter", path / "grpo" / "adapter", path / "sft" / "adapter")
    return next((folder.resolve() for folder in candidates if (folder / MANIFEST).is_file()), None)


def step_checkpoints(stage: Path) -> list[Path]:
    """A stage's whole checkpoints, oldest first."""
    whole = [manifest.parent for manifest in stage.glob(f"checkpoint-*/{MANIFEST}")]
    return sorted(whole, key=lambda folder: int(folder.name.removeprefix("checkpoint-")))


def _as_written(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError as error:
        raise InputError(f"{folder / MANIFEST}: {describe(error)}") from None


def _adapters(config: Config) -> dict[str, Path]:
    return {key: model.adapter for key in _MODELS if (model := getattr(config, key)) and model.adapter}


def _content(folder: Path) -> str | None:
    files = [folder / name for name in ADAPTER_FILES]
    return fingerprint(files) if all(file.is_file() for file in files) else None


def _is_the_same(place: Path, key: str, manifest: Manifest, checkpoint: Path) -> bool:
    """Without a fingerprint, an adapter of the run's own must lie in a run that holds this very checkpoint."""
    if key in manifest.adapters:
        return _content(place) == manifest.adapters[key]
    if not _content(place):
        return False
    old, was = _adapters(manifest.config)[key], manifest.config.out
    if not old.is_relative_to(was):
        return place == old or ((place / MANIFEST).is_file() and old.is_relative_to(_as_written(place).config.out))
    run = place.parents[len(old.relative_to(was).parts) - 1]
    twins = (run / manifest.stage / name for name in (checkpoint.name, "adapter", f"checkpoint-{manifest.step}"))
    return checkpoint.is_relative_to(run) or any(_content(twin) == _content(checkpoint) for twin in twins)
