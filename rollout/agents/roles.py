"""Who plays in each system, what each role is told, and the tools that it may call."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pydantic import ValidationError

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import describe, suggest
from rowcall.models.calls import Call, ToolSchema
from rowcall.rollout.agents import tools
from rowcall.rollout.agents.tools import Tool, ToolError
from rowcall.rollout.episode import Agent, Role, Trait

Tools = tuple[type[Tool], ...]
_SYSTEM_TRAITS = {
    "table-as-search": (Trait.SCHEMA, Trait.STRICT),
    "web2bigtable": (Trait.SCHEMA,),
    "lean": (),
    "react": (Trait.TABLES,),
    "multi-react": (Trait.TABLES,),
}
_PLAIN: dict[Role, Tools] = {
    Role.PLANNER: (tools.CreateTable, tools.FindRows, tools.FillCells, tools.ReadTable),
    Role.FINDER: (tools.Search, tools.Visit, tools.AddRows),
    Role.FILLER: (tools.Search, tools.Visit, tools.WriteCells),
    Role.SOLVER: (tools.Search, tools.Visit, tools.Answer),
    Role.DELEGATOR: (tools.Delegate, tools.Answer),
    Role.HELPER: (tools.Search, tools.Visit),
    Role.AUTHOR: (),
}
_FULL_PLANNER: Tools = (
    *(tools.CreateTableWithConstraints, tools.FindRowsBy, tools.ReadRowsWhere),
    *(tools.CountRows, tools.UpdateCell, tools.RejectRows, tools.Answer),
)
_ADDED: dict[Trait, Tools] = {
    Trait.BOARD: (tools.Post, tools.ReadBoard),
    Trait.SKILLS: (tools.ReadSkill, tools.WriteSkill),
}


@dataclass(frozen=True)
class RoleSpec:
    instructions: str
    tools: dict[str, type[Tool]]

    @cached_property
    def schemas(self) -> list[ToolSchema]:
        return [tool.tool_schema() for tool in self.tools.values()]

    def parse(self, call: Call) -> Tool:
        if call.error:
            raise ToolError(call.error)
        if call.name not in self.tools:
            raise ToolError(f"there is no tool {call.name}. {suggest(call.name, self.tools)}")
        try:
            return self.tools[call.name].model_validate_json(call.arguments)
        except ValidationError as error:
            raise ToolError(f"{call.name}: {describe(error)}") from None


def roles_of(agents: AgentsConfig, deep: bool = False) -> tuple[Role, ...]:
    """The lead comes first. Only the lean system, whose planner cannot answer, needs to be told that a task is deep."""
    if agents.system == "react" or (agents.system == "lean" and deep):
        return (Role.SOLVER,)
    return (Role.DELEGATOR, Role.HELPER) if agents.system == "multi-react" else (Role.PLANNER, Role.FINDER, Role.FILLER)


def traits_of(agents: AgentsConfig) -> tuple[Trait, ...]:
    return (
        *_SYSTEM_TRAITS[agents.system],
        *[Trait.BOARD] * agents.has("board"),
        *[Trait.SKILLS] * agents.has("skills"),
    )


def spec_of(agent: Agent) -> RoleSpec:
    return spec_for(agent.role, agent.traits)


@cache
def spec_for(role: Role, traits: tuple[Trait, ...] = ()) -> RoleSpec:
    prompts, chosen = [f"{role}-schema" if Trait.SCHEMA in traits else role], list(_PLAIN[role])
    if Trait.SCHEMA in traits and role is Role.PLANNER:
        chosen += _FULL_PLANNER
    if tools.Visit in chosen and {Trait.SCHEMA, Trait.TABLES} & set(traits):
        chosen.append(tools.VisitFor)
    for trait in traits:
        chosen += _ADDED.get(trait, ())
        prompts += [trait] if trait in _ADDED or (trait is Trait.TABLES and role.leads) else []
    texts = ((Path(__file__).parent / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip() for name in prompts)
    return RoleSpec("\n".join(texts), {tool.name(): tool for tool in chosen})
