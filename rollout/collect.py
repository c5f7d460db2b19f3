"""Episodes to keep: for reading, or for SFT to learn from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rowcall.configs.errors import OutageError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config, RolloutConfig
from rowcall.models.engine.process import Engines
from rowcall.rollout.agents.crew import Guide
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.summary import Summary, summarise
from rowcall.rollout.policies.connect import serve_players
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.records import store
from rowcall.rollout.records.journal import Journal
from rowcall.rollout.records.jsonl import write_jsonl
from rowcall.rollout.tasks import Task
from rowcall.rollout.trials import every_trial, play_scripted, play_trials, with_models

_FREE_ON_RESUME = frozenset({"sft", "grpo", "lora", "teacher", "rollout", "tasks", "trials"})
_ANY_PLAYER = _FREE_ON_RESUME - {"rollout"} | {"model", "roles", "partner"}


def collect(config: Config, plan: RolloutConfig, dataset: Dataset, folder: Path) -> list[Episode]:
    trials = every_trial(dataset.split(plan.split, plan.tasks), plan.trials)
    if plan.player == "demonstrator":
        store.describe_stage(folder, config)
        episodes = play_scripted(partial(Demonstrator.team, limits=config.agents), trials, dataset, config, plan.player)
        write_jsonl(folder / store.EPISODES, episodes)
        return episodes
    if plan.player == "teacher":
        config = config.model_copy(update={"model": config.teacher, "roles": "both", "partner": None})
    with Engines() as engines:
        return play_journaled(config, trials, dataset, folder, engines, plan.player)


def play_journaled(
    config: Config,
    trials: Sequence[tuple[Task, int]],
    dataset: Dataset,
    folder: Path,
    engines: Engines,
    label: str,
    guide: Guide | None = None,
    files: Sequence[Path] = (),
) -> list[Episode]:
    """Trials that the folder already holds are not played again, but outages are. `files` must not have changed."""
    with store.locked(folder):
        store.start_or_resume(folder, config, _FREE_ON_RESUME, files)
        journal = Journal(folder / store.EPISODES, Episode)
        done = {(episode.task_id, episode.trial) for episode in journal.records if episode.score}
        if left := [(task, trial) for task, trial in trials if (task.id, trial) not in done]:
            if config.search.engine == "corpus":
                dataset.corpus  # noqa: B018 - a missing one is refused before a model loads
            with_models(
                serve_players(config, engines),
                dataset,
                lambda team, arena: play_trials(
                    left, lambda _: replace(team, guide=guide), arena, config, label, journal.add
                ),
            )
        latest = {(episode.task_id, episode.trial): episode for episode in journal.records}
        episodes = [latest.pop((task.id, trial)) for task, trial in trials]
        write_jsonl(folder / store.EPISODES, [*episodes, *latest.values()])
    if all(episode.outage for episode in episodes):
        raise OutageError(episodes[0].outage)
    return episodes


def run_rollout(config: Config, resume: bool = False) -> Summary:
    dataset, folder = Dataset(config.data), config.out / "rollout"
    if not resume:
        store.require_unused(folder, store.RESUME_OR_MOVE)
    elif store.holds_results(folder):
        store.require_same(folder, load_config(folder / store.CONFIG), config, _ANY_PLAYER)
    return summarise(collect(config, config.rollout, dataset, folder), dataset.families, config.eval.token_price)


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
