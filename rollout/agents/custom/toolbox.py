"""Opening the tools that a config names, and settling what each role is shown of them."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from rowcall.configs.agents import AgentsConfig, RoleName, ToolConfig
from rowcall.configs.errors import InputError
from rowcall.configs.schema import Config
from rowcall.models.calls import ToolSchema
from rowcall.models.chat import ControlEscaper
from rowcall.rollout.agents.custom.functions import function_tool
from rowcall.rollout.agents.custom.tool import CustomTool
from rowcall.rollout.agents.tools import Tool
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.episode import tool_name

_SHIPPED = frozenset(tool.name() for tool in Tool.__subclasses__())


@asynccontextmanager
async def open_tools(agents: AgentsConfig) -> AsyncIterator[tuple[AgentsConfig, dict[str, CustomTool]]]:
    """The settings with `tool_schemas` filled in, and the tools by name. A schema that is on record stays as it is."""
    schemas = {role: list(own) for role, own in (agents.tool_schemas or {}).items()}
    recorded = {tool_name(schema) for own in schemas.values() for schema in own}
    tools: dict[str, CustomTool] = {}
    stack = AsyncExitStack()
    try:
        for source in agents.tools:
            for tool in await _tools_of(source, stack):
                if tool.name in _SHIPPED or tool.name in tools:
                    raise InputError(f"agents.tools: the name {tool.name} is taken. Give `{source.source}` a prefix.")
                tools[tool.name] = tool
                for role in dict.fromkeys(source.roles) if tool.name not in recorded else ():
                    schemas.setdefault(role, []).append(_schema(tool))
        _require_supplied(schemas, tools)
        yield agents.model_copy(update={"tool_schemas": {r: tuple(own) for r, own in schemas.items()} or None}), tools
    finally:
        await stack.aclose()  # an error that passed through an MCP client would come out in an exception group


def settled(agents: AgentsConfig) -> AgentsConfig:
    """With `tool_schemas` filled in."""

    async def open_and_close() -> AgentsConfig:
        async with open_tools(agents) as (filled, _):
            return filled

    return run_blocking(open_and_close())


def with_tool_schemas(config: Config) -> Config:
    """What a run records and compares on resuming. It also finds a broken tool before any model is loaded."""
    return config.model_copy(update={"agents": settled(config.agents)})


async def _tools_of(source: ToolConfig, stack: AsyncExitStack) -> list[CustomTool]:
    if source.function:
        tools = [function_tool(source.function)]
    else:
        from rowcall.rollout.agents.custom.servers import server_tools  # the MCP SDK takes a second to import

        tools = await server_tools(source, stack)
    return [replace(tool, name=source.prefix + tool.name) for tool in tools]


def _schema(tool: CustomTool) -> ToolSchema:
    parameters = {"type": "object", "properties": {}} | tool.parameters
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    # A server's words go into the system prompt, where they must not become control tokens.
    return {"type": "function", "function": json.loads(ControlEscaper()(json.dumps(function)))}


def _require_supplied(schemas: Mapping[RoleName, list[ToolSchema]], tools: Mapping[str, CustomTool]) -> None:
    for role, schema in ((role, schema) for role, own in schemas.items() for schema in own):
        name, shown = tool_name(schema), schema["function"]["parameters"]
        signature = f"{name}({', '.join(shown['properties'])})"
        if name not in tools:
            raise InputError(
                f"the {role} was trained with the tool {signature}. Code that a checkpoint or an export names is "
                f"never run, so pass it yourself, as in agents.tools=tools.py:{name}"
            )
        if not _fits(shown, tools[name].parameters):
            raise InputError(f"the {role} was trained with the tool {signature}, which now takes other arguments")


def _fits(shown: Mapping[str, Any], taken: Mapping[str, Any]) -> bool:
    return set(taken.get("required", ())) <= set(shown["properties"]) <= set(taken.get("properties", ()))
