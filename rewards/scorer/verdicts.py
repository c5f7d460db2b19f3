"""What the scorer would like a judge to decide."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Subject = Literal["column", "key", "cell", "answer", "entity"]


class Question(NamedTuple):
    """Which of the references, if any, does the text mean?"""

    subject: Subject
    guideline: str
    text: str
    references: frozenset[str]


@dataclass(slots=True)
class Verdicts:
    """Scoring never waits. It notes what it could not decide, and is run again once a judge has answered."""

    known: dict[Question, str | None] = field(default_factory=dict)
    open: set[Question] = field(default_factory=set)

    def choose(self, question: Question) -> str | None:
        if question not in self.known:
            self.open.add(question)
        return self.known.get(question)
