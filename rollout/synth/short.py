"""Wide, deep and deep-wide tasks, each made from one table task and at its size."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.importers.listing import mark_rule
from rowcall.rollout.data.tasks import Constraint, Task
from rowcall.rollout.synth.conditions import equalities


def short_tasks(task: Task) -> Iterator[Task]:
    yield (task := replace(task, stratum="wide"))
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
        yield variant(
            "deep-wide", constraint, question=question + mark_rule(task.leads.missing), gold=gold, rules=rules
        )


def _constraints(task: Task, column: str) -> Iterator[tuple[Constraint, Table]]:
    """Each with the rows that meet it."""
    gold, at = task.gold, task.gold.columns.index(column)
    values, keys = [row[at] or "" for row in gold.rows], [row[0] or "" for row in gold.only(task.key).rows]
    for constraint in equalities(column, values, keys) if task.leads.missing not in values else ():
        yield constraint, Table(gold.columns, tuple(row for row in gold.rows if constraint.met_by(row[at] or "")))
