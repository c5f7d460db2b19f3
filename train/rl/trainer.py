"""GRPO on TRL's `AsyncGRPOTrainer`, which brings prefix-tree packing and the gathering of the adapter."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any
from unittest.mock import PropertyMock, patch

import datasets
import torch
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor
from trl.trainer import async_grpo_trainer
from trl.trainer.async_grpo_config import AsyncGRPOConfig
from trl.trainer.async_grpo_trainer import AsyncGRPOTrainer
from trl.trainer.utils import use_adapter

from rowcall.configs.code import is_code, load_code
from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.models.pretrained import load_tokenizer
from rowcall.rollout.policies.connect import serve_models
from rowcall.train.adapter import load_trainable
from rowcall.train.divergence import GAP
from rowcall.train.folder import StageFolder
from rowcall.train.packing import PackedSteps, forward_row
from rowcall.train.ranks import Ranks
from rowcall.train.rl.loss import Tokens, is_trusted, kl_divergence, policy_loss
from rowcall.train.rl.orchestrator import policy_folder
from rowcall.train.rl.rollouts import Rollouts
from rowcall.train.samples import Step
from rowcall.train.stage import Stage, open_stage
from rowcall.train.validation import START, validation_sets


def without_gpu_lookup() -> AbstractContextManager[object]:
    """TRL asks CUDA for the device's name, whatever the device is."""
    no_peak = patch.object(async_grpo_trainer, "get_peak_flops_per_device", return_value=None)
    return nullcontext() if torch.cuda.is_available() else no_peak


@contextmanager
def _without_trls_tree(model: Any) -> Iterator[None]:
    """TRL would set up GPU kernels, and refuse the layers that they lack. `PackedSteps` trains those unpacked."""
    config = type(model.config.get_text_config())
    but_sinks = [(name, weight) for name, weight in model.named_parameters() if not name.endswith(".sinks")]
    with (
        patch.object(config, "layer_types", PropertyMock(return_value=None), create=True),
        patch.object(model, "named_parameters", lambda *_, **__: iter(but_sinks)),
        patch.object(model, "set_attn_implementation"),
        patch("transformers.configuration_utils.get_head_shapes", return_value=(1, 1)),
    ):
        yield


