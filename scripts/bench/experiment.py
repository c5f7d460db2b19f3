"""What the training benchmarks share: a made-up world, a tiny model with a player's habits, and runs from it."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.configs.section import Split
from rowcall.configs.training import SftConfig
from rowcall.models.checkpoint import find_checkpoint
from rowcall.models.engine.process import Engines, embedded_engine
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.evaluate import play_or_resume
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store import run_folder
from rowcall.rollout.trials import every_trial, play_scripted
from rowcall.scripts.bench.towns import Careless, make_towns
from rowcall.scripts.streams import libraries_on_stderr

LISTS = 3000
RECIPE = Path(__file__).parent / "towns.yaml"
_NEW_HABITS = SftConfig(episodes_per_step=4, learning_rate=1e-3, gradient_checkpointing=False)


@dataclass(frozen=True, slots=True)
class World:
    make: Callable[[int], tuple[list[Task], list[Page]]]
    player: Callable[[Task], Policies]
    settings: tuple[str, ...] = ()


TOWNS = World(make_towns, Careless.policies)


@dataclass(frozen=True, slots=True)
class Experiment:
    """Whatever is already finished in `out` is used again, so a benchmark that was stopped can go on."""

    out: Path
    settings: Sequence[str]
    dataset: Dataset

    def config(self, *overrides: str) -> Config:
        return load_config(RECIPE, [*self.settings, f"out={self.out}", *overrides])

    def train(self, name: str, *overrides: str) -> Config:
        """GRPO through the command line, as a user would run it. Returns the config that plays the result."""
        config = self.config(f"out={self.out / name}", *overrides)
        if not find_checkpoint(config.out):
            command = ["grpo", str(RECIPE), *self.settings, f"out={config.out}", *overrides, "--resume"]
            subprocess.run([sys.executable, "-m", "rowcall", *command], stdout=sys.stderr, check=True)
        return config.with_frozen_partner().with_adapter(find_checkpoint(config.out))

    def evaluate(self, config: Config, split: Split) -> list[Episode]:
        config = config.model_copy(update={"eval": config.eval.model_copy(update={"split": split})})
        return play_or_resume(config, self.dataset, config.out / split, Engines(), f"{config.out.name} {split}")


def sampled_tokens(config: Config) -> int:
    with (config.out / "grpo" / run_folder.METRICS).open("rb") as lines:
        return round(sum(json.loads(line)["sampled_tokens"] for line in lines))


@contextmanager
def open_experiment(out: Path, world: World, overrides: Sequence[str]) -> Iterator[Experiment]:
    """All runs share one engine."""
    settings = prepare(out.resolve(), world, overrides)
    with embedded_engine(str(out.resolve() / "start")) as url:
        yield Experiment(out.resolve(), [*settings, f"model.url={url}"], Dataset(out / "data"))


def prepare(out: Path, world: World, overrides: Sequence[str]) -> list[str]:
    """A model learns to copy names on the plain towns. One pass then teaches it another world's player."""
    settings = [f"data={out / 'data'}", f"model.name={out / 'start'}", *world.settings, *overrides]
    config = load_config(RECIPE, [*settings, f"out={out}"])
    dataset = Dataset(config.data) if config.data.exists() else Dataset.write(config.data, *world.make(LISTS))
    if (out / "start").exists():
        return settings
    with libraries_on_stderr():
        from rowcall.scripts.bench.tiny import Shape, create_tiny_qwen, train_all_weights

        episodes = play_scripted(world.player, every_trial(dataset.split("train"), 1), dataset, config, "demonstrator")
        if world is TOWNS:
            create_tiny_qwen(out / "random", episodes, Shape())
            train_all_weights(out / "random", out / "start", episodes, config.sft)
        else:
            prepare(out / "towns", TOWNS, ())
            train_all_weights(out / "towns" / "start", out / "start", episodes, _NEW_HABITS)
    return settings
