"""The first screen: held-out scores, the validation curve, training curves and the list of episodes."""

import fcntl
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from rowcall.configs.errors import InputError
from rowcall.rewards.stats.bootstrap import Estimate, estimate, paired_gain
from rowcall.rollout.evaluation.report import Report
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import read_json
from rowcall.scripts.viewer.index import Entry, Index
from rowcall.scripts.viewer.records import Json, checkpoint_step, config_in, dataset_in, metrics_in, whole_records
from rowcall.train.validation import RESULTS, Result


def overview(index: Index) -> Json:
    seen, entries, folders = version(index), index.entries(), index.folders()
    evaluations, problems = {}, index.damage()
    for folder in (folder for folder in folders if (folder / run_folder.REPORT).is_file()):
        try:
            evaluations[index.name(folder)] = asdict(read_json(folder / run_folder.REPORT, Report))
        except InputError as error:
            problems.append(str(error))
    return {
        "name": ", ".join(map(index.name, index.runs)),
        "version": seen,
        "running": any(map(_is_locked, folders)),
        "problems": problems,
        "evaluations": evaluations,
        "validation": {
            index.name(folder): points
            for folder in folders
            if (points := _validation(folder, index.name(folder / "validation"), entries))
        },
        "curves": {index.name(folder): steps for folder in folders if (steps := metrics_in(folder))},
        "episodes": entries,
    }


def version(index: Index) -> str:
    """Changes whenever the overview would, and is much cheaper to ask for."""
    folders = index.folders()
    summaries = (folder / name for folder in folders for name in (run_folder.METRICS, run_folder.REPORT, RESULTS))
    files = [(path, path.stat()) for path in (*index.episode_files(), *summaries) if path.is_file()]
    state = [(path, status.st_size, status.st_mtime_ns) for path, status in files], any(map(_is_locked, folders))
    return hashlib.sha256(repr(state).encode()).hexdigest()


def _is_locked(folder: Path) -> bool:
    """A job holds its folder's lock for as long as it lives."""
    with suppress(OSError), (folder / ".lock").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _validation(stage: Path, name: str, entries: Sequence[Entry]) -> list[Json]:
    """Each validated step's score, and its gain over the first. Intervals need the episodes and their one data set."""
    results = whole_records(stage / RESULTS, Result)
    means = dict(sorted((checkpoint_step(result.checkpoint), result.item_f1) for result in results))
    if not means:
        return []
    trials = defaultdict[int | None, dict[str, list[float]]](lambda: defaultdict(list))
    for entry in entries:
        if entry.stage == name and entry.item_f1 is not None:
            trials[entry.step][entry.task].append(entry.item_f1)
    scores = {step: {task: fmean(own) for task, own in sorted(trials[step].items())} for step in means}
    config = next(filter(None, map(config_in, stage.glob("validation/*"))), None)
    families = dataset.families if config and (dataset := dataset_in(config.data)) else {}
    first, points = scores[min(means)], []
    for step, own in scores.items():
        known = bool(own) and own.keys() <= families.keys()
        score = estimate(own, families) if known else Estimate(means[step])
        paired = known and bool(own.keys() & first.keys())
        gain = paired_gain(first, own, families) if paired else Estimate(means[step] - means[min(means)])
        points.append({"step": step, "tasks": len(own), "item_f1": asdict(score), "gain": asdict(gain)})
    return points
