"""A task: a question, and the table or the short answer that it asks for."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pydantic import ConfigDict, with_config

from rowcall.configs.section import Split
from rowcall.rewards.scorer.cells import Rule
from rowcall.rewards.scorer.matching import Matcher
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise


@dataclass(frozen=True, slots=True)
class Constraint:
    column: str
    value: str
    negated: bool = False

    def __str__(self) -> str:
        return f"{self.column} is {'not ' * self.negated}{self.value}"

    def met_by(self, value: str) -> bool:
        return (normalise(value) == normalise(self.value)) != self.negated


@dataclass(frozen=True, slots=True)
class Leads:
    """Where the scripted demonstrator should look. No model is ever shown these."""

    lists: tuple[str, ...] = ()
    """One query for each page that lists rows, or for each hop of a deep task."""
    page_per_cell: bool = False
    """Whether each cell has a page of its own, as opposed to each row."""
    constraints: tuple[Constraint, ...] = ()
    candidates: Table = field(default_factory=Table)
    """With constraints, every row that has to be checked against them. The first column is the key."""


@with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))
@dataclass(frozen=True)
class Task:
    id: str
    split: Split
    question: str
    key: tuple[str, ...] = ()
    gold: Table = field(default_factory=Table)
    rules: dict[str, Rule] = field(default_factory=dict)
    """For the columns that are not simply compared by value."""
    entities: tuple[str, ...] = ()
    """What a deep-wide task's table must be about."""
    answers: tuple[str, ...] = ()
    """A deep task has these, the spellings of its one short answer, in place of a key and a gold table."""
    stratum: str = ""
    """A kind of task. Gain statistics weigh all kinds equally."""
    family: str = ""
    """Shared by tasks with rows or pages in common, whose scores are therefore not independent."""
    leads: Leads = Leads()
    canary: str = ""
    """Set by a benchmark that must not be published. Every record with a canary is stored encrypted."""
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        if not self.answers:
            self.matcher  # noqa: B018 - building it checks the table
        elif self.gold.columns or not all(map(str.strip, self.answers)):
            raise ValueError("a deep task has answers that are not blank, and no gold table")

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.gold, self.key, self.rules)
