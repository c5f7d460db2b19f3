"""Keys are read from the environment, and settings hold only the variable's name."""

import os

from rowcall.configs.errors import InputError


def read_key(variable: str | None, owner: str) -> str | None:
    if variable and not os.environ.get(variable, "").strip():
        raise InputError(f"{owner}: the environment variable {variable} is not set")
    return os.environ[variable].strip() if variable else None
