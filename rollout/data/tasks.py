"""A task: a question, and the table or the short answer that it asks for."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, with_config

from rowcall.configs.section import Split
from rowcall.rewards.scorer.cells import Rule
from rowcall.rewards.scorer.matching import Matcher
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.numbers import as_number
from rowcall.rewards.scorer.values.text import normalise

# Left out of a file while it is empty, so that a task which does not use it is stored as it always was.
_IF_SET = Field(exclude_if=lambda value: not value)


@dataclass(frozen=True, slots=True)
class Constraint:
    column: str
    value: str
    negated: bool = False
    bound: Annotated[Literal["", "above", "below"], _IF_SET] = ""
    """Makes `value` a number that the cell lies strictly above or below, and not the value that it has."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.column, "is", "not" * self.negated, self.bound, self.value)))

    def met_by(self, value: str) -> bool:
        if not self.bound:
            return (normalise(value) == normalise(self.value)) != self.negated
        own, limit = as_number(value), as_number(self.value)
        if own is None or limit is None:
            return False
        return (own.amount > limit.amount if self.bound == "above" else own.amount < limit.amount) != self.negated


@dataclass(frozen=True, slots=True)
class Hop:
    """A search that has to come before the rows can be asked for. One of its hits shows `finds`."""

    query: str
    finds: str


@dataclass(frozen=True, slots=True)
class Leads:
    """Where the scripted demonstrator should look. No model is ever shown these."""

    lists: tuple[str, ...] = ()
    """One query for each page that lists rows, or for each hop of a deep task. The page is the query's best hit."""
    page_per_cell: bool = False
    """Whether each cell has a page of its own, as opposed to each row."""
    constraints: tuple[Constraint, ...] = ()
    candidates: Table = field(default_factory=Table)
    """With constraints, every row that has to be checked against them. The key's columns come first."""
    hops: Annotated[tuple[Hop, ...], _IF_SET] = ()
    """For a question that describes its subject and does not name it: the searches, in order, that lead to `lists`."""
    listed: Annotated[tuple[str, ...], _IF_SET] = ()
    """The columns besides the key that the list pages give, in a table. A finder copies them, and applies any
    constraint on them itself. Only the other columns need fillers."""
    subject: Annotated[str, _IF_SET] = ""
    """In a composite key, the column whose value is searched for to find the row's page. Rows may share it. A list
    page may show no more of the key than this, if the question gives the rest."""
    missing: Annotated[str, _IF_SET] = ""
    """The question's mark for a value that the pages do not give. Gold has it in those cells, and no page shows it."""
    formats: Annotated[tuple[str, ...], _IF_SET] = ()
    """The question's sentences on how to write values. Gold follows them, and a page gives each in some spelling."""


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
