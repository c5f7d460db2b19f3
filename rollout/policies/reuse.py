"""A frozen policy's turn is sampled once for a group, and given to each sibling that reaches the very same state."""

import asyncio
from collections import Counter
from dataclasses import replace

from rowcall.rollout.agents.loop import Policy
from rowcall.rollout.episode import Agent, Result, Role, Turn

GroupTurns = dict[object, asyncio.Task[tuple[Turn, list[Result]]]]


class Reusing:
    """One episode's view of its group's turns.

    The frozen policy is part of the environment, so siblings then share that noise. Each episode is still drawn from
    the same distribution, and is charged the turn's tokens in full.
    """

    def __init__(self, frozen: Policy, group: GroupTurns, but: Role | None = None) -> None:
        """`but` is a role that is being trained, whose turns are always new."""
        self._frozen, self._group, self._but = frozen, group, but
        self._asked = Counter[object]()

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        if agent.role is self._but:
            return await self._frozen.act(agent, seed, tool)
        said = tuple((turn.reply, *turn.sampled_ids, *(result.text for result in turn.results)) for turn in agent.turns)
        state = agent.role, agent.opening, said, tool
        self._asked[state] += 1  # a task that is sent out again gets a new sample
        key = state, self._asked[state]
        if not (reused := key in self._group):
            self._group[key] = asyncio.create_task(self._sample(agent, seed, tool))
        turn, read = await asyncio.shield(self._group[key])
        if agent.turns:
            agent.turns[-1].results = list(read)
        return replace(turn, results=[], reused=reused)

    async def _sample(self, agent: Agent, seed: int, tool: str) -> tuple[Turn, list[Result]]:
        """With the last results as the policy read them, since it may have cut them short."""
        turn = await self._frozen.act(agent, seed, tool)
        return turn, list(agent.turns[-1].results) if agent.turns else []
