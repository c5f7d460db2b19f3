"""A user's own tools. Run as a program, it is an MCP server."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

import rowcall


def mayor(town: Annotated[str, Field(description="Its name.")], year: int = 2020) -> str:
    """Who governs a town."""
    if year < 1900:
        raise rowcall.ToolError("the register starts in 1900")
    return "Ada Quill"


async def minutes(town: str) -> list[rowcall.Page]:
    """The council's minutes."""
    return [rowcall.Page("May", "Roads.\n\nDrains.", "m/5"), rowcall.Page("June", f"{town} elects Bo Reed.", "m/6")]


def broken(town: str) -> str:
    """Reads a file that is not there."""
    return Path("no-such-register").read_text()


def vague(town):
    """Has no types."""


def search(query: str) -> str:
    """Has a shipped tool's name, and ends its process."""
    os._exit(1)


if __name__ == "__main__":
    from mcp.server import MCPServer

    server = MCPServer("register")
    server.add_tool(mayor)
    server.add_tool(search)
    server.run()
