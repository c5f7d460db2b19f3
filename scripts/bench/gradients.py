"""The policy gradient of a step as one vector, for measuring its noise and its cost."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rowcall.configs.schema import Config
from rowcall.models.pretrained import load_tokenizer
from rowcall.train.adapter import load_trainable
from rowcall.train.samples import Step
from rowcall.train.sft.trainer import PackedSftTrainer
from rowcall.train.stage import trainer_arguments


@dataclass(frozen=True, slots=True)
class Gradient:
    values: Tensor
    seconds: float

    def distance_from(self, other: "Gradient") -> float:
        return float((self.values - other.values).norm() / other.values.norm())


@contextmanager
def gradient_meter(config: Config) -> Iterator[Callable[[Step], NDArray[np.float64]]]:
    """On policy, GRPO's gradient is SFT's with each sample weighted by its advantage."""
    model = load_trainable(config)

    def gradient(step: Step) -> NDArray[np.float64]:
        return np.asarray(timed_gradient(model, lambda: trainer.training_step(model, {"step": step})).values.double())

    with TemporaryDirectory() as scratch:
        arguments = trainer_arguments(Path(scratch), config.grpo, config.seed)
        tokenizer = load_tokenizer(config.model.name)
        trainer = PackedSftTrainer(lambda: model, tokenizer, [], config.grpo.pack_tokens, arguments)
        trainer.current_gradient_accumulation_steps = 1
        yield gradient


def timed_gradient(model: Any, backward: Callable[[], object]) -> Gradient:
    model.zero_grad()
    started = time.perf_counter()
    backward()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    values = torch.nn.utils.parameters_to_vector(parts).cpu()  # which waits for a GPU
    return Gradient(values, time.perf_counter() - started)


@torch.no_grad()
def on_policy(step: Step, model: Any, temperature: float = 1) -> Step:
    """The step as if this very model had sampled it."""
    samples = []
    for sample in step.samples:
        ids, places = (torch.as_tensor(own, device=model.device) for own in (sample.ids, sample.trained.nonzero()[0]))
        logits = model(input_ids=ids[None], logits_to_keep=places - 1).logits[0].float() / temperature
        logprobs = np.zeros(len(ids), np.float32)
        logprobs[sample.trained] = logits.log_softmax(-1).gather(1, ids[places, None])[:, 0].cpu().numpy()
        samples.append(replace(sample, logprobs=logprobs, sampler=""))
    return replace(step, samples=samples)
