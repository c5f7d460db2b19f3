"""The planner's tools: sending sub-agents to fill the table, and the rules on when it is done."""

import asyncio

from rowcall.rewards.write_log import TableLog, identity
from rowcall.rollout.agents import curation, saturation, tools
from rowcall.rollout.agents.batches import filler_jobs
from rowcall.rollout.agents.dispatcher import Dispatcher
from rowcall.rollout.agents.tools import Tool, ToolError
from rowcall.rollout.concurrency import together
from rowcall.rollout.episode import Assignment, Gap, Move, Result, Role, Trait
from rowcall.rollout.search.snippets import clip

REPORT_CHARS = 200
MOST_MISSING = 0.1
GAP_CHECK = "rows that were missed"
_UNTRIED = "Some pending cells have had no filler. Send fillers first."
_LOOK_AGAIN = "Look once more for missed rows, with the gaps strategy."
_ON_THE_TABLE = (tools.FindRows, tools.FillCells, tools.ReadTable, tools.CountRows, tools.UpdateCell, tools.RejectRows)


class PlannerEnvironment:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._planner = dispatcher, dispatcher.agents[0]
        self._strict, self._batched = Trait.STRICT in self._planner.traits, dispatcher.limits.batched
        self._finders: list[asyncio.Task[object]] = []
        self.answer: str | None = None

    async def use(self, tool: Tool) -> Result:
        if not self._table.columns and isinstance(tool, _ON_THE_TABLE):
            raise ToolError("create the table first")
        match tool:
            case tools.CreateTable():
                return self._create_table(tool)
            case tools.FindRows():
                return await self._find_rows(tool.task, tool.strategy if isinstance(tool, tools.FindRowsBy) else "")
            case tools.FillCells():
                return await self._fill_cells(tool)
            case tools.ReadTable():
                rows = curation.matching(self._table, tool.where if isinstance(tool, tools.ReadRowsWhere) else {})
                return Result(curation.show_rows(self._table, rows, tool.start, self._dispatcher.limits.page_chars))
            case tools.CountRows():
                return Result(f"{len(curation.matching(self._table, tool.where))} rows.")
            case tools.UpdateCell():
                curation.update_cell(self._table, tool, self._turn, keys_too=self._batched)
                return Result("Updated.")
            case tools.RejectRows():
                curation.reject_rows(self._table, tool, self._turn)
                return Result(self._summary())
            case tools.Answer():
                return self._answer(tool.answer)
        return await self._dispatcher.shared_tools.use(self._planner, tool)

    def finished(self) -> bool:
        return self.answer is not None  # only the planner can say that no rows are missing

    def tool_for(self, move: Move) -> type[Tool] | None:
        if move is Move.STOP:
            return tools.Answer if Trait.SCHEMA in self._planner.traits else None
        if not self._table.columns:
            return tools.CreateTable
        return tools.FillCells if any(map(self._table.pending, self._table.rows())) else tools.FindRows

    async def objection(self) -> str | None:
        """Each is raised once, so a planner that insists can stop."""
        dispatcher = self._dispatcher
        if not (self._table.columns and dispatcher.subagents_left() and dispatcher.shared_tools.searches_left() > 0):
            return None
        if self._must_fill():
            return _UNTRIED
        rounds = saturation.rows_by_round(dispatcher.workers(), self._table)
        if self._strict and len(rounds) < 2 and not self._has_told(_LOOK_AGAIN):
            return _LOOK_AGAIN
        if dispatcher.limits.has("second_round") and not any(
            agent.assignment.task == GAP_CHECK for agent in dispatcher.workers()
        ):
            before = self._table.rows()
            await dispatcher.send(
                dispatcher.new_subagent(Role.FINDER, Assignment(self._turn, GAP_CHECK, strategy="gaps"))
            )
            if (missing := saturation.missing_share(self._table, before)) > MOST_MISSING:
                return f"A gap check finds {missing:.0%} missing. Send a second round. {self._summary()}"
        return None

    def _answer(self, answer: str) -> Result:
        table = self._table
        confirmed = table.constraints and any(table.constraints_met(r) == len(table.constraints) for r in table.rows())
        has_turns = self._turn + 2 < self._dispatcher.budgets.of("planner_turns") and not self._planner.turns[-1].forced
        if has_turns and not confirmed and self._must_fill():
            return Result(_UNTRIED)
        self.answer = answer
        return Result("Answered.")

    def _must_fill(self) -> bool:
        free = self._strict and self._dispatcher.subagents_left() and not self._has_told(_UNTRIED)
        return bool(free and saturation.untried_cells(self._dispatcher.workers(), self._table))

    def _has_told(self, text: str) -> bool:
        since = self._dispatcher.table_since
        return any(result.text == text for turn in self._planner.turns[since:] for result in turn.results)

    def _create_table(self, tool: tools.CreateTable) -> Result:
        if any(agent.stop is None for agent in self._dispatcher.agents[1:]):
            raise ToolError("the table is already in use")
        if self._table.writes and not getattr(tool, "replace", False):
            way_out = ". To start another, set replace" if isinstance(tool, tools.ReplaceableTable) else ""
            raise ToolError(f"the table is already in use{way_out}")
        curation.carry_over(self._table, table := curation.new_table(tool))
        self._dispatcher.set_table(table, self._turn)
        return Result(f"Created. {self._summary()}" if table.writes else "Created.")

    async def _find_rows(self, task: str, strategy: str) -> Result:
        if not self._dispatcher.grant_subagents(1):
            raise ToolError("no sub-agents are left")
        if self._strict and saturation.rows_saturated(self._dispatcher.workers(), self._table):
            raise ToolError(f"the rows are saturated: the last {saturation.BARREN_ROUNDS} rounds found none")
        finder = self._dispatcher.new_subagent(Role.FINDER, Assignment(self._turn, task, strategy=strategy))
        job = asyncio.create_task(self._dispatcher.send(finder))
        self._finders.append(job)
        try:
            finder = await job
        finally:
            self._finders.remove(job)
        chars = self._dispatcher.limits.page_chars if self._batched else REPORT_CHARS
        report = clip(finder.turns[-1].reply.content, chars) if finder.turns else ""
        # Finders that run side by side get one summary, from the last to end.
        last = not (self._batched and self._finders)
        return Result(f"{report}\n{self._summary() if last else ''}".strip() or "No report.")

    async def _fill_cells(self, tool: tools.FillCells) -> Result:
        while running := [job for job in self._finders if not job.done()]:
            await asyncio.wait(running)  # they may still add rows
        dispatcher, table, agents = self._dispatcher, self._table, self._dispatcher.workers()
        columns = [curation.known_column(table, name) for name in tool.columns] or table.columns
        rows = [curation.known_row(table, row) for row in tool.rows] or table.rows()
        taken = set(saturation.tries([agent for agent in agents if agent.stop is None]))
        if self._strict:
            taken |= {cell for cell, count in saturation.tries(agents).items() if count >= saturation.TRIES_PER_CELL}
        gaps = {
            row: tuple(name for name in table.pending(row) if name in columns and (identity(row), name) not in taken)
            for row in rows
        }
        wanted = [Gap(row, pending) for row, pending in gaps.items() if pending]
        jobs = filler_jobs(wanted, table, agents, dispatcher.limits, self._turn, tool.hint)
        fillers = [dispatcher.new_subagent(Role.FILLER, job) for job in jobs[: dispatcher.grant_subagents(len(jobs))]]
        await together(map(dispatcher.send, fillers))
        shortage = " No sub-agents are left." if len(fillers) < len(jobs) else ""
        return Result(self._summary() + shortage)

    def _summary(self) -> str:
        table, agents, notes = self._table, self._dispatcher.workers(), [self._table.summary()]
        if Trait.SCHEMA in self._planner.traits:
            disputed = sum(table.disputed(row, column) for row in table.rows() for column in table.columns)
            notes += [f"Disputed: {disputed}."] if disputed else []
        if self._strict and saturation.rows_by_round(agents, table)[-1:] == [0] and table.rows():
            notes += [] if saturation.untried_cells(agents, table) else ["Saturated."]
        return " ".join(notes)

    @property
    def _table(self) -> TableLog:
        return self._dispatcher.table

    @property
    def _turn(self) -> int:
        return len(self._planner.turns) - 1
