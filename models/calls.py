"""Tool calls in Qwen3's format: writing them, and reading whatever a model makes of them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

ToolSchema = dict[str, Any]
"""One tool, in OpenAI's function format."""

TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>")
_CALL = re.compile(r"<tool_call>(.*?)(</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)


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


def parse_reply(text: str) -> Reply:
    """Never fails: a broken call comes back with an error that the model can act on."""
    thinking = ""
    if text.lstrip().startswith("<think>"):
        thinking, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
    calls = tuple(_parse_call(body.strip(), closed=bool(end)) for body, end in _CALL.findall(text))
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


def render_reply(content: str, calls: Sequence[Call]) -> str:
    blocks = [f"<tool_call>\n{_render_call(call)}\n</tool_call>" for call in calls]
    return "\n".join([content, *blocks] if content else blocks)


def open_call(name: str) -> str:
    """A call up to where its arguments begin. Tokenizers join the space after the colon to what follows."""
    return f'<tool_call>\n{{"name": {json.dumps(name)}, "arguments":'


def _render_call(call: Call) -> str:
    return f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}' if call.name else call.arguments


def _parse_call(body: str, closed: bool) -> Call:
    if not closed:
        return Call("", body, "the call was cut off before its closing tag")
    try:
        call = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        return Call("", body, f"the call is not one valid JSON object: {error}")
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        return Call("", body, 'a call needs a "name" and "arguments"')
    return read_call(call["name"], call.get("arguments", {}))
