"""Episodes to keep: for reading, or for SFT to learn from."""

from collections.abc import Sequence

from rowcall.configs.schema import Config, RolloutConfig
from rowcall.models.engine.process import Engines
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.summary import Summary, summarise
from rowcall.rollout.policies.connect import serve_players
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.records import store
from rowcall.rollout.records.jsonl import write_jsonl
from rowcall.rollout.trials import every_trial, play_scripted, play_trials, with_models


def collect(config: Config, plan: RolloutConfig, dataset: Dataset) -> list[Episode]:
    trials = every_trial(dataset.split(plan.split, plan.tasks), plan.trials)
    if plan.player == "demonstrator":
        return play_scripted(Demonstrator.team, trials, dataset, config, plan.player)
    if plan.player == "teacher":
        config = config.model_copy(update={"model": config.teacher, "roles": "both", "partner": None})
    with Engines() as engines:
        return with_models(
            serve_players(config, engines),
            dataset,
            lambda team, arena: play_trials(trials, lambda _: team, arena, config, plan.player),
        )


def run_rollout(config: Config) -> Summary:
    dataset, folder = Dataset(config.data), config.out / "rollout"
    store.require_unused(folder)
    store.describe_stage(folder, config)
    episodes = collect(config, config.rollout, dataset)
    write_jsonl(folder / store.EPISODES, episodes)
    return summarise(episodes, dataset.families, config.eval.token_price)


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
