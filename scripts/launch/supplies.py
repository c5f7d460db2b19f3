"""What a job needs on the machine, beside packages and GPUs: weights, room on the disk, and a compiler."""

import os
import shutil
import sysconfig
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

from rowcall.configs.errors import InputError, first_line
from rowcall.models.pretrained import folder_on_disk
from rowcall.rollout.store.jsonl import read_json

_INDEX = "model.safetensors.index.json"
_WHOLE = ("model.safetensors", "pytorch_model.bin", "pytorch_model.bin.index.json")


def weights(model: str) -> str:
    if (missing := missing_weights(model)) is None:
        return "on disk"
    if Path(model).is_dir():
        raise InputError(f"{model} has no {missing}")
    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json"))
    except Exception as error:  # noqa: BLE001 - the Hub's client passes on the errors of its HTTP library
        raise InputError(f"{model} is not on disk, and the Hub does not give it: {first_line(error)}") from None
    return f"not on disk yet. `hf download {model}` saves the GPUs from waiting for it"


def missing_weights(model: str) -> str | None:
    """The first file that its folder, or the Hub's cache, lacks."""
    if (folder := folder_on_disk(model)) is None:
        return "config.json"
    if not (folder / _INDEX).is_file():
        return None if any((folder / name).is_file() for name in _WHOLE) else _WHOLE[0]
    shards = sorted(set(read_json(folder / _INDEX, dict[str, Any]).get("weight_map", {}).values()))
    return next((shard for shard in shards if not (folder / shard).is_file()), None)


def disk(runs: Mapping[Path, float], downloads: float) -> str:
    """The GB that each run's folder will hold, and that the Hub's cache will. Those on one disk add up."""
    needed, places = Counter[int](), dict[int, Path]()
    for folder, size in [*runs.items(), (Path(constants.HF_HUB_CACHE), downloads)]:
        existing = next(parent for parent in (folder, *folder.parents) if parent.exists())
        needed[existing.stat().st_dev] += round(size * 1e9)
        places.setdefault(existing.stat().st_dev, existing)
    found = []
    for device, size in (+needed).items():
        free = shutil.disk_usage(places[device]).free
        found.append(
            f"about {size / 1e9:,.1f} GB will be written to {places[device]}, which has {free / 1e9:,.1f} free"
        )
        if size > free:
            raise InputError(f"{found[-1]}. Free some, or move `out` or HF_HOME.")
    return "; ".join(found) or "nothing more is needed"


def compiler() -> str:
    """Triton builds its launchers in C when vLLM or a trainer first runs a kernel."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if (found := next(filter(None, map(shutil.which, names)), None)) is None:
        raise InputError(f"Triton needs a C compiler, and there is no {' or '.join(names)}. Install gcc, or set CC.")
    if not (header := Path(sysconfig.get_path("include")) / "Python.h").is_file():
        raise InputError(f"Triton needs {header}. Install Python's headers, as in `apt install python3-dev`.")
    return found
