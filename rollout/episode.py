"""The record of one attempt at a task. Training, SFT data and evaluation all read this one format."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal

from rowcall.configs.agents import Budget
from rowcall.configs.section import Roles
from rowcall.models.calls import Call, Reply, ToolSchema
from rowcall.rewards.scorer.markdown import table_in
from rowcall.rewards.scorer.score import Score
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.write_log import Key, TableLog, Write


def tool_name(schema: ToolSchema) -> str:
    return str(schema["function"]["name"])


class Role(StrEnum):
    PLANNER = "planner"
    FINDER = "finder"
    FILLER = "filler"
    SOLVER = "solver"
    DELEGATOR = "delegator"
    HELPER = "helper"
    AUTHOR = "author"
    """Writes skills between episodes."""

    @property
    def leads(self) -> bool:
        """Whether the role is given the question. The planner's model plays those that are."""
        return self in (Role.PLANNER, Role.SOLVER, Role.DELEGATOR)

    def among(self, roles: Roles) -> bool:
        return roles in ("both", "planner" if self.leads else "subagent")


class Trait(StrEnum):
    """What a system adds to a role's plainest prompt and tools."""

    SCHEMA = "schema"
    """Constraints, strategies, the tools that filter and correct the table, and a direct answer."""
    STRICT = "strict"
    """Table-as-Search's rules on when an agent may stop."""
    TABLES = "tables"
    """It types its table out, for want of a shared one."""
    BATCH = "batch"
    """Fillers take several rows, rows are arrays, and the planner may search, replace the table and correct a key."""
    BOARD = "board"
    SKILLS = "skills"


class Move(StrEnum):
    SEARCH = "search"
    STOP = "stop"


class Stop(StrEnum):
    DONE = "done"
    TURNS = "turns"
    CONTEXT = "context"
    OUTAGE = "outage"
    TIME = "time"
    TOLD = "told"
    """A gate or a THINK fork stopped it."""
    FROZEN = "frozen"
    """It was running when another agent was forked."""


@dataclass(frozen=True, slots=True)
class Result:
    """What a tool call, or a mistake, got back."""

    text: str
    pages: tuple[str, ...] = ()
    error: bool = False
    scores: tuple[float, ...] = ()
    """The retriever's, for a search."""


@dataclass(frozen=True, slots=True)
class Training:
    """What a GRPO step made of a turn."""

    advantage: float
    weight: float
    copies: int
    """How many of its group, itself included, had the very same tokens. They are trained on as one sample."""
    forwarded: float | None
    """That sample's advantage, which is the sum of theirs by weight. None if the trainer was not given it."""


@dataclass(slots=True)
class Turn:
    reply: Reply
    policy: str
    """The model or adapter version that replied."""
    tokens: int = 0
    """What the turn added to the conversation, read and written."""
    prompt_ids: list[int] = field(default_factory=list)
    """Only the ids that follow the previous turn's. Empty, like the next two, for a player without tokens."""
    sampled_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    cut_off: bool = False
    results: list[Result] = field(default_factory=list)
    forced: bool = False
    """Its call was chosen for it, so it is never trained on."""
    reused: bool = False
    """A sibling episode sampled it, from the same frozen player in the same state."""
    began: int = 0
    replied: int = 0
    """With `began`, its place among all the episode's turns."""
    training: Training | None = None
    """None unless it was in a group of a GRPO step."""

    @property
    def valid(self) -> bool:
        return not any(result.error for result in self.results)

    @property
    def searches(self) -> int:
        return sum(_queries(call) for call in self.reply.calls if call.name == "search" and not call.error)


def _queries(search: Call) -> int:
    query = json.loads(search.arguments).get("query") if "[" in search.arguments else None
    return len(query) if isinstance(query, list) else 1


@dataclass(frozen=True, slots=True)
class Gap:
    """The cells of one row that a filler is sent for."""

    row: Key
    columns: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Assignment:
    """What the planner asked of a sub-agent, and in which of its turns."""

    turn: int = 0
    task: str = ""
    row: Key = ()
    columns: tuple[str, ...] = ()
    strategy: str = ""
    batch: tuple[Gap, ...] = field(default=(), repr=False)
    """In place of `row`, for a filler that takes several. `columns` is then all that any of them lacks."""

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return (Gap(self.row, self.columns),) if self.row else self.batch

    @property
    def cells(self) -> int:
        return sum(len(gap.columns) for gap in self.gaps)

    @property
    def rows_named(self) -> str:
        return "; ".join(" | ".join(gap.row) for gap in self.gaps)


@dataclass(frozen=True, slots=True)
class Recap:
    """From this turn on, the agent read this text in place of its earlier turns."""

    turn: int
    text: str


