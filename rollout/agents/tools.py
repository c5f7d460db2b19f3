"""What each role is told, and the tools it may call. A tool's docstring is its description to the model."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StringConstraints, ValidationError

from rowcall.configs.errors import describe, suggest
from rowcall.models.calls import Call, ToolSchema
from rowcall.rollout.episode import Role

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Cells = dict[str, str | None]


class ToolError(Exception):
    """A mistake of the model's. The message goes back to it."""


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def name(cls) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def tool_schema(cls) -> ToolSchema:
        schema = cls.model_json_schema()
        properties = {name: _without(field, "title", "default") for name, field in schema["properties"].items()}
        parameters = {"type": "object", "properties": properties, "required": schema.get("required", [])}
        return {
            "type": "function",
            "function": {"name": cls.name(), "description": cls.__doc__, "parameters": parameters},
        }


class CreateTable(Tool):
    """Start the table. The key is the columns that name a row."""

    key: list[Text] = Field(min_length=1)
    columns: list[Text]


class FindRows(Tool):
    """Send a finder. Several run in parallel."""

    task: Text


class FillCells(Tool):
    """Send a filler to each row with pending cells."""

    columns: list[Text] = []
    rows: list[Text | list[Text]] = Field(default=[], description="Keys of the rows. By default, all rows.")
    hint: str = Field(default="", description="Advice for the fillers.")


class ReadTable(Tool):
    """Show the rows."""

    start: PositiveInt = 1


class Search(Tool):
    """Find pages."""

    query: Text


class Visit(Tool):
    """Read a page."""

    page: Text = Field(description="The address that a search result gave in brackets.")
    part: PositiveInt = 1


class AddRows(Tool):
    """Add rows by their key."""

    rows: list[Text | Cells] = Field(min_length=1, description="Each a key, or an object of column: value.")


class WriteCells(Tool):
    """Write column: value pairs."""

    cells: Cells = Field(min_length=1)


class Answer(Tool):
    """Give the final answer."""

    answer: Text


@dataclass(frozen=True)
class Kit:
    instructions: str
    tools: dict[str, type[Tool]]

    @cached_property
    def schemas(self) -> list[ToolSchema]:
        return [tool.tool_schema() for tool in self.tools.values()]

    def parse(self, call: Call) -> Tool:
        if call.error:
            raise ToolError(call.error)
        if call.name not in self.tools:
            raise ToolError(f"there is no tool {call.name}. {suggest(call.name, self.tools)}")
        try:
            return self.tools[call.name].model_validate_json(call.arguments)
        except ValidationError as error:
            raise ToolError(f"{call.name}: {describe(error)}") from None


def _kit(role: Role, *tools: type[Tool]) -> Kit:
    instructions = (Path(__file__).parent / "prompts" / f"{role}.md").read_text(encoding="utf-8").strip()
    return Kit(instructions, {tool.name(): tool for tool in tools})


def _without(schema: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in keys}


KITS = {
    Role.SOLVER: _kit(Role.SOLVER, Search, Visit, Answer),
    Role.PLANNER: _kit(Role.PLANNER, CreateTable, FindRows, FillCells, ReadTable),
    Role.FINDER: _kit(Role.FINDER, Search, Visit, AddRows),
    Role.FILLER: _kit(Role.FILLER, Search, Visit, WriteCells),
}
