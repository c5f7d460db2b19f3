"""A sub-agent's tools for writing to the table."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import TypeVar

from rowcall.configs.agents import AgentsConfig
from rowcall.rewards.scorer.cells import same_value, supports
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rewards.write_log import Key, TableLog, Write, bare, identity, meaning, numbered
from rowcall.rollout.agents.briefs import array_order
from rowcall.rollout.agents.curation import checked_value, known_column
from rowcall.rollout.agents.reading import Reading, name_words
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.agents.shared_tools import SharedTools
from rowcall.rollout.agents.tools import (
    AddRowArrays,
    AddRows,
    Cells,
    Entry,
    Search,
    Tool,
    ToolError,
    WriteCells,
    WriteRowArrays,
)
from rowcall.rollout.episode import Agent, Gap, Move, Result, Role, Trait

T = TypeVar("T")
_Row = tuple[Key, dict[str, str]]
_PENDING = ("", "?")
_NAMED_IN_A_RESULT = 3
_RECENT_PASSAGES = 16
"""How many are searched for a value that no page about its row shows. More would take time for each cell."""


class SubagentEnvironment:
    def __init__(self, agent: Agent, table: TableLog, shared_tools: SharedTools, limits: AgentsConfig) -> None:
        self._agent, self._table, self._shared_tools, self._limits = agent, table, shared_tools, limits
        self._gaps = {identity(gap.row): gap for gap in agent.assignment.gaps}
        self._first_sourced: dict[tuple[Key, str], int] = {}
        self.has_written = False
        for write in table.writes if agent.turns else ():
            if write.agent == agent.id:
                self._note(write)

    async def use(self, tool: Tool) -> Result:
        match tool:
            case AddRowArrays():
                return self._add_arrays(tool.rows)
            case AddRows():
                return Result(self._add([self._keyed(row) for row in tool.rows]))
            case WriteRowArrays():
                return self._write_arrays(tool.rows)
            case WriteCells():
                return self._write_cells(tool.cells)
        return await self._shared_tools.use(self._agent, tool)

    def finished(self) -> bool:
        return self._agent.role is Role.FILLER and not any(map(self._pending, self._gaps.values()))

    def free_turns(self) -> int:
        """By default, a turn that writes new cells from a page is not counted, so a long list can be copied whole."""
        return 0 if self._limits.subagent_turns else len(set(self._first_sourced.values()))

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

    def _add(self, rows: Sequence[_Row]) -> str:
        before, reading = self._table.size[0], self._reading()
        for row, cells in rows:
            self._write(row, cells, reading)
        return f"Added {self._table.size[0] - before} rows."

    def _add_arrays(self, entries: Sequence[str | Entry]) -> Result:
        """Within one call, rows that have one key and differ in a cell are different rows."""
        table, taken, rows = self._table, dict[object, _Row](), []
        read, skipped = _each(entries, self._keyed)
        for key, cells in read:
            cells |= zip(table.key, bare(key), strict=True)
            for row in (numbered(bare(key), number) if number > 1 else key for number in count(1)):
                first, held = taken.setdefault(meaning(row), (table.find(row) or row, {}))
                if not any(_differ(held[own], cells[own]) for own in held.keys() & cells.keys() - {*table.key}):
                    held |= cells
                    rows.append((first, cells))
                    break
        added = self._add(rows)
        disputed = [row for row, cells in rows if any(self._lost(row, *cell) for cell in cells.items())]
        hint = f" These were there with other values: {self._listed(disputed)}." if disputed else ""
        return Result(added + hint + skipped)

    def _write_arrays(self, entries: Sequence[Entry]) -> Result:
        """A filler may repeat what a row already held, and that stays as it was."""
        (rows, skipped), reading = _each(entries, self._own_cells), self._reading()
        for row, cells in rows:
            self._write(row, cells, reading)
        pending = [gap.row for gap in self._gaps.values() if self._pending(gap)]
        return Result(f"Pending: {self._listed(pending, len(pending)) or 'none'}.{skipped}")

    def _write_cells(self, cells: Cells) -> Result:
        [gap] = self._gaps.values()
        named = {column: value for column, value in self._named(cells).items() if column not in self._table.key}
        if others := [column for column in named if column not in gap.columns]:
            raise ToolError(f"{others[0]} is not yours to write. Yours are: {', '.join(gap.columns)}")
        self._write(gap.row, named, self._reading())
        return Result(f"Pending: {', '.join(self._pending(gap)) or 'none'}.")

    def _own_cells(self, entry: Entry) -> _Row:
        key, cells = self._keyed(entry)
        if (gap := self._gaps.get(identity(self._table.find(key) or ()))) is None:
            raise ToolError(f"{' | '.join(key)} is not one of your rows")
        return gap.row, {column: value for column, value in cells.items() if column in gap.columns}

    def _keyed(self, entry: str | Entry) -> _Row:
        key = self._table.key
        if isinstance(entry, list):
            order = array_order(self._table, self._agent.assignment)
            facts = [column for column in order if column not in self._table.constraints]
            if len(entry) not in (len(key), len(facts), len(order)):  # its values would land in the wrong columns
                raise ToolError(f"it has {len(entry)} values for the {len(order)} columns {' | '.join(order)}")
            pairs = zip(order, entry, strict=False)
            entry = {column: value for column, value in pairs if column in key or value not in _PENDING}
        cells = self._named({key[0]: entry} if isinstance(entry, str) else entry)
        if any(column not in cells for column in key):
            raise ToolError(f"each row needs a value for {' and '.join(key)}")
        return tuple(cells[column] for column in key), cells

    def _named(self, cells: Cells) -> dict[str, str]:
        """Cells under their columns' real names. A blank is not a value."""
        named = {known_column(self._table, name): (value or "").strip() for name, value in cells.items()}
        return {
            column: checked_value(self._table, column, value) for column, value in named.items() if normalise(value)
        }

    def _reading(self) -> Reading:
        agent = self._agent
        reading = Reading(evidence(agent.turns[:-1]))
        if not reading.passages and Trait.SCHEMA in agent.traits and not agent.turns[-1].forced:
            raise ToolError("nothing is written from memory. Search first")
        return reading

    def _write(self, row: Key, cells: dict[str, str], reading: Reading) -> None:
        agent, table = self._agent, self._table
        key = tuple(cells[column] for column in table.key) if table.key[0] in cells else bare(table.label(row))
        passages = _likeliest_first(reading, key)
        for column, value in cells.items():
            # No page says yes or no, so a constraint's source is one about the row.
            shown = key[0] if column in table.constraints else value
            source = next((page for page, text in passages if supports(text, shown)), "")
            table.append(Write(agent.id, len(agent.turns) - 1, row, column, value, source, agent.role is Role.FINDER))
            self._note(table.writes[-1])

    def _note(self, write: Write) -> None:
        self.has_written = True
        if write.source:
            self._first_sourced.setdefault((identity(write.row), write.column), write.turn)

    def _lost(self, row: Key, column: str, value: str) -> bool:
        """Whether this finder has given the cell another value before."""
        standing = self._table.behind(row, column)
        own = standing and standing.agent == self._agent.id and column not in self._table.key
        return bool(standing and own and _differ(standing.value, value))

    def _pending(self, gap: Gap) -> list[str]:
        return [column for column in self._table.pending(gap.row) if column in gap.columns]

    def _listed(self, rows: Sequence[Key], most: int = _NAMED_IN_A_RESULT) -> str:
        return "; ".join(" | ".join(self._table.label(row)) for row in rows[:most])


