"""The policy gradient of a step as one vector, for measuring its noise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.typing import NDArray

from rowcall.configs.schema import Config
from rowcall.models.pretrained import load_tokenizer
from rowcall.train.samples import Step
from rowcall.train.sft import PackedSftTrainer
from rowcall.train.stage import load_trainable, trainer_arguments


@contextmanager
def gradient_meter(config: Config) -> Iterator[Callable[[Step], NDArray[np.float64]]]:
    """On policy, GRPO's gradient is SFT's with each sample weighted by its advantage."""
    model = load_trainable(config)
    weights = [weight for weight in model.parameters() if weight.requires_grad]

    def gradient(step: Step) -> NDArray[np.float64]:
        model.zero_grad()
        trainer.training_step(model, {"step": step})
        parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        return np.asarray(torch.nn.utils.parameters_to_vector(parts).double().cpu())

    with TemporaryDirectory() as scratch:
        arguments = trainer_arguments(Path(scratch), config.grpo, config.seed)
        tokenizer = load_tokenizer(config.model.name)
        trainer = PackedSftTrainer(lambda: model, tokenizer, [], config.grpo.pack_tokens, arguments)
        trainer.current_gradient_accumulation_steps = 1
        yield gradient
