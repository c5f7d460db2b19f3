"""An episode's table against gold. Each cell has all its writes, so the page can show it as it was at any moment."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache

from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.matching import Matching
from rowcall.rewards.scorer.verdicts import Verdicts
from rowcall.rewards.write_log import NO, REJECTION, Key, Write, identity
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.blame import Cause, blame
from rowcall.scripts.viewer.records import Json


class TableView:
    """Rows and columns have an `id`, by which two episodes of a task are lined up."""

    def __init__(self, episode: Episode, task: Task | None) -> None:
        self._episode, self._task, self._log, self._table = episode, task, episode.log(), episode.table()
        self._matching = matching = task.matcher.match(self._table, Verdicts()) if task else Matching(0, 0)
        self._columns = self._log.columns or self._table.columns or (task.gold.columns if task else ())
        places = matching.columns if self._table.columns else range(len(self._columns))
        self._in_gold = {(self._table.columns or self._columns)[own]: at for at, own in enumerate(places)}
        self._causes = {(m.row, m.column): m.cause for m in blame(episode, task, matching)} if task else {}
        self._gold_keys = task.gold.only(task.key).rows if task else ()
        self._passages: dict[str, int] = {"": 0}
        self._evidence = cache(lambda agent, turn: list(evidence(episode.agents[agent].turns[:turn])))

    def as_json(self) -> Json:
        task, ids = self._task, Counter[str]()
        rows = [*(self._shared_rows() if self._log.columns else self._typed_rows()), *self._missing_rows()]
        for row in rows:  # a typed table may repeat a row
            ids[row["id"]] += 1
            row["id"] += "+" * (ids[row["id"]] - 1)
        gold_names = {name: task.gold.columns[at] for name, at in self._in_gold.items()} if task else {}
        key = self._log.key or (task.key if task else ())
        return {
            "columns": [
                {"id": (id := gold_names.get(name, name)), "name": name, "key": name in key or id in key}
                for name in self._columns
            ],
            "rows": rows,
            "passages": list(self._passages),
            "wanted": task.gold.columns if task and not self._in_gold else None,
        }

    def _shared_rows(self) -> Iterator[Json]:
        log, golds = self._log, {pair.answer: pair.gold for pair in self._matching.pairs}
        kept = {key: number for number, key in enumerate(log.rows())}
        for key in log.rows(dropped_too=True):
            writes = [list(map(self._write, log.writes_to(key, column))) for column in log.columns]
            if key in kept:
                yield self._row(key, golds.get(kept[key]), writes)
            else:
                yield self._row(key, None, writes, judged=False) | {"dropped": self._dropping(key)}

    def _typed_rows(self) -> Iterator[Json]:
        golds = {pair.answer: pair.gold for pair in self._matching.pairs}
        time = max((turn.replied for turn in self._episode.agents[0].turns), default=0)
        for number, row in enumerate(self._table.rows):
            writes = [[{"value": value, "agent": 0, "time": time}] if value else [] for value in row]
            yield self._row(tuple(value or "" for value in row[:1]), golds.get(number), writes)

    def _missing_rows(self) -> Iterator[Json]:
        found = {pair.gold for pair in self._matching.pairs}
        for gold in range(len(self._gold_keys)) if self._in_gold else ():
            if gold not in found:
                yield self._row((), gold, [[] for _ in self._columns]) | {"missing": True}

    def _row(self, key: Key, gold: int | None, writes: list[list[Json]], judged: bool = True) -> Json:
        name = key if gold is None else tuple(part or "" for part in self._gold_keys[gold])
        cells = [self._cell(gold, *own, judged) for own in zip(self._columns, writes, strict=True)]
        return {"id": json.dumps(identity(name), ensure_ascii=False), "cells": cells}

    def _cell(self, gold: int | None, column: str, writes: list[Json], judged: bool) -> Json:
        task = self._task
        if not (task and judged) or column in self._log.constraints:
            return {"writes": writes}
        if gold is None:
            cause = "not a gold row" if self._in_gold else Cause.COLUMNS
            return {"writes": [write | {"right": False} for write in writes], "blame": cause}
        name = task.gold.columns[at := self._in_gold[column]]
        return {
            "writes": [
                write | {"right": name in task.key or task.matcher.is_right(gold, at, write["value"])}
                for write in writes
            ],
            "gold": task.gold.rows[gold][at],
            "blame": self._causes.get((self._gold_keys[gold], name)),
        }

    def _write(self, write: Write) -> Json:
        seen = [text for page, text in self._evidence(write.agent, write.turn) if page == write.source] or [""]
        passage = max(seen, key=lambda text: supports(text, write.value)) if len(seen) > 1 else seen[0]
        own = {name: getattr(write, name) for name in ("value", "agent", "turn", "source", "offer")}
        return own | {"time": self._time(write), "passage": self._passages.setdefault(passage, len(self._passages))}

    def _dropping(self, key: Key) -> Json:
        """When the row left the table, and why."""
        writes = (self._log.behind(key, column) for column in (REJECTION, *self._log.constraints))
        write = min((w for w in writes if w and (w.column == REJECTION or w.value == NO)), key=self._time)
        return {"time": self._time(write), "why": f"it fails {write.column}" if write.column else write.value}

    def _time(self, write: Write) -> int:
        return self._episode.agents[write.agent].turns[write.turn].replied
