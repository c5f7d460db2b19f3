"""One forward pass over many sequences, laid end to end: first those that decode, then those that prefill."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.masking_utils import AttentionMaskInterface

from rowcall.models.attention import attend_suffix
from rowcall.models.engine.cache import KvCache
from rowcall.models.engine.lora import BASE, Adapter, LoraLayers

ATTENTION = "rowcall_engine"


@dataclass(frozen=True, slots=True)
class Span:
    """The ids of one slot that have no keys and values yet."""

    ids: Sequence[int]
    start: int
    adapter: Adapter


@dataclass(frozen=True, slots=True)
class _Layout:
    slots: Tensor
    decode_positions: Tensor
    decode_mask: Tensor
    prefills: Sequence[Span]


class Forward:
    def __init__(self, model: Any, cache_bytes: int) -> None:
        AttentionInterface.register(ATTENTION, _attend)
        AttentionMaskInterface.register(ATTENTION, lambda **_: None)
        model.set_attn_implementation(ATTENTION)
        self._model = model.eval().requires_grad_(False)
        config = model.config
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        self.cache = KvCache(config.num_hidden_layers, heads, head_size, next(model.parameters()), cache_bytes)
        self.lora = LoraLayers(model)

    def next_logits(self, decodes: Sequence[Span], prefills: Sequence[Span]) -> Tensor:
        """Logits after the last id of each span. The n-th span belongs to the n-th slot."""
        spans, device = [*decodes, *prefills], self._model.device
        positions = torch.tensor([span.start + at for span in spans for at in range(len(span.ids))], device=device)
        visible = torch.arange(max((span.start + 1 for span in decodes), default=0), device=device)
        hidden = visible > positions[: len(decodes), None, None, None]
        mask = torch.zeros_like(hidden, dtype=self._model.dtype).masked_fill_(hidden, -torch.inf)
        self.lora.active = self._adapter_masks(spans)
        output = self._model(
            input_ids=torch.tensor([[token for span in spans for token in span.ids]], device=device),
            position_ids=positions[None],
            use_cache=False,
            logits_to_keep=torch.tensor(list(accumulate(len(span.ids) for span in spans)), device=device) - 1,
            layout=_Layout(self.cache.slots, positions[: len(decodes)], mask, prefills),
        )
        logits: Tensor = output.logits[0]
        return logits

    def _adapter_masks(self, spans: Sequence[Span]) -> list[tuple[Adapter, Tensor | None]]:
        adapters = dict.fromkeys(span.adapter for span in spans)
        if len(adapters) == 1:
            return [(spans[0].adapter, None)]
        owners = torch.tensor([[span.adapter.namespace] for span in spans for _ in span.ids], device=self._model.device)
        return [(adapter, owners == adapter.namespace) for adapter in adapters if adapter is not BASE]


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, layout: _Layout, **_: Any
) -> tuple[Tensor, None]:
    keys, values = layout.slots[module.layer_idx]
    decoding, outputs = len(layout.decode_positions), []
    if decoding:
        slots, longest = torch.arange(decoding, device=key.device), layout.decode_mask.shape[-1]
        keys[slots, :, layout.decode_positions] = key[0, :, :decoding].transpose(0, 1)
        values[slots, :, layout.decode_positions] = value[0, :, :decoding].transpose(0, 1)
        # Heads that share keys pose as a sequence of queries, so the keys are read once.
        grouped = query[0, :, :decoding].transpose(0, 1).unflatten(1, (key.shape[1], -1))
        attended = scaled_dot_product_attention(
            grouped, keys[:decoding, :, :longest], values[:decoding, :, :longest], layout.decode_mask, scale=scaling
        )
        outputs.append(attended.flatten(1, 2))
    offset = decoding
    for slot, span in enumerate(layout.prefills, start=decoding):
        new, end = slice(offset, offset + len(span.ids)), span.start + len(span.ids)
        keys[slot, :, span.start : end] = key[0, :, new]
        values[slot, :, span.start : end] = value[0, :, new]
        attended = attend_suffix(query[:, :, new], keys[None, slot, :, :end], values[None, slot, :, :end], scaling)
        outputs.append(attended[0].transpose(0, 1))
        offset = new.stop
    return torch.cat(outputs)[None], None
