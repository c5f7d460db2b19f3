"""A scripted player for every system, for a cold start.

It knows the gold, but works through the real tools and gives a value only after a page has shown it.
"""

from dataclasses import dataclass, field

from rowcall.configs.agents import AgentsConfig
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Role, Turn
from rowcall.rollout.policies.demonstrator import react, table
from rowcall.rollout.policies.demonstrator.gold_lookup import GoldLookup

_SCRIPTS = {
    Role.PLANNER: table.plan,
    Role.FINDER: table.find,
    Role.FILLER: table.fill,
    Role.SOLVER: react.solve,
    Role.DELEGATOR: react.delegate,
    Role.HELPER: react.help_out,
}


@dataclass
class Demonstrator:
    task: Task
    limits: AgentsConfig = field(default_factory=AgentsConfig)

    def __post_init__(self) -> None:
        self._lookup = GoldLookup(self.task, self.limits)

    @classmethod
    def policies(cls, task: Task, limits: AgentsConfig | None = None) -> Policies:
        player = cls(task, limits or AgentsConfig())
        return Policies(player, player)

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        return Turn(_SCRIPTS[agent.role](self._lookup, agent), "demonstrator")
