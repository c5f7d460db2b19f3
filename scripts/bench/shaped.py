"""Random-weight models of a published shape, for measuring a GPU with nothing to download."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rowcall.configs.training import SftConfig
from rowcall.scripts.bench.gradients import timed_gradient
from rowcall.train.plan.shapes import Shape
from rowcall.train.samples import Sample, Step
from rowcall.train.sft.trainer import PackedSftTrainer
from rowcall.train.stage import trainer_arguments

RANK, SETTINGS = 32, SftConfig()


def random_model(shape: Shape) -> Any:
    on_gpu = torch.cuda.is_available()
    config = AutoConfig.for_model(**{name: value for name, value in asdict(shape).items() if value})
    config.tie_word_embeddings = shape.tie_word_embeddings
    with torch.device("cuda" if on_gpu else "cpu"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if on_gpu else torch.float32)


def time_passes(shape: Shape, tokens: int, repeats: int) -> tuple[str, list[float], float | None]:
    """The device, the seconds of each pass over one conversation with a quarter trained, and the peak GB."""
    model = get_peft_model(random_model(shape), LoraConfig(r=RANK, target_modules="all-linear", task_type="CAUSAL_LM"))
    ids = np.random.default_rng(0).integers(shape.vocab_size, size=tokens)
    step = Step([Sample(ids, np.arange(tokens) % 4 == 3, np.zeros(tokens, np.float32))], tokens // 4)
    unused = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"?": 0}, "?")), eos_token="?")
    with TemporaryDirectory() as scratch:
        trainer = PackedSftTrainer(lambda: model, unused, [step], tokens, trainer_arguments(Path(scratch), SETTINGS, 0))
        trainer.current_gradient_accumulation_steps = 1
        model.gradient_checkpointing_enable()
        one_pass = partial(trainer.training_step, trainer.accelerator.prepare(model), {"step": step})
        seconds = [timed_gradient(model, one_pass).seconds for _ in range(1 + repeats)][1:]
    if not torch.cuda.is_available():
        return "CPU", seconds, None
    return torch.cuda.get_device_name(), seconds, torch.cuda.max_memory_reserved() / 1e9
