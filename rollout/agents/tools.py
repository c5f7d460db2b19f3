"""The tools that agents call. A tool's docstring is its description to the model."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, StringConstraints

from rowcall.models.calls import ToolSchema

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_ONE_AS_A_LIST = BeforeValidator(lambda given: [given] if isinstance(given, str | dict) else given)
Names = Annotated[list[Text], _ONE_AS_A_LIST]
Cells = dict[str, str | None]
Row = Text | list[Text]
Entry = list[str | None] | Cells
"""A row's values, in the order of its agent's columns or by their names."""
Strategy = Literal["list", "part", "constraints", "similar", "gaps"]
Where = Annotated[
    dict[str, str], Field(description='For each column: pending, filled, n/a, disputed, "> 5", "< 5", or some text.')
]


def _rows(given: object) -> object:
    """One row may be given on its own."""
    flat = isinstance(given, list) and given and not any(isinstance(own, list | dict) for own in given)
    return [given] if flat or isinstance(given, dict) else given


class ToolError(Exception):
    """A mistake of the model's. The message goes back to it, and the episode goes on."""


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def name(cls) -> str:
        """A tool that extends another keeps its name."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__mro__[cls.__mro__.index(Tool) - 1].__name__).lower()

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

    key: Names = Field(min_length=1)
    columns: Names


class FindRows(Tool):
    """Send a finder. Several run in parallel."""

    task: Text


class FillCells(Tool):
    """Send a filler to each row with pending cells."""

    columns: Names = []
    rows: Annotated[list[Row], _ONE_AS_A_LIST] = Field(
        default=[], description="Keys of the rows. By default, all rows."
    )
    hint: str = Field(default="", description="Advice for the fillers.")


class ReadTable(Tool):
    """Show the rows."""

    start: PositiveInt = 1


class Search(Tool):
    """Find pages."""

    query: Text

    @property
    def queries(self) -> list[str]:
        return [self.query] if isinstance(self.query, str) else self.query


class Visit(Tool):
    """Read a page."""

    page: Text = Field(description="The address that a search result gave in brackets.")
    part: PositiveInt = 1


class AddRows(Tool):
    """Add rows by their key."""

    rows: Annotated[list[Text | Cells], _ONE_AS_A_LIST] = Field(
        min_length=1, description="Each a key, or an object of column: value."
    )


class WriteCells(Tool):
    """Write column: value pairs."""

    cells: Cells = Field(min_length=1)


class Answer(Tool):
    """Give the final answer."""

    answer: Text


class CreateTableWithConstraints(CreateTable):
    """Start the table. The key is the columns that name a row."""

    columns: Names = []
    constraints: Names = Field(default=[], description="Conditions that a row must meet, each in a few words.")


class FindRowsBy(FindRows):
    """Send a finder. Several run in parallel."""

    strategy: Strategy = Field(
        default="list",
        description="A page that lists them, one part of the set, rows that meet constraints, "
        "rows similar to those found, or gaps that earlier finders left.",
    )


class ReadRowsWhere(ReadTable):
    """Show the rows, or those that match."""

    where: Where = {}


class CountRows(Tool):
    """Count the rows that match."""

    where: Where = {}


class UpdateCell(Tool):
    """Correct a cell, or settle a disputed one."""

    row: Row
    column: Text
    value: Text


class RejectRows(Tool):
    """Drop rows that do not belong."""

    rows: Annotated[list[Row], _ONE_AS_A_LIST] = Field(min_length=1)
    reason: Text


class VisitFor(Visit):
    """Read a page, or only its passages about a goal."""

    goal: str = ""


class SearchMany(Search):
    """Find pages. The queries of one call share its hits, and each gets at least its best."""

    query: Names = Field(min_length=1)  # type: ignore[assignment]


class AddRowArrays(AddRows):
    """Add rows. Where rows share a key, end the later ones' keys with {2}, {3} and so on."""

    rows: Annotated[list[Text | Entry], _ONE_AS_A_LIST] = Field(  # type: ignore[assignment]
        min_length=1,
        description="Each a key, or an array in the order of the columns, with null for a value not shown.",
    )


class WriteRowArrays(Tool):
    """Write rows, each an array in the order of the columns."""

    rows: Annotated[list[Entry], BeforeValidator(_rows)] = Field(
        min_length=1, description="null leaves a cell as it is."
    )

    @classmethod
    def name(cls) -> str:
        return WriteCells.name()


class FillBatches(FillCells):
    """Send fillers to the rows with pending cells."""


class ReplaceableTable(CreateTableWithConstraints):
    """Start the table. The key is the columns that name a row."""

    replace: bool = Field(
        default=False,
        description="Replace the table in use. If the key is the same, columns that stay keep their cells.",
    )


class Delegate(Tool):
    """Send a helper. Several run in parallel."""

    task: Text


class Post(Tool):
    """Replace your own note on the board."""

    note: Text = Field(max_length=1000)


class ReadBoard(Tool):
    """Show everyone's task and note."""

    start: PositiveInt = 1


class ReadSkill(Tool):
    """Read a skill, by its name or by what you need."""

    skill: Text


class WriteSkill(Tool):
    """Write a skill when none fits."""

    skill: Text = Field(max_length=64)
    description: Text = Field(max_length=200)
    steps: Text = Field(max_length=4000)


class CustomCall(Tool):
    """A call to one of the user's tools, which checks its own arguments."""

    tool: str
    arguments: str


def _without(schema: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in keys}
