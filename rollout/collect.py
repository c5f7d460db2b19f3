"""Episodes to keep: for reading, or for SFT to learn from."""

import asyncio
from collections.abc import Sequence

from rowcall.configs.schema import Config, RolloutConfig
from rowcall.models.engine.process import Engines
from rowcall.rollout import store
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.jsonl import write_jsonl
from rowcall.rollout.play import play_all, play_models
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.summary import Summary, summarise


def collect(config: Config, plan: RolloutConfig, dataset: Dataset) -> list[Episode]:
    tasks = dataset.split(plan.split, plan.tasks)
    if plan.player == "demonstrator":
        return asyncio.run(play_all(tasks, plan.trials, Demonstrator.team, dataset.corpus, config, plan.player))
    if plan.player == "teacher":
        config = config.model_copy(update={"model": config.teacher, "roles": "both", "partner": None})
    with Engines() as engines:
        return play_models(tasks, plan.trials, dataset.corpus, config, engines, plan.player)


def run_rollout(config: Config) -> Summary:
    dataset, folder = Dataset(config.data), config.out / "rollout"
    store.require_unused(folder)
    store.describe_stage(folder, config)
    episodes = collect(config, config.rollout, dataset)
    write_jsonl(folder / store.EPISODES, episodes)
    return summarise(episodes, dataset.families)


def best_episodes(episodes: Sequence[Episode], min_item_f1: float) -> list[Episode]:
    """Each task's best episode, and of equally good ones the cheapest."""
    good = [
        ((episode.score.item_f1, -episode.tokens), episode)
        for episode in episodes
        if episode.score and episode.score.item_f1 >= min_item_f1
    ]
    best: dict[str, tuple[tuple[float, int], Episode]] = {}
    for merit, episode in good:
        if episode.task_id not in best or merit > best[episode.task_id][0]:
            best[episode.task_id] = merit, episode
    return [episode for _, episode in best.values()]
