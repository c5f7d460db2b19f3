"""Whether a checkpoint can be resumed from: its files are whole, and what it was trained on has not changed."""

import json
from pathlib import Path
from zipfile import is_zipfile

from safetensors import SafetensorError, safe_open

from rowcall.configs.errors import InputError
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import ADAPTER_FILES, adapter_files, fingerprint
from rowcall.rollout.store.files import CORPUS, TASKS
from rowcall.rollout.store.jsonl import read_json

INPUTS, TRAINER_STATE = "inputs.json", "trainer_state.json"


def damaged_file(checkpoint: Path) -> Path | None:
    """The first that is missing or cut short. Without the optimizer's, the trainer would silently start it afresh."""
    names = [*ADAPTER_FILES, TRAINER_STATE]
    if not any(checkpoint.glob("global_step*")):  # where DeepSpeed keeps both
        names += ["scheduler.pt", next((path.name for path in checkpoint.glob("optimizer*")), "optimizer.pt")]
    missing = (checkpoint / name for name in names if not (checkpoint / name).exists())
    return next(missing, None) or next((path for path in sorted(checkpoint.rglob("*")) if not _is_whole(path)), None)


def inputs_of(config: Config, *files: Path | None) -> dict[str, str]:
    """What a stage reads, by content and under names that do not depend on where it lies."""
    named = {path.name: [path] for path in files if path and path.is_file()}
    for number, folder in enumerate((config.data, *(part.data for part in config.mix))):
        own = f"data set {number} of the mix" if number else "the data set"
        named |= {f"{name} of {own}": [folder / name] for name in (TASKS, CORPUS) if (folder / name).is_file()}
    for key, model in (("model", config.model), ("partner", config.partner)):
        named |= {f"{key}.adapter": adapter_files(model.adapter)} if model and model.adapter else {}
    return {name: fingerprint(paths) for name, paths in named.items()}


def require_same_inputs(checkpoint: Path, inputs: dict[str, str]) -> None:
    before = read_json(checkpoint / INPUTS, dict[str, str]) if (checkpoint / INPUTS).exists() else {}
    if changed := [name for name in before if inputs.get(name) != before[name]]:
        raise InputError(f"{changed[0]} has changed since {checkpoint} was saved, so it cannot resume")


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            safe_open(path, "numpy")
    except (ValueError, SafetensorError):
        return False
    return path.suffix not in (".pt", ".pth", ".bin") or is_zipfile(path)
