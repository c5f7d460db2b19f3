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
class _Decoding:
    """Short spans, padded to one width so that they attend in one batch. The first three are by token."""

    slots: Tensor
    columns: Tensor
    positions: Tensor
    width: int
    mask: Tensor

    @classmethod
    def of(cls, spans: Sequence[Span], like: Tensor, heads_per_key: int) -> "_Decoding":
        places = [(slot, at, span.start + at) for slot, span in enumerate(spans) for at in range(len(span.ids))]
        steps = torch.arange(max(span.start + len(span.ids) for span in spans), device=like.device)
        starts = torch.tensor([span.start for span in spans], device=like.device)
        width = max(len(span.ids) for span in spans)
        last_seen = starts[:, None, None] + steps[:width].repeat_interleave(heads_per_key)
        hidden = steps > last_seen[..., None]
        mask = torch.zeros_like(hidden, dtype=like.dtype).masked_fill_(hidden, -torch.inf)
        slots, columns, positions = torch.tensor(places, device=like.device).T
        return cls(slots, columns, positions, width, mask)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, cache: Tensor, scale: float) -> Tensor:
        q, k, v = (states[0, :, : len(self.slots)].transpose(0, 1) for states in (query, key, value))
        keys, values = cache[:, : len(self.mask), :, : self.mask.shape[-1]]
        keys[self.slots, :, self.positions], values[self.slots, :, self.positions] = k, v
        # Heads that share keys pose as more queries, so the keys are read once.
        grouped = q.unflatten(1, (k.shape[1], -1))
        padded = grouped.new_zeros(len(keys), k.shape[1], self.width, *grouped.shape[2:])
        padded[self.slots, :, self.columns] = grouped
        attended = scaled_dot_product_attention(padded.flatten(2, 3), keys, values, self.mask, scale=scale)
        return attended.view_as(padded)[self.slots, :, self.columns].flatten(1, 2)


@dataclass(frozen=True, slots=True)
class _Layout:
    cache: Tensor
    decoding: _Decoding | None
    prefills: Sequence[Span]


class Forward:
    def __init__(self, model: Any, cache_bytes: int) -> None:
        AttentionInterface.register(ATTENTION, _attend)
        AttentionMaskInterface.register(ATTENTION, lambda **_: None)
        model.set_attn_implementation(ATTENTION)
        self._model = model.eval().requires_grad_(False)
        config = model.config.get_text_config()
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        self.cache = KvCache(config.num_hidden_layers, heads, head_size, next(model.parameters()), cache_bytes)
        self._heads_per_key = config.num_attention_heads // heads
        self.lora = LoraLayers(model)

    def next_logits(self, decodes: Sequence[Span], prefills: Sequence[Span]) -> Tensor:
        """Logits after each decoding id, then after each prefill's last. The n-th span belongs to the n-th slot."""
        spans, device = [*decodes, *prefills], self._model.device
        ends = list(accumulate((len(span.ids) for span in spans), initial=0))[len(decodes) :]
        positions = [span.start + at for span in spans for at in range(len(span.ids))]
        decoding = _Decoding.of(decodes, self.cache.slots, self._heads_per_key) if decodes else None
        self.lora.active = self._adapter_masks(spans)
        output = self._model(
            input_ids=torch.tensor([[token for span in spans for token in span.ids]], device=device),
            position_ids=torch.tensor([positions], device=device),
            use_cache=False,
            logits_to_keep=torch.tensor([*range(ends[0]), *(end - 1 for end in ends[1:])], device=device),
            layout=_Layout(self.cache.slots, decoding, prefills),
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
    keys, values = cache = layout.cache[module.layer_idx]
    first_slot, offset, outputs = 0, 0, []
    if decoding := layout.decoding:
        first_slot, offset = len(decoding.mask), len(decoding.slots)
        outputs.append(decoding.attend(query, key, value, cache, scaling))
    for slot, span in enumerate(layout.prefills, start=first_slot):
        new, end = slice(offset, offset + len(span.ids)), span.start + len(span.ids)
        keys[slot, :, span.start : end] = key[0, :, new]
        values[slot, :, span.start : end] = value[0, :, new]
        attended = attend_suffix(query[:, :, new], keys[None, slot, :, :end], values[None, slot, :, :end], scaling)
        outputs.append(attended[0].transpose(0, 1))
        offset = new.stop
    return torch.cat(outputs)[None], None
