"""Attention of new tokens over a shared prefix, for the embedded engine and for packed training."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend_suffix(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Causal attention where the queries are the last of the keys. Shapes are (1, heads, tokens, head size)."""
    new, total = query.shape[2], key.shape[2]
    mask = None if new == total else torch.ones(new, total, dtype=torch.bool, device=query.device).tril_(total - new)
    return scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=True)
