"""Who plays in each system, what each role is told, and the tools that it may call."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from rowcall.configs.agents import AgentsConfig, PromptName, read_prompts
from rowcall.configs.errors import describe, suggest
from rowcall.models.calls import Call, ToolSchema
from rowcall.rollout.agents import tools
from rowcall.rollout.agents.tools import Tool, ToolError
from rowcall.rollout.episode import Agent, Role, Trait, tool_name

Tools = tuple[type[Tool], ...]
_SHIPPED_PROMPTS = read_prompts(Path(__file__).parent / "prompts")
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
_IN_BATCHES: dict[Role, Tools] = {
    Role.PLANNER: (tools.FillBatches, tools.Search, tools.Visit),
    Role.FINDER: (tools.SearchMany, tools.AddRowArrays),
    Role.FILLER: (tools.SearchMany, tools.WriteRowArrays),
}
_ADDED: dict[Trait, Tools] = {
    Trait.BOARD: (tools.Post, tools.ReadBoard),
    Trait.SKILLS: (tools.ReadSkill, tools.WriteSkill),
}


@dataclass(frozen=True)
class RoleSpec:
    instructions: str
    schemas: list[ToolSchema]
    shipped: dict[str, type[Tool]]

    def parse(self, call: Call) -> Tool:
        if call.error:
            raise ToolError(call.error)
        if call.name not in self.shipped:
            if call.name not in (offered := list(map(tool_name, self.schemas))):
                raise ToolError(f"there is no tool {call.name}. {suggest(call.name, offered)}")
            return tools.CustomCall(tool=call.name, arguments=call.arguments)
        try:
            return self.shipped[call.name].model_validate_json(call.arguments)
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
        *[Trait.BATCH] * agents.batched,
        *[Trait.BOARD] * agents.has("board"),
        *[Trait.SKILLS] * agents.has("skills"),
    )


def spec_of(agent: Agent) -> RoleSpec:
    """An agent's record says all that it was told, so reading an episode needs no config and no user's code."""
    spec = spec_for(agent.role, agent.traits)
    if agent.instructions is None and not agent.tools:
        return spec
    schemas = {tool_name(schema): schema for schema in (*spec.schemas, *agent.tools)}
    instructions = spec.instructions if agent.instructions is None else agent.instructions
    return RoleSpec(instructions, list(schemas.values()), spec.shipped)


@cache
def spec_for(role: Role, traits: tuple[Trait, ...] = ()) -> RoleSpec:
    """The role as it is shipped."""
    chosen = list(_PLAIN[role])
    if Trait.SCHEMA in traits and role is Role.PLANNER:
        chosen += [*_FULL_PLANNER, *[tools.ReplaceableTable] * (Trait.BATCH in traits)]
    if Trait.BATCH in traits:
        chosen += _IN_BATCHES.get(role, ())
    if tools.Visit in chosen and {Trait.SCHEMA, Trait.TABLES} & set(traits):
        chosen.append(tools.VisitFor)
    for trait in traits:
        chosen += _ADDED.get(trait, ())
    named = {tool.name(): tool for tool in chosen}
    return RoleSpec(_instructions(role, traits, {}), [tool.tool_schema() for tool in named.values()], named)


def instructed(agent: Agent, agents: AgentsConfig) -> Agent:
    """The agent with the config's prompts and tools."""
    instructions = _instructions(agent.role, agent.traits, agents.prompts)
    schemas = (own for role, own in (agents.tool_schemas or {}).items() if role == agent.role)
    shipped = instructions == spec_for(agent.role, agent.traits).instructions
    return replace(agent, instructions=None if shipped else instructions, tools=next(schemas, ()))


def all_prompts(replaced: Mapping[PromptName, str]) -> dict[str, str]:
    """A prompt is replaced in all its forms, such as `-schema` and `-batch`, unless one is given a text of its own."""
    plainest_first = sorted(replaced, key=len)
    stand_ins = {form: replaced[name] for name in plainest_first for form in _SHIPPED_PROMPTS if form.startswith(name)}
    return _SHIPPED_PROMPTS | stand_ins


def _instructions(role: Role, traits: tuple[Trait, ...], replaced: Mapping[PromptName, str]) -> str:
    added = (trait for trait in traits if trait in _ADDED or (trait is Trait.TABLES and role.leads))
    prompts, own = all_prompts(replaced), f"{role}-schema" if Trait.SCHEMA in traits else role
    own = f"{own}-batch" if Trait.BATCH in traits and f"{own}-batch" in prompts else own
    return "\n".join(prompts[name] for name in (own, *added))
