"""Scoring GRPO's start and its checkpoints on held-out tasks, to know which is best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from rowcall.configs.schema import Config
from rowcall.models.client import EngineClient
from rowcall.models.durable import remove_folder
from rowcall.models.engine.process import Engines
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.evaluate import play_or_resume
from rowcall.rollout.evaluation.summary import by_task, task_means
from rowcall.rollout.store.journal import Journal
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.train.returns import Objective

RESULTS = "validation.jsonl"
START = "start"
"""The folder of the adapter before GRPO's first step."""


@dataclass(frozen=True, slots=True)
class Result:
    checkpoint: str
    item_f1: float
    net_return: float
    """The rewards less the token price, which is what the best checkpoint is best at."""
    by_data: dict[str, float] = field(default_factory=dict)
    """Item-F1 on each data set, if there are several."""

    def metrics(self) -> dict[str, float]:
        values = {"item_f1": self.item_f1, "reward": self.net_return}
        return values | {f"{name}/item_f1": value for name, value in self.by_data.items()}


def validation_sets(config: Config) -> list[Dataset]:
    """Empty if validation is off, or names no data and the run's own has no such tasks."""
    if not config.grpo.keep_best:
        return []
    named = [Dataset(folder) for folder in config.validation.data]
    for dataset in named:
        dataset.split("validation")
    own = Dataset(config.data)
    return named or [own] * any(task.split == "validation" for task in own.tasks.values())


def validate(checkpoint: Path, served: Config) -> Result:
    own, sets, scores = served.validation, validation_sets(served), []
    sizes = {"tasks": own.tasks or served.eval.tasks, "trials": own.trials or served.eval.trials}
    settings = served.eval.model_copy(update=sizes | {"split": "validation", "gate": None})
    changes = {"eval": settings, "search": own.search or served.search}
    played = served.with_adapter(checkpoint).model_copy(update=changes)
    names = [f"{number}-{dataset.folder.name}" if len(sets) > 1 else "" for number, dataset in enumerate(sets, 1)]
    for name, dataset in zip(names, sets, strict=True):
        config, folder = played.model_copy(update={"data": dataset.folder}), checkpoint.parent / "validation"
        episodes = play_or_resume(config, dataset, folder / checkpoint.name / name, Engines(), checkpoint.name)
        net_return = run_blocking(_mean_return(episodes, dataset, Objective(served.rewards, served.grpo.token_price)))
        scores.append((fmean(task_means(episodes, "item_f1").values()), net_return))
    run_blocking(_withdraw(checkpoint, played))
    item_f1, returns = zip(*scores, strict=True)
    by_data = {name: value for name, value in zip(names, item_f1, strict=True) if name}
    return Result(checkpoint.name, fmean(item_f1), fmean(returns), by_data)


def validation_journal(stage: Path) -> Journal[Result]:
    return Journal(stage / RESULTS, Result)


def forget_validation(checkpoint: Path) -> None:
    if results := validation_journal(checkpoint.parent).records:
        write_jsonl(checkpoint.parent / RESULTS, [own for own in results if own.checkpoint != checkpoint.name])
        remove_folder(checkpoint.parent / "validation" / checkpoint.name)


async def _mean_return(episodes: Sequence[Episode], dataset: Dataset, objective: Objective) -> float:
    returns = {id(own): await objective.of(own, dataset.tasks[own.task_id]) for own in episodes if own.score}
    return fmean(by_task(episodes, lambda episode: returns[id(episode)].total).values())


async def _withdraw(checkpoint: Path, config: Config) -> None:
    async with EngineClient.for_model(config.model) as client:
        name = await client.serve_adapter(checkpoint)
        partner = config.partner and config.partner.url == config.model.url and config.partner.adapter
        if not partner or name != await client.serve_adapter(partner):  # the start is often the partner too
            await client.unload_adapter(name)
