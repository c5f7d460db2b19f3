"""A model's sizes, from its config alone. The counts are exact for Qwen3 and Llama, and close for their kin."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import yaml

from rowcall.models.pretrained import loading
from rowcall.rollout.store.jsonl import parse_record, read_json


@dataclass(frozen=True, slots=True)
class Shape:
    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    tie_word_embeddings: bool = False
    num_experts: int = 0
    num_experts_per_tok: int = 0
    moe_intermediate_size: int = 0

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
        return self.num_experts_per_tok * self.moe_intermediate_size or self.intermediate_size

    @property
    def embedding_parameters(self) -> int:
        return self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)

    @property
    def layer_parameters(self) -> int:
        norms = 2 * self.hidden_size + (2 * self.head_size if self.model_type.startswith("qwen3") else 0)
        experts = self.num_experts * self.hidden_size * (3 * self.moe_intermediate_size + 1)
        return norms + experts + self.hidden_size * sum(self._linears().values())

    @property
    def parameters(self) -> int:
        return self.embedding_parameters + self.num_hidden_layers * self.layer_parameters + self.hidden_size

    def lora_parameters(self, rank: int, targets: Collection[str] = ()) -> int:
        widths = [width for name, width in self._linears().items() if name in targets or not targets]
        return self.num_hidden_layers * rank * sum(self.hidden_size + width for width in widths)

    def _linears(self) -> dict[str, int]:
        """Each has the hidden size on one side, and this on the other."""
        queries, keys = self.query_width, self.kv_heads * self.head_size
        mlp = dict.fromkeys(() if self.num_experts else ("gate_proj", "up_proj", "down_proj"), self.intermediate_size)
        return {"q_proj": queries, "k_proj": keys, "v_proj": keys, "o_proj": queries} | mlp


def read_shape(model: str) -> Shape:
    if known := yaml.safe_load((Path(__file__).parent / "qwen3.yaml").read_bytes()).get(model):
        return parse_record(known, Shape, model)
    if Path(model).is_dir():
        return read_json(Path(model) / "config.json", Shape)
    from huggingface_hub import hf_hub_download

    with loading(model):
        return read_json(Path(hf_hub_download(model, "config.json")), Shape)
