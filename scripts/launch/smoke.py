"""`launch --smoke`: every phase on its own GPUs and at its largest, but only for minutes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rowcall.configs.load import load_config
from rowcall.configs.model import Sampling
from rowcall.configs.pipeline import final_adapter
from rowcall.configs.schema import Config
from rowcall.models.client import EngineClient
from rowcall.rollout.concurrency import run_blocking, together
from rowcall.train.plan.measured import SMOKE
from rowcall.train.plan.phases import Server

EPISODE_SECONDS, TASKS = 90, 2
STEPS = 2
"""The optimizer's state exists only after the first, so memory peaks in the second."""


def smoke_runs(runs: Sequence[Config]) -> list[Config]:
    """Steps keep their size. A later run of a pipeline takes the smoke test's adapters."""
    adapters: dict[Path | None, Path | None] = {}
    smoked = []
    for config in runs:
        settings = _briefly(config)
        for key in ("model", "partner", "teacher"):
            if (model := getattr(config, key)) and model.adapter and model.adapter in adapters:
                settings[f"{key}.adapter"] = adapters[model.adapter]
        smoked.append(load_config(config, settings))
        adapters[final_adapter(config)] = final_adapter(smoked[-1])
    return smoked


def name_of_run(config: Config) -> str:
    return f"{config.out.parent.name} (smoke test)" if config.out.name == SMOKE else config.out.name


def fill_contexts(servers: Sequence[Server], urls: Sequence[str], key: str) -> None:
    """Give each replica the longest conversation that it is meant to take."""

    async def fill(server: Server, url: str) -> None:
        async with EngineClient(url, key) as client:
            context = await client.context(server.model, server.context)
            await client.complete(server.model, [0] * (context - 1), Sampling(), 1, (), seed=0)

    async def fill_all() -> None:
        replicas = [server for server in servers for _ in server.replicas]
        await together(fill(server, url) for server, url in zip(replicas, urls, strict=True))

    run_blocking(fill_all())


def _briefly(config: Config) -> dict[str, Any]:
    return {
        "out": config.out / SMOKE,
        "wandb": None,
        "agents": {"seconds": min(config.agents.budget("seconds"), EPISODE_SECONDS)},
        "sft": {
            "smoke": True,
            "tasks": config.sft.episodes_per_step,
            "teacher_trials": 1,
            "min_item_f1": 0,
            "epochs": STEPS,
        },
        "grpo": {"smoke": True, "steps": STEPS, "save_steps": STEPS, "minutes": None, "sampled_tokens": None},
        "validation": {"tasks": TASKS, "trials": 1},
        "eval": {"tasks": TASKS, "trials": 1},
    }
