"""One episode's agents, and the table that they share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import count

from rowcall.configs.agents import Budget
from rowcall.rewards.write_log import TableLog
from rowcall.rollout.agents.briefs import subagent_prompt
from rowcall.rollout.agents.budgets import Budgets
from rowcall.rollout.agents.loop import Policy, RoleEnvironment, Rules, run_agent
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.roles import instructed, spec_for, traits_of
from rowcall.rollout.agents.shared_tools import SharedTools
from rowcall.rollout.agents.subagent import SubagentEnvironment
from rowcall.rollout.episode import Agent, Assignment, Episode, Move, Replaced, Role, Stop, tool_name

Guide = Callable[[Agent, TableLog], Awaitable[Move | None]]
"""Says whether an agent must search or stop next. None leaves it free."""


@dataclass(frozen=True, slots=True)
class Policies:
    planner: Policy
    subagent: Policy
    guide: Guide | None = None

    def for_role(self, role: Role) -> Policy:
        return self.planner if role.leads else self.subagent


def new_agent(
    id: int, role: Role, prompt: str, retrieval: RetrievalTools, assignment: Assignment | None = None
) -> Agent:
    briefing = retrieval.skills.for_role(role).router() if retrieval.skills else ""
    agent = Agent(id, role, prompt, assignment or Assignment(), traits=traits_of(retrieval.limits), briefing=briefing)
    agent = instructed(agent, retrieval.limits)
    if (brief := retrieval.briefs.get(role)) is None:
        return agent
    spec = spec_for(role, agent.traits)
    reworded = (schema for schema in brief.tools if tool_name(schema) in spec.shipped and schema not in spec.schemas)
    return replace(agent, instructions=brief.instructions, tools=(*reworded, *agent.tools))


class Dispatcher:
    """Carries an episode on from where its record ends. It is never given the task, so gold cannot reach an agent."""

    def __init__(self, episode: Episode, policies: Policies, retrieval: RetrievalTools, seed: int) -> None:
        self.agents, self.table, self.retrieval, self.limits = (
            episode.agents,
            episode.log(),
            retrieval,
            retrieval.limits,
        )
        self.replaced, self.budgets = episode.replaced, Budgets(self.limits, lambda: self.table.size)
        self.shared_tools = SharedTools(self.agents, retrieval, self.budgets)
        self._policies, self._seed = policies, seed
        self._clock = count(max((turn.replied for turn in episode.turns()), default=0) + 1)
        self._places = asyncio.Semaphore(retrieval.limits.parallel)

    def new_subagent(self, role: Role, assignment: Assignment) -> Agent:
        notes = self.shared_tools.notes()
        prompt = subagent_prompt(self.agents[0].prompt, self.table, assignment, notes, self.limits.batched)
        self.agents.append(new_agent(len(self.agents), role, prompt, self.retrieval, assignment))
        return self.agents[-1]

    def subagents_left(self) -> int:
        return self.budgets.of("subagents") - (len(self.agents) - 1)

    def grant_subagents(self, wanted: int) -> int:
        if wanted > (left := max(0, self.subagents_left())):
            self.budgets.hit.add("subagents")
        return min(wanted, left)

    @property
    def table_since(self) -> int:
        """The planner's turn from which the table in use counts."""
        return self.replaced[-1].turn if self.replaced else 0

    def workers(self) -> list[Agent]:
        """The sub-agents that were sent to the table in use."""
        return [agent for agent in self.agents[1:] if agent.assignment.turn >= self.table_since]

    def set_table(self, table: TableLog, turn: int) -> None:
        if (old := self.table).writes:
            self.replaced += (Replaced(turn, old.key, old.columns, old.constraints, tuple(old.writes)),)
        self.table = table

    async def send(self, subagent: Agent) -> Agent:
        """If it fails, its task goes to a new sub-agent. Returns the last one that had it."""
        attempts = self.limits.attempts or (3 if self.limits.system == "web2bigtable" else 1)
        for attempt in count(1):
            environment = SubagentEnvironment(subagent, self.table, self.shared_tools, self.limits)
            async with self._places:
                await self.run(subagent, environment, environment.free_turns)
            gave_out = subagent.stop in (Stop.TURNS, Stop.CONTEXT) and not environment.has_written
            if not gave_out or attempt == attempts or not self.grant_subagents(1):
                break
            subagent = self.new_subagent(subagent.role, subagent.assignment)
        return subagent

    async def run(self, agent: Agent, environment: RoleEnvironment, free_turns: Callable[[], int] = int) -> None:
        budget: Budget = "planner_turns" if agent.role.leads else "subagent_turns"
        calls = self.limits.calls_per_turn
        rules = Rules(lambda: self.budgets.of(budget) + free_turns(), calls, self._seed, self._clock, self._guide)
        agent.stop = await run_agent(agent, self._policies.for_role(agent.role), environment, rules)
        if agent.stop is Stop.TURNS:
            self.budgets.hit.add(budget)

    async def _guide(self, agent: Agent) -> Move | None:
        return await self._policies.guide(agent, self.table) if self._policies.guide else None
