"""`rowcall score`: one table against its gold, or a file of responses against a data set."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rowcall.configs.errors import DeclinedError, InputError
from rowcall.configs.model import JudgeConfig
from rowcall.rewards.scorer.score import Score, entity_accuracy, over_trials
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.conventions import Conventions, respell
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.spreadsheets import without_margins
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.scoring.grading import Grader, judging_notes, open_grader
from rowcall.rollout.scoring.outputs import read_answer, read_reference
from rowcall.rollout.scoring.responses import Response, read_responses, submission

IN_FLIGHT = 32
_OTHER_READINGS = {"day_first": "dates had the day first", "decimal_comma": "numbers had a decimal comma"}


async def score_files(
    gold_path: Path, answer_path: Path, key: Sequence[str], conventions: Conventions, judge: JudgeConfig | None
) -> dict[str, Any]:
    """The scores, and `notes` on what may have lowered them that is not the answer's fault."""
    gold, own_key = read_reference(gold_path, key)
    answer = read_answer(answer_path, gold)
    (gold, of_gold), (answer, of_answer) = without_margins(gold, answer, key), without_margins(answer, gold, key)

    def read_as(conventions: Conventions) -> tuple[Task, Table]:
        try:
            return Task("", "test", "", own_key, respell(gold, answer, conventions)), respell(answer, gold, conventions)
        except ValueError as error:
            raise InputError(f"{gold_path}: {error}") from None

    task, table = read_as(conventions)
    async with open_grader(judge) as grader:
        score = await grader.score(task, table)
        aligned = score.item_f1 or (await grader.match(task, table)).columns
    if not aligned:
        found = f"has the columns {' | '.join(answer.columns)}" if answer.columns else "holds no table"
        cause = f"{answer_path} {found}, and gold has {' | '.join(gold.columns)}. So every score is 0."
        return asdict(score) | {"notes": [cause]}
    notes = judging_notes([(task, score)]) if judge is None else []
    for path, margins in ((gold_path, of_gold), (answer_path, of_answer)):
        notes += [f"{path} has a row of {margin}, which was left out." for margin in margins]
    for name, supposing in _OTHER_READINGS.items() if score.item_f1 < 1 else ():
        other = read_as(replace(conventions, **{name: True}))
        if other != (task, table) and (higher := (await Grader().score(*other)).item_f1) > score.item_f1:
            notes.append(f"Item-F1 would be {higher:.3f} if {supposing}. If they do, pass --{name.replace('_', '-')}.")
    return asdict(score) | {"notes": notes}


async def score_responses(data: Path, path: Path, judge: JudgeConfig | None) -> dict[str, Any]:
    """Avg@N of each score, with Max@N and Pass@N, and each line's own scores under `results`."""
    dataset, places = Dataset(data), asyncio.Semaphore(IN_FLIGHT)
    responses = list(read_responses(path, dataset))
    if not responses:
        raise InputError(f"{path} holds no responses")

    declined: list[DeclinedError] = []

    async def score(response: Response) -> Score | None:
        task = dataset.tasks[response.instance_id]
        try:
            async with places:
                return await grader.score(task, *submission(task, response.response))
        except DeclinedError as error:
            declined.append(error)
            return None

    async with open_grader(judge) as grader:
        outcomes = zip(responses, await together(map(score, responses)), strict=True)
    if not (scored := [(response, own) for response, own in outcomes if own]):
        raise declined[0]
    scores = [(response.instance_id, own) for response, own in scored]
    answered, best = {response.instance_id for response in responses}, over_trials(scores, max)
    notes = judging_notes([(dataset.tasks[task], own) for task, own in scores]) if judge is None else []
    if declined:
        notes.append(f"The judge's provider declined {len(declined)} responses, which are left out.")
    if unanswered := sum(task.split == "test" and task.id not in answered for task in dataset.tasks.values()):
        notes.append(f"{unanswered} test tasks have no response, and are left out.")
    return over_trials(scores, fmean) | {
        "entity": entity_accuracy(own for _, own in scores),
        "unjudged": sum(own.unjudged for _, own in scores),
        "tasks": len(dict(scores)),
        "max_n": best,
        "pass_n": best["success"],
        "notes": notes,
        "results": [
            {"instance_id": response.instance_id, "trial_idx": response.trial_idx, **asdict(own)}
            for response, own in scored
        ],
    }