def _each(entries: Sequence[T], read: Callable[[T], _Row]) -> tuple[list[_Row], str]:
    """The rows that can be read, and what to say of the others. One slip does not cost a long call the rest."""
    rows, errors = [], []
    for number, entry in enumerate(entries, start=1):
        try:
            rows.append(read(entry))
        except ToolError as error:
            errors.append(f"row {number}: {error}")
    told = "; ".join(errors[:_NAMED_IN_A_RESULT])
    if not rows:
        raise ToolError(told)
    return rows, f" Skipped {len(errors)}, such as {told}." if errors else ""


def _differ(one: str, other: str) -> bool:
    return normalise(one) != normalise(other) and not same_value(one, other)


def _likeliest_first(reading: Reading, key: Key) -> list[tuple[str, str]]:
    """Where a value of this row may have come from: what names the row, and then whatever was read last."""
    name, near = name_words(key), []
    for page, passage in reading.naming(name):
        lines = "\n".join(passage.lines[at] for at in passage.line_index(name).holding(name))
        near.append((not all(shows(lines, part) or shows(passage.text, part) for part in key), page, lines, passage))
    near.sort(key=lambda own: own[0])
    recent = ((page, passage.text) for page, passage in reading.passages[-_RECENT_PASSAGES:])
    return [*((page, text) for _, page, lines, passage in near for text in (lines, passage.text)), *recent]
