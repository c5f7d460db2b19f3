"""`rowcall bench update`: the time to compute one and the same gradient, against TRL's two stock trainers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.rollout.episode import Episode
from rowcall.rollout.records import store
from rowcall.rollout.records.jsonl import read_jsonl
from rowcall.rollout.rewarded import Rewarded
from rowcall.scripts.bench.spread import Spread
from rowcall.scripts.streams import libraries_on_stderr
from rowcall.scripts.terminal import print_rows
from rowcall.train.samples import Step, paid_turns, to_sample

ROWS_PER_BATCH = (1, 4)


@dataclass(frozen=True, slots=True)
class Side:
    seconds: Spread
    ratio: Spread
    """Its time over Rowcall's, step by step."""
    gradient_gap: float
    """Its gradient's largest distance from Rowcall's, as a share of that."""


@dataclass(frozen=True, slots=True)
class Updates:
    ratio: float
    ratio_to_async: float
    tokens_per_step: Spread
    sides: dict[str, Side]

    def print(self) -> None:
        rows = [(name, own.seconds, own.ratio, f"{own.gradient_gap:.0e}") for name, own in self.sides.items()]
        title = f"Steps of about {self.tokens_per_step.median:,.0f} tokens"
        print_rows(title, ("Trainer", "Seconds", "Times Rowcall's", "Gradient gap"), rows)


def bench_update(run: Path, repeats: int) -> Updates:
    config = load_config(run / "grpo" / store.CONFIG, ["grpo.credit=shared"])
    steps = list(islice(_recorded_steps(run / "grpo" / "episodes", config), repeats))
    if not steps:
        raise InputError(f"{run} has no recorded group whose episodes differ in their return")
    with libraries_on_stderr(), TemporaryDirectory() as scratch:
        from rowcall.train.gradients import on_policy, timed_gradient
        from rowcall.train.grpo import GrpoTrainer
        from rowcall.train.stage import load_trainable, trainer_arguments
        from rowcall.train.stock import StockAsyncTrainer, StockPaddedTrainer

        arguments = trainer_arguments(Path(scratch), config.grpo, config.seed)
        own = GrpoTrainer(load_trainable(config), config, arguments)
        stock = StockAsyncTrainer(load_trainable(config), config, arguments)
        padded = StockPaddedTrainer(load_trainable(config), config, arguments)
        steps = [on_policy(step, own.model) for step in steps]
        sample = replace(steps[0], samples=steps[0].samples[: max(ROWS_PER_BATCH)])
        updates: dict[str, tuple[Any, Callable[[Step], object]]] = {
            "Rowcall": (own, lambda step: own.training_step(own.model, {"step": _with_advantage(step)})),
            "AsyncGRPOTrainer": (stock, stock.update),
        }
        for trainer, update in (*updates.values(), (padded, partial(padded.update, rows_per_batch=1))):
            timed_gradient(trainer.model, partial(update, replace(sample, samples=sample.samples[:1])))  # to warm up
        rows = min(
            ROWS_PER_BATCH, key=lambda rows: timed_gradient(padded.model, partial(padded.update, sample, rows))[0]
        )
        updates["GRPOTrainer"] = padded, partial(padded.update, rows_per_batch=rows)
        results = [
            {name: timed_gradient(t.model, partial(update, step)) for name, (t, update) in updates.items()}
            for step in steps
        ]
    sides = {
        name: Side(
            Spread.of(result[name][0] for result in results),
            Spread.of(result[name][0] / result["Rowcall"][0] for result in results),
            max(float((r[name][1] - r["Rowcall"][1]).norm() / r["Rowcall"][1].norm()) for r in results),
        )
        for name in updates
    }
    tokens = Spread.of(sum(len(sample.ids) for sample in step.samples) for step in steps)
    return Updates(sides["GRPOTrainer"].ratio.median, sides["AsyncGRPOTrainer"].ratio.median, tokens, sides)


def _recorded_steps(folder: Path, config: Config) -> Iterator[Step]:
    """One group each, with a row for every agent. Tied groups are left out, which favours `GRPOTrainer`."""
    for path in sorted(folder.glob("step-*.jsonl")):
        for _, group in groupby(read_jsonl(path, Episode), key=lambda episode: episode.task_id):
            paid = paid_turns([Rewarded(episode) for episode in group], config.roles, config.grpo)
            samples = [
                to_sample(own, advantage=value)
                for agent, _, value in paid
                for _, own in agent.conversations()
                if own.turns
            ]
            if any(sample.advantage for sample in samples):
                yield Step(samples, sum(int(sample.trained.sum()) for sample in samples))


def _with_advantage(step: Step) -> Step:
    return replace(step, samples=[sample for sample in step.samples if sample.advantage])
