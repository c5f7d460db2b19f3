"""How a search service can fail, other than for the moment. Neither is "no results"."""

from rowcall.configs.errors import InputError


class UnavailableError(Exception):
    """This query or page cannot be had. The agent is told why, and goes on."""


class SpentError(InputError):
    """A wrong key or a spent quota, which stops the run."""
