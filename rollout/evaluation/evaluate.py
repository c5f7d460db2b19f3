"""Comparing models on the same held-out tasks, with the same seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import combinations
from pathlib import Path

from rowcall.configs.model import JudgeConfig
from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.rewards.stats.bootstrap import paired_gain
from rowcall.rollout.agents.custom.toolbox import with_tool_schemas
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.blame import Miss, blame
from rowcall.rollout.evaluation.candidates import COMMON
from rowcall.rollout.evaluation.earlier import BLAME, RESPONSES, candidate_folder, finished_earlier, with_earlier_labels
from rowcall.rollout.evaluation.report import Gain, Report, by_kind, by_size, tasks_fingerprint
from rowcall.rollout.evaluation.summary import summarise, task_means, task_utilities
from rowcall.rollout.gate.gate import Gate, predictor_file
from rowcall.rollout.scoring.grading import judging_notes, open_grader
from rowcall.rollout.scoring.responses import write_responses
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.rollout.trials import every_trial, play_journaled

__all__ = ["Gain", "Report", "candidate_folder", "evaluate", "play_or_resume"]


def evaluate(config: Config, candidates: Mapping[str, Config], folder: Path, rename: bool = False) -> Report:
    """The tasks, the seed and the judge come from `config`. The report also has the models that `folder` already holds.

    With a gate, each candidate is evaluated without it and with it. With `rename`, one that the folder holds under
    another label takes its new one.
    """
    dataset, price = Dataset(config.data), config.eval.token_price
    tasks = dataset.split(config.eval.split, config.eval.tasks)
    trials = every_trial(tasks, config.eval.trials)
    entrants = with_earlier_labels(_entrants(config, candidates), folder, rename)
    played, causes = finished_earlier(folder, config, trials, but=entrants), {}
    with Engines() as engines:
        for label in [*played, *entrants]:
            own_folder = candidate_folder(folder, label)
            if label in entrants:
                played[label] = play_or_resume(entrants[label], dataset, own_folder, engines, label)
            misses = run_blocking(_misses(played[label], dataset, config.judge))
            write_responses(own_folder / RESPONSES, played[label], dataset)
            write_jsonl(own_folder / BLAME, misses)
            causes[label] = dict(Counter(str(miss.cause) for miss in misses).most_common())
    item_f1 = {label: task_means(episodes, "item_f1") for label, episodes in played.items()}
    utility = {label: task_utilities(episodes, price) for label, episodes in played.items()}
    gains = [
        Gain(before, after, *(paired_gain(own[before], own[after], dataset.families) for own in (item_f1, utility)))
        for before, after in combinations(played, 2)
        if item_f1[before].keys() & item_f1[after].keys()
    ]
    scores = [(dataset.tasks[e.task_id], e.score) for episodes in played.values() for e in episodes if e.score]
    summaries = {label: summarise(episodes, dataset.families, price) for label, episodes in played.items()}
    notes = [] if config.judge else judging_notes(scores)
    notes += [
        f"{label} has played {len(episodes)} of the {len(trials)} episodes. Name it again to play the rest."
        for label, episodes in played.items()
        if len(episodes) < len(trials)
    ]
    report = Report(
        config.eval.split,
        len(tasks),
        config.eval.trials,
        summaries,
        causes,
        gains,
        notes,
        by_size={label: by_size(own, dataset) for label, own in item_f1.items()},
        by_kind={label: by_kind(own, dataset) for label, own in item_f1.items()},
        fingerprint=tasks_fingerprint(tasks),
    )
    run_folder.write_json(folder / run_folder.REPORT, asdict(report))
    return report


def play_or_resume(config: Config, dataset: Dataset, folder: Path, engines: Engines, label: str) -> list[Episode]:
    """Every trial of the evaluation."""
    trials = every_trial(dataset.split(config.eval.split, config.eval.tasks), config.eval.trials)
    gate = Gate(config.eval.gate, config) if config.eval.gate else None
    files = [predictor_file(config.eval.gate)] if config.eval.gate else []
    return play_journaled(config, trials, dataset, folder, engines, label, gate, files)


def _entrants(config: Config, candidates: Mapping[str, Config]) -> dict[str, Config]:
    entrants, ungated = {}, config.eval.model_copy(update={"gate": None})
    for label, candidate in candidates.items():
        own = with_tool_schemas(candidate).model_copy(update={key: getattr(config, key) for key in (*COMMON, "out")})
        entrants[label] = own.model_copy(update={"eval": ungated})
        if config.eval.gate:
            entrants[f"{label}, gated"] = own
    return entrants


async def _misses(episodes: Sequence[Episode], dataset: Dataset, judge: JudgeConfig | None) -> list[Miss]:
    misses: list[Miss] = []
    async with open_grader(judge) as grader:  # its verdicts are in the cache by now
        for episode in episodes:
            if episode.score and not (task := dataset.tasks[episode.task_id]).answers:
                misses += blame(episode, task, await grader.match(task, episode.table()))
    return misses
