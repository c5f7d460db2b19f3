"""Prefix-tree packing for both trainers: a prefix that samples share is forwarded once.

This file, `tree.py`, `rl/trainer.py` and the benchmarks' `stock.py` hold every use of TRL's private parts.
"""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from accelerate.utils import DistributedType
from torch import Tensor
from trl.trainer.async_grpo_trainer import DataCollatorForRollout, TreeRow, save_lora_adapter, unpad_tree

from rowcall.configs.errors import InputError, first_line
from rowcall.models.families import SUPPORTED, rounding_noise
from rowcall.train.balance import even_rows
from rowcall.train.samples import Sample, Step
from rowcall.train.tree import layers_that_cannot_follow, score_only_trained_tokens, use_tree_attention


def pack(samples: Sequence[Sample], budget: int, ranks: int = 1) -> list[TreeRow]:
    """Rows of at most `budget` distinct tokens, and a multiple of `ranks` of them so that ranks keep in step."""
    # In sorted order, the samples that share most are neighbours.
    samples = sorted(samples, key=lambda sample: sample.ids.tobytes())
    rows = fill_rows(samples, budget)
    if ranks == 1 or not rows:
        return rows
    count = -(-len(rows) // ranks) * ranks
    rows = [row for run in even_rows(samples, budget, count) for row in fill_rows(run, budget)]
    return rows + fill_rows([_idle(samples)], budget) * (count - len(rows))


def collate(row: TreeRow) -> dict[str, Tensor]:
    batch: dict[str, Tensor] = DataCollatorForRollout(pad_token_id=0)([[row]])
    return batch | {"weights": torch.tensor([sample["weight"] for sample in row.samples])}


def forward_row(model: Any, row: dict[str, Tensor], as_tree: bool = True) -> Any:
    """A token that several samples share is forwarded once. `row["token_index"]` has its place for each of them."""
    inputs = {name: row[name] for name in ("input_ids", "shift_labels")}
    tree = {"position_ids": row["position_ids"], **unpad_tree(row)} if as_tree else {}
    return model(**inputs, **tree, fused_lm_head=True, use_cache=False)


class PackedSteps:
    """For a `Trainer` whose data loader gives every rank the same `{"step": Step}` for each optimizer step."""

    accelerator: Any
    args: Any
    pack_tokens: int
    model: Any
    temperature = 1.0
    packs: bool | None = None
    """Settled before the first step. If not, each sample has a row of its own and the model's own attention."""
    _metrics: Any

    def get_batch_samples(self, steps: Any, _count: int, _device: Any) -> tuple[list[dict[str, Step]], None]:
        return [next(steps)], None

    def training_step(self, model: Any, inputs: dict[str, Step], _items: None = None) -> Tensor:
        step, accelerator = inputs["step"], self.accelerator
        if self.packs is None:
            self.packs = self._try_packing(model)
        rows = pack(step.samples, self.pack_tokens if self.packs else 0, accelerator.num_processes)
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

    def _try_packing(self, wrapped: Any) -> bool:
        """A model of another family must first show that it gives the log-probs of its own forward pass."""
        model, name = self.model, self.model.config.name_or_path
        obstacles = [f"it has {kind} layers" for kind in sorted(layers_that_cannot_follow(model))]
        if model.config.get_text_config().model_type in SUPPORTED and not obstacles:
            use_tree_attention(model)
            return True
        score_only_trained_tokens()
        own_attention, samples = model.config._attn_implementation, _branching_samples()
        with torch.no_grad():
            wrapped.eval()  # each training step turns dropout on again
            expected = torch.cat([self._plain_logprobs(wrapped, sample) for sample in samples])
            if fault := self._fault(wrapped, fill_rows(samples, 0), expected, as_tree=False):
                raise InputError(f"{name} cannot be trained, not even unpacked: {fault}")
            if not obstacles:
                use_tree_attention(model)
                if not (fault := self._fault(wrapped, fill_rows(samples, len(expected) * 2), expected, as_tree=True)):
                    return True
                model.set_attn_implementation(own_attention)
        if self.accelerator.is_main_process:
            cause = " and ".join(obstacles) or f"when packed, {fault}"
            print(f"{name} is trained one conversation at a time, which is slower: {cause}", file=sys.stderr)
        return False

    def _plain_logprobs(self, model: Any, sample: Sample) -> Tensor:
        ids = torch.tensor(sample.ids, device=self.args.device)
        logits: Tensor = model(input_ids=ids[None], use_cache=False).logits[0, :-1].float() / self.temperature
        return logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]

    def _fault(self, model: Any, rows: Sequence[TreeRow], expected: Tensor, as_tree: bool) -> str:
        batches = [{name: own.to(expected.device) for name, own in collate(row).items()} for row in rows]
        try:
            found = [forward_row(model, row, as_tree).log_probs[0, row["token_index"][0]] for row in batches]
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            return f"it fails with {first_line(error)}"
        gap = self.accelerator.reduce((torch.cat(found) - expected).abs().mean(), "mean")  # so that ranks agree
        allowed = rounding_noise(torch.bfloat16 if self.args.bf16 else self.model.dtype)
        return "" if gap <= allowed else f"its log-probs are off by {gap:.2g}"


def _branching_samples() -> list[Sample]:
    """Short branches on two roots, so that most tokens would notice a neighbour."""
    rng = np.random.default_rng(0)
    samples = [np.r_[root, rng.integers(10, 100, 6)] for root in rng.integers(10, 100, (2, 3)) for _ in range(3)]
    return [Sample(ids, np.arange(len(ids)) > 0, np.zeros(len(ids), np.float32)) for ids in samples]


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
