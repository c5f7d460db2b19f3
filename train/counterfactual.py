"""An episode as it would be without one sub-agent: the baseline of a difference reward.

A baseline must not depend on what the sub-agent did. So whatever could have been a reaction to it is taken out too.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import inf

from rowcall.rewards.write_log import Key, TableLog, Write, identity
from rowcall.rollout.agents.batches import first_fillers
from rowcall.rollout.agents.dispatcher import Dispatcher, Policies
from rowcall.rollout.agents.planner import PlannerEnvironment
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.tools import FillCells, ReadBoard, ReadSkill
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode, Role, Stop, Trait

_LISTENING = (ReadBoard.name(), ReadSkill.name())


def has_own_writes(episode: Episode, task: Task) -> bool:
    """Where the lead's own words are scored, no sub-agent's part can be taken out of them."""
    return bool(episode.columns) and not task.answers


@dataclass(frozen=True)
class Counterfactual:
    actual: Episode
    """On the table that the sub-agent was sent to, which the planner may since have replaced."""
    agent: int
    gone: set[int]
    """The sub-agents that are taken out."""
    changed: dict[Key, list[Write]]
    """The rows that lost a write, with the writes that are left to them."""
    unfilled: list[Key]
    """Rows whose fillers would have had other jobs, but for what the sub-agent got in first."""
    tokens: int

    @cached_property
    def episode(self) -> Episode:
        """Those who were taken out are still listed, with no turns."""
        actual, left = self.actual, {id(write) for writes in self.changed.values() for write in writes}
        writes = [write for write in actual.writes if identity(write.row) not in self.changed or id(write) in left]
        others = (_silenced(agent) if agent.id in self.gone else agent for agent in actual.agents[1:])
        return replace(actual, agents=[_lead_until(actual, actual.agents[self.agent]), *others], writes=writes)

    def changed_rows(self) -> TableLog:
        writes = (write for writes in self.changed.values() for write in writes)
        return TableLog(self.actual.key, self.actual.columns, writes, self.actual.constraints)

    async def played_out(self, policies: Policies, retrieval: RetrievalTools, seed: int) -> tuple[Episode, int]:
        """A record of its own, in which those fillers were sent, and the number that the sub-agent has in it."""
        kept = [agent for agent in self.episode.agents if agent.turns or agent.id == self.agent]
        ids = {agent.id: number for number, agent in enumerate(kept)}
        episode = replace(
            self.episode,
            agents=[replace(agent, id=ids[agent.id], turns=list(agent.turns)) for agent in kept],
            writes=[replace(write, agent=ids[write.agent]) for write in self.episode.writes],
            replaced=tuple(replace(table, writes=()) for table in self.episode.replaced),
        )
        if self.unfilled:
            dispatcher = Dispatcher(episode, policies, retrieval, seed)
            rows = [list(row) for row in self.unfilled if dispatcher.table.cells(row)]
            await PlannerEnvironment(dispatcher).use(FillCells(rows=list(rows)))
            episode.writes = dispatcher.table.writes
        return episode, ids[self.agent]


class Counterfactuals:
    def __init__(self, episode: Episode) -> None:
        self._episode, self._tables = episode, dict[int, _OneTable]()

    def without(self, agent: Agent) -> Counterfactual:
        """One whose table was replaced takes along all that came after, since the planner may have reacted to it."""
        then = self._episode.on_table_of(agent.assignment.turn)
        if (number := len(then.replaced)) not in self._tables:
            end = min((table.turn for table in self._episode.replaced[number:]), default=inf)
            agents = [_silenced(own) if own.id and own.assignment.turn >= end else own for own in then.agents]
            self._tables[number] = _OneTable(replace(then, agents=agents), end)
        return self._tables[number].without(agent)


class _OneTable:
    """It is indexed once, so that a counterfactual takes time for the rows that change and not for the rest."""

    def __init__(self, episode: Episode, end: float) -> None:
        self._episode, self._log, self._was_replaced = episode, episode.log(), end < inf
        since = max((table.turn for table in episode.replaced), default=0)
        self._workers = [agent for agent in episode.agents[1:] if since <= agent.assignment.turn < end]
        self._tokens = sum(agent.tokens for agent in episode.agents[1:])
        self._finders, self._first_filler = self._log.finders(), first_fillers(self._workers)
        self._by_row, self._by_agent = defaultdict[Key, list[Write]](list), defaultdict[int, list[Write]](list)
        for write in episode.writes:
            self._by_row[identity(write.row)].append(write)
            self._by_agent[write.agent].append(write)
        self._families = defaultdict[int | None, list[Agent]](list)
        for agent in self._workers:
            self._families[self._family(agent)].append(agent)
        self._listeners = [agent for agent in self._workers if _listens(agent)]
        self._planner_fills = cache(self._planner_fills_from)

    def without(self, agent: Agent) -> Counterfactual:
        """A filler takes along all later work on the rows of its first batch. A finder leaves the rows that others had
        found by then, each with its first filler."""
        episode, sent_in, family = self._episode, agent.assignment.turn, self._family(agent)
        speaks = bool({Trait.BOARD, Trait.SKILLS} & set(agent.traits))
        reaches_all = speaks or agent.role is Role.FINDER
        reached = self._workers if reaches_all else self._families[family]
        later = {other.id for other in reached if other.id > agent.id and _follows(other, agent)}
        gone, unfilled = {agent.id} | later, set[Key]()
        if speaks:  # its words can reach anyone who comes later, or listens
            gone |= {other.id for other in self._listeners if other.assignment.turn >= sent_in}
        elif agent.role is Role.FINDER:
            finders = {own for own in gone if episode.agents[own].role is Role.FINDER}
            unfilled = self._preempted(finders, later, batched=Trait.BATCH in agent.traits)
            if self._was_replaced:  # maybe because of this finder, and before the others' rows had their fillers
                unfilled |= {
                    row for row, own in self._finders.items() if own - finders and row not in self._first_filler
                }
            # A batch is all of one finder's, so its first row speaks for the rest.
            firsts = {own: identity(episode.agents[own].assignment.gaps[0].row) for own in later - finders}
            gone -= {
                filler
                for filler, row in firsts.items()
                if self._first_filler[row] == filler and self._finders[row] - finders and row not in unfilled
            }

        def is_lost(write: Write) -> bool:
            corrects = write.agent == 0 and write.turn > sent_in
            return write.agent in gone or (
                corrects and (reaches_all or self._first_filler.get(identity(write.row)) == family)
            )

        rows = {identity(write.row) for own in (0, *gone) for write in self._by_agent[own] if is_lost(write)}
        changed = {row: [write for write in self._by_row[row] if not is_lost(write)] for row in sorted(rows)}
        tokens = _lead_until(episode, agent).tokens + self._tokens - sum(_spent(episode.agents[own]) for own in gone)
        wanted = sorted(unfilled) if unfilled and self._planner_fills(sent_in) else []
        return Counterfactual(episode, agent.id, gone, changed, wanted, tokens)

    def _family(self, agent: Agent) -> int | None:
        """Fillers that go back to the rows of one batch are known by its first filler."""
        return next((self._first_filler[identity(gap.row)] for gap in agent.assignment.gaps), None)

    def _preempted(self, finders: set[int], later: set[int], batched: bool) -> set[Key]:
        """Rows of others in which these finders were the first to fill a cell, while no filler had been sent.

        With batches, being first to the key counts too, and so do the rows that they would have been batched with.
        """

        def unsent(row: Key) -> bool:
            return row not in self._first_filler or self._first_filler[row] in later

        rows = {
            row
            for write in (write for finder in finders for write in self._by_agent[finder])
            if self._finders[row := identity(write.row)] - finders
            and (batched or write.column not in self._log.key)
            and self._log.writes_to(row, write.column)[0] is write
            and unsent(row)
        }
        owners = {self._owner(row, but=finders) for row in rows} if batched else set()
        theirs = {identity(write.row) for owner in owners for write in self._by_agent[owner]}
        return rows | {row for row in theirs if unsent(row) and self._owner(row, but=finders) in owners}

    def _owner(self, row: Key, but: Collection[int]) -> int:
        writers = (write.agent for write in self._log.writes_to(row, self._log.key[0]))
        return next(own for own in writers if own in self._finders[row] and own not in but)

    def _planner_fills_from(self, turn: int) -> bool:
        calls = (call.name for own in self._episode.agents[0].turns[turn:] for call in own.reply.calls)
        return FillCells.name() in calls or not any(map(self._log.pending, self._log.rows()))


def _silenced(agent: Agent) -> Agent:
    return replace(agent, turns=[], recaps=[])


def _spent(agent: Agent) -> int:
    return sum(turn.tokens for turn in agent.turns)


def _lead_until(episode: Episode, sent: Agent) -> Agent:
    return replace(episode.agents[0], turns=episode.agents[0].turns[: sent.assignment.turn + 1], stop=Stop.FROZEN)


def _follows(other: Agent, agent: Agent) -> bool:
    """Whether it was sent in a later turn, to try again, or once the finders of the same turn had ended."""
    waited = agent.role is Role.FINDER and other.role is Role.FILLER
    return other.assignment.turn > agent.assignment.turn or other.assignment == agent.assignment or waited


def _listens(agent: Agent) -> bool:
    return any(call.name in _LISTENING for turn in agent.turns for call in turn.reply.calls)
