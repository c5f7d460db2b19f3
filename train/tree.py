"""Making a model's layers follow a packed prefix tree, so that each token sees its own conversation alone."""

import sys
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
import trl.trainer.utils
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface
from transformers.activations import ACT2FN
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import AttentionMaskInterface
from trl.kernels.tree_paths import tree_path_sources
from trl.trainer.async_grpo_trainer import patch_tree_ops

from rowcall.models.attention import attend_suffix
from rowcall.models.families import special_layers

TREE_ATTENTION = "rowcall_tree"


def layers_that_cannot_follow(model: Any) -> set[str]:
    """Attention can follow a tree, and so can gated DeltaNet, which is Qwen3.5's `linear_attention`."""
    kinds = special_layers(model.config)
    if hasattr(_modeling(model), "torch_chunk_gated_delta_rule"):
        return kinds - {"linear_attention"}
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        kinds.add("soft-capped attention")
    return kinds or ({"recurrent"} if model._is_stateful else set())


def use_tree_attention(model: Any) -> None:
    """TRL's own tree attention downloads a GPU kernel. This one needs only torch, and runs on a CPU too."""
    AttentionInterface.register(TREE_ATTENTION, _tree_attention)
    AttentionMaskInterface.register(TREE_ATTENTION, lambda **_: None)
    model.set_attn_implementation(TREE_ATTENTION)
    score_only_trained_tokens()
    if "linear_attention" in special_layers(model.config):
        if torch.cuda.is_available():
            patch_tree_ops(model, "linear_attention")
        else:
            _follow_trees_without_triton(_modeling(model))


def score_only_trained_tokens() -> None:
    """Here the name only decides whether untrained tokens skip the LM head. Most are untrained, on any device."""
    trl.trainer.utils._use_triton = lambda _device: True


def _modeling(model: Any) -> ModuleType:
    return sys.modules[type(model.get_decoder()).forward.__module__]


@cache
def _follow_trees_without_triton(modeling: ModuleType) -> None:
    def follow(plain: Callable[..., Any], on_tree: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return (on_tree if "tree_segment_parents" in kwargs else plain)(*args, **kwargs)

    names = vars(modeling)
    convolve, scan = names["causal_conv1d_fn"], names["torch_chunk_gated_delta_rule"]
    names["causal_conv1d_fn"] = partial(follow, convolve, _tree_convolution)
    names["torch_chunk_gated_delta_rule"] = partial(follow, scan, partial(_tree_delta_rule, scan))


def _tree_convolution(
    states: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, **tree: Any
) -> Tensor:
    """Depthwise over (1, channels, tokens). A token's window runs back along its own path."""
    sources = tree_path_sources(
        tree["tree_cu_seqlens_q"], tree["tree_segment_parents"], *states.shape[2:], len(weight.T)
    )
    padded = torch.nn.functional.pad(states, (0, 1))  # before the root, the source is -1
    output = torch.einsum("bctw,cw->bct", padded[..., sources], weight.flip(1).to(states.dtype))
    output = output if bias is None else output + bias[:, None]
    return (ACT2FN[activation](output) if activation else output).to(states.dtype)


def _tree_delta_rule(
    scan: Callable[..., tuple[Tensor, Tensor]], *qkv: Tensor, g: Tensor, beta: Tensor, **tree: Any
) -> tuple[Tensor, None]:
    """Each segment of the tree is scanned from the state in which its parent ended."""
    lengths, outputs = tree["tree_cu_seqlens_q"].diff().tolist(), []
    states: dict[int, Tensor] = {}
    segments = zip(*(inputs.split(lengths, dim=1) for inputs in (*qkv, g, beta)), strict=True)
    options = {"output_final_state": True, "use_qk_l2norm_in_kernel": tree["use_qk_l2norm_in_kernel"]}
    for number, (segment, parent) in enumerate(zip(segments, tree["tree_segment_parents"].tolist(), strict=True)):
        output, states[number] = scan(*segment, initial_state=states.get(parent), **options)
        outputs.append(output)
    return torch.cat(outputs, dim=1), None


def _tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    """Each chain of the tree attends to the path from the root down to itself."""
    if "tree_kv_index" not in kwargs:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    longest_chain, longest_path = kwargs["tree_max_seqlen_q"], kwargs["tree_max_seqlen_k"]
    chain_ends, path_ends, scale = kwargs["tree_cu_chains_q"], kwargs["tree_cu_chains_k"], kwargs["scaling"]
    query = query.to(value.dtype)  # under autocast, norms hand back float32
    key, value = (states.to(value.dtype).index_select(2, kwargs["tree_kv_index"]) for states in (key, value))
    if query.is_cuda and query.dtype != torch.float32:
        q, k, v = (states[0].transpose(0, 1) for states in (query, key, value))
        k, v = (states.repeat_interleave(q.shape[1] // states.shape[1], dim=1) for states in (k, v))
        attended = varlen_attn(
            q, k, v, chain_ends, path_ends, longest_chain, longest_path, scale=scale, window_size=(-1, 0)
        )
        assert isinstance(attended, Tensor)
        return attended[None], None
    chains, paths = chain_ends.diff().tolist(), path_ends.diff().tolist()
    parts = zip(query.split(chains, dim=2), key.split(paths, dim=2), value.split(paths, dim=2), strict=True)
    return torch.cat([attend_suffix(q, k, v, scale).transpose(1, 2) for q, k, v in parts], dim=1), None
