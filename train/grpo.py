"""GRPO on TRL's `AsyncGRPOTrainer`, which brings the rollout process, the loss, packing and adapter-only sync."""

import asyncio
import multiprocessing
import queue
import shutil
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any
from unittest.mock import patch

import datasets
import torch
from accelerate.utils import broadcast_object_list
from trl.trainer import async_grpo_trainer
from trl.trainer.async_grpo_config import AsyncGRPOConfig
from trl.trainer.async_grpo_trainer import AsyncGRPOTrainer, AsyncRolloutLoop

from rowcall.configs.errors import InputError, OutageError
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import find_checkpoint, read_manifest
from rowcall.models.client import EngineClient, RefusedError
from rowcall.models.engine.process import Engines
from rowcall.models.pretrained import load_tokenizer
from rowcall.rollout.dataset import Dataset, index_corpus
from rowcall.rollout.policies.connect import serve_players
from rowcall.rollout.records import store
from rowcall.rollout.scoring.grading import open_grader
from rowcall.train.packing import PackedSteps, use_tree_attention
from rowcall.train.producer import Producer
from rowcall.train.samples import Step
from rowcall.train.stage import Stage, load_trainable
from rowcall.train.validation import validate

CLIP_HIGH = 0.28  # DAPO's: unlikely tokens get more room to grow than to shrink


