"""Estimates of what one GPU holds, in GB. Weights are bfloat16."""

from dataclasses import dataclass

from rowcall.configs.training import TrainConfig
from rowcall.train.plan.shapes import Shape

GB = 1e9
# The CUDA context, NCCL's buffers, and either vLLM's graphs and prefill or the loss's tiles of logits.
WORKSPACE_GB = 4.0
# A float32 weight, its gradient, and Adam's two moments.
_BYTES_PER_TRAINED_WEIGHT = 16
# The backward pass adds gradients as it frees what was saved, and the allocator fragments.
_BACKWARD_HEADROOM = 1.4
# DeepSpeed runs without autocast, so a float32 adapter takes its inputs and gives its outputs in float32.
_FLOAT32_LORA = 1.25


@dataclass(frozen=True, slots=True)
class Memory:
    weights: float
    optimizer: float = 0.0
    activations: float = WORKSPACE_GB
    kv_cache: float = 0.0

    @property
    def total(self) -> float:
        return self.weights + self.optimizer + self.activations + self.kv_cache


def serving_weights(shape: Shape, gpus: int, adapters: int, rank: int) -> float:
    return 2 * (shape.parameters / gpus + adapters * shape.lora_parameters(rank)) / GB


def cache_gb(shape: Shape, gpus: int, tokens: float) -> float:
    """What one conversation takes on each GPU of its server."""
    return (tokens * shape.kv_bytes_per_token(gpus) + shape.state_bytes_per_sequence(gpus)) / GB


def saved_bytes_per_token(shape: Shape) -> int:
    """What one layer keeps for its backward pass. Norms keep float32, and each LoRA layer a copy of its input."""
    return 2 * (4 * shape.mlp_width + 14 * shape.hidden_size + 8 * shape.query_width)


def training_memory(shape: Shape, settings: TrainConfig, lora_rank: int, tokens: int) -> Memory:
    """For a forward and backward pass over that many tokens."""
    shards = 1 if settings.sharding == "none" else settings.ranks
    # A sharded model has its embeddings, the running layer and the next one gathered.
    gathered = shape.embedding_parameters + 2 * shape.layer_parameters if shards > 1 else 0
    layer = saved_bytes_per_token(shape) * (_FLOAT32_LORA if shards > 1 and settings.sharding == "zero3" else 1)
    kept = 2 * shape.hidden_size if settings.gradient_checkpointing else layer
    return Memory(
        weights=2 * (shape.parameters / shards + gathered) / GB,
        optimizer=_BYTES_PER_TRAINED_WEIGHT * shape.lora_parameters(lora_rank) / shards / GB,
        activations=tokens * (shape.num_hidden_layers * kept + _BACKWARD_HEADROOM * layer) / GB + WORKSPACE_GB,
    )
