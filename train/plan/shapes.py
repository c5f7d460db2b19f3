"""A language model's sizes, from its config alone. The counts are exact for the supported families, and close for
their kin. A multimodal checkpoint's vision tower is not counted, since it is neither trained nor served."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rowcall.models.pretrained import loading
from rowcall.rollout.store.jsonl import parse_record, read_json

Linears = dict[str, int]
"""Linear layers by name. Each has the hidden size on one side, and this on the other."""


@dataclass(frozen=True, slots=True)
class Shape:
    """All but `multimodal` have the names that they have in `config.json`."""

    model_type: str
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    intermediate_size: int = 0
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    multimodal: bool = False

    num_experts: int = 0
    num_experts_per_tok: int = 0
    moe_intermediate_size: int = 0
    shared_expert_intermediate_size: int = 0
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None

    layer_types: list[str] | None = None
    full_attention_interval: int = 4
    linear_num_key_heads: int = 0
    linear_num_value_heads: int = 0
    linear_key_head_dim: int = 0
    linear_value_head_dim: int = 0
    linear_conv_kernel_dim: int = 0

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def query_width(self) -> int:
        return self.num_attention_heads * self.head_size

    @property
    def mlp_width(self) -> int:
        """What one token passes through."""
        routed = self.num_experts_per_tok * self.moe_intermediate_size
        return routed + self.shared_expert_intermediate_size or self.intermediate_size

    @property
    def attention_layers(self) -> int:
        """Those with keys and values, whose cost grows with the context. The others are recurrent."""
        return sum(not self._is_recurrent(layer) for layer in range(self.num_hidden_layers))

    @property
    def embedding_parameters(self) -> int:
        return self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)

    @property
    def layer_parameters(self) -> int:
        """Of the largest layer."""
        return max(self._layer_sizes(self.num_experts))

    @property
    def parameters(self) -> int:
        return self.embedding_parameters + sum(self._layer_sizes(self.num_experts)) + self.hidden_size

    @property
    def active_parameters(self) -> int:
        """Without the experts that a token is not routed to."""
        return self.embedding_parameters + sum(self._layer_sizes(self.num_experts_per_tok)) + self.hidden_size

    @property
    def adaptable_layers(self) -> set[str]:
        return {name for layer in range(self.num_hidden_layers) for name in self._linears(layer)}

    def lora_parameters(self, rank: int, targets: Collection[str] = ()) -> int:
        """Routed experts and routers are not adapted."""
        return rank * sum(
            self.hidden_size + width
            for layer in range(self.num_hidden_layers)
            for name, width in self._linears(layer).items()
            if not targets or any(f".layers.{layer}.{name}".endswith(f".{target}") for target in targets)
        )

    def kv_bytes_per_token(self, gpus: int = 1) -> int:
        """On each GPU, in bfloat16. With more GPUs than key heads, each still holds one."""
        return 2 * 2 * self.attention_layers * max(1, self.kv_heads // gpus) * self.head_size

    def state_bytes_per_sequence(self, gpus: int = 1) -> int:
        """What the recurrent layers keep on each GPU, whatever the length: a float32 state and a bfloat16 window."""
        state = self.linear_num_value_heads * self.linear_key_head_dim * self.linear_value_head_dim
        window = self._convolved_width * (self.linear_conv_kernel_dim - 1)
        return (self.num_hidden_layers - self.attention_layers) * (4 * state + 2 * window) // gpus

    @property
    def _convolved_width(self) -> int:
        keys = self.linear_num_key_heads * self.linear_key_head_dim
        return 2 * keys + self.linear_num_value_heads * self.linear_value_head_dim

    def _is_recurrent(self, layer: int) -> bool:
        if not self.linear_num_value_heads:
            return False
        if self.layer_types:
            return self.layer_types[layer] == "linear_attention"
        return (layer + 1) % self.full_attention_interval != 0

    def _has_experts(self, layer: int) -> bool:
        sparse = (layer + 1) % self.decoder_sparse_step == 0 and layer not in (self.mlp_only_layers or ())
        return sparse and self.num_experts > 0

    def _linears(self, layer: int) -> Linears:
        mixer = self._delta_net() if self._is_recurrent(layer) else self._attention()
        mlp, width = "mlp", self.intermediate_size
        if self._has_experts(layer):
            mlp, width = "mlp.shared_expert", self.shared_expert_intermediate_size
        return mixer | {f"{mlp}.{name}_proj": width for name in ("gate", "up", "down") if width}

    def _attention(self) -> Linears:
        queries, keys = self.query_width, self.kv_heads * self.head_size
        gates = queries if self.linear_num_value_heads else 0  # the hybrid models gate their attention's output
        widths = {"q_proj": queries + gates, "k_proj": keys, "v_proj": keys, "o_proj": queries}
        return {f"self_attn.{name}": width for name, width in widths.items()}

    def _delta_net(self) -> Linears:
        heads = self.linear_num_value_heads
        values = heads * self.linear_value_head_dim
        widths = {"in_proj_qkv": self._convolved_width, "in_proj_z": values, "in_proj_a": heads, "in_proj_b": heads}
        return {f"linear_attn.{name}": width for name, width in (widths | {"out_proj": values}).items()}

    def _layer_sizes(self, experts: int) -> list[int]:
        return [
            self.hidden_size * (2 + sum(self._linears(layer).values()))  # with its two norms
            + self._rest_of_mixer(layer)
            + self._rest_of_mlp(layer, experts)
            for layer in range(self.num_hidden_layers)
        ]

    def _rest_of_mixer(self, layer: int) -> int:
        if self._is_recurrent(layer):
            decays, norm = 2 * self.linear_num_value_heads, self.linear_value_head_dim
            return self._convolved_width * self.linear_conv_kernel_dim + decays + norm
        norms = 2 * self.head_size if self.model_type.startswith("qwen3") else 0
        biases = sum(self._attention().values()) - self.query_width + self.hidden_size
        return norms + self.attention_bias * biases

    def _rest_of_mlp(self, layer: int, experts: int) -> int:
        if not self._has_experts(layer):
            return self.mlp_bias * (2 * self.intermediate_size + self.hidden_size)
        routers = self.num_experts + bool(self.shared_expert_intermediate_size)
        return self.hidden_size * (3 * experts * self.moe_intermediate_size + routers)


def read_shape(model: str) -> Shape:
    if known := yaml.safe_load((Path(__file__).parent / "qwen3.yaml").read_bytes()).get(model):
        return parse_record(known, Shape, model)
    path = Path(model) / "config.json"
    if not path.parent.is_dir():
        from huggingface_hub import hf_hub_download

        with loading(model):
            path = Path(hf_hub_download(model, "config.json"))
    config = read_json(path, dict[str, Any])
    tied = {name: value for name, value in config.items() if name == "tie_word_embeddings"}
    sizes = {name: value for name, value in ((config.get("text_config") or config) | tied).items() if value is not None}
    # transformers 5 saves the number of experts under another name than Qwen publishes it.
    implied = {"num_experts": sizes.get("num_local_experts", 0), "multimodal": "vision_config" in config}
    return parse_record(implied | sizes, Shape, str(path))