class EpisodeLoop(AsyncRolloutLoop):
    """Runs in TRL's rollout process. It hands the trainer whole steps, or the error that stopped it."""

    def __init__(self, *, run: Config, first_step: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._run_config, self._first_step = run, first_step
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the trainer takes Ctrl-C, and stops this process

    def generate_one(self) -> None:
        """TRL takes an override of this as the sign that rollouts bring their own reward."""

    async def _run_loops(self, stop_event: asyncio.Event) -> None:
        producing, trainer = asyncio.create_task(self._produce()), multiprocessing.parent_process()
        while not stop_event.is_set() and trainer and trainer.is_alive():
            self._heartbeat_value.value = time.time()
            if producing.done():
                producing.result()
            await asyncio.sleep(0.1)
        producing.cancel()
        await asyncio.wait([producing])

    async def _produce(self) -> None:
        try:
            await Producer(self._run_config, self._first_step, self._policy).run(self.rollout_buffer.put_nowait)
        except* (InputError, OutageError) as errors:
            self.rollout_buffer.put_nowait(errors.exceptions[0])

    def _policy(self) -> tuple[int, str]:
        version = self.model_version  # 1 is the adapter that this process started from
        return self._first_step + version - 1, f"{self.lora_name}-v{version}"


class GrpoTrainer(PackedSteps, AsyncGRPOTrainer):
    loop_cls = EpisodeLoop
    _current_train_step_time: float

    def __init__(self, model: Any, config: Config, first_step: int, arguments: dict[str, Any]) -> None:
        grpo = config.grpo
        args = AsyncGRPOConfig(
            **arguments,
            max_steps=grpo.steps,
            max_staleness=grpo.max_staleness,
            temperature=grpo.temperature,
            epsilon_high=CLIP_HIGH,
            score_centering=False,
            router_aux_loss_coef=0.0,
            vllm_server_base_url=EngineClient.for_model(config.model).url,
        )
        self._rollout_loop_kwargs = {"run": config, "first_step": first_step}
        unused = datasets.Dataset.from_dict({"prompt": [""]})  # TRL insists on one
        # TRL asks CUDA for the device's name, whatever the device is.
        no_peak = patch.object(async_grpo_trainer, "get_peak_flops_per_device", return_value=None)
        with nullcontext() if torch.cuda.is_available() else no_peak:
            super().__init__(model, args=args, train_dataset=unused, processing_class=load_tokenizer(config.model.name))
        use_tree_attention(model)
        self.pack_tokens, self._grpo = grpo.pack_tokens, grpo
        # A server outlives runs, and caches prefixes by adapter name, so no name is ever used twice.
        self._lora_name = f"policy-{uuid.uuid4().hex[:8]}"
        if self.rollout_worker:
            self.rollout_worker._loop_kwargs["lora_name"] = self._lora_name

    def _init_lora_sync(self, model: Any) -> bool:
        try:
            if super()._init_lora_sync(model):
                return True
        except ValueError as error:
            raise InputError(str(error)) from None
        raise InputError("vLLM cannot take this adapter. Start it with --enable-lora and without data parallelism.")

    def get_train_dataloader(self) -> Iterator[dict[str, Step]]:
        deadline, tokens_left = time.monotonic() + 60 * (self._grpo.minutes or inf), self._grpo.sampled_tokens or inf
        while True:
            received = self._receive() if self.accelerator.is_main_process else None
            step, out_of_time = broadcast_object_list([received, time.monotonic() >= deadline])
            if isinstance(step, Exception):
                raise step
            tokens_left -= step.metrics["sampled_tokens"]
            self._last_step = out_of_time or tokens_left <= 0
            yield {"step": step}

    def _receive(self) -> Step | Exception:
        started = time.monotonic()
        while True:
            with suppress(queue.Empty):
                step: Step | Exception = self.rollout_queue.get(timeout=1)
                break
            self.rollout_worker.check_health(self.args.rollout_worker_timeout)
            if not self.rollout_worker._process.is_alive():
                return OutageError("the rollout process was killed")
        if isinstance(step, Step):
            return replace(step, metrics=step.metrics | {"perf/rollout_wait_s": time.monotonic() - started})
        return step

    def _log_step_metrics(self) -> None:
        self._metrics["train"]["perf/update_s"].append(self._current_train_step_time)
        self._current_train_step_time = 0.0
        if self._last_step:
            self.control.should_training_stop = self.control.should_save = True

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        super(AsyncGRPOTrainer, self)._save_checkpoint(model, trial)  # TRL's rollout cursor is not needed

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super(AsyncGRPOTrainer, self)._inner_training_loop(*args, **kwargs)
        finally:
            if self.rollout_worker:
                self.rollout_worker.stop()
                self._withdraw_adapters()

    def _withdraw_adapters(self) -> None:
        with suppress(OSError):  # the engine may be what failed
            for version in range(max(1, self.model_version - self.args.max_staleness), self.model_version + 1):
                self.vllm_client.unload_lora_adapter(f"{self._lora_name}-v{version}")
        shutil.rmtree(self._lora_dir, ignore_errors=True)


def run_grpo(config: Config, resume: bool = False, extend: bool = True) -> Path:
    """Without `extend`, a stage that a budget has ended counts as finished, though it has steps left."""
    config = _from_sft(config).with_frozen_partner()
    dataset = Dataset(config.data)
    if config.grpo.keep_best:
        dataset.split("validation")
    stage = Stage("grpo", config, dataset, resume)
    finished = not extend and stage.adapter.exists() and read_manifest(stage.adapter).config.grpo == config.grpo
    if stage.first_step < config.grpo.steps and not finished:
        with Engines() as engines:
            served = None
            if stage.state.is_main_process:
                index_corpus(config.data)
                served = serve_players(config, engines)
                asyncio.run(_check_services(served))
            [served] = broadcast_object_list([served])
            stage.on_checkpoint = partial(validate, served=served) if config.grpo.keep_best else None
            stage.train(GrpoTrainer(load_trainable(config), served, stage.first_step, stage.arguments()))
    return stage.finish()


def _from_sft(config: Config) -> Config:
    """GRPO continues from the run's own SFT stage, unless it is given an adapter that SFT did not start from."""
    folder = config.out / "sft"
    if not store.holds_results(folder):
        return config
    adapter = find_checkpoint(folder)
    if adapter is None:
        raise InputError(f"{folder} is not finished. Run `rowcall sft --resume` first.")
    start = read_manifest(adapter).config.model
    if start.name != config.model.name:
        raise InputError(f"{adapter} was trained on {start.name}, not on {config.model.name}")
    return config.with_adapter(adapter) if config.model.adapter in (None, start.adapter) else config


async def _check_services(config: Config) -> None:
    async with open_grader(config.judge):
        await _check_engine(config)


async def _check_engine(config: Config) -> None:
    if config.model.api_key_env:
        raise InputError(
            "model.api_key_env: TRL's adapter sync sends no key. Serve the policy on loopback without one."
        )
    async with EngineClient.for_model(config.model) as client:
        try:
            settings = await client.settings()
        except RefusedError as error:
            raise InputError(f"{error}. Start vLLM with VLLM_SERVER_DEV_MODE=1.") from None
    if config.grpo.temperature != 1 and settings["model_config"]["logprobs_mode"] != "processed_logprobs":
        raise InputError("at a grpo.temperature other than 1, start vLLM with --logprobs-mode processed_logprobs")
