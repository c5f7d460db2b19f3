"""What Rowcall knows about architectures. Any other is tried against transformers' own forward pass before use."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

SUPPORTED = frozenset({"llama", "qwen3", "qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text"})
"""By the `model_type` of the language model. Qwen3.6 has Qwen3.5's."""

_VLLM_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)


def max_lora_rank(rank: int) -> int:
    """The least that vLLM's option takes for an adapter of that rank."""
    return next((allowed for allowed in _VLLM_RANKS if allowed >= rank), rank)


def lora_target_flags(layers: Collection[str]) -> tuple[str, ...]:
    """Unless vLLM is told which layers adapters change, it keeps and applies weights for every expert."""
    if any(".experts" in layer for layer in layers):
        return ()
    return ("--lora-target-modules", *sorted({layer.rpartition(".")[2] for layer in layers}))


def special_layers(config: Any) -> set[str]:
    """The kinds of layer that mix tokens in another way than by attention to all the earlier ones."""
    config = config.get_text_config()
    if kinds := getattr(config, "layer_types", None):
        return set(kinds) - {"full_attention", "moe", "mlp"}
    window = getattr(config, "sliding_window", None)
    return {"sliding_attention"} if window and window < config.max_position_embeddings else set()


def rounding_noise(dtype: "torch.dtype") -> float:
    """How far apart two right ways to compute the same log-probs may be, on average."""
    return 1e-4 if dtype.itemsize >= 4 else 0.15
