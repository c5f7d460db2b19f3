"""The errors that the command line reports in one line."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class InputError(Exception):
    """The user's config, data or arguments are wrong. The message says where and why."""


class OutageError(Exception):
    """A service is down. An episode that meets one is not a wrong answer."""


class StoppedError(Exception):
    """A job ended early: it was told to, a process died, the disk filled up, or training diverged."""


class ToldToStopError(StoppedError):
    """A signal asked for it."""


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
