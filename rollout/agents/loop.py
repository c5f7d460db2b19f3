"""The one loop that runs every agent."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from rowcall.models.calls import Call
from rowcall.rollout.agents.cut_off import whole_rows
from rowcall.rollout.agents.recap import recap
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.agents.tools import Tool, ToolError
from rowcall.rollout.concurrency import together
from rowcall.rollout.episode import Agent, Move, Result, Stop, Trait, Turn


class ContextFullError(Exception):
    """The conversation has no room for another reply."""


class Policy(Protocol):
    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        """The agent's next turn, which must call `tool` if one is named.

        To make room for it, the last turn's results may be cut short in place.
        """


class RoleEnvironment(Protocol):
    """The part of the world that one agent acts on."""

    async def use(self, tool: Tool) -> Result: ...

    def finished(self) -> bool:
        """Whether the job is plainly done, which saves the turn that would only say so."""

    def tool_for(self, move: Move) -> type[Tool] | None:
        """The call that makes a move. None if stopping takes no call."""

    async def objection(self) -> str | None:
        """Why the agent may not stop yet, now that it wants to."""


@dataclass(frozen=True, slots=True)
class Rules:
    max_turns: Callable[[], int]
    """It may grow as the table does."""
    max_calls: int
    seed: int
    clock: Iterator[int]
    """Shared by the episode's agents, to put their turns in order."""
    guide: Callable[[Agent], Awaitable[Move | None]]
    """The move that an agent must make next, or None to leave it free."""


async def run_agent(agent: Agent, policy: Policy, environment: RoleEnvironment, rules: Rules) -> Stop:
    """Take the agent's turns, from wherever its record ends."""
    while (number := len(agent.turns)) < rules.max_turns():
        began, move = next(rules.clock), await rules.guide(agent)
        tool = move and environment.tool_for(move)
        if move and not tool:
            return Stop.TOLD
        try:
            turn = await _act(agent, policy, hash((rules.seed, agent.id, number)) % 2**63, tool.name() if tool else "")
        except ContextFullError:
            return Stop.CONTEXT
        turn.began, turn.replied, turn.forced = began, next(rules.clock), move is not None
        agent.turns.append(turn)
        turn.results = await _respond(agent, turn, environment, 1 if move is Move.STOP else rules.max_calls)
        if move is Move.STOP:
            return Stop.TOLD
        if not turn.results and number + 1 < rules.max_turns() and (objection := await environment.objection()):
            turn.results = [Result(objection)]
        elif not turn.results or environment.finished():
            return Stop.DONE
    return Stop.TURNS


async def _act(agent: Agent, policy: Policy, seed: int, tool: str) -> Turn:
    """When the context is full, a recap takes the place of the turns so far."""
    try:
        return await policy.act(agent.latest(), seed, tool)
    except ContextFullError:
        if not agent.latest().turns:
            raise
    agent.recaps.append(recap(agent))
    return await policy.act(agent.latest(), seed, tool)


async def _respond(agent: Agent, turn: Turn, environment: RoleEnvironment, max_calls: int) -> list[Result]:
    """Nothing comes back for a reply that ends the agent's work."""
    if calls := turn.reply.calls:
        results = await together(_answer(agent, environment, call) for call in calls[:max_calls])
        return results + [_error(f"only {max_calls} calls run in one turn") for _ in calls[max_calls:]]
    if turn.cut_off:
        return [_error("your reply was cut off. Be brief")]
    if "<tool_call>" in turn.reply.thinking:
        return [_error("a call inside thinking is not run. Make it after you have thought")]
    return []


async def _answer(agent: Agent, environment: RoleEnvironment, call: Call) -> Result:
    try:
        if call.error and Trait.BATCH in agent.traits and (kept := whole_rows(call)):
            result = await environment.use(spec_of(agent).parse(kept.call))
            return _error(f"the call broke off. Its rows up to {kept.last} count. {result.text}")
        return await environment.use(spec_of(agent).parse(call))
    except ToolError as error:
        return _error(str(error))


def _error(message: str) -> Result:
    return Result(f"Error: {message}", error=True)
