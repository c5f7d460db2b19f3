"""The planner's tools: defining the table and sending sub-agents to fill it."""

import asyncio

from rowcall.rewards.values.text import normalise
from rowcall.rollout.agents.crew import Crew
from rowcall.rollout.agents.subagent import known_column
from rowcall.rollout.agents.tools import CreateTable, FillCells, FindRows, ReadTable, Tool, ToolError
from rowcall.rollout.concurrency import together
from rowcall.rollout.episode import Assignment, Move, Result, Role
from rowcall.rollout.snippets import clip
from rowcall.rollout.table import Key, TableLog

REPORT_CHARS = 200


def new_table(tool: CreateTable) -> TableLog:
    key = {normalise(name): name for name in tool.key}
    listed = {normalise(name): name for name in tool.columns}
    columns = {name: spelling for name, spelling in key.items() if name not in listed} | listed
    return TableLog([columns[name] for name in key], list(columns.values()))


class PlannerDesk:
    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._finders: list[asyncio.Task[None]] = []

    async def use(self, tool: Tool) -> Result:
        if not self._table.columns and not isinstance(tool, CreateTable):
            raise ToolError("create the table first")
        match tool:
            case CreateTable():
                return self._create_table(tool)
            case FindRows():
                return await self._find_rows(tool.task)
            case FillCells():
                return await self._fill_cells(tool)
            case ReadTable():
                return self._read_table(tool.start)
        raise AssertionError(f"{tool.name()} is not the planner's tool")

    def finished(self) -> bool:
        return False  # only the planner can say that no rows are missing

    def tool_for(self, move: Move) -> type[Tool] | None:
        if move is Move.STOP:
            return None
        if not self._table.columns:
            return CreateTable
        return FillCells if any(map(self._table.pending, self._table.rows())) else FindRows

    def _create_table(self, tool: CreateTable) -> Result:
        if self._table.writes or any(agent.stop is None for agent in self._crew.agents[1:]):
            raise ToolError("the table is already in use")
        self._crew.table = new_table(tool)
        return Result("Created.")

    async def _find_rows(self, task: str) -> Result:
        if not self._crew.subagents_left():
            raise ToolError("no sub-agents are left")
        finder = self._crew.enlist(Role.FINDER, Assignment(self._turn, task))
        job = asyncio.create_task(self._crew.send(finder))
        self._finders.append(job)
        await job
        report = clip(finder.turns[-1].reply.content, REPORT_CHARS) if finder.turns else ""
        return Result(f"{report}\n{self._table.summary()}".strip())

    async def _fill_cells(self, tool: FillCells) -> Result:
        while running := [job for job in self._finders if not job.done()]:
            await asyncio.wait(running)  # they may still add rows
        columns = [known_column(self._table, name) for name in tool.columns] or self._table.columns
        rows = [self._known_row(row) for row in tool.rows] or self._table.rows()
        taken = {
            (agent.assignment.row, column)
            for agent in self._crew.agents
            if agent.stop is None
            for column in agent.assignment.columns
        }
        gaps = {
            row: tuple(name for name in self._table.pending(row) if name in columns and (row, name) not in taken)
            for row in rows
        }
        jobs = [Assignment(self._turn, tool.hint, row, pending) for row, pending in gaps.items() if pending]
        fillers = [self._crew.enlist(Role.FILLER, job) for job in jobs[: self._crew.subagents_left()]]
        await together(map(self._crew.send, fillers))
        shortage = " No sub-agents are left." if len(fillers) < len(jobs) else ""
        return Result(self._table.summary() + shortage)

    def _read_table(self, start: int) -> Result:
        rows = self._table.snapshot().rows
        lines, room = [" | ".join(self._table.columns)], self._crew.reader.limits.page_chars
        for number, row in enumerate(rows[start - 1 :], start=start):
            if room <= 0:
                lines.append(f"(continues at row {number} of {len(rows)})")
                break
            lines.append(" | ".join("?" if cell is None else cell for cell in row))
            room -= len(lines[-1])
        return Result("\n".join(lines))

    def _known_row(self, row: str | list[str]) -> Key:
        cells = self._table.cells((row,) if isinstance(row, str) else tuple(row))
        if cells is None:
            raise ToolError(f"there is no row {row}")
        return tuple(cells[column] for column in self._table.key)

    @property
    def _table(self) -> TableLog:
        return self._crew.table

    @property
    def _turn(self) -> int:
        return len(self._crew.agents[0].turns) - 1
