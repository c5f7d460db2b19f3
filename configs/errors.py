"""Errors, typed by what is to be done about them. The command line reports each in one line."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class InputError(Exception):
    """The user's config, data or arguments are wrong. The message says where and why."""


class RefusedError(InputError):
    """A model's server turned a request down, so sending it again would not help."""

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(cause)
        self.cause, self.status = cause, status

    def __str__(self) -> str:
        return self.cause[:700]


class TransientError(Exception):
    """Worth trying again. If it lasts, it becomes an outage."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class OutageError(Exception):
    """A service is down. An episode that meets one is not a wrong answer."""


class DeclinedError(OutageError):
    """A provider will not take this one conversation, though it may take others."""


class ContextOverflowError(DeclinedError):
    """The conversation is longer than the provider's model reads."""


class StoppedError(Exception):
    """A job ended early: it was told to, a process died, the disk filled up, or training diverged."""


class ToldToStopError(StoppedError):
    """A signal asked for it."""


class RolloutError(StoppedError):
    """Code failed while it played or rewarded episodes. The weights are sound."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the nearest right one."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(names)}."


def first_line(error: Exception) -> str:
    """A library's message, without the advice that follows it."""
    return str(error).strip().splitlines()[0]


def describe(error: ValidationError) -> str:
    """The first problem that pydantic found, with its place."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    cause = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {cause}" if place else cause
