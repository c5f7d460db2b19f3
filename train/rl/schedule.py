"""Which task is played at each position of a run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from random import Random
from statistics import fmean

from rowcall.rollout.store.journal import Journal
from rowcall.rollout.store.jsonl import write_jsonl

_MOST_HALVINGS = 3


def task_at(position: int, count: int, seed: int) -> int:
    """Each pass over the tasks has an order of its own."""
    epoch, offset = divmod(position, count)
    return _order(count, seed, epoch)[offset]


@lru_cache(maxsize=16)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"{seed} {epoch}").sample(range(count), count)


@dataclass(frozen=True, slots=True)
class Visit:
    step: int
    task: int
    tied: bool


class Schedule:
    """Each tie in a row halves a task's chance of being played when its turn comes, and doubles its weight if it is."""

    def __init__(self, pools: Sequence[tuple[int, float]], seed: int, record: Path | None, first_step: int = 0) -> None:
        """`pools` has each data set's number of tasks and its weight. Without a `record` of ties, none is skipped."""
        self._pools, self._seed, self._ties = pools, seed, Counter[int]()
        self._journal = None
        if record:
            write_jsonl(record, [visit for visit in Journal(record, Visit).records if visit.step < first_step])
            self._journal = Journal(record, Visit)
            for visit in self._journal.records:
                self._count(visit)

    def at(self, position: int) -> tuple[int, float]:
        """A task's number, counting through all the data sets, and its weight."""
        rng, (counts, weights) = Random(f"task {self._seed} {position}"), zip(*self._pools, strict=True)
        [pool] = rng.choices(range(len(counts)), weights)
        tasks = range(sum(counts[:pool]), sum(counts[: pool + 1]))
        task = tasks[task_at(position, len(tasks), self._seed)]
        while rng.random() >= self._chance(task):
            task = rng.choice(tasks)
        return task, fmean(map(self._chance, tasks)) / self._chance(task)

    def note(self, visit: Visit) -> None:
        if self._journal:
            self._journal.add(visit)
            self._count(visit)

    def _count(self, visit: Visit) -> None:
        self._ties[visit.task] = self._ties[visit.task] + 1 if visit.tied else 0

    def _chance(self, task: int) -> float:
        return 0.5 ** min(self._ties[task], _MOST_HALVINGS)
