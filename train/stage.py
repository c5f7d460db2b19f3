"""What SFT and GRPO share around the loss: the adapter, logging, checkpoints, and stopping safely."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch
from tqdm.auto import tqdm
from transformers import PrinterCallback, TrainerCallback

from rowcall.configs.errors import InputError, OutageError, RolloutError, StoppedError, ToldToStopError
from rowcall.configs.training import GrpoConfig, TrainConfig
from rowcall.models.checkpoint import read_manifest
from rowcall.models.memory import release_memory
from rowcall.models.pretrained import runs_in_bfloat16
from rowcall.rollout.store import run_folder
from rowcall.train.divergence import divergence
from rowcall.train.folder import StageFolder
from rowcall.train.ranks import Ranks, sharding_arguments
from rowcall.train.validation import Result

_SHOWN = ("loss", "item_f1")


class Validator(Protocol):
    """Scores checkpoints while training goes on."""

    def validate(self, checkpoint: Path) -> None: ...

    def validated(self, told_to_stop: Callable[[], bool] | None = None) -> list[Result]: ...


class Stage(TrainerCallback):
    def __init__(self, folder: StageFolder, ranks: Ranks, checkpoint: Path | None) -> None:
        self.folder, self.ranks, self.checkpoint = folder, ranks, checkpoint
        self.first_step = self._saved_step = read_manifest(checkpoint).step if checkpoint else 0
        self.validator: Validator | None = None
        """Only the first rank has one."""

    def arguments(self) -> dict[str, Any]:
        config, folder = self.folder.config, self.folder
        if config.wandb:
            os.environ.update(WANDB_PROJECT=config.wandb, WANDB_DIR=str(folder.path))
        return trainer_arguments(folder.path, folder.settings, config.seed) | {
            "bf16": runs_in_bfloat16(config.model.name),
            "report_to": "wandb" if config.wandb else "none",
            "run_name": f"{config.out.name}-{folder.name}",
            "ddp_timeout": config.hardware.collective_seconds,
        }

    def train(self, trainer: Any) -> None:
        """Without a trainer, only the validation that was cut off is done."""
        if self.ranks.is_main:
            self._metrics = self.folder.metrics(self.first_step)
        for checkpoint in self.folder.unvalidated() if self.validator else ():
            self._validate(checkpoint)
        try:
            with self.ranks.listening():
                if trainer:
                    self._train_or_save(trainer)
                self.ranks.from_main(self._await_validation)
        finally:
            if self.ranks.is_main:
                self.folder.discard_partial()
            if self.folder.config.wandb:
                import wandb

                wandb.finish()  # or the next stage would log into this one's run

    def finish(self) -> Path:
        release_memory()
        return self.ranks.from_main(self.folder.publish)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.save_steps = args.save_steps  # a resumed trainer would keep the checkpoint's
        self._logged_at = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" in logs:
            seconds, self._logged_at = time.monotonic() - self._logged_at, time.monotonic()
            self.ranks.from_main(lambda: self._record({"step": state.global_step, **logs, "perf/step_s": seconds}))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.ranks.wait()
        self.ranks.from_main(lambda: self.folder.seal(state.global_step))
        self._saved_step = state.global_step
        self._validate(self.folder.checkpoint(state.global_step))

    def _train_or_save(self, trainer: Any) -> None:
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(self)
        hidden, steps = not self.ranks.is_main, trainer.args.max_steps
        self._progress = tqdm(total=steps, initial=self.first_step, desc=self.folder.name, unit="step", disable=hidden)
        try:
            with self._progress:
                trainer.train(resume_from_checkpoint=str(self.checkpoint) if self.checkpoint else None)
        except (ToldToStopError, OutageError, InputError, RolloutError) as error:
            # These reach every rank between two steps, where the weights and the optimizer can be saved.
            if (step := trainer.state.global_step) > self._saved_step:
                self.validator = None
                trainer._save_checkpoint(trainer.model_wrapped, None)
                self.on_save(trainer.args, trainer.state, trainer.control)
            if step:
                raise type(error)(f"{error}. Step {step} is saved, and --resume continues from it.") from None
            raise

    def _record(self, metrics: dict[str, Any]) -> None:
        if cause := divergence([*self._metrics.records, metrics], self.folder.settings):
            best = self.folder.best()
            kept = f"The best checkpoint is {best}." if best else "There is no checkpoint yet."
            raise StoppedError(f"{self.folder.name} stopped at step {metrics['step']}: {cause}. {kept}")
        self._metrics.add(metrics)
        self._report(self.validator.validated() if self.validator else [])
        self._progress.set_postfix({name: metrics[name] for name in _SHOWN if name in metrics}, refresh=False)
        self._progress.update()

    def _validate(self, checkpoint: Path) -> None:
        if self.validator:
            self.validator.validate(checkpoint)

    def _await_validation(self) -> None:
        while self.validator and (results := self.validator.validated(lambda: self.ranks.told_to_stop)):
            self._report(results)

    def _report(self, results: Sequence[Result]) -> None:
        for result in results:
            step = self.folder.add_validation(result)
            self._metrics = self.folder.metrics()
            if self.folder.config.wandb:
                import wandb

                if wandb.run:  # results come late, so they bring their own step
                    wandb.define_metric("validation/*", step_metric="validation/step")
                    wandb.log({f"validation/{name}": own for name, own in (result.metrics() | {"step": step}).items()})


@contextmanager
def open_stage(folder: StageFolder, resume: bool) -> Iterator[Stage]:
    ranks = Ranks(folder.config.hardware.collective_seconds)
    if ranks.count != folder.settings.ranks:
        raise InputError(
            f"{folder.name}.ranks is {folder.settings.ranks}, but {ranks.count} started. "
            f"Use `rowcall launch`, or set {folder.name}.ranks={ranks.count}."
        )
    with ExitStack() as stack:
        ranks.from_main(lambda: stack.enter_context(run_folder.locked(folder.path)))
        yield Stage(folder, ranks, ranks.from_main(lambda: folder.open(resume)))
    ranks.wait()


def trainer_arguments(folder: Path, settings: TrainConfig, seed: int) -> dict[str, Any]:
    arguments = sharding_arguments(settings)
    if isinstance(settings, GrpoConfig):
        # Advantages are small numbers, so a large adapter's gradient is below Adam's usual epsilon in every weight.
        arguments |= {"max_grad_norm": settings.max_grad_norm, "adam_epsilon": 1e-15}
    return arguments | {
        "output_dir": str(folder),
        "learning_rate": settings.learning_rate,
        "gradient_checkpointing": settings.gradient_checkpointing,
        "save_steps": settings.save_steps,
        "seed": seed,
        "bf16": torch.cuda.is_available(),
        "per_device_train_batch_size": 1,
        "ignore_data_skip": True,  # each trainer starts its own steps at the checkpoint
        "ddp_find_unused_parameters": False,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": "none",
    }
