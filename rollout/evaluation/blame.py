"""Why each missed cell was missed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.matching import Matching
from rowcall.rewards.write_log import Key, identity
from rowcall.rollout.agents.reading import Reading
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode, Trait


class Cause(StrEnum):
    COLUMNS = "wrong columns"
    ROW = "row never found"
    PAGE = "page never retrieved"
    MISREAD = "page misread"
    OVERWRITTEN = "overwritten"


@dataclass(frozen=True, slots=True)
class Miss:
    task_id: str
    trial: int
    row: tuple[str | None, ...]
    column: str
    gold: str
    written: str | None
    cause: Cause
    canary: str = ""


def blame(episode: Episode, task: Task, matching: Matching) -> Iterator[Miss]:
    """A page counts as retrieved if an agent that worked on the row was shown the gold value."""
    log, gold, pairs = episode.log(), task.gold, {pair.gold: pair for pair in matching.pairs}
    keys, answer = log.rows(), episode.table()
    workers: dict[Key, set[int]] = defaultdict(set)
    for write in episode.writes:
        workers[identity(write.row)].add(write.agent)
    for agent in episode.agents:
        for gap in agent.assignment.gaps:
            workers[identity(gap.row)].add(agent.id)

    @cache
    def reading(agent: int | None) -> Reading:
        return Reading(evidence(episode.turns() if agent is None else episode.agents[agent].turns))

    def read_about(row: Key) -> Iterator[str]:
        for agent in workers[identity(row)] if keys else [None]:
            among_others = agent is not None and Trait.BATCH in episode.agents[agent].traits
            yield from (text for _, text in reading(agent).near(log.label(row), strictly=among_others))

    def cause(number: int, at: int, key: Key) -> Cause:
        column, wanted = answer.columns[matching.columns[at]], gold.rows[number][at] or ""
        if any(task.matcher.is_right(number, at, write.value) for write in log.writes_to(key, column)):
            return Cause.OVERWRITTEN
        return Cause.MISREAD if any(supports(text, wanted) for text in read_about(key)) else Cause.PAGE

    absent = Cause.COLUMNS if answer.rows and not matching.columns else Cause.ROW
    for number, (row, name) in enumerate(zip(gold.rows, gold.only(task.key).rows, strict=True)):
        pair = pairs.get(number)
        for at, column in enumerate(gold.columns):
            if not (pair and pair.right[at]):
                written = answer.rows[pair.answer][matching.columns[at]] if pair else None
                why = (
                    cause(number, at, keys[pair.answer] if keys else tuple(part or "" for part in name))
                    if pair
                    else absent
                )
                yield Miss(task.id, episode.trial, name, column, row[at] or "", written, why, task.canary)


def unsupported_cells(episode: Episode) -> tuple[int, int]:
    """How many of the table's cells their writer had seen on no page, and how many were written."""
    if not episode.columns:
        read = "\n".join(text for _, text in evidence(episode.turns()))
        typed = [cell for row in episode.table().rows for cell in row if cell]
        return sum(not supports(read, cell) for cell in typed), len(typed)
    standing = episode.log().standing()
    return sum(not write.source for write in standing), len(standing)
