"""Trains on recorded steps, in one process or as one of several ranks: `python replay.py FOLDER`."""

import json
import os
import pickle
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from rowcall.configs.load import build_config
from rowcall.models.pretrained import load_tokenizer
from rowcall.train.adapter import load_trainable
from rowcall.train.packing import collate
from rowcall.train.ranks import Ranks
from rowcall.train.rl.trainer import GrpoTrainer
from rowcall.train.sft.trainer import PackedSftTrainer
from rowcall.train.stage import trainer_arguments

WAYS = [("grpo", "none"), ("grpo", "fsdp2"), ("sft", "zero3")]
PACK_TOKENS = 100  # each conversation gets a row of its own
COLLECTIVE_SECONDS = 10
# With plain SGD, a step's change in the weights is its gradient.
SGD = {"optim": "sgd", "learning_rate": 0.05, "max_grad_norm": 0, "lr_scheduler_type": "constant"}


class Recorded:
    def __init__(self, steps, delay=0):
        self.steps, self.delay = steps, delay

    def next_step(self, updates, told_to_stop):
        time.sleep(self.delay if updates == 1 else 0)
        return replace(self.steps[updates], metrics={"sampled_tokens": 1})


def replay(folder, stage, sharding, name, ranks=None, resume=None, delay=0, **arguments):
    settings, steps = pickle.loads((folder / "recorded.pickle").read_bytes())
    own = [f"{stage}.sharding={sharding}", f"grpo.pack_tokens={PACK_TOKENS}", f"grpo.steps={len(steps)}", "grpo.kl=0.5"]
    config, out = build_config(settings, [f"out={folder / name}", *own], "replay"), folder / name
    arguments = trainer_arguments(out, getattr(config, stage), seed=0) | {"save_steps": 1} | arguments
    if stage == "grpo":
        trainer = GrpoTrainer(load_trainable(config), config, arguments, ranks, Recorded(steps, delay))
    else:
        tokenizer, steps = load_tokenizer(config.model.name), [step for step in steps if step.samples]
        trainer = PackedSftTrainer(lambda: load_trainable(config), tokenizer, steps, PACK_TOKENS, arguments, ranks)
    trainer.train(resume_from_checkpoint=resume and str(folder / resume))
    return trainer


def forwarded_tokens(*args, **kwargs):
    """A trainer, and how many tokens this process forwarded for it."""
    with patch("rowcall.train.packing.collate", wraps=collate) as collated:
        trainer = replay(*args, **kwargs)
    return trainer, sum(len(call.args[0].tokens) for call in collated.call_args_list)


def share_held(trainer):
    """Of the frozen weights, by this process."""
    frozen = [weight for weight in trainer.model.parameters() if not weight.requires_grad]
    held = (getattr(own, "ds_tensor", getattr(own, "_local_tensor", own)).numel() for own in frozen)
    return sum(held) / sum(getattr(own, "ds_numel", own.numel()) for own in frozen)


def wrapper_of(trainer):
    model = trainer.model_wrapped
    return f"{type(model).__name__}{model.zero_optimization_stage() if trainer.is_deepspeed_enabled else ''}"


if __name__ == "__main__":
    folder, ranks = Path(sys.argv[1]), Ranks(COLLECTIVE_SECONDS)
    for stage, sharding in WAYS:
        os.environ.pop("ACCELERATE_USE_FSDP", None)  # accelerate leaves it set
        delay = COLLECTIVE_SECONDS + 2 if sharding == "none" else 0
        trainer, tokens = forwarded_tokens(folder, stage, sharding, sharding, ranks, delay=delay, **SGD)
        found = {"wrapper": wrapper_of(trainer), "tokens": tokens, "share": share_held(trainer)}
        (folder / f"{sharding}-rank-{trainer.accelerator.process_index}.json").write_text(json.dumps(found))
        replay(folder, stage, sharding, f"{sharding}-adam", ranks)
        replay(folder, stage, sharding, f"{sharding}-resumed", ranks, resume=f"{sharding}-adam/checkpoint-1")
