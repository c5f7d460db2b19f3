"""A lead with no table: a solver, which searches alone, or a delegator, which sends helpers and reads their reports."""

from dataclasses import dataclass

from rowcall.rollout.agents.dispatcher import Dispatcher
from rowcall.rollout.agents.tools import Answer, Delegate, Search, Tool, ToolError
from rowcall.rollout.episode import Assignment, Move, Result, Role
from rowcall.rollout.search.snippets import clip


@dataclass(slots=True)
class ReactEnvironment:
    dispatcher: Dispatcher
    answer: str | None = None

    async def use(self, tool: Tool) -> Result:
        match tool:
            case Delegate():
                return await self._delegate(tool.task)
            case Answer():
                self.answer = tool.answer
                return Result("Answered.")
        return await self.dispatcher.shared_tools.use(self.dispatcher.agents[0], tool)

    def finished(self) -> bool:
        return self.answer is not None

    def tool_for(self, move: Move) -> type[Tool]:
        if move is Move.STOP:
            return Answer
        return Search if self.dispatcher.agents[0].role is Role.SOLVER else Delegate

    async def objection(self) -> None:
        return None

    async def _delegate(self, task: str) -> Result:
        dispatcher = self.dispatcher
        if not dispatcher.grant_subagents(1):
            raise ToolError("no helpers are left")
        helper = await dispatcher.send(
            dispatcher.new_subagent(Role.HELPER, Assignment(len(dispatcher.agents[0].turns) - 1, task))
        )
        report = helper.turns[-1].reply.content if helper.turns else ""
        return Result(clip(report, dispatcher.limits.page_chars) or "The helper made no report.")
