"""`rowcall bench agents`: the four agent systems, each given the same SFT, on each kind of task."""

import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rowcall.configs.load import load_config
from rowcall.models.checkpoint import find_checkpoint
from rowcall.models.engine.process import Engines
from rowcall.rewards.stats.bootstrap import Estimate, estimate, paired_gain
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.evaluate import play_or_resume
from rowcall.rollout.evaluation.summary import by_task, task_means
from rowcall.scripts.terminal import interval, print_rows

SYSTEMS = ("react", "multi-react", "table-as-search", "web2bigtable")
RECIPE = Path(__file__).parent / "agents.yaml"


@dataclass(frozen=True, slots=True)
class Entry:
    kind: str
    system: str
    tasks: int
    item_f1: Estimate
    tokens: Estimate
    over_react: Estimate


@dataclass(frozen=True, slots=True)
class Comparison:
    entries: list[Entry]

    def print(self) -> None:
        rows = [
            (e.kind, e.system, e.tasks, interval(e.item_f1), interval(e.tokens, digits=0), interval(e.over_react, "+"))
            for e in self.entries
        ]
        print_rows("Held-out, after SFT", ("Tasks", "System", "N", "Item-F1 [95%]", "Tokens", "Less ReAct"), rows)


def bench_agents(data: Path, out: Path, jobs: int, overrides: Sequence[str]) -> Comparison:
    dataset, settings = Dataset(data), [f"data={data}", *overrides]
    with ThreadPoolExecutor(jobs) as pool:
        played = dict(zip(SYSTEMS, pool.map(partial(_train_and_play, dataset, out, settings), SYSTEMS), strict=True))
    entries = []
    for kind in sorted({dataset.tasks[episode.task_id].stratum for episode in played["react"]}, reverse=True):
        own = {system: [e for e in played[system] if dataset.tasks[e.task_id].stratum == kind] for system in SYSTEMS}
        scores, families = {system: task_means(own[system], "item_f1") for system in SYSTEMS}, dataset.families
        for system, score in scores.items():
            tokens = estimate(by_task(own[system], lambda episode: episode.tokens), families)
            lead = paired_gain(scores["react"], score, families)
            entries.append(Entry(kind or "all", system, len(score), estimate(score, families), tokens, lead))
    return Comparison(entries)


def _train_and_play(dataset: Dataset, out: Path, common: Sequence[str], system: str) -> list[Episode]:
    """Every system gets demonstrations of the same tasks, and as many optimizer steps."""
    settings = [*common, f"out={out / system}", f"agents.system={system}"]
    config = load_config(RECIPE, settings)
    if not find_checkpoint(config.out):
        command = [sys.executable, "-m", "rowcall", "sft", str(RECIPE), *settings, "--resume"]
        subprocess.run(command, stdout=sys.stderr, check=True)
    with Engines() as engines:
        trained = config.with_adapter(find_checkpoint(config.out))
        return play_or_resume(trained, dataset, config.out / "eval", engines, system)
