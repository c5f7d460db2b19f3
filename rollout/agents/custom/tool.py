"""What a user's tool is to the agents, wherever it comes from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from rowcall.rollout.search.corpus import Page


@dataclass(frozen=True, slots=True)
class CustomTool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema."""
    run: Callable[[str], Awaitable[str | list[Page]]]
    """Takes the model's arguments as JSON, and raises `ToolError` if they are wrong."""
