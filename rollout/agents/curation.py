"""The planner's own work on the table: defining, filtering, counting and correcting it."""

from collections.abc import Mapping
from dataclasses import replace

from rowcall.configs.errors import suggest
from rowcall.rewards.scorer.values.numbers import numbers_in
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rewards.write_log import NO, NOT_APPLICABLE, REJECTION, YES, Key, TableLog, Write, bare
from rowcall.rollout.agents.tools import CreateTable, CreateTableWithConstraints, RejectRows, Row, ToolError, UpdateCell
from rowcall.rollout.search.snippets import page_of

_MARKS = {YES: YES, "true": YES, "是": YES, NO: NO, "false": NO, "否": NO}


def new_table(tool: CreateTable) -> TableLog:
    key = {normalise(name): name for name in tool.key}
    listed = {normalise(name): name for name in tool.columns}
    columns = {name: spelling for name, spelling in key.items() if name not in listed} | listed
    asked = tool.constraints if isinstance(tool, CreateTableWithConstraints) else ()
    constraints = {normalise(name): name for name in asked if normalise(name) not in columns}
    return TableLog([columns[name] for name in key], [*(columns | constraints).values()], (), [*constraints.values()])


def carry_over(old: TableLog, new: TableLog) -> None:
    """Under the same key, the rows stay, with their cells in each column that is still there in the same capacity."""
    if list(map(new.column, old.key)) != list(new.key):
        return
    for write in old.writes:
        column = write.column and new.column(write.column)
        if column is not None and (column in new.constraints) == (write.column in old.constraints):
            new.append(replace(write, column=column))


def known_column(table: TableLog, name: str) -> str:
    column = table.column(name)
    if column is None:
        raise ToolError(f"there is no column {name}. {suggest(name, table.columns)}")
    return column


def known_row(table: TableLog, row: Row) -> Key:
    found = table.find((row,) if isinstance(row, str) else tuple(row)) if row else None
    if found is None:
        raise ToolError(f"there is no row {row}")
    return found


def checked_value(table: TableLog, column: str, value: str) -> str:
    if column not in table.constraints:
        return value
    if normalise(value) not in _MARKS:
        raise ToolError(f"{column} is a constraint, so it takes yes or no")
    return _MARKS[normalise(value)]


def matching(table: TableLog, where: Mapping[str, str]) -> list[Key]:
    conditions = {known_column(table, name): condition.strip() for name, condition in where.items()}
    return [row for row in table.rows() if all(_meets(table, row, *condition) for condition in conditions.items())]


def show_rows(table: TableLog, rows: list[Key], start: int, chars: int) -> str:
    lines = [" | ".join(_shown(table, row, column) for column in table.columns) for row in rows]
    return f"{' | '.join(table.columns)}\n{page_of(lines, start, chars, 'row')}".strip()


def update_cell(table: TableLog, tool: UpdateCell, turn: int, keys_too: bool) -> None:
    """A value that a sub-agent had written keeps its source."""
    row, column = known_row(table, tool.row), known_column(table, tool.column)
    if column in table.key:
        if not keys_too:
            raise ToolError("a key cannot be changed. Reject the row, and send a finder for the right one")
        parts = zip(table.key, bare(table.label(row)), strict=True)
        if table.find(tuple(tool.value if name == column else part for name, part in parts)) not in (None, row):
            raise ToolError("another row has that key. Reject this one")
    value, earlier = checked_value(table, column, tool.value), [table.behind(row, column), *table.rivals(row, column)]
    source = next((write.source for write in earlier if write and normalise(write.value) == normalise(value)), "")
    table.append(Write(0, turn, row, column, value, source))


def reject_rows(table: TableLog, tool: RejectRows, turn: int) -> None:
    for row in [known_row(table, row) for row in tool.rows]:
        table.append(Write(0, turn, row, REJECTION, tool.reason, source=""))


def _shown(table: TableLog, row: Key, column: str) -> str:
    standing = table.behind(row, column)
    if column == table.key[-1] and bare(row) != row:
        return table.label(row)[-1]
    if standing is None or not table.disputed(row, column):
        return standing.value if standing else "?"
    return " vs ".join(f"{write.value} [{write.source}]" for write in (standing, *table.rivals(row, column)))


def _meets(table: TableLog, row: Key, column: str, condition: str) -> bool:
    standing = table.behind(row, column)
    if condition == "pending" or standing is None:
        return condition == "pending" and standing is None
    if condition == "disputed":
        return table.disputed(row, column)
    if condition in ("filled", NOT_APPLICABLE):
        return (normalise(standing.value) == NOT_APPLICABLE) == (condition == NOT_APPLICABLE)
    if condition[:1] in ("<", ">") and (bounds := numbers_in(condition.lstrip("<>= "))):
        numbers, sign = numbers_in(standing.value), 1 if condition[0] == ">" else -1
        if not numbers:
            return False
        both_have_units = numbers[0].unit and bounds[0].unit
        excess = sign * (
            numbers[0].amount - bounds[0].amount if both_have_units else numbers[0].value - bounds[0].value
        )
        return excess > 0 or (excess == 0 and condition[1] == "=")
    return normalise(condition) in normalise(standing.value)
