"""The record of one attempt at a task. Training, SFT data and evaluation all read this one format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from rowcall.configs.schema import Roles
from rowcall.models.calls import Reply
from rowcall.rewards.score import Score
from rowcall.rewards.table import Table
from rowcall.rollout.table import Key, TableLog, Write


class Role(StrEnum):
    PLANNER = "planner"
    FINDER = "finder"
    FILLER = "filler"

    def among(self, roles: Roles) -> bool:
        return roles in ("both", "planner" if self is Role.PLANNER else "subagent")


class Stop(StrEnum):
    DONE = "done"
    TURNS = "turns"
    CONTEXT = "context"
    OUTAGE = "outage"


@dataclass(frozen=True, slots=True)
class Result:
    """What a tool call, or a mistake, got back."""

    text: str
    pages: tuple[str, ...] = ()
    error: bool = False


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

    @property
    def valid(self) -> bool:
        return not any(result.error for result in self.results)


@dataclass(frozen=True, slots=True)
class Assignment:
    """What the planner asked of a sub-agent, and in which of its turns."""

    turn: int = 0
    task: str = ""
    row: Key = ()
    columns: tuple[str, ...] = ()


@dataclass(slots=True)
class Agent:
    id: int
    role: Role
    prompt: str
    assignment: Assignment = field(default_factory=Assignment)
    turns: list[Turn] = field(default_factory=list)
    stop: Stop | None = None

    def ids(self) -> list[int]:
        """The whole conversation, exactly as the engine read and sampled it."""
        ids = []
        for turn in self.turns:
            ids += turn.prompt_ids
            ids += turn.sampled_ids
        return ids


@dataclass(slots=True)
class Episode:
    task_id: str
    trial: int
    agents: list[Agent]
    """The planner, and then its sub-agents in the order they were sent."""
    key: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    writes: list[Write] = field(default_factory=list)
    score: Score | None = None
    """None after an outage."""
    outage: str = ""
    seconds: float = 0.0
    version: Literal[1] = 1

    def table(self) -> Table:
        return TableLog(self.key, self.columns, self.writes).snapshot()

    def turns(self) -> Iterator[Turn]:
        return (turn for agent in self.agents for turn in agent.turns)

    @property
    def tokens(self) -> int:
        return sum(turn.tokens for turn in self.turns())

    @property
    def searches(self) -> int:
        return sum(call.name == "search" and not call.error for turn in self.turns() for call in turn.reply.calls)
