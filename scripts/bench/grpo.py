"""`rowcall bench grpo`: does GRPO raise held-out Item-F1, when it trains the planner and when it trains sub-agents?"""

import asyncio
import json
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.rewards.bootstrap import Estimate
from rowcall.rewards.table import Table
from rowcall.rollout import store
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.play import play_all
from rowcall.scripts.bench.towns import Careless, make_towns
from rowcall.scripts.report import interval, print_table
from rowcall.scripts.streams import libraries_on_stderr

LISTS = 3000
RECIPE = Path(__file__).parent / "towns.yaml"


@dataclass(frozen=True, slots=True)
class Run:
    roles: str
    seed: int
    start_valid_calls: float
    start: float
    trained: float
    gain: Estimate


def bench_grpo(out: Path, seeds: int, jobs: int, overrides: Sequence[str]) -> list[Run]:
    """A data set and a starting model that are already in `out` are used again."""
    settings = [f"data={out / 'data'}", f"model.name={(out / 'start').resolve()}", *overrides]
    config = load_config(RECIPE, [*settings, f"out={out}"])
    plan = [(roles, seed) for roles in ("planner", "subagent") for seed in range(seeds)]
    for roles, seed in plan:
        store.require_unused(out / f"{roles}-{seed}")
    dataset = Dataset(config.data) if config.data.exists() else Dataset.write(config.data, *make_towns(LISTS))
    if not (out / "start").exists():
        with libraries_on_stderr():
            _train_start(config, dataset)
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(lambda job: _run(config, settings, *job), plan))


def print_runs(runs: Sequence[Run]) -> None:
    rows = tuple(
        (
            run.roles,
            str(run.seed),
            f"{run.start_valid_calls:.1%}",
            f"{run.start:.3f}",
            f"{run.trained:.3f}",
            interval(run.gain, "+"),
        )
        for run in runs
    )
    print_table(Table(("Trained", "Seed", "Valid calls", "Start", "GRPO", "Gain [95%]"), rows), "Held-out Item-F1")


def _train_start(config: Config, dataset: Dataset) -> None:
    from rowcall.train.tiny import Shape, create_tiny_qwen, train_all_weights

    episodes = asyncio.run(play_all(dataset.split("train"), 1, Careless.team, dataset.corpus, config, "careless"))
    create_tiny_qwen(config.out / "random", episodes, Shape())
    train_all_weights(config.out / "random", config.out / "start", episodes, config.sft)


def _run(config: Config, settings: Sequence[str], roles: str, seed: int) -> Run:
    """Through the command line, as a user would."""
    out, start = config.out / f"{roles}-{seed}", config.model.name
    rowcall = [sys.executable, "-m", "rowcall"]
    train = ["grpo", str(RECIPE), *settings, f"out={out}", f"roles={roles}", f"seed={seed}"]
    subprocess.run([*rowcall, *train], stdout=sys.stderr, check=True)
    compare = ["eval", start, str(out), "--data", str(config.data), "--out", str(out / "eval"), "--json"]
    report = json.loads(subprocess.run([*rowcall, *compare], stdout=subprocess.PIPE, check=True).stdout)
    before, after = report["models"].values()
    scores = before["item_f1"]["mean"], after["item_f1"]["mean"]
    return Run(roles, seed, before["valid_calls"], *scores, Estimate(**report["gains"][0]["item_f1"]))
