"""A sub-agent's tools: reading the corpus and writing to the table."""

from rowcall.configs.errors import suggest
from rowcall.rewards.cells import supports
from rowcall.rewards.values.text import normalise, shows
from rowcall.rollout.agents.reader import Reader, evidence
from rowcall.rollout.agents.tools import AddRows, Cells, Search, Tool, ToolError, Visit, WriteCells
from rowcall.rollout.episode import Agent, Assignment, Move, Result, Role
from rowcall.rollout.table import Key, TableLog, Write


def subagent_prompt(question: str, key: Key, assignment: Assignment) -> str:
    """What all of an episode's sub-agents share comes first, for the prefix cache and for packing."""
    if not assignment.row:
        return f"{question}\n\nKey: {' | '.join(key)}\nTask: {assignment.task}"
    hint = f"Hint: {assignment.task}\n" if assignment.task else ""
    return f"{question}\n\n{hint}Columns: {' | '.join(assignment.columns)}\nRow: {' | '.join(assignment.row)}"


def known_column(table: TableLog, name: str) -> str:
    column = table.column(name)
    if column is None:
        raise ToolError(f"there is no column {name}. {suggest(name, table.columns)}")
    return column


class SubagentDesk:
    def __init__(self, agent: Agent, table: TableLog, reader: Reader) -> None:
        self._agent, self._table, self._reader = agent, table, reader

    async def use(self, tool: Tool) -> Result:
        match tool:
            case Search() | Visit():
                return self._reader.use(tool)
            case AddRows():
                return self._add_rows(tool.rows)
            case WriteCells():
                return self._write_cells(tool.cells)
        raise AssertionError(f"{tool.name()} is not a sub-agent's tool")

    def finished(self) -> bool:
        return self._agent.role is Role.FILLER and not self._pending()

    def tool_for(self, move: Move) -> type[Tool] | None:
        if move is Move.SEARCH:
            return Search
        if self._agent.role is Role.FILLER:
            return WriteCells
        # A wrong cell costs no more than a pending one, but a wrong row does, so a finder is not made to guess.
        return AddRows if any(evidence(self._agent.turns)) else None

    def _add_rows(self, rows: list[str | Cells]) -> Result:
        key = self._table.key
        entries = [self._named({key[0]: row} if isinstance(row, str) else row) for row in rows]
        if any(column not in cells for cells in entries for column in key):
            raise ToolError(f"each row needs a value for {' and '.join(key)}")
        added = 0
        for cells in entries:
            row = tuple(cells[column] for column in key)
            added += self._table.cells(row) is None
            self._write(row, cells)
        return Result(f"Added {added} rows.")

    def _write_cells(self, cells: Cells) -> Result:
        assignment = self._agent.assignment
        named = {column: value for column, value in self._named(cells).items() if column not in self._table.key}
        if others := [column for column in named if column not in assignment.columns]:
            raise ToolError(f"{others[0]} is not yours to write. Yours are: {', '.join(assignment.columns)}")
        self._write(assignment.row, named)
        return Result(f"Pending: {', '.join(self._pending()) or 'none'}.")

    def _named(self, cells: Cells) -> dict[str, str]:
        """Cells under their columns' real names. A blank is not a value."""
        named = {known_column(self._table, name): (value or "").strip() for name, value in cells.items()}
        return {column: value for column, value in named.items() if normalise(value)}

    def _write(self, row: Key, cells: dict[str, str]) -> None:
        agent = self._agent
        passages, offer = list(evidence(agent.turns[:-1])), agent.role is Role.FINDER
        for column, value in cells.items():
            source = _source(passages, row, value)
            self._table.append(Write(agent.id, len(agent.turns) - 1, row, column, value, source, offer))

    def _pending(self) -> list[str]:
        assignment = self._agent.assignment
        return [column for column in self._table.pending(assignment.row) if column in assignment.columns]


def _source(passages: list[tuple[str, str]], row: Key, value: str) -> str:
    """The first page that shows the value, preferring one that names the row too."""
    pages = [(address, text) for address, text in passages if supports(text, value)]
    return max(pages, key=lambda page: all(shows(page[1], name) for name in row), default=("", ""))[0]
