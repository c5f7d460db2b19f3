"""Prefix-tree packing for both trainers: a prefix that samples share is forwarded once.

This file, `rl/trainer.py` and the benchmarks' `stock.py` hold every use of TRL's private parts.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import trl.trainer.utils
from accelerate.utils import DistributedType
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import AttentionMaskInterface
from trl.trainer.async_grpo_trainer import DataCollatorForRollout, TreeRow, save_lora_adapter, unpad_tree

from rowcall.models.attention import attend_suffix
from rowcall.train.samples import Sample, Step

TREE_ATTENTION = "rowcall_tree"


def use_tree_attention(model: Any) -> None:
    """TRL's own tree attention downloads a GPU kernel. This one needs only torch, and runs on a CPU too."""
    AttentionInterface.register(TREE_ATTENTION, _tree_attention)
    AttentionMaskInterface.register(TREE_ATTENTION, lambda **_: None)
    model.set_attn_implementation(TREE_ATTENTION)
    # Here the name only decides whether untrained tokens skip the LM head. Most tokens are untrained, on any device.
    trl.trainer.utils._use_triton = lambda _device: True


def pack(samples: Sequence[Sample], budget: int, ranks: int = 1) -> list[TreeRow]:
    """Rows of at most `budget` distinct tokens, and a multiple of `ranks` of them so that ranks keep in step."""
    # In sorted order, the samples that share most are neighbours.
    samples = sorted(samples, key=lambda sample: sample.ids.tobytes())
    rows = fill_rows(samples, budget)
    if len(rows) % ranks:
        wanted = -(-len(rows) // ranks) * ranks
        evened = fill_rows(samples, min(budget, int(1.25 * sum(len(row.tokens) for row in rows) / wanted)))
        rows = evened if len(evened) <= wanted else rows
        rows += [fill_rows([_idle(samples)], budget)[0]] * (wanted - len(rows))
    return rows


def collate(row: TreeRow) -> dict[str, Tensor]:
    batch: dict[str, Tensor] = DataCollatorForRollout(pad_token_id=0)([[row]])
    return batch | {"weights": torch.tensor([sample["weight"] for sample in row.samples])}


def forward_row(model: Any, row: dict[str, Tensor]) -> Any:
    """A token that several samples share is forwarded once. `row["token_index"]` has its place for each of them."""
    tree = {name: row[name] for name in ("input_ids", "position_ids", "shift_labels")} | unpad_tree(row)
    return model(**tree, fused_lm_head=True, use_cache=False)


class PackedSteps:
    """For a `Trainer` whose data loader gives every rank the same `{"step": Step}` for each optimizer step."""

    accelerator: Any
    args: Any
    pack_tokens: int
    model: Any
    _metrics: Any

    def get_batch_samples(self, steps: Any, _count: int, _device: Any) -> tuple[list[dict[str, Step]], None]:
        return [next(steps)], None

    def training_step(self, model: Any, inputs: dict[str, Step], _items: None = None) -> Tensor:
        step, accelerator = inputs["step"], self.accelerator
        rows = pack(step.samples, self.pack_tokens, accelerator.num_processes)
        own_rows = rows[accelerator.process_index :: accelerator.num_processes]
        size = step.denominator or step.tokens
        denominator, loss = (torch.tensor(float(value), device=self.args.device) for value in (size, 0))
        for number, row in enumerate(own_rows, start=1):
            last = number == len(own_rows)
            accelerator.gradient_state._set_sync_gradients(last)
            defer = not last and accelerator.distributed_type != DistributedType.DEEPSPEED
            with accelerator.no_sync(model) if defer else nullcontext():
                loss = loss + super().training_step(model, collate(row), denominator)  # type: ignore[misc]
        metrics = step.metrics | {"step/trained_tokens": step.tokens}
        if rows:
            forwarded = sum(len(row.tokens) for row in rows)
            metrics["step/forwarded_tokens"] = forwarded
            metrics["step/packing_ratio"] = sum(len(sample.ids) for sample in step.samples) / forwarded
        for name, value in metrics.items():
            self._metrics["train"][name].append(value)
        return loss

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        if self.accelerator.distributed_type == DistributedType.DEEPSPEED:
            super().save_model(output_dir, _internal_call)  # type: ignore[misc]
        else:  # under FSDP, the trainer would gather the frozen weights too
            save_lora_adapter(self.accelerator.unwrap_model(self.model), self.accelerator, "default", output_dir)
        self.accelerator.wait_for_everyone()


def _idle(samples: Sequence[Sample]) -> Sample:
    """It adds no gradient. It is the start of a real sample, so it does not distort the log-prob gap either."""
    sample = min(samples, key=lambda sample: sample.trained.argmax() or len(sample.ids))
    end = sample.trained.argmax() + 1
    return Sample(sample.ids[:end], sample.trained[:end], sample.logprobs[:end], advantage=0.0, weight=0.0)


def fill_rows(samples: Sequence[Sample], budget: int) -> list[TreeRow]:
    rows: list[TreeRow] = []
    for entry in map(_entry, samples):
        if not rows or not rows[-1].fits(entry, budget):
            rows.append(TreeRow())
        rows[-1].add(entry)
    return rows


def _entry(sample: Sample) -> dict[str, Any]:
    length = len(sample.ids)
    return {
        "input_ids": sample.ids,
        "completion_mask": sample.trained,
        "old_log_probs": sample.logprobs,
        "advantage": sample.advantage,
        "weight": sample.weight,
        "group_id": 0,
        "metrics": {},
        # Sampling is never truncated, so there are no candidate sets to replay.
        "sampling_mask": np.zeros(0, np.int64),
        "sampling_mask_counts": np.zeros(length, np.int64),
        "sampler_ids": np.zeros((length, 0), np.int64),
        "sampler_log_probs": np.zeros((length, 0), np.float32),
    }


def _tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    """Each chain of the tree attends to the path from the root down to itself."""
    if "tree_kv_index" not in kwargs:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    longest_chain, longest_path = kwargs["tree_max_seqlen_q"], kwargs["tree_max_seqlen_k"]
    if longest_path > (kwargs.get("sliding_window") or longest_path) or kwargs.get("softcap"):
        raise NotImplementedError("packed training supports neither sliding windows nor attention soft-capping")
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
