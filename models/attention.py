"""Attention of new tokens over a shared prefix, for the embedded engine and for packed training."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_MOST_SCORES = 2**20  # for each head, since all are kept for the backward pass


def attend_suffix(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Causal attention where the queries are the last of the keys. Shapes are (1, heads, tokens, head size)."""
    new, total = query.shape[2], key.shape[2]
    if query.is_cpu and query.dtype == torch.bfloat16 and new * total <= _MOST_SCORES:
        return _attend_by_products(query, key, value, scale)
    mask = None if new == total else torch.ones(new, total, dtype=torch.bool, device=query.device).tril_(total - new)
    return scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=True)


def _attend_by_products(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """torch's fused CPU kernel does not use bfloat16 instructions, and takes over twice as long."""
    (_, heads, new, size), (_, shared_heads, total, _) = query.shape, key.shape
    future = query.new_full((new, total), -torch.inf).triu_(total - new + 1).repeat(heads // shared_heads, 1)
    # Softmax ignores a shift of the keys, and without their mean the scores are small enough for bfloat16.
    centred = key[0] - key[0].detach().mean(1, keepdim=True)
    scores = torch.baddbmm(future, query.reshape(shared_heads, -1, size), centred.mT, alpha=scale)
    return (scores.softmax(-1) @ value[0]).view(query.shape)
