"""Several finished evaluations as one report."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import TypeVar

from rowcall.configs.errors import InputError
from rowcall.rollout.evaluation.report import Report, Seeds, require_names
from rowcall.rollout.store.jsonl import read_json
from rowcall.rollout.store.run_folder import REPORT

T = TypeVar("T")


def side_by_side(runs: Sequence[Path], names: Sequence[str] = ()) -> Report:
    """Each model is labelled with its run. Runs that share a name are numbered, and summed up as seeds."""
    files = [_report_file(run) for run in runs]
    if not files or len(set(files)) < len(files):
        raise InputError("name at least one run, and each only once")
    names = names or _short_names(runs)
    require_names(names, runs)
    reports = [read_json(file, Report) for file in files]
    _require_same_tasks(dict(zip(runs, reports, strict=True)))
    labels = [
        f"{name} #{names[: at + 1].count(name)}" if names.count(name) > 1 else name for at, name in enumerate(names)
    ]
    if len(set(labels)) < len(labels):
        raise InputError("--name: seeds are numbered as NAME #1, and another run has such a name")
    labelled = list(zip(labels, reports, strict=True))

    def joined(part: Callable[[Report], Mapping[str, T]]) -> dict[str, T]:
        return {f"{run}: {model}": own for run, report in labelled for model, own in part(report).items()}

    return replace(
        reports[0],
        models=joined(lambda report: report.models),
        blame=joined(lambda report: report.blame),
        by_size=joined(lambda report: report.by_size),
        by_kind=joined(lambda report: report.by_kind),
        gains=[
            replace(gain, before=f"{run}: {gain.before}", after=f"{run}: {gain.after}")
            for run, report in labelled
            for gain in report.gains
        ],
        notes=[f"{run}: {note}" for run, report in labelled for note in report.notes],
        seeds=_seeds(names, reports),
    )


def _report_file(run: Path) -> Path:
    for file in (run / REPORT, run / "eval" / REPORT):
        if file.is_file():
            return file.resolve()
    raise InputError(f"{run} has no {REPORT}. Run `rowcall eval` first.")


def _short_names(runs: Sequence[Path]) -> list[str]:
    """What tells the folders apart."""
    folders = [run.resolve() for run in runs]
    common = os.path.commonpath([folder.parent for folder in folders])
    return [folder.relative_to(common).as_posix() for folder in folders]


def _require_same_tasks(reports: Mapping[Path, Report]) -> None:
    sizes = {run: f"{own.tasks} {own.split} tasks, N = {own.trials}" for run, own in reports.items()}
    fingerprints = {
        run: f"tasks with the fingerprint {own.fingerprint}" for run, own in reports.items() if own.fingerprint
    }
    for described in (sizes, fingerprints):
        if len(distinct := {tasks: run for run, tasks in described.items()}) > 1:
            scored = " and ".join(f"{run} on {tasks}" for tasks, run in distinct.items())
            raise InputError(f"these runs were not scored on the same tasks: {scored}")


def _seeds(names: Sequence[str], reports: Sequence[Report]) -> dict[str, Seeds]:
    scores = defaultdict(list)
    for name, report in zip(names, reports, strict=True):
        for model, summary in report.models.items():
            scores[f"{name}: {model}"].append(summary.item_f1.mean)
    return {label: Seeds(len(own), fmean(own), stdev(own)) for label, own in scores.items() if len(own) > 1}
