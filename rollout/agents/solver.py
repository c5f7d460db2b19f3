"""The agent of a deep task: it searches alone, and gives one short answer."""

from dataclasses import dataclass

from rowcall.rollout.agents.reader import Reader
from rowcall.rollout.agents.tools import Answer, Search, Tool, Visit
from rowcall.rollout.episode import Move, Result


@dataclass(slots=True)
class SolverDesk:
    reader: Reader
    answer: str | None = None

    async def use(self, tool: Tool) -> Result:
        match tool:
            case Search() | Visit():
                return self.reader.use(tool)
            case Answer():
                self.answer = tool.answer
                return Result("Answered.")
        raise AssertionError(f"{tool.name()} is not the solver's tool")

    def finished(self) -> bool:
        return self.answer is not None

    def tool_for(self, move: Move) -> type[Tool]:
        return Search if move is Move.SEARCH else Answer
