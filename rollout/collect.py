"""Episodes to keep: for reading, or for SFT to learn from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import InputError
from rowcall.configs.evaluation import RolloutConfig
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.rollout.agents.custom.toolbox import settled
from rowcall.rollout.agents.roles import instructed
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Episode, Trait, tool_name
from rowcall.rollout.evaluation.summary import Summary, summarise
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.policies.trained import as_trained
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.rollout.trials import FREE_ON_RESUME, every_trial, play_journaled, play_scripted

_ANY_PLAYER = FREE_ON_RESUME - {"rollout"} | {"model", "roles", "partner"}


def collect(config: Config, plan: RolloutConfig, dataset: Dataset, folder: Path) -> list[Episode]:
    trials = every_trial(dataset.split(plan.split, plan.tasks), plan.trials)
    if plan.player == "demonstrator":
        run_folder.describe_stage(folder, config)
        episodes = play_scripted(
            partial(Demonstrator.policies, limits=config.agents, student=config.model),
            trials,
            dataset,
            config,
            plan.player,
        )
        write_jsonl(folder / run_folder.EPISODES, episodes)
        return episodes
    if plan.player == "teacher":
        config = _as_begun(config, folder).as_taught()
    with Engines() as engines:
        return play_journaled(config, trials, dataset, folder, engines, plan.player)


def _as_begun(config: Config, folder: Path) -> Config:
    """A teacher that began with the run's own sampling goes on with it, whatever a new one would take."""
    assert config.teacher is not None
    began = run_folder.holds_results(folder) and load_config(folder / run_folder.CONFIG).sampling
    if config.teacher.sampling or began != config.sampling:
        return config
    return config.model_copy(update={"teacher": config.teacher.model_copy(update={"sampling": began})})


def run_rollout(config: Config, resume: bool = False) -> Summary:
    dataset, folder = Dataset(config.data), config.out / "rollout"
    config = run_folder.as_begun(config, folder)
    config = as_trained(config) if config.rollout.player == "model" else config
    if not resume:
        run_folder.require_unused(folder, run_folder.RESUME_OR_MOVE)
    elif run_folder.holds_results(folder):
        run_folder.require_same(folder, load_config(folder / run_folder.CONFIG), config, _ANY_PLAYER)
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


def reinstructed(episodes: Sequence[Episode], agents: AgentsConfig) -> list[Episode]:
    """Stored episodes as SFT learns them: under the prompts and tools that its checkpoint will record."""
    agents = settled(agents)
    return [_reinstructed(episode, agents) for episode in episodes]


def _reinstructed(episode: Episode, agents: AgentsConfig) -> Episode:
    if (batched := Trait.BATCH in episode.agents[0].traits) != agents.batched and len(episode.agents) > 1:
        way_out = "Set agents.rows_per_filler" + (" to their size" if batched else "=1")
        raise InputError(f"{episode.task_id} was played {'with' if batched else 'without'} batches. {way_out}.")
    retold = [instructed(agent, agents) for agent in episode.agents]
    for before, now in zip(episode.agents, retold, strict=True):
        lost = set(map(tool_name, before.tools)) - set(map(tool_name, now.tools))
        if called := lost.intersection(call.name for turn in before.turns for call in turn.reply.calls):
            raise InputError(f"the {now.role} of {episode.task_id} calls {min(called)}, which agents.tools lacks")
    return replace(episode, agents=retold)
