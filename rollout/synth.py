"""Deep and deep-wide tasks made from a data set's wide ones, and kept only if the corpus can answer them."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.cells import same_value
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Constraint, Task
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.search.corpus import Corpus

MAX_VALUE_CHARS = 60
_UNHURRIED = AgentsConfig(subagents=10**6, searches=10**9, visits=10**9, calls_per_turn=1000, page_chars=10**6)


def synthesise(dataset: Dataset) -> tuple[list[Task], dict[str, int]]:
    """Each new task stays in the split and the family of the table that it was made from."""
    sources = [
        task
        for task in dataset.tasks.values()
        if len(task.key) == 1 and task.leads.lists and not task.leads.constraints
    ]
    if not sources:
        raise InputError(
            f"{dataset.folder} has no table task with a one-column key and `leads.lists` to make tasks from"
        )
    made = [task for source in sources for task in _variants(source, dataset.families[source.id])]
    distinct = list({task.question: task for task in made}.values())
    tasks = [task for task, good in zip(distinct, answerable(distinct, dataset.corpus), strict=True) if good]
    if not tasks:
        raise InputError(f"the corpus of {dataset.folder} answers none of the {len(distinct)} tasks that were made")
    return tasks, {"tasks that the corpus does not answer in full": len(distinct) - len(tasks)}


def answerable(tasks: Sequence[Task], corpus: Corpus) -> list[bool]:
    """Whether the demonstrator, which writes only what it has retrieved, gets a full score."""

    async def check() -> list[bool]:
        environment = Environment(RetrievalTools(corpus, _UNHURRIED))
        episodes = [await play(task, 0, Demonstrator.policies(task, _UNHURRIED), environment, seed=0) for task in tasks]
        return [bool(episode.score and episode.score.success) for episode in episodes]

    return asyncio.run(check())


def _variants(task: Task, family: str) -> Iterator[Task]:
    yield (task := replace(task, stratum="wide", family=family))
    rng, [key], title = Random(task.id), task.key, " and ".join(f'"{lead}"' for lead in task.leads.lists)
    choices = [choice for column in task.gold.columns if column != key for choice in _constraints(task, column)]
    rng.shuffle(choices)

    def variant(stratum: str, constraint: Constraint, **fields: object) -> Task:
        leads = replace(task.leads, constraints=(constraint,), candidates=task.gold.only([key, constraint.column]))
        return replace(task, id=f"{task.id} ({stratum})", stratum=stratum, leads=leads, **fields)  # type: ignore[arg-type]

    for constraint, rows in [choice for choice in choices if len(choice[1].rows) == 1 and not choice[0].negated][:1]:
        question = f"Which {key} in {title} is the one whose {constraint}?"
        answers = rows.only([key]).rows[0]
        yield variant("deep", constraint, question=question, answers=answers, key=(), gold=Table(), rules={})
    several = sorted((choice for choice in choices if len(choice[1].rows) > 1), key=lambda choice: choice[0].negated)
    for constraint, rows in several[:1] if len(task.gold.columns) > 2 else ():
        gold = rows.only([column for column in rows.columns if column != constraint.column])
        question = f"Make a table of those in {title} whose {constraint}, with the columns {' | '.join(gold.columns)}."
        rules = {column: rule for column, rule in task.rules.items() if column in gold.columns}
        yield variant("deep-wide", constraint, question=question, gold=gold, rules=rules)


def _constraints(task: Task, column: str) -> Iterator[tuple[Constraint, Table]]:
    """Conditions that some rows meet and some do not, with those that do. None names a row or has two spellings."""
    gold, at = task.gold, task.gold.columns.index(column)
    values, keys = [row[at] or "" for row in gold.rows], [row[0] or "" for row in gold.only(task.key).rows]
    for value, count in Counter(values).items() if all(map(normalise, values)) else ():
        ambiguous = any(other != value and (same_value(other, value) or shows(other, value)) for other in values)
        if len(value) > MAX_VALUE_CHARS or count == len(values) or ambiguous or any(shows(value, key) for key in keys):
            continue
        for constraint in (Constraint(column, value), Constraint(column, value, negated=True)):
            yield constraint, Table(gold.columns, tuple(row for row in gold.rows if constraint.met_by(row[at] or "")))
