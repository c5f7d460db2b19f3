"""A typed Python function as a tool. Its signature is the schema, and its docstring the description."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, cast

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from rowcall.configs.code import load_code
from rowcall.configs.errors import InputError, OutageError, describe, first_line
from rowcall.rollout.agents.custom.tool import CustomTool
from rowcall.rollout.agents.tools import ToolError
from rowcall.rollout.search.corpus import Page


class _Untitled(GenerateJsonSchema):
    """A title only repeats the parameter's name, in every prompt."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def function_tool(reference: str) -> CustomTool:
    with _with_traceback(reference):
        function = load_code(reference)
    name, description = reference.rpartition(":")[2], inspect.getdoc(function)
    if not (inspect.isroutine(function) and description):
        raise InputError(f"{reference} must be a function with a docstring, which tells the model what it is for")
    for parameter in inspect.signature(function).parameters.values():
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if not by_name or parameter.annotation is parameter.empty:
            raise InputError(f"{reference}: `{parameter}` must have a type, and be passed by name")

    # Checking the arguments apart from the call tells the model's mistakes from the function's.
    @wraps(function)
    def bind(**arguments: object) -> Callable[[], object]:
        return partial(function, **arguments)

    try:
        binding: TypeAdapter[Any] = TypeAdapter(cast(Any, bind), config=ConfigDict(coerce_numbers_to_str=True))
        parameters = binding.json_schema(schema_generator=_Untitled)
    except PydanticUserError as error:
        raise InputError(f"{reference} has a parameter that JSON cannot express: {first_line(error)}") from None

    async def run(arguments: str) -> str | list[Page]:
        try:
            call = binding.validate_json(arguments)
        except ValidationError as error:
            raise ToolError(f"{name}: {describe(error)}") from None
        with _with_traceback(reference):
            returned = await asyncio.to_thread(call)  # or a slow function would hold up every episode
            return _text_or_pages(await returned if inspect.isawaitable(returned) else returned)

    return CustomTool(name, description, parameters, run)


def _text_or_pages(returned: object) -> str | list[Page]:
    items: list[Any] = list(returned) if isinstance(returned, list | tuple) else [returned]
    if all(isinstance(item, Page) for item in items):
        return items
    return "" if returned is None else returned if isinstance(returned, str) else to_json(returned).decode()


@contextmanager
def _with_traceback(reference: str) -> Iterator[None]:
    """Left as it is, an OSError in the user's code would be reported in one line, as a wrong path of Rowcall's."""
    try:
        yield
    except (ToolError, InputError, OutageError):
        raise
    except Exception as error:
        raise RuntimeError(f"the tool {reference} failed: {error!r}") from error
