"""`rowcall bench score`: cells a second, from a response's text and a bare gold table to the score."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import median

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.cells import Rule, read_value
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rewards.scorer.matching import Matcher
from rowcall.rewards.scorer.score import score_matching
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.verdicts import Verdicts
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.scoring.responses import read_responses, submission
from rowcall.scripts.terminal import print_rows

ROWS = (150, 1500, 15000)
PASSES = 9


@dataclass(frozen=True, slots=True)
class Timing:
    cells: int
    seconds: float
    fastest: float
    slowest: float


@dataclass(frozen=True, slots=True)
class Speeds:
    cells_per_second: float
    """On the given responses, or else on the largest made-up table."""
    growth: list[float]
    """What ten times the rows multiplies the time by."""
    timings: dict[str, Timing]

    def print(self) -> None:
        rows = [
            (
                name,
                f"{t.cells:,}",
                f"{t.seconds:.4f} ({t.fastest:.4f} to {t.slowest:.4f})",
                f"{t.cells / t.seconds:,.0f}",
            )
            for name, t in self.timings.items()
        ]
        print_rows(f"Median of {PASSES} passes", ("Answers", "Cells", "Seconds", "Cells/s"), rows)
        print(f"Ten times the rows take {' and '.join(f'{factor:.1f}' for factor in self.growth)} times as long.")


def bench_score(data: Path | None, responses: Path | None) -> Speeds:
    if bool(data) != bool(responses):
        raise InputError("give both --data and --responses, or neither")
    timings = {f"{rows:,} made-up rows": _time([_made_up(rows)]) for rows in ROWS}
    growth = [large.seconds / small.seconds for small, large in pairwise(timings.values())]
    if data and responses:
        dataset = Dataset(data)
        given = [(dataset.tasks[line.instance_id], line.response) for line in read_responses(responses, dataset)]
        timings[responses.name] = _time([(task, response) for task, response in given if not task.answers])
    last = list(timings.values())[-1]
    return Speeds(last.cells / last.seconds, growth, timings)


def _time(answers: Sequence[tuple[Task, str]]) -> Timing:
    """Nothing is carried from one pass to the next. Each prepares the gold tables anew."""
    tasks, times, cells = {task.id: task for task, _ in answers}, [], 0
    for _ in range(PASSES):
        read_value.cache_clear()
        cells, started = 0, time.perf_counter()
        markers = {id: Matcher(task.gold, task.key, task.rules) for id, task in tasks.items()}
        for task, response in answers:
            table, _ = submission(task, response)
            score_matching(markers[task.id].match(table, Verdicts()))
            cells += len(table.rows) * len(table.columns)
        times.append(time.perf_counter() - started)
    return Timing(cells, median(times), min(times), max(times))


def _made_up(rows: int) -> tuple[Task, str]:
    """A hard case: a tenth of the rows are invented, and every number and date is spelled another way."""
    rng, gold, answer = Random(rows), [], []
    for number in range(rows):
        area, year, day = rng.randrange(10**3, 10**7), rng.randrange(1900, 2020), rng.randrange(10, 28)
        gold.append((f"Town {number}", f"Mayor {rng.random()}", str(area), f"{year}-03-{day}"))
        name = f"Village {number}" if number % 10 == 0 else f"town {number}"
        answer.append((name, gold[-1][1], f"{area:,} km²", f"March {day}, {year}"))
    rng.shuffle(answer)
    columns = ("Town", "Mayor", "Area", "Founded")
    rules = {"Area": Rule(("number_near",), criterion=0.05), "Founded": Rule(("date_near",))}
    return Task("", "test", "", columns[:1], Table(columns, tuple(gold)), rules), write_table(
        Table(columns, tuple(answer))
    )
