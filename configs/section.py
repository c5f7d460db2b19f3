"""What the sections of a config are made of."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
)

Split = Literal["train", "validation", "test"]
Roles = Literal["planner", "subagent", "both"]
# Configs are saved in checkpoints and read back from other folders, so their paths are absolute.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def server_root(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    if "@" in urlsplit(url).netloc or "?" in url:
        raise ValueError("a url is saved with the run, so it takes no password or query. Use api_key_env")
    return url.rstrip("/")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("takes the name of an environment variable, in capitals, and never the key itself")
    return name


def _words(words: object) -> object:
    return [word.strip() for word in words.split(",")] if isinstance(words, str) else words


Url = Annotated[str, AfterValidator(server_root)]
Variable = Annotated[str, AfterValidator(_variable)]
Listed = BeforeValidator(_words)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)
