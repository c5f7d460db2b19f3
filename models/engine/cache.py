"""The engine's keys and values: a slot for each running sequence, and blocks kept for later prompts."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor

BLOCK = 8


def block_keys(namespace: int, ids: Sequence[int]) -> list[int]:
    """One key for each whole block, which stands for the adapter and all the ids up to the block's end."""
    keys, key = [], namespace
    for start in range(0, len(ids) - BLOCK + 1, BLOCK):
        key = hash((key, *ids[start : start + BLOCK]))
        keys.append(key)
    return keys


class KvCache:
    def __init__(self, layers: int, heads: int, head_size: int, like: Tensor, budget_bytes: int) -> None:
        # Running sequences fill the first slots, so one batched attention reads them without gathering.
        self.slots = like.new_zeros(layers, 2, 0, heads, 0, head_size)
        tokens = budget_bytes // (layers * 2 * heads * head_size * like.element_size())
        self._slot_tokens = tokens * 2 // 3
        self._max_blocks = tokens // 3 // BLOCK
        self._blocks: OrderedDict[int, Tensor] = OrderedDict()

    def fits(self, sequences: int, longest: int) -> bool:
        return sequences * longest <= self._slot_tokens

    def reserve(self, sequences: int, longest: int) -> None:
        layers, _, slots, heads, length, head_size = self.slots.shape
        if sequences <= slots and longest <= length:
            return
        # Leave room to grow both ways, because each change of shape is a copy.
        new_length = max(longest, min(-(-longest // 128) * 128, self._slot_tokens // sequences))
        new_slots = max(sequences, min(4 * sequences + 32, self._slot_tokens // new_length))
        grown = self.slots.new_zeros(layers, 2, new_slots, heads, new_length, head_size)
        slots, length = min(slots, new_slots), min(length, new_length)
        grown[:, :, :slots, :, :length] = self.slots[:, :, :slots, :, :length]
        self.slots = grown

    def move(self, source: int, target: int, length: int) -> None:
        self.slots[:, :, target, :, :length] = self.slots[:, :, source, :, :length]

    def known_blocks(self, keys: Sequence[int]) -> int:
        return next((at for at, key in enumerate(keys) if key not in self._blocks), len(keys))

    def restore(self, slot: int, keys: Sequence[int]) -> None:
        if keys:
            self.slots[:, :, slot, :, : len(keys) * BLOCK] = torch.cat([self._blocks[key] for key in keys], dim=3)

    def keep(self, slot: int, keys: Sequence[int]) -> None:
        # Last block first, so that a prefix outlives what follows it.
        for at, key in reversed(list(enumerate(keys))):
            if key not in self._blocks:
                self._blocks[key] = self.slots[:, :, slot, :, at * BLOCK : (at + 1) * BLOCK].clone()
            self._blocks.move_to_end(key)
        while len(self._blocks) > self._max_blocks:
            self._blocks.popitem(last=False)
