"""The tools of an MCP server."""

import json
import sys
from contextlib import AsyncExitStack
from functools import partial

from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.oauth import BearerAuth

from rowcall.configs.agents import ToolConfig
from rowcall.configs.errors import InputError, OutageError, suggest
from rowcall.configs.keys import read_key
from rowcall.rollout.agents.custom.tool import CustomTool
from rowcall.rollout.agents.tools import ToolError

_ANSWER_SECONDS = 600
_NOTHING: tuple[object, ...] = (None, {"result": None}, {"result": []})  # the Python SDK wraps what a tool returns


async def server_tools(server: ToolConfig, stack: AsyncExitStack) -> list[CustomTool]:
    client = _client(server)
    try:
        page = await (await stack.enter_async_context(client)).list_tools()
        listed = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            listed += page.tools
    except Exception as error:  # noqa: BLE001 - each transport has errors of its own, and groups them
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise InputError(f"agents.tools: no MCP server answers at `{server.source}`: {error}") from None
    names = [tool.name for tool in listed]
    if unknown := next((name for name in server.only if name not in names), None):
        raise InputError(f"agents.tools: `{server.source}` has no tool {unknown}. {suggest(unknown, names)}")
    # Sorted, because a server may list them in any order, and the prompt must stay the same.
    return [
        CustomTool(tool.name, tool.description or "", tool.input_schema, partial(_call, client, tool.name))
        for tool in sorted(listed, key=lambda tool: tool.name)
        if tool.name in (server.only or names)
    ]


def _client(server: ToolConfig) -> Client:
    if server.url:
        key = read_key(server.api_key_env, server.url)
        auth = BearerAuth(key, allow_insecure_http=True) if key else None
        return Client(server.url, auth=auth, keep_open_on_network_error=True, read_timeout_seconds=_ANSWER_SECONDS)
    variables = {name: read_key(name, server.source) or "" for name in server.env}
    process = StdioServerParameters(command=server.command[0], args=list(server.command[1:]), env=variables)
    # A notebook's sys.stderr is no file that a process could write to.
    return Client(stdio_client(process, errlog=sys.__stderr__ or sys.stderr), read_timeout_seconds=_ANSWER_SECONDS)


async def _call(client: Client, name: str, arguments: str) -> str:
    try:
        result = await client.call_tool(name, json.loads(arguments))
    except MCPError as error:
        if error.code == types.INVALID_PARAMS:
            raise ToolError(f"{name}: {error}") from None
        raise OutageError(f"the MCP server of the tool {name} is not answering: {error}") from None
    blocks = (block.resource if isinstance(block, types.EmbeddedResource) else block for block in result.content)
    text = "\n".join(
        block.text for block in blocks if isinstance(block, types.TextContent | types.TextResourceContents)
    )
    if result.is_error:
        raise ToolError(text)
    if not result.content and result.structured_content not in _NOTHING:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return text
