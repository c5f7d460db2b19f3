"""What an importer makes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from rowcall.configs.errors import InputError
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Page


@dataclass(frozen=True, slots=True)
class Imported:
    tasks: list[Task]
    pages: Iterable[Page] = field(default_factory=list)
    """A corpus that is too large to hold is read as it is written."""
    skipped: dict[str, int] = field(default_factory=dict)
    """How many records were left out, for each reason."""


def checked_task(place: str, **fields: Any) -> Task:
    """A test task unless told otherwise, so that nothing is trained on by accident."""
    try:
        return Task(**{"split": "test", **fields})
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
