"""A tiny Qwen3 that learns a few tasks by heart in minutes, for the benchmarks in which only speed counts."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.configs.training import SftConfig
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.airports import import_airports
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.trials import every_trial, play_scripted
from rowcall.scripts.streams import libraries_on_stderr

_DRILL = SftConfig(tasks=16, epochs=50, episodes_per_step=1, learning_rate=2e-3, gradient_checkpointing=False)


def on_airports(out: Path, overrides: Sequence[str]) -> Config:
    return by_heart(out, Path(__file__).parent / "airports.yaml", import_airports, overrides)


def by_heart(
    out: Path, recipe: Path, make: Callable[[], tuple[list[Task], list[Page]]], overrides: Sequence[str] = ()
) -> Config:
    """The data and the model are made once, in `out`."""
    config = load_config(recipe, [f"data={out / 'data'}", f"model.name={out / 'model'}", f"out={out}", *overrides])
    if not config.data.exists():
        Dataset.write(config.data, *make())
    if not (out / "model").exists():
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # or torch would count as this process's memory
            apart.submit(_drill, config, out).result()
    return config


def _drill(config: Config, out: Path) -> None:
    with libraries_on_stderr():
        from rowcall.scripts.bench.tiny import Shape, create_tiny_qwen, train_all_weights

        dataset = Dataset(config.data)
        trials = every_trial(dataset.split("train", _DRILL.tasks), 1)
        episodes = play_scripted(
            lambda task: Demonstrator.policies(task, config.agents), trials, dataset, config, "demonstrator"
        )
        create_tiny_qwen(out / "random", episodes, Shape())
        train_all_weights(out / "random", out / "model", episodes, _DRILL)
