"""A task: a question, and the table that answers it."""

from dataclasses import dataclass
from typing import Literal

from rowcall.configs.errors import suggest
from rowcall.configs.schema import Split
from rowcall.rewards.score import Score, score_table
from rowcall.rewards.table import Table, normalise


@dataclass(frozen=True, slots=True)
class Leads:
    """Where the scripted demonstrator should look. No model is ever shown these."""

    lists: tuple[str, ...] = ()
    """One query for each page that lists rows."""
    page_per_cell: bool = False
    """Whether each cell has a page of its own, as opposed to each row."""


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    split: Split
    question: str
    key: tuple[str, ...]
    gold: Table
    family: str = ""
    """Shared by tasks with rows in common, whose scores are therefore not independent."""
    leads: Leads = Leads()
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        columns = self.gold.columns
        if not (self.key and self.gold.rows):
            raise ValueError("a task needs a key and at least one gold row")
        if len(set(map(normalise, columns))) < len(columns):
            raise ValueError("gold has two columns of the same name")
        for name in self.key:
            if name not in columns:
                raise ValueError(f"the key {name} is not a gold column. {suggest(name, columns)}")
        for number, row in enumerate(self.gold.rows, start=1):
            if len(row) != len(columns) or None in row:
                raise ValueError(f"gold row {number} needs a string for each of the {len(columns)} columns")

    def score(self, answer: Table) -> Score:
        return score_table(self.gold, self.key, answer)
