"""Reading a plain LoRA adapter's weights."""

import json
import math
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

_UNSUPPORTED = ("use_dora", "lora_bias", "modules_to_save", "rank_pattern", "alpha_pattern", "target_parameters")


def read_lora(folder: Path) -> dict[str, tuple[Tensor, Tensor]]:
    """A and B for each layer, with the scale folded into B, so that the layer's weight changes by B @ A."""
    config = json.loads((folder / "adapter_config.json").read_bytes())
    if used := [option for option in _UNSUPPORTED if config.get(option)]:
        raise ValueError(f"{folder} uses {used[0]}, and only plain LoRA is supported")
    scale = config["lora_alpha"] / (math.sqrt(config["r"]) if config.get("use_rslora") else config["r"])
    tensors, layers = load_file(folder / "adapter_model.safetensors"), {}
    for stem in sorted({key.partition(".lora_")[0] for key in tensors}):
        name = stem.removeprefix("base_model.model.")
        a, b = tensors.get(f"{stem}.lora_A.weight"), tensors.get(f"{stem}.lora_B.weight")
        if a is None or b is None or name == "lm_head":
            raise ValueError(f"{folder} changes {name}, and only plain LoRA on the inner layers is supported")
        layers[name] = (a.float(), b.float() * scale)
    return layers
