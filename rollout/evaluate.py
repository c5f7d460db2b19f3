"""Comparing models on the same held-out tasks, with the same seeds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import combinations
from pathlib import Path
from urllib.parse import quote

from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.rewards.bootstrap import Estimate, paired_gain
from rowcall.rollout import store
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.jsonl import write_jsonl
from rowcall.rollout.play import play_models
from rowcall.rollout.summary import Summary, summarise, task_means


@dataclass(frozen=True, slots=True)
class Gain:
    before: str
    after: str
    item_f1: Estimate


@dataclass(frozen=True, slots=True)
class Report:
    split: str
    tasks: int
    models: dict[str, Summary]
    gains: list[Gain]


def evaluate(config: Config, players: Mapping[str, Config], folder: Path) -> Report:
    """Tasks, tools and sampling come from `config`. A player's own config only says who plays which role."""
    dataset = Dataset(config.data)
    tasks = dataset.split(config.eval.split, config.eval.tasks)
    summaries, item_f1 = {}, {}
    with Engines() as engines:
        for label, player in players.items():
            own = config.model_copy(update={"model": player.model, "roles": player.roles, "partner": player.partner})
            episodes = play_models(tasks, config.eval.trials, dataset.corpus, own, engines, label)
            store.describe_stage(player_folder(folder, label), own)
            write_jsonl(player_folder(folder, label) / store.EPISODES, episodes)
            summaries[label], item_f1[label] = summarise(episodes, dataset.families), task_means(episodes, "item_f1")
    gains = [
        Gain(before, after, paired_gain(item_f1[before], item_f1[after], dataset.families))
        for before, after in combinations(players, 2)
        if item_f1[before].keys() & item_f1[after].keys()
    ]
    report = Report(config.eval.split, len(tasks), summaries, gains)
    store.write_json(folder / store.REPORT, asdict(report))
    return report


def player_folder(folder: Path, label: str) -> Path:
    return folder / quote(label, safe="").replace(".", "%2E")
