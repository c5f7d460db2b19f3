"""One episode's agents, and the table that they share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count

from rowcall.rollout.agents.loop import Desk, Policy, Rules, run_agent
from rowcall.rollout.agents.reader import Reader
from rowcall.rollout.agents.subagent import SubagentDesk, subagent_prompt
from rowcall.rollout.episode import Agent, Assignment, Episode, Move, Role
from rowcall.rollout.table import TableLog

Guide = Callable[[Agent, TableLog], Awaitable[Move | None]]
"""Says whether an agent must search or stop next. None leaves it free."""


@dataclass(frozen=True, slots=True)
class Team:
    planner: Policy
    subagent: Policy
    guide: Guide | None = None

    def player(self, role: Role) -> Policy:
        return self.planner if role.leads else self.subagent


class Crew:
    """Carries an episode on from where its record ends. It is never given the task, so gold cannot reach an agent."""

    def __init__(self, episode: Episode, team: Team, reader: Reader, seed: int) -> None:
        self.agents, self.table, self.reader = episode.agents, episode.log(), reader
        self._team, self._seed = team, seed
        self._clock = count(max((turn.replied for turn in episode.turns()), default=0) + 1)
        self._places = asyncio.Semaphore(reader.limits.parallel)

    def enlist(self, role: Role, assignment: Assignment) -> Agent:
        prompt = subagent_prompt(self.agents[0].prompt, self.table.key, assignment)
        self.agents.append(Agent(len(self.agents), role, prompt, assignment))
        return self.agents[-1]

    def subagents_left(self) -> int:
        return self.reader.limits.subagents - (len(self.agents) - 1)

    async def send(self, subagent: Agent) -> None:
        async with self._places:
            await self.run(subagent, SubagentDesk(subagent, self.table, self.reader))

    async def run(self, agent: Agent, desk: Desk) -> None:
        limits = self.reader.limits
        turns = limits.planner_turns if agent.role.leads else limits.subagent_turns
        rules = Rules(turns, limits.calls_per_turn, self._seed, self._clock, self._guide)
        agent.stop = await run_agent(agent, self._team.player(agent.role), desk, rules)

    async def _guide(self, agent: Agent) -> Move | None:
        return await self._team.guide(agent, self.table) if self._team.guide else None
