"""Several LoRA adapters in one forward pass, without touching the base weights."""

import json
import math
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn

MAX_RANK = 512
_UNSUPPORTED = ("use_dora", "lora_bias", "modules_to_save", "rank_pattern", "alpha_pattern", "target_parameters")


@dataclass(frozen=True, eq=False)
class Adapter:
    namespace: int
    """Unique to this load, so that cached prefixes never cross from other weights."""
    weights: dict[str, tuple[Tensor, Tensor]]
    """A and B for each linear layer, transposed, with the scale folded in."""


BASE = Adapter(0, {})


class LoraLayers:
    def __init__(self, model: nn.Module) -> None:
        self._layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
        self._namespaces = count(1)
        self.active: list[tuple[Adapter, Tensor | None]] = []
        """The adapters in this forward pass, each with a mask of its tokens, or None if it has them all."""
        for name, layer in self._layers.items():
            layer.register_forward_hook(partial(self._add_adapters, name))

    def load(self, folder: Path) -> Adapter:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        if used := [option for option in _UNSUPPORTED if config.get(option)]:
            raise ValueError(f"{folder} uses {used[0]}, and only plain LoRA can be served")
        scale = config["lora_alpha"] / (math.sqrt(config["r"]) if config.get("use_rslora") else config["r"])
        tensors = load_file(folder / "adapter_model.safetensors")
        weights = {}
        for stem in {key.partition(".lora_")[0] for key in tensors}:
            name = stem.removeprefix("base_model.model.")
            layer = None if name == "lm_head" else self._layers.get(name)
            a, b = tensors.get(f"{stem}.lora_A.weight"), tensors.get(f"{stem}.lora_B.weight")
            if layer is None or a is None or b is None or (b.shape[0], a.shape[1]) != layer.weight.shape:
                raise ValueError(f"{folder} does not fit this model at {name}")
            weights[name] = (a.T.to(layer.weight), (b.T * scale).to(layer.weight))
        return Adapter(next(self._namespaces), weights)

    def _add_adapters(self, name: str, _layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        for adapter, mask in self.active:
            if name in adapter.weights:
                a, b = adapter.weights[name]
                low_rank = inputs[0][0] @ a
                output[0].addmm_(low_rank if mask is None else low_rank * mask, b)
