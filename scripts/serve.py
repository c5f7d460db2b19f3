"""`rowcall serve`: an export as MCP tools, on standard input and output or over HTTP."""

import hmac
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import AnyHttpUrl

from rowcall.configs.errors import InputError, OutageError
from rowcall.rollout.exported import Subagents

P = ParamSpec("P")
T = TypeVar("T")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")  # on these the SDK also refuses requests from web pages


@dataclass(frozen=True, slots=True)
class Http:
    host: str
    port: int
    key: str | None

    def __post_init__(self) -> None:
        if self.host not in _LOOPBACK and not self.key:
            raise InputError(f"other machines can reach {self.host}, so name a key for them with --key-env VARIABLE")

    async def verify_token(self, token: str) -> AccessToken | None:
        right = self.key and hmac.compare_digest(token.encode(), self.key.encode())
        return AccessToken(token=token, client_id="client", scopes=[]) if right else None


async def serve(opening: AbstractAsyncContextManager[Subagents], http: Http | None = None) -> None:
    # The SDK wants an OAuth issuer. With no resource URL it tells no client of it.
    auth = AuthSettings(issuer_url=AnyHttpUrl("http://localhost"), resource_server_url=None)
    server = MCPServer("rowcall", token_verifier=http, auth=auth) if http and http.key else MCPServer("rowcall")
    async with opening as agents:
        for call in agents.calls():
            server.add_tool(_explaining(call), structured_output=True)
        if http:
            await server.run_streamable_http_async(host=http.host, port=http.port, stateless_http=True)
        else:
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
