"""The one loop that runs every agent."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, Protocol, TypeVar

from rowcall.models.calls import Call
from rowcall.rollout.agents.tools import KITS, Tool, ToolError
from rowcall.rollout.episode import Agent, Result, Stop, Turn

T = TypeVar("T")


class ContextFullError(Exception):
    """The conversation has no room for another reply."""


class Policy(Protocol):
    async def act(self, agent: Agent, seed: int) -> Turn:
        """The agent's next turn. To make room for it, the last turn's results may be cut short in place."""


class Desk(Protocol):
    """The part of the world that one agent acts on."""

    async def use(self, tool: Tool) -> Result: ...

    def finished(self) -> bool:
        """Whether the job is plainly done, which saves the turn that would only say so."""


async def run_agent(agent: Agent, policy: Policy, desk: Desk, max_turns: int, max_calls: int, seed: int) -> Stop:
    for number in range(max_turns):
        try:
            turn = await policy.act(agent, hash((seed, agent.id, number)) % 2**63)
        except ContextFullError:
            return Stop.CONTEXT
        agent.turns.append(turn)
        if calls := turn.reply.calls:
            turn.results = await together(_answer(agent, desk, call) for call in calls[:max_calls])
            turn.results += [_error(f"only {max_calls} calls run in one turn") for _ in calls[max_calls:]]
        elif turn.cut_off:
            turn.results = [_error("your reply was cut off. Be brief")]
        elif "<tool_call>" in turn.reply.thinking:
            turn.results = [_error("a call inside thinking is not run. Make it after you have thought")]
        else:
            return Stop.DONE
        if desk.finished():
            return Stop.DONE
    return Stop.TURNS


async def together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run jobs side by side, starting them in order. If one fails, the others are stopped first."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def _answer(agent: Agent, desk: Desk, call: Call) -> Result:
    try:
        return await desk.use(KITS[agent.role].parse(call))
    except ToolError as error:
        return _error(str(error))


def _error(message: str) -> Result:
    return Result(f"Error: {message}", error=True)
