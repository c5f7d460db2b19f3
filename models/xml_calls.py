"""The inside of a call in Qwen3.5's format. Its values are bare text, so only the tool's schema gives their types."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import from_json

Schema = Mapping[str, Any]

# vLLM's parser allows spaces inside a tag, so one is broken up in the middle of its word.
_TAG = re.compile(r"<\s*/?\s*(?:para(?=meter\s*[=>])|func(?=tion\s*[=>]))")
_FUNCTION = re.compile(r"<function=([^>\n]+)>(.*)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_FORM = "write <function=NAME>, then <parameter=NAME>VALUE</parameter> for each argument, then </function>"
_PYTHON_LITERALS = {"True": "true", "False": "false", "None": "null"}
_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def escape_tags(text: str) -> str:
    return _TAG.sub(r"\g<0> ", text)


def read_function(body: str, tools: Sequence[Schema]) -> tuple[str, dict[str, object]]:
    function = _FUNCTION.fullmatch(body)
    if not function or _PARAMETER.sub("", function[2]).strip():
        raise ValueError(_FORM)
    name, arguments = function[1].strip(), dict[str, object]()
    for key, text in ((key.strip(), text) for key, text in _PARAMETER.findall(function[2])):
        if "<parameter=" in text:
            raise ValueError(f"{key} has no </parameter>")
        if key in arguments:
            raise ValueError(f"{key} is given twice")
        arguments[key] = _read_value(text, _types_of(tools, name, key) or set(_TYPES.values()))
    return name, arguments


def write_function(name: str, arguments: Mapping[str, object], tools: Sequence[Schema], python_literals: bool) -> str:
    """Qwen3.5's template writes `True` and `None` where Qwen3.6's writes JSON."""
    parameters = (
        f"<parameter={key}>\n{_write_value(value, _types_of(tools, name, key), python_literals)}\n</parameter>\n"
        for key, value in arguments.items()
    )
    return f"<function={name}>\n{''.join(parameters)}</function>"


def _read_value(text: str, types: set[str]) -> object:
    """What fits none of the types stays text, and the tool says what is wrong with it."""
    if types == {"string"}:
        return text
    try:
        value = from_json(_PYTHON_LITERALS.get(text.strip(), text), allow_inf_nan=False)
    except ValueError:
        return text
    if isinstance(value, str):
        return value if _needs_quotes(value, types) else text
    return value if _TYPES[type(value)] in types else text


def _write_value(value: object, types: set[str], python_literals: bool) -> str:
    if isinstance(value, str) and not ("string" in types and _needs_quotes(value, types)):
        return value
    if python_literals and (value is None or isinstance(value, bool)):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def _needs_quotes(text: str, types: set[str]) -> bool:
    """As `[1]` does, where a parameter takes a string or an array."""
    return _read_value(text, types) != text


def _types_of(tools: Sequence[Schema], name: str, key: str) -> set[str]:
    """Empty for a parameter that no tool has."""
    for function in (tool["function"] for tool in tools):
        parameters = function.get("parameters") or {}
        if function["name"] == name and key in parameters.get("properties", ()):
            return set(_types(parameters["properties"][key], parameters.get("$defs", {})))
    return set()


def _types(schema: Schema | bool, definitions: Schema) -> Iterator[str]:
    if isinstance(schema, bool):
        yield from _TYPES.values()
    elif declared := schema.get("type"):
        yield from (own.replace("integer", "number") for own in ([declared] if isinstance(declared, str) else declared))
    elif values := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        yield from (_TYPES[type(value)] for value in values)
    elif options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        yield from (own for option in options for own in _types(option, definitions))
    else:
        rest = dict(definitions)  # without the one that is followed, so that a cycle ends
        yield from _types(rest.pop(schema.get("$ref", "").rpartition("/")[2], True), rest)
