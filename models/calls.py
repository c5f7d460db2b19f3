"""Tool calls in Qwen's two formats: writing them, and reading whatever a model makes of them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic_core import from_json

from rowcall.models.xml_calls import read_function, write_function

ToolSchema = dict[str, Any]
"""One tool, in OpenAI's function format."""

TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>")
_CALL = re.compile(r"<tool_call>(.*?)(</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)


class Syntax(StrEnum):
    """Of what stands inside `<tool_call>`."""

    JSON = "json"
    XML = "xml"
    XML_PYTHON = "xml-python"
    """With `True` and `None` for JSON's `true` and `null`."""


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: str
    """A JSON object. For a call that could not be read, the text as the model wrote it."""
    error: str = ""
    echo: str = ""
    """The fields, as JSON, that a chat endpoint sent with the call and wants back: its id, or a signature."""

    @classmethod
    def of(cls, name: str, /, **arguments: object) -> "Call":
        return cls(name, json.dumps(arguments, ensure_ascii=False))


@dataclass(frozen=True, slots=True)
class Reply:
    content: str = ""
    calls: tuple[Call, ...] = ()
    thinking: str = ""
    echo: str = ""
    """The fields, as JSON, in which a chat endpoint sent its reasoning. They go back to it unchanged."""


def parse_reply(text: str, tools: Sequence[ToolSchema] = (), syntax: Syntax = Syntax.JSON) -> Reply:
    """Never fails: a broken call comes back with an error that the model can act on.

    Calls in either syntax are read, and one that is in neither is told of `syntax`.
    """
    thinking = ""
    if text.lstrip().startswith("<think>"):
        thinking, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
    calls = tuple(_parse_call(body.strip(), bool(end), tools, syntax) for body, end in _CALL.findall(text))
    return Reply(_CALL.sub("", text).strip(), calls, thinking.strip())


def read_call(name: str, arguments: object) -> Call:
    """A call whose arguments are an object, or the same object as a JSON string."""
    if isinstance(arguments, str):
        try:
            arguments = from_json(arguments or "{}", allow_inf_nan=False)
        except ValueError as error:
            return Call(name, str(arguments), f"the arguments are not valid JSON: {error}")
    if not isinstance(arguments, dict):
        return Call(name, json.dumps(arguments), "the arguments must be a JSON object")
    return Call.of(name, **arguments)


def render_reply(
    content: str, calls: Sequence[Call], tools: Sequence[ToolSchema] = (), syntax: Syntax = Syntax.JSON
) -> str:
    blocks = "\n".join(f"<tool_call>\n{_render_call(call, tools, syntax)}\n</tool_call>" for call in calls)
    return ("\n" if syntax is Syntax.JSON else "\n\n").join(filter(None, (content, blocks)))


def open_call(name: str, syntax: Syntax = Syntax.JSON) -> str:
    """A call up to where its arguments begin. Tokenizers join the space after JSON's colon to what follows."""
    if syntax is Syntax.JSON:
        return f'<tool_call>\n{{"name": {json.dumps(name)}, "arguments":'
    return f"<tool_call>\n<function={name}>\n"


def _render_call(call: Call, tools: Sequence[ToolSchema], syntax: Syntax) -> str:
    if not call.name:
        return call.arguments
    if syntax is Syntax.JSON:
        return f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}'
    if call.error:
        return f"<function={call.name}>\n{call.arguments}\n</function>"
    return write_function(call.name, json.loads(call.arguments), tools, syntax is Syntax.XML_PYTHON)


def _parse_call(body: str, closed: bool, tools: Sequence[ToolSchema], syntax: Syntax) -> Call:
    if not closed:
        return Call("", body, "the call was cut off before its closing tag")
    if body.startswith("<function=") or (syntax is not Syntax.JSON and not body.startswith("{")):
        try:
            return read_call(*read_function(body, tools))
        except ValueError as error:
            return Call("", body, f"the call cannot be read: {error}")
    try:
        call = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        return Call("", body, f"the call is not one valid JSON object: {error}")
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        return Call("", body, 'a call needs a "name" and "arguments"')
    return read_call(call["name"], call.get("arguments", {}))
