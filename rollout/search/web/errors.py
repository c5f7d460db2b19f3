"""The three ways in which a service can fail. None of them is "no results"."""

from rowcall.configs.errors import InputError


class UnavailableError(Exception):
    """This query or page cannot be had. The agent is told why, and goes on."""


class PassingError(Exception):
    """Worth trying again."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class SpentError(InputError):
    """A wrong key or a spent quota, which stops the run."""