@dataclass(slots=True)
class Agent:
    id: int
    role: Role
    prompt: str
    assignment: Assignment = field(default_factory=Assignment)
    turns: list[Turn] = field(default_factory=list)
    stop: Stop | None = None
    credit: float | None = None
    """The final Item-F1 less that without this sub-agent's writes, where training has asked for it."""
    advantage: float | None = None
    """Against the group's other episodes. A forked turn has an advantage of its own."""
    gate_tokens: int = 0
    """What a gate spent on deciding for it."""
    traits: tuple[Trait, ...] = ()
    briefing: str = ""
    """What it read before its prompt: the skills on offer."""
    recaps: list[Recap] = field(default_factory=list)
    instructions: str | None = None
    """Its system prompt, where that is not the shipped one."""
    tools: tuple[ToolSchema, ...] = ()
    """The schemas that it was shown beside the shipped ones, or in their place."""

    @property
    def opening(self) -> str:
        return f"{self.briefing}\n\n{self.prompt}" if self.briefing else self.prompt

    def conversations(self) -> Iterator[tuple[int, "Agent"]]:
        """Each recap starts a new sequence of tokens. These are those, with their first turns' numbers."""
        starts = [Recap(0, ""), *self.recaps]
        for recap, end in zip(starts, [*(recap.turn for recap in self.recaps), None], strict=True):
            prompt = f"{self.prompt}\n\n{recap.text}" if recap.text else self.prompt
            yield recap.turn, replace(self, prompt=prompt, turns=self.turns[recap.turn : end], recaps=[])

    def latest(self) -> "Agent":
        """The conversation that the next turn continues."""
        return [*self.conversations()][-1][1] if self.recaps else self

    @property
    def tokens(self) -> int:
        return sum(turn.tokens for turn in self.turns) + self.gate_tokens

    def move(self, turn: Turn) -> Move:
        """The planner searches by using any tool but `answer`, and the others by reading or delegating."""
        names = {call.name for call in turn.reply.calls}
        reading = {"search", "visit", "delegate", *map(tool_name, self.tools)}
        reads = names - {"answer"} if self.role is Role.PLANNER else names & reading
        return Move.SEARCH if reads else Move.STOP

    def chooses(self, turn: int) -> bool:
        """Whether a turn is a choice between searching and stopping: the first, or one that follows a search."""
        return turn == 0 or self.move(self.turns[turn - 1]) is Move.SEARCH

    def ids(self) -> list[int]:
        """One conversation, exactly as the engine read and sampled it."""
        ids = []
        for turn in self.turns:
            ids += turn.prompt_ids
            ids += turn.sampled_ids
        return ids


@dataclass(frozen=True, slots=True)
class Replaced:
    """A table as it was when the planner replaced it, in the turn with this number."""

    turn: int
    key: tuple[str, ...]
    columns: tuple[str, ...]
    constraints: tuple[str, ...]
    writes: tuple[Write, ...]


@dataclass(slots=True)
class Episode:
    task_id: str
    trial: int
    agents: list[Agent]
    """The planner, and then its sub-agents in the order they were sent. A deep task has only its solver."""
    key: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    writes: list[Write] = field(default_factory=list)
    answer: str = ""
    """A solver's answer, or the planner's last words."""
    score: Score | None = None
    """None after an outage."""
    outage: str = ""
    seconds: float = 0.0
    canary: str = ""
    """Its task's."""
    constraints: tuple[str, ...] = ()
    declined: bool = False
    """Its outage was a provider's refusal of this one conversation, which is no sign that the service is down."""
    gold: str = ""
    """A fingerprint of what it was scored against, where that is known."""
    replaced: tuple[Replaced, ...] = ()
    budgets_hit: tuple[Budget, ...] = ()
    """The settings of `agents` that refused a call or stopped an agent."""
    version: Literal[1] = 1

    def log(self) -> TableLog:
        return TableLog(self.key, self.columns, self.writes, self.constraints)

    def on_table_of(self, turn: int) -> "Episode":
        """With the table that the planner had at the end of a turn, as far as that one was ever filled."""
        earlier = tuple(table for table in self.replaced if table.turn <= turn)
        if len(earlier) == len(self.replaced):
            return self
        own = self.replaced[len(earlier)]
        return replace(
            self, key=own.key, columns=own.columns, constraints=own.constraints, writes=[*own.writes], replaced=earlier
        )

    def table(self) -> Table:
        """What is submitted: the shared table, or else the one that an agent which may answer has typed out."""
        types_it = not self.columns and {Trait.TABLES, Trait.SCHEMA} & set(self.agents[0].traits)
        return table_in(self.answer, last=True) if types_it else self.log().snapshot()

    def turns(self) -> Iterator[Turn]:
        return (turn for agent in self.agents for turn in agent.turns)

    @property
    def tokens(self) -> int:
        return sum(agent.tokens for agent in self.agents)

    @property
    def sampled_tokens(self) -> int:
        return sum(len(turn.sampled_ids) for turn in self.turns() if not turn.reused)

    @property
    def searches(self) -> int:
        return sum(turn.searches for turn in self.turns())
