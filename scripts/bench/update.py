"""`rowcall bench update`: the time to compute one and the same gradient, against TRL's two stock trainers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.files import CORPUS
from rowcall.rollout.store.jsonl import read_jsonl
from rowcall.scripts.bench.by_heart import on_airports
from rowcall.scripts.bench.spread import Spread
from rowcall.scripts.streams import libraries_on_stderr
from rowcall.scripts.terminal import print_rows
from rowcall.train.returns import Return
from rowcall.train.rl.groups import Rewarded, trained_turns
from rowcall.train.samples import Step, to_sample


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


def record_tiny_run(out: Path, steps: int) -> Path:
    """GRPO on the tasks that the model knows, hot enough for their episodes to differ."""
    taught, known = on_airports(out, ()), out / "known"
    if not known.exists():
        tasks = Dataset(taught.data).split("train", taught.rollout.tasks)
        Dataset.write(known, tasks, read_jsonl(taught.data / CORPUS, Page))
    settings = [f"grpo.steps={steps}", "grpo.group_size=8", "grpo.temperature=1.3", "grpo.gradient_checkpointing=false"]
    config = on_airports(out, [f"data={known}", f"out={out / 'run'}", *settings])
    with libraries_on_stderr():
        from rowcall.train.rl.trainer import run_grpo

        run_grpo(config, resume=True)
    return config.out


def bench_update(run: Path, repeats: int) -> Updates:
    config = load_config(run / "grpo" / run_folder.CONFIG, ["grpo.kl=0"])
    steps = list(islice(_recorded_steps(run / "grpo" / "episodes", config), repeats))
    if not steps:
        raise InputError(f"{run} has no recorded group whose episodes differ in their return")
    with libraries_on_stderr(), TemporaryDirectory() as scratch:
        from rowcall.scripts.bench.timed_training import time_updates

        results = time_updates(config, steps, Path(scratch))
    own = results["Rowcall"]
    sides = {
        name: Side(
            Spread.of(update.seconds for update in updates),
            Spread.of(update.seconds / ours.seconds for update, ours in zip(updates, own, strict=True)),
            max(update.distance_from(ours) for update, ours in zip(updates, own, strict=True)),
        )
        for name, updates in results.items()
    }
    tokens = Spread.of(sum(len(sample.ids) for sample in step.samples) for step in steps)
    return Updates(sides["GRPOTrainer"].ratio.median, sides["AsyncGRPOTrainer"].ratio.median, tokens, sides)


def _recorded_steps(folder: Path, config: Config) -> Iterator[Step]:
    """One group each, with a row for every agent. Tied groups are left out, which favours `GRPOTrainer`."""
    for path in sorted(folder.glob("step-*.jsonl")):
        for _, group in groupby(read_jsonl(path, Episode), key=lambda episode: episode.task_id):
            scored = [Rewarded(own, Return(own.score.item_f1, own.score.item_f1, {})) for own in group if own.score]
            samples = [
                to_sample(own, advantage=value)
                for agent, _, value, _ in trained_turns(scored, config.roles, "rloo")
                for _, own in agent.conversations()
                if own.turns
            ]
            if any(sample.advantage for sample in samples):
                yield Step(samples, sum(int(sample.trained.sum()) for sample in samples))
