"""What SFT and GRPO share around the loss: the folder, the adapter, checkpoints, metrics and resuming."""

import json
import os
import shutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from accelerate import PartialState
from peft import LoraConfig, PeftModel, get_peft_model
from tqdm.auto import tqdm
from transformers import PrinterCallback, TrainerCallback, set_seed

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config, TrainConfig
from rowcall.models.checkpoint import Manifest, adapter_files, read_manifest, step_checkpoints
from rowcall.models.memory import release_memory
from rowcall.models.pretrained import load_model
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.episode import TABLE_ROLES, Role
from rowcall.rollout.records import store
from rowcall.train.validation import best_checkpoint

KEPT_CHECKPOINTS = 2
# Settings that change where or how fast a stage runs, or for how long, but not what it has learned so far.
_FREE_ON_RESUME = frozenset({
    "eval", "rollout", "gain", "pack_tokens", "gradient_checkpointing", "save_steps",
    "steps", "minutes", "sampled_tokens", "context",
})  # fmt: skip
_SHOWN = ("loss", "item_f1")


class Stage(TrainerCallback):
    def __init__(self, name: Literal["sft", "grpo"], config: Config, dataset: Dataset, resume: bool) -> None:
        if config.model.api != "tokens":
            raise InputError("model.api: a chat endpoint cannot be trained. It can be the teacher or the partner.")
        if config.wandb and find_spec("wandb") is None:
            raise InputError('wandb: the package is not installed. Run `pip install -e ".[wandb]"` in the checkout.')
        self.name, self.config, self.folder = name, config, config.out / name
        self.settings: TrainConfig = getattr(config, name)
        tasks = dataset.split("train")
        self._played = sorted({role for task in tasks for role in ((Role.SOLVER,) if task.answers else TABLE_ROLES)})
        if not any(role.among(config.roles) for role in self._played):
            raise InputError(f"roles={config.roles} has nothing to train: deep tasks are played by the planner's model")
        self.state = PartialState()
        if not resume:
            store.require_unused(self.folder, "Pass --resume to continue it, or choose another out.")
        self.checkpoint = next(reversed(step_checkpoints(self.folder)), None)
        self.first_step = 0
        self.on_checkpoint: Callable[[Path], None] | None = None
        if self.checkpoint:
            saved = read_manifest(self.checkpoint)
            self.first_step = saved.step
            self._require_same(saved.config)
        elif self.adapter.exists():
            raise InputError(f"{self.folder} is finished, and has no checkpoint left to resume from")
        elif (self.folder / store.EPISODES).exists():  # chosen under the earlier settings, and about to be used again
            self._require_same(load_config(self.folder / store.CONFIG))
        self.state.wait_for_everyone()
        if self.state.is_main_process:
            store.describe_stage(self.folder, config)

    @property
    def adapter(self) -> Path:
        return self.folder / "adapter"

    def arguments(self) -> dict[str, Any]:
        if self.config.wandb:
            os.environ.update(WANDB_PROJECT=self.config.wandb, WANDB_DIR=str(self.folder))
        return trainer_arguments(self.folder, self.settings, self.config.seed) | {
            "report_to": "wandb" if self.config.wandb else "none",
            "run_name": f"{self.config.out.name}-{self.name}",
        }

    def train(self, trainer: Any) -> None:
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(self)
        trainer.train(resume_from_checkpoint=str(self.checkpoint) if self.checkpoint else None)
        if self.config.wandb:
            import wandb

            wandb.finish()  # or the next stage would log into this one's run

    def finish(self) -> Path:
        """Copy the best or last checkpoint's adapter to a path that stays the same from run to run."""
        if self.state.is_main_process:
            chosen = best_checkpoint(step_checkpoints(self.folder))
            partial = self.folder / ".adapter"
            partial.mkdir(exist_ok=True)
            for file in adapter_files(chosen):
                shutil.copy(file, partial)
            read_manifest(chosen).write(partial)
            shutil.rmtree(self.adapter, ignore_errors=True)
            partial.rename(self.adapter)
        self.state.wait_for_everyone()
        release_memory()
        return self.adapter

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        hidden = not self.state.is_main_process
        self._progress = tqdm(
            total=state.max_steps, initial=self.first_step, desc=self.name, unit="step", disable=hidden
        )
        metrics = self.folder / store.METRICS
        if not hidden and metrics.exists():  # steps after the checkpoint are about to be taken again
            kept = metrics.read_bytes().splitlines(keepends=True)[: self.first_step]
            os.truncate(metrics, sum(map(len, kept)))

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if self.state.is_main_process and "loss" in logs:
            with (self.folder / store.METRICS).open("a", encoding="utf-8") as file:
                print(json.dumps({"step": state.global_step, **logs}), file=file)
            self._progress.set_postfix({name: logs[name] for name in _SHOWN if name in logs}, refresh=False)
            self._progress.update()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.state.wait_for_everyone()
        if self.state.is_main_process:
            checkpoint = self.folder / f"checkpoint-{state.global_step}"
            if self.on_checkpoint:  # first, so that no whole checkpoint has missed it
                self.on_checkpoint(checkpoint)
            manifest = Manifest(stage=self.name, step=state.global_step, played=tuple(self._played), config=self.config)
            manifest.write(checkpoint)
            whole = step_checkpoints(self.folder)
            for old in set(whole[:-KEPT_CHECKPOINTS]) - {best_checkpoint(whole)}:
                shutil.rmtree(old)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._progress.close()

    def _require_same(self, saved: Config) -> None:
        other_stage = {"sft", "teacher"} if self.name == "grpo" else {"grpo"}
        store.require_same(self.folder, saved, self.config, free=_FREE_ON_RESUME | other_stage)


def load_trainable(config: Config) -> Any:
    """The model with its adapter, or with a new one."""
    model, lora = config.model, config.lora
    set_seed(config.seed)
    if model.adapter:
        adapter_files(model.adapter)
        return PeftModel.from_pretrained(load_model(model.name), model.adapter, is_trainable=True)
    new = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear", task_type="CAUSAL_LM")
    return get_peft_model(load_model(model.name), new)


def trainer_arguments(folder: Path, settings: TrainConfig, seed: int) -> dict[str, Any]:
    on_gpu = torch.cuda.is_available()
    return {
        "output_dir": str(folder),
        "learning_rate": settings.learning_rate,
        "gradient_checkpointing": settings.gradient_checkpointing,
        "save_steps": settings.save_steps,
        "seed": seed,
        "bf16": on_gpu,
        "use_cpu": not on_gpu,
        "per_device_train_batch_size": 1,
        "ignore_data_skip": True,  # each trainer starts its own steps at the checkpoint
        "ddp_find_unused_parameters": False,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": "none",
    }
