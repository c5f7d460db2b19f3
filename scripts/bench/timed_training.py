"""Rowcall and the stock trainers against the clock."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.request import urlopen

from transformers import PrinterCallback, TrainerCallback

from rowcall.configs.errors import InputError
from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.models.pretrained import runs_in_bfloat16
from rowcall.rollout.policies.connect import serve_models
from rowcall.rollout.store.journal import Journal
from rowcall.scripts.bench.gradients import Gradient, on_policy, timed_gradient
from rowcall.scripts.bench.stock import StockAsyncTrainer, StockPaddedTrainer
from rowcall.train.adapter import load_trainable
from rowcall.train.rl.rollouts import Rollouts
from rowcall.train.rl.steps import net_of_copies
from rowcall.train.rl.trainer import GrpoTrainer
from rowcall.train.samples import Step
from rowcall.train.stage import trainer_arguments

ROWS_PER_BATCH = (1, 4)


@dataclass(frozen=True, slots=True)
class Snapshot:
    seconds: float
    steps: int
    sampled_tokens: int
    """Counted by the engine, for all roles."""
    adapter: Path


class Stopwatch(TrainerCallback):
    """It starts when the engine has sampled its first token, so neither side pays for its imports."""

    def __init__(self, config: Config, marks: Sequence[float]) -> None:
        self._config, self._marks = config, list(marks)
        self._tokens_before, self._started = self._sampled(), 0.0
        self._latest: Snapshot | None = None
        self.snapshots: list[Snapshot] = []

    def wait_for_start(self) -> None:
        while self._sampled() == self._tokens_before:
            time.sleep(0.05)
        self._started = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        seconds, step = time.monotonic() - self._started, state.global_step
        self._latest = Snapshot(seconds, step, self._sampled() - self._tokens_before, self._config.out / f"step-{step}")
        if seconds >= self._marks[0]:
            self.save(model)
            self._marks = [mark for mark in self._marks if mark > seconds]
            control.should_training_stop = not self._marks

    def save(self, model: Any) -> None:
        """As of the latest step."""
        if self._latest and self._latest not in self.snapshots:
            model.save_pretrained(self._latest.adapter, save_embedding_layers=False)
            self.snapshots.append(self._latest)

    def _sampled(self) -> int:
        with urlopen(f"{self._config.model.url}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        return sum(int(float(line.split()[-1])) for line in lines if line.startswith("vllm:generation_tokens_total"))


@dataclass(frozen=True, slots=True)
class _Result:
    config: Config
    marks: list[float]
    snapshots: list[Snapshot]


def train_timed(config: Config, stock: bool, marks: Sequence[float]) -> list[Snapshot]:
    """Train, and save the adapter after each of `marks` seconds. A run that `config.out` holds is not made again."""
    results = Journal(config.out / "race.jsonl", _Result)
    if not results.records:
        config.out.mkdir(parents=True, exist_ok=True)
        results.add(_Result(config, list(marks), _train(config, stock, marks)))
    result = results.records[0]
    if (result.config, result.marks) != (config, list(marks)):
        raise InputError(f"{config.out} holds a run with other settings. Choose a new --out.")
    return result.snapshots


def _train(config: Config, stock: bool, marks: Sequence[float]) -> list[Snapshot]:
    arguments = trainer_arguments(config.out, config.grpo, config.seed) | {"save_strategy": "no"}
    arguments["bf16"] = runs_in_bfloat16(config.model.name)
    with ExitStack() as stack:
        # New engines, so that no run inherits a cache or an adapter.
        config = serve_models(config, stack.enter_context(Engines()))
        watch = Stopwatch(config, marks)
        if stock:
            trainer = StockAsyncTrainer(load_trainable(config), config, arguments)
        else:
            rollouts = stack.enter_context(Rollouts(config, first_step=0))
            trainer = GrpoTrainer(load_trainable(config), config, arguments, rollouts=rollouts)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(watch)
        Thread(target=watch.wait_for_start, daemon=True).start()
        try:
            trainer.train()
        except RuntimeError as error:
            if "groups were all dropped" not in str(error.__cause__):  # TRL gives up after an epoch of ties
                raise
            watch.save(trainer.model)
    return watch.snapshots


def time_updates(config: Config, steps: Sequence[Step], scratch: Path) -> dict[str, list[Gradient]]:
    """Each trainer's gradient of each step, on policy. `GRPOTrainer` gets whichever batch size suits it.

    Both packers may put a whole step in one row. Smaller rows would cost the stock one more, since it does not sort.
    """
    whole = max(sum(len(sample.ids) for sample in step.samples) for step in steps)
    config = config.model_copy(update={"grpo": config.grpo.model_copy(update={"pack_tokens": whole})})
    arguments = trainer_arguments(scratch, config.grpo, config.seed)
    own = GrpoTrainer(load_trainable(config), config, arguments)
    stock = StockAsyncTrainer(load_trainable(config), config, arguments, score_centering=False)
    padded = StockPaddedTrainer(load_trainable(config), config, arguments)
    steps = [on_policy(step, own.model, config.grpo.temperature) for step in steps]
    few = replace(steps[0], samples=steps[0].samples[: max(ROWS_PER_BATCH)])
    timed_gradient(padded.model, partial(padded.update, few, 1))  # to warm up
    rows = min(ROWS_PER_BATCH, key=lambda rows: timed_gradient(padded.model, partial(padded.update, few, rows)).seconds)

    def update(step: Step) -> None:
        own.training_step(
            own.model, {"step": replace(step, samples=[own for own in net_of_copies(step.samples) if own.advantage])}
        )

    results: dict[str, list[Gradient]] = {"Rowcall": [], "AsyncGRPOTrainer": [], "GRPOTrainer": []}
    for step in steps:
        results["GRPOTrainer"].append(timed_gradient(padded.model, partial(padded.update, step, rows)))
        results["Rowcall"].append(timed_gradient(own.model, partial(update, step)))
        results["AsyncGRPOTrainer"].append(timed_gradient(stock.model, partial(stock.update, step)))
    return results
