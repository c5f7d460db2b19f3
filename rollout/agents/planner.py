"""The planner's tools: defining the table and sending sub-agents to fill it."""

import asyncio
from dataclasses import dataclass

from rowcall.configs.schema import AgentsConfig
from rowcall.rewards.table import normalise
from rowcall.rollout.agents.loop import Policy, run_agent, together
from rowcall.rollout.agents.subagent import SubagentDesk, known_column, subagent_prompt
from rowcall.rollout.agents.tools import CreateTable, FillCells, FindRows, ReadTable, Tool, ToolError
from rowcall.rollout.corpus import Corpus
from rowcall.rollout.episode import Agent, Assignment, Result, Role
from rowcall.rollout.snippets import clip
from rowcall.rollout.table import Key, TableLog

REPORT_CHARS = 200


@dataclass(frozen=True, slots=True)
class Team:
    planner: Policy
    subagent: Policy


class PlannerDesk:
    """One episode's world. It is given the question alone, so gold cannot reach an agent."""

    def __init__(self, question: str, team: Team, corpus: Corpus, config: AgentsConfig, seed: int) -> None:
        self._question, self._team, self._corpus, self._config, self._seed = question, team, corpus, config, seed
        self.agents = [Agent(0, Role.PLANNER, question)]
        self.table = TableLog((), ())
        self._places = asyncio.Semaphore(config.parallel)
        self._finders: list[asyncio.Task[object]] = []

    async def run(self) -> None:
        planner, config = self.agents[0], self._config
        planner.stop = await run_agent(
            planner, self._team.planner, self, config.planner_turns, config.calls_per_turn, self._seed
        )

    async def use(self, tool: Tool) -> Result:
        if not self.table.columns and not isinstance(tool, CreateTable):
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

    def _create_table(self, tool: CreateTable) -> Result:
        if self.table.writes or any(agent.stop is None for agent in self.agents[1:]):
            raise ToolError("the table is already in use")
        key = {normalise(name): name for name in tool.key}
        listed = {normalise(name): name for name in tool.columns}
        columns = {name: spelling for name, spelling in key.items() if name not in listed} | listed
        self.table = TableLog([columns[name] for name in key], list(columns.values()))
        return Result("Created.")

    async def _find_rows(self, task: str) -> Result:
        if not self._subagents_left():
            raise ToolError("no sub-agents are left")
        finder = self._enlist(Role.FINDER, Assignment(self._turn, task))
        job = asyncio.create_task(self._work(finder))
        self._finders.append(job)
        await job
        report = clip(finder.turns[-1].reply.content, REPORT_CHARS) if finder.turns else ""
        return Result(f"{report}\n{self.table.summary()}".strip())

    async def _fill_cells(self, tool: FillCells) -> Result:
        if self._finders:
            await asyncio.wait(self._finders)  # those sent earlier in this turn may still add rows
        columns = [known_column(self.table, name) for name in tool.columns] or self.table.columns
        rows = [self._known_row(row) for row in tool.rows] or self.table.rows()
        taken = {
            (agent.assignment.row, column)
            for agent in self.agents
            if agent.stop is None
            for column in agent.assignment.columns
        }
        gaps = {
            row: tuple(name for name in self.table.pending(row) if name in columns and (row, name) not in taken)
            for row in rows
        }
        jobs = [Assignment(self._turn, tool.hint, row, pending) for row, pending in gaps.items() if pending]
        fillers = [self._enlist(Role.FILLER, job) for job in jobs[: self._subagents_left()]]
        await together(map(self._work, fillers))
        shortage = " No sub-agents are left." if len(fillers) < len(jobs) else ""
        return Result(self.table.summary() + shortage)

    def _read_table(self, start: int) -> Result:
        rows = self.table.snapshot().rows
        lines, room = [" | ".join(self.table.columns)], self._config.page_chars
        for number, row in enumerate(rows[start - 1 :], start=start):
            if room <= 0:
                lines.append(f"(continues at row {number} of {len(rows)})")
                break
            lines.append(" | ".join("?" if cell is None else cell for cell in row))
            room -= len(lines[-1])
        return Result("\n".join(lines))

    def _known_row(self, row: str | list[str]) -> Key:
        cells = self.table.cells((row,) if isinstance(row, str) else tuple(row))
        if cells is None:
            raise ToolError(f"there is no row {row}")
        return tuple(cells[column] for column in self.table.key)

    def _enlist(self, role: Role, assignment: Assignment) -> Agent:
        prompt = subagent_prompt(self._question, self.table.key, assignment)
        self.agents.append(Agent(len(self.agents), role, prompt, assignment))
        return self.agents[-1]

    async def _work(self, agent: Agent) -> None:
        desk, config = SubagentDesk(agent, self.table, self._corpus, self._config), self._config
        async with self._places:
            agent.stop = await run_agent(
                agent, self._team.subagent, desk, config.subagent_turns, config.calls_per_turn, self._seed
            )

    def _subagents_left(self) -> int:
        return self._config.subagents - (len(self.agents) - 1)

    @property
    def _turn(self) -> int:
        return len(self.agents[0].turns) - 1