class GrpoTrainer(PackedSteps, AsyncGRPOTrainer):
    """Steps come from `Rollouts`, which only the first rank has, in place of TRL's rollout worker."""

    _current_train_step_time: float

    def __init__(
        self,
        model: Any,
        config: Config,
        arguments: dict[str, Any],
        ranks: Ranks | None = None,
        rollouts: Rollouts | None = None,
    ) -> None:
        grpo = config.grpo
        decay = {"num_decay_steps": min(grpo.decay_steps, grpo.steps), "decay_type": "linear"}
        args = AsyncGRPOConfig(
            **{"lr_scheduler_type": "warmup_stable_decay", "lr_scheduler_kwargs": decay} | arguments,
            max_steps=grpo.steps,
            temperature=grpo.temperature,
            score_centering=False,
            router_aux_loss_coef=0.0,
        )
        if grpo.kl:
            _copy_start(model)
        unused = datasets.Dataset.from_dict({"prompt": [""]})  # TRL insists on a data set and on a reward
        with without_gpu_lookup(), _without_trls_tree(model):
            super().__init__(model, [list], args, unused, processing_class=load_tokenizer(config.model.name))
        self.rollout_worker = None
        self.pack_tokens, self._config = grpo.pack_tokens, config
        self._ranks, self._rollouts = ranks or Ranks(), rollouts

    def get_train_dataloader(self) -> Iterator[dict[str, Step]]:
        grpo = self._config.grpo
        deadline, tokens_left = time.monotonic() + 60 * (grpo.minutes or inf), grpo.sampled_tokens or inf
        while True:
            self._ranks.stop_if_told()
            started, updates = time.monotonic(), self.state.global_step
            self.save_model(str(policy_folder(self._config, updates)))
            synced = time.monotonic()
            step, out_of_time = self._ranks.from_main(partial(self._next_step, updates, deadline))
            tokens_left -= step.metrics["sampled_tokens"]
            self._last_step = out_of_time or tokens_left <= 0
            timings = {"perf/weight_sync_s": synced - started, "perf/rollout_wait_s": time.monotonic() - synced}
            yield {"step": replace(step, metrics=step.metrics | timings)}

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], num_items_in_batch: Tensor, **_: Any) -> Tensor:
        grpo, places, conversation = self._config.grpo, inputs["token_index"][0], inputs["segment_id"][0]
        if grpo.kl:
            with torch.no_grad(), use_adapter(self.accelerator.unwrap_model(model), START):
                start_logprobs = forward_row(model, inputs, bool(self.packs)).log_probs[0, places]
        output = forward_row(model, inputs, bool(self.packs))
        tokens = Tokens(output.log_probs[0, places], inputs["old_log_probs"][0], inputs["advantages"][0], conversation)
        losses, ratio = policy_loss(tokens, grpo), tokens.log_ratio.exp()
        measures = {
            GAP: tokens.log_ratio.abs(),
            "sampling/importance_sampling_ratio/mean": ratio,
            "sampling/masked_mean": ~is_trusted(tokens.log_ratio),
            "clip_ratio/region_mean": torch.where(
                tokens.advantages > 0, ratio > 1 + grpo.clip_high, ratio < 1 - grpo.clip_low
            ),
            "entropy": output.entropy[0, places],
        }
        if grpo.kl:
            measures["kl"] = kl_divergence(tokens.logprobs, start_logprobs)
            losses = losses + grpo.kl * inputs["weights"][conversation] * measures["kl"]
        self._log_means(measures)
        return losses.sum() / num_items_in_batch * int(self.accelerator.num_processes)  # ranks' gradients are averaged

    @torch.no_grad()
    def _log_means(self, measures: dict[str, Tensor]) -> None:
        sums = torch.stack([*measures.values(), torch.ones_like(measures[GAP])]).float().sum(1)
        *totals, count = self.accelerator.reduce(sums, "sum").tolist()
        for name, total in zip(measures, totals, strict=True):
            self._metrics["train"][name].append(total / count)

    def _next_step(self, updates: int, deadline: float) -> tuple[Step, bool]:
        assert self._rollouts is not None
        return self._rollouts.next_step(updates, lambda: self._ranks.told_to_stop), time.monotonic() >= deadline

    def _init_lora_sync(self, model: Any) -> bool:
        return True

    def _sync_weight(self) -> None:
        """Weights go out as the next step is fetched, once this one is known not to have diverged."""

    def _log_step_metrics(self) -> None:
        self._metrics["train"]["perf/update_s"].append(self._current_train_step_time)
        self._current_train_step_time = 0.0
        if self._last_step:
            self.control.should_training_stop = self.control.should_save = True

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        super(AsyncGRPOTrainer, self)._save_checkpoint(model, trial)  # TRL's rollout cursor is not needed

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        return super(AsyncGRPOTrainer, self)._inner_training_loop(*args, **kwargs)


def _copy_start(model: Any) -> None:
    """A frozen copy of the adapter, made before a checkpoint is loaded over it."""
    model.add_adapter(START, model.peft_config["default"])
    set_peft_model_state_dict(model, get_peft_model_state_dict(model, save_embedding_layers=False), START)
    model.set_adapter("default")


def run_grpo(config: Config, resume: bool = False, engines: Engines | None = None) -> Path:
    """`engines` may have been started already. They are stopped here."""
    folder = StageFolder("grpo", config)
    config, validates = folder.config, bool(validation_sets(folder.config))
    for code in filter(is_code, (config.grpo.loss, config.grpo.advantage, *(own.function for own in config.rewards))):
        load_code(code)  # a mistake shows now, and not once the models have loaded
    with open_stage(folder, resume) as stage:
        if stage.first_step < config.grpo.steps or (validates and stage.ranks.from_main(folder.unvalidated)):
            with engines or Engines() as running:
                _train(stage, stage.ranks.from_main(lambda: serve_models(config, running)), validates)
        return stage.finish()


def _train(stage: Stage, served: Config, validates: bool) -> None:
    config = stage.folder.config
    # Started first, so that it is ready by the time the model has loaded.
    with Rollouts(served, stage.first_step) if stage.ranks.is_main else nullcontext() as rollouts:
        model = load_trainable(config)
        if rollouts and validates:
            stage.folder.keep_start(partial(model.save_pretrained, save_embedding_layers=False))
            stage.validator = rollouts
        has_steps = stage.first_step < config.grpo.steps
        stage.train(GrpoTrainer(model, config, stage.arguments(), stage.ranks, rollouts) if has_steps else None)
