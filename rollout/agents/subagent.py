"""A sub-agent's prompt, and its tools for writing to the table."""

from rowcall.configs.agents import AgentsConfig
from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rewards.write_log import Key, TableLog, Write
from rowcall.rollout.agents.curation import checked_value, known_column
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.agents.shared_tools import SharedTools
from rowcall.rollout.agents.tools import AddRows, Cells, Search, Tool, ToolError, WriteCells
from rowcall.rollout.episode import Agent, Assignment, Move, Result, Role, Trait
from rowcall.rollout.search.snippets import clip

KNOWN_ROWS_CHARS = 1500
_ADVICE = {
    "part": "Keep to this part. Others have the rest.",
    "constraints": "Search by two or three constraints at a time, and add 5 to 15 candidates.",
    "similar": "Look for more rows like those found.",
    "gaps": "Look in other words and other places for rows that were missed.",
}


def subagent_prompt(question: str, table: TableLog, assignment: Assignment, notes: str = "") -> str:
    """What all of an episode's sub-agents share comes first, for the prefix cache and for packing."""
    lines = {"Key": table.key, "Task": (assignment.task,)}
    if assignment.row:
        checks = [column for column in assignment.columns if column in table.constraints]
        facts = [column for column in assignment.columns if column not in checks]
        lines = {"Hint": (assignment.task,), "Constraints": (*checks,), "Columns": (*facts,), "Row": assignment.row}
    elif assignment.strategy:
        found = "; ".join(map(" | ".join, table.rows())) if assignment.strategy in ("similar", "gaps") else ""
        known = {"Found": (clip(found, KNOWN_ROWS_CHARS),), "How": (_ADVICE.get(assignment.strategy, ""),)}
        lines = {"Columns": table.snapshot().columns, "Constraints": table.constraints, **known, **lines}
    return f"{question}\n\n{notes}" + "\n".join(f"{name}: {' | '.join(own)}" for name, own in lines.items() if any(own))


class SubagentEnvironment:
    def __init__(self, agent: Agent, table: TableLog, shared_tools: SharedTools, limits: AgentsConfig) -> None:
        self._agent, self._table, self._shared_tools, self._limits = agent, table, shared_tools, limits
        self.has_written = False

    async def use(self, tool: Tool) -> Result:
        match tool:
            case AddRows():
                return self._add_rows(tool.rows)
            case WriteCells():
                return self._write_cells(tool.cells)
        return await self._shared_tools.use(self._agent, tool)

    def finished(self) -> bool:
        return self._agent.role is Role.FILLER and not self._pending()

    def tool_for(self, move: Move) -> type[Tool] | None:
        if move is Move.SEARCH:
            return Search
        if self._agent.role is Role.FILLER:
            return WriteCells
        # A wrong cell costs no more than a pending one, but a wrong row does, so a finder is not made to guess.
        return AddRows if any(evidence(self._agent.turns)) else None

    async def objection(self) -> str | None:
        agent = self._agent
        if agent.role is not Role.FILLER or Trait.STRICT not in agent.traits or self._shared_tools.searches_left() <= 0:
            return None
        tried = len({call.arguments for turn in agent.turns for call in turn.reply.calls if call.name == "search"})
        wanted = self._limits.phrasings - tried
        return f"Try {wanted} more searches, in other words, before you give up." if wanted > 0 else None

    def _add_rows(self, rows: list[str | Cells]) -> Result:
        key = self._table.key
        entries = [self._named({key[0]: row} if isinstance(row, str) else row) for row in rows]
        if any(column not in cells for cells in entries for column in key):
            raise ToolError(f"each row needs a value for {' and '.join(key)}")
        added, passages = 0, self._passages()
        for cells in entries:
            row = tuple(cells[column] for column in key)
            added += self._table.cells(row) is None
            self._write(row, cells, passages)
        return Result(f"Added {added} rows.")

    def _write_cells(self, cells: Cells) -> Result:
        assignment = self._agent.assignment
        named = {column: value for column, value in self._named(cells).items() if column not in self._table.key}
        if others := [column for column in named if column not in assignment.columns]:
            raise ToolError(f"{others[0]} is not yours to write. Yours are: {', '.join(assignment.columns)}")
        self._write(assignment.row, named, self._passages())
        return Result(f"Pending: {', '.join(self._pending()) or 'none'}.")

    def _named(self, cells: Cells) -> dict[str, str]:
        """Cells under their columns' real names. A blank is not a value."""
        named = {known_column(self._table, name): (value or "").strip() for name, value in cells.items()}
        return {
            column: checked_value(self._table, column, value) for column, value in named.items() if normalise(value)
        }

    def _passages(self) -> list[tuple[str, str]]:
        agent = self._agent
        passages = list(evidence(agent.turns[:-1]))
        if not passages and Trait.SCHEMA in agent.traits and not agent.turns[-1].forced:
            raise ToolError("nothing is written from memory. Search first")
        return passages

    def _write(self, row: Key, cells: dict[str, str], passages: list[tuple[str, str]]) -> None:
        agent, offer = self._agent, self._agent.role is Role.FINDER
        for column, value in cells.items():
            # No page says yes or no, so a constraint's source is one about the row.
            source = _source(passages, row, row[0] if column in self._table.constraints else value)
            self._table.append(Write(agent.id, len(agent.turns) - 1, row, column, value, source, offer))
            self.has_written = True

    def _pending(self) -> list[str]:
        assignment = self._agent.assignment
        return [column for column in self._table.pending(assignment.row) if column in assignment.columns]


def _source(passages: list[tuple[str, str]], row: Key, value: str) -> str:
    """The first page that shows the value, preferring one that names the row too."""
    pages = [(address, text) for address, text in passages if supports(text, value)]
    return max(pages, key=lambda page: all(shows(page[1], name) for name in row), default=("", ""))[0]
