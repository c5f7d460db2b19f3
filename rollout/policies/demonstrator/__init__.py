"""A scripted player for every system, for a cold start.

It knows the gold, but works through the real tools and gives a value only after a page has shown it.
"""

from dataclasses import dataclass, field

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.model import ModelConfig
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Role, Trait, Turn
from rowcall.rollout.policies.demonstrator import batches, react, table
from rowcall.rollout.policies.demonstrator.gold_lookup import GoldLookup

_SCRIPTS = {
    Role.PLANNER: table.plan,
    Role.FINDER: table.find,
    Role.FILLER: table.fill,
    Role.SOLVER: react.solve,
    Role.DELEGATOR: react.delegate,
    Role.HELPER: react.help_out,
}
_IN_BATCHES = _SCRIPTS | {Role.FINDER: batches.find, Role.FILLER: batches.fill}


@dataclass
class Demonstrator:
    task: Task
    limits: AgentsConfig = field(default_factory=AgentsConfig)
    student: ModelConfig = field(default_factory=lambda: ModelConfig(name="any"))
    """The model that is to learn from it. Rows are written in replies that fit, and a batch is kept in its context."""

    def __post_init__(self) -> None:
        self._lookup = GoldLookup(self.task, self.limits, self.student)

    @classmethod
    def policies(cls, task: Task, limits: AgentsConfig | None = None, student: ModelConfig | None = None) -> Policies:
        player = cls(task, limits or AgentsConfig(), *filter(None, [student]))
        return Policies(player, player)

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        scripts = _IN_BATCHES if Trait.BATCH in agent.traits else _SCRIPTS
        return Turn(scripts[agent.role](self._lookup, agent), "demonstrator")
