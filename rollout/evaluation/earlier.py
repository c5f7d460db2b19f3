"""What an evaluation's folder holds from earlier commands. Their configs are only compared, and never played."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from rowcall.configs.errors import InputError
from rowcall.configs.load import load_config
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import fingerprint, moved
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.candidates import COMMON
from rowcall.rollout.evaluation.report import require_names
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.files import TASKS
from rowcall.rollout.store.jsonl import read_jsonl

RESPONSES, BLAME = "responses.jsonl", "blame.jsonl"
_LONGEST_FOLDER = 240
_MAY_DIFFER = frozenset(Config.model_fields) - set(COMMON) | {"tasks", "trials", "gate", "token_price"}


def candidate_folder(folder: Path, label: str) -> Path:
    return folder / quote(label, safe="").replace(".", "%2E")


def named(candidates: Mapping[str, Config], names: Sequence[str]) -> dict[str, Config]:
    """The same models in the same order, under the user's names."""
    require_names(names, list(candidates))
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"--name: two models are called {name}")
        if len(candidate_folder(Path(), name).name) > _LONGEST_FOLDER:
            raise InputError(f"--name: {name} is too long to name a folder")
    return dict(zip(names, candidates.values(), strict=True))


def with_earlier_labels(entrants: Mapping[str, Config], folder: Path, rename: bool) -> dict[str, Config]:
    """A model that the folder has under another spelling of its name goes on under that one, or is renamed."""
    stored = _stored(folder, run_folder.EPISODES)
    labelled: dict[str, Config] = {}
    for label, config in entrants.items():
        unclaimed = (own for own in stored if own not in entrants and own not in labelled and label not in stored)
        same = (own for own in unclaimed if _player(moved(stored[own], config.out)) == _player(config))
        earlier = next(same, label)
        if rename and earlier != label:
            candidate_folder(folder, earlier).rename(candidate_folder(folder, label))
            del stored[earlier]
        labelled[label if rename else earlier] = config
    return labelled


def finished_earlier(
    folder: Path, config: Config, trials: Sequence[tuple[Task, int]], but: Collection[str]
) -> dict[str, list[Episode]]:
    """Each other model's episodes, as far as it has played these trials."""
    wanted, played = {(task.id, trial) for task, trial in trials}, {}
    for label, saved in _stored(folder, BLAME).items():
        if label in but:
            continue
        own = candidate_folder(folder, label)
        run_folder.require_same(own, saved, config, _MAY_DIFFER)
        if fingerprint([config.data / TASKS]) not in run_folder.contents_of(own).values():
            raise InputError(f"{config.data / TASKS} has changed since {own} was made, so it cannot resume")
        episodes = read_jsonl(own / run_folder.EPISODES, Episode)
        latest = {(episode.task_id, episode.trial): episode for episode in episodes}
        played[label] = [episode for trial, episode in latest.items() if trial in wanted]
    return {label: episodes for label, episodes in played.items() if any(episode.score for episode in episodes)}


def _stored(folder: Path, having: str) -> dict[str, Config]:
    folders = sorted(file.parent for file in folder.glob(f"*/{having}"))
    return {unquote(own.name): load_config(own / run_folder.CONFIG) for own in folders}


def _player(config: Config) -> object:
    return config.model, config.roles, config.partner, config.sampling, config.agents, config.search, config.eval.gate
