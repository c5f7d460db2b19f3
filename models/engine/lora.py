"""Several LoRA adapters in one forward pass, without touching the base weights."""

from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from torch import Tensor, nn

from rowcall.models.lora import read_lora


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
        weights = {}
        for name, (a, b) in read_lora(folder).items():
            layer = self._layers.get(name)
            if layer is None or (b.shape[0], a.shape[1]) != layer.weight.shape:
                raise ValueError(f"{folder} does not fit this model at {name}")
            weights[name] = (a.T.to(layer.weight), b.T.to(layer.weight))
        return Adapter(next(self._namespaces), weights)

    def _add_adapters(self, name: str, _layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        for adapter, mask in self.active:
            if name in adapter.weights:
                a, b = adapter.weights[name]
                low_rank = inputs[0].flatten(0, -2) @ a
                output.view(len(low_rank), -1).addmm_(low_rank if mask is None else low_rank * mask, b)
