"""`rowcall serve`: an exported sub-agent as MCP tools, on standard input and output."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import ParamSpec, TypeVar

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from rowcall.configs.errors import InputError, OutageError
from rowcall.rollout.exported import Subagents

P = ParamSpec("P")
T = TypeVar("T")


async def serve(opening: AbstractAsyncContextManager[Subagents]) -> None:
    server = MCPServer("rowcall")
    async with opening as subagents:
        server.add_tool(_explaining(subagents.find_rows))
        server.add_tool(_explaining(subagents.fill_row))
        await server.run_stdio_async()


def _explaining(tool: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """The SDK keeps the cause of any other error from the client."""

    @wraps(tool)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await tool(*args, **kwargs)
        except (InputError, OutageError) as error:
            raise ToolError(str(error)) from None

    return call
