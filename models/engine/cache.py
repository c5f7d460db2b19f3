"""The engine's keys and values: a slot for each running sequence, and blocks kept for later prompts."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor

BLOCK = 8
MAX_SLOTS = 256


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
        self._memory = self.slots.flatten()
        tokens = budget_bytes // (layers * 2 * heads * head_size * like.element_size())
        self._slot_tokens = tokens * 2 // 3
        self._max_blocks = tokens // 3 // BLOCK
        self._blocks: OrderedDict[int, Tensor] = OrderedDict()

    def make_room(self, sequences: int, longest: int) -> bool:
        """Whether that many sequences fit, after trading the slots' number against their length. One always does."""
        layers, _, slots, heads, length, head_size = self.slots.shape
        if sequences <= slots and longest <= length:
            return True
        new_length = -(-longest // 128) * 128
        new_slots = max(1, min(MAX_SLOTS, self._slot_tokens // new_length))
        # Each change of shape copies the cache, so shortening the slots has to pay well.
        if sequences > new_slots or (longest <= length and new_slots < 1.5 * slots):
            return False
        running, length = sequences - 1, min(length, new_length)
        kept = self.slots[:, :, :running, :, :length].clone()
        shape = torch.Size((layers, 2, new_slots, heads, new_length, head_size))
        if shape.numel() > len(self._memory):
            tokens = max(self._slot_tokens, new_length)
            self._memory = kept.new_zeros(layers * 2 * heads * head_size * tokens)
        self.slots = self._memory[: shape.numel()].view(shape)  # what is left over from earlier shapes is masked
        self.slots[:, :, :running, :, :length] = kept
        return True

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
