"""Evaluating GRPO's checkpoints while it trains, to know which is best."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rowcall.configs.schema import Config
from rowcall.models.client import EngineClient
from rowcall.models.engine.process import Engines
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.evaluation.evaluate import play_or_resume
from rowcall.rollout.evaluation.summary import task_means, task_utilities
from rowcall.rollout.store.journal import Journal


@dataclass(frozen=True, slots=True)
class Result:
    checkpoint: str
    item_f1: float
    net_return: float
    """What GRPO trains for, and so what the best checkpoint is best at."""


def validate(checkpoint: Path, served: Config) -> None:
    if checkpoint.name in validation_returns(checkpoint.parent):
        return
    settings = served.eval.model_copy(update={"split": "validation", "gate": None})
    config = served.with_adapter(checkpoint).model_copy(update={"eval": settings})
    folder = checkpoint.parent / "validation" / checkpoint.name
    episodes = play_or_resume(config, Dataset(config.data), folder, Engines(), checkpoint.name)
    means = task_means(episodes, "item_f1"), task_utilities(episodes, config.grpo.token_price)
    _journal(checkpoint.parent).add(Result(checkpoint.name, *(fmean(own.values()) for own in means)))
    asyncio.run(_withdraw(checkpoint, config))


def validation_returns(stage: Path) -> dict[str, float]:
    return {result.checkpoint: result.net_return for result in _journal(stage).records}


def _journal(stage: Path) -> Journal[Result]:
    return Journal(stage / "validation.jsonl", Result)


async def _withdraw(checkpoint: Path, config: Config) -> None:
    async with EngineClient.for_model(config.model) as client:
        name = await client.serve_adapter(checkpoint)
        partner = config.partner and config.partner.url == config.model.url and config.partner.adapter
        if not partner or name != await client.serve_adapter(partner):  # steps that all tied leave the two equal
            await client.unload_adapter(name)
