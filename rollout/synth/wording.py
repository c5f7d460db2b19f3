"""Putting a task into words, in English or Chinese."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import Literal

import yaml

from rowcall.rollout.data.tasks import Constraint


@dataclass(frozen=True, slots=True)
class Wording:
    language: Literal["en", "zh"]
    rng: Random | None
    """Picks among a phrase's wordings. Without it, the plainest is used."""

    def __call__(self, phrase: str, **parts: object) -> str:
        wordings = _phrases()[self.language][phrase]
        return (self.rng.choice(wordings) if self.rng else wordings[0]).format(**parts)

    def titles(self, titles: Iterable[str]) -> str:
        return self("and").join(self("quoted", text=title) for title in titles)

    def names(self, names: Iterable[str]) -> str:
        listed, between = list(names), self("commas")
        return (" | " if any(between.strip() in name for name in listed) else between).join(listed)

    def condition(self, constraint: Constraint) -> str:
        phrase = constraint.bound or ("is not" if constraint.negated else "is")
        return self(phrase, column=constraint.column, value=constraint.value)


@cache
def _phrases() -> dict[str, dict[str, list[str]]]:
    phrases: dict[str, dict[str, list[str]]] = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return phrases
