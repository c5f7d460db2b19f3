"""Scoring an answer to a task, with a judge for what rules cannot settle."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from rowcall.configs.model import JudgeConfig
from rowcall.rewards.scorer.answers import is_right_answer
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rewards.scorer.matching import Matching
from rowcall.rewards.scorer.score import Score, all_or_nothing, score_matching
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.verdicts import Question, Verdicts
from rowcall.rollout.data.tasks import Task

if TYPE_CHECKING:
    from rowcall.rollout.scoring.judge import Judge

T = TypeVar("T")
ENTITY_CHARS = 8000


@dataclass(frozen=True, slots=True)
class Grader:
    judge: "Judge | None" = None

    async def score(self, task: Task, table: Table, said: str = "") -> Score:
        """`said` is a deep task's answer, or the words that came with a table. A judge's outage raises."""
        if task.answers:
            right, unjudged = await self._settle(lambda v: is_right_answer(said, task.answers, task.question, v))
            return replace(all_or_nothing(right), unjudged=unjudged)
        matching, unjudged = await self._settle(lambda verdicts: task.matcher.match(table, verdicts))
        score = replace(score_matching(matching), unjudged=unjudged)
        if not (task.entities and self.judge):
            return score
        about_it = bool(score.success) or await self._names_entity(task, table, said)
        return replace(score, entity=1.0) if about_it else Score(entity=0.0)

    async def match(self, task: Task, table: Table) -> Matching:
        return (await self._settle(lambda verdicts: task.matcher.match(table, verdicts)))[0]

    async def _names_entity(self, task: Task, table: Table, said: str) -> bool:
        if not (table.rows or said.strip()):
            return False
        response = f"{said[: ENTITY_CHARS // 2]}\n{write_table(table)}"[:ENTITY_CHARS]
        entities = frozenset({"; ".join(task.entities)})
        question = Question("entity", f"The question was: {task.question}", response, entities)
        return (await self._settle(lambda verdicts: verdicts.choose(question)))[0] is not None

    async def _settle(self, attempt: Callable[[Verdicts], T]) -> tuple[T, int]:
        """Verdicts on columns lead to questions about keys, and those to questions about cells."""
        verdicts = Verdicts()
        outcome = attempt(verdicts)
        while self.judge and verdicts.open:
            verdicts = Verdicts(verdicts.known | await self.judge.decide(verdicts.open))
            outcome = attempt(verdicts)
        return outcome, len(verdicts.open)


@asynccontextmanager
async def open_grader(config: JudgeConfig | None) -> AsyncIterator[Grader]:
    if config is None:
        yield Grader()
        return
    from rowcall.rollout.scoring.judge import open_judge  # scoring by rule should not wait for an HTTP client to load

    async with open_judge(config) as judge:
        yield Grader(judge)


def judging_notes(scores: Sequence[tuple[Task, Score]]) -> list[str]:
    """What a report has to say about scores that were made without a judge."""
    judged = {(task.id, name) for task, _ in scores for name, rule in task.rules.items() if "llm_judge" in rule.metric}
    unjudged, unchecked = sum(score.unjudged for _, score in scores), sum(bool(task.entities) for task, _ in scores)
    notes = {
        f"No judge: {len(judged):,} columns that call for one were matched by rule.": len(judged),
        f"No judge: {unjudged:,} cells, keys, headers or answers that no rule settles counted as wrong.": unjudged,
        f"No judge: the entity check was skipped for {unchecked:,} answers.": unchecked,
    }
    return [note for note, count in notes.items() if count]
