"""The score of a table with a few rows changed, in time that depends on those rows and not on the table."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

from rowcall.rewards.scorer.matching import Matching, Pair
from rowcall.rewards.scorer.score import Score, score_tally, tally_of
from rowcall.rewards.scorer.table import Row, Table
from rowcall.rewards.write_log import Key
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.scoring.grading import Grader


class Rescorer:
    def __init__(
        self, task: Task, grader: Grader, columns: tuple[str, ...], rows: Mapping[Key, Row], matching: Matching
    ) -> None:
        self._task, self._grader, self._columns, self._rows = task, grader, columns, rows
        self._tally, self._gold_key = tally_of(matching.pairs), dict(zip(rows, matching.keys, strict=False))
        self._rivals, self._pairs = defaultdict[Hashable, list[Key]](list), defaultdict[Hashable, list[Pair]](list)
        for row, key in self._gold_key.items():
            self._rivals[key].append(row)
        for pair in matching.pairs:
            self._pairs[matching.keys[pair.answer]].append(pair)

    @classmethod
    async def of(cls, task: Task, grader: Grader, columns: tuple[str, ...], rows: Mapping[Key, Row]) -> "Rescorer":
        return cls(task, grader, columns, rows, await grader.match(task, Table(columns, tuple(rows.values()))))

    async def score(self, removed: Collection[Key], added: Collection[Row], said: str) -> Score:
        """Rows that compete with the changed ones for a gold row are paired again with them."""
        task, grader = self._task, self._grader
        if task.entities and grader.judge:  # which reads the whole table
            kept = (cells for row, cells in self._rows.items() if row not in removed)
            return await grader.score(task, Table(self._columns, (*kept, *added)), said)
        matching = await grader.match(task, Table(self._columns, tuple(added)))
        keys = {*matching.keys, *map(self._gold_key.get, removed)} - {None}
        if rivals := [self._rows[row] for key in keys for row in self._rivals[key] if row not in removed]:
            matching = await grader.match(task, Table(self._columns, (*rivals, *added)))
        tally = self._tally - tally_of(pair for key in keys for pair in self._pairs[key]) + tally_of(matching.pairs)
        answered = len(self._rows) - sum(row in self._rows for row in removed) + len(added)
        return score_tally(tally, len(task.gold.columns), answered, len(task.gold.rows))
