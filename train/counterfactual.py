"""An episode as it would be without one sub-agent: the baseline of a difference reward.

A baseline must not depend on what the sub-agent did. So whatever could have been a reaction to it is taken out too.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

from rowcall.rewards.write_log import Key, Write, identity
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


@dataclass(frozen=True, slots=True)
class Counterfactual:
    episode: Episode
    """Those who were taken out are still listed, with no turns."""
    agent: int
    changed: set[Key]
    """The rows that lost a write."""
    unfilled: list[Key]
    """Rows that would have had a filler, but for values that the sub-agent got in first."""

    async def played_out(self, policies: Policies, retrieval: RetrievalTools, seed: int) -> tuple[Episode, int]:
        """A record of its own, in which those fillers were sent, and the number that the sub-agent has in it."""
        kept = [agent for agent in self.episode.agents if agent.turns or agent.id == self.agent]
        ids = {agent.id: number for number, agent in enumerate(kept)}
        episode = replace(
            self.episode,
            agents=[replace(agent, id=ids[agent.id], turns=list(agent.turns)) for agent in kept],
            writes=[replace(write, agent=ids[write.agent]) for write in self.episode.writes],
        )
        if self.unfilled:
            dispatcher = Dispatcher(episode, policies, retrieval, seed)
            rows = [list(row) for row in self.unfilled if dispatcher.table.cells(row)]
            await PlannerEnvironment(dispatcher).use(FillCells(rows=list(rows)))
            episode.writes = dispatcher.table.writes
        return episode, ids[self.agent]


class Counterfactuals:
    def __init__(self, episode: Episode) -> None:
        self._episode, self._log = episode, episode.log()
        self._writes = [(identity(write.row), write) for write in episode.writes]
        self._fillers: dict[Key, list[Agent]] = defaultdict(list)
        for agent in episode.agents:
            self._fillers[identity(agent.assignment.row)].append(agent)

    def without(self, agent: Agent) -> Counterfactual:
        """A filler takes along all later work on its row. A finder leaves the rows that others had found by then,
        each with its first filler."""
        episode, sent_in = self._episode, agent.assignment.turn
        later = {other.id for other in episode.agents[agent.id + 1 :] if _follows(other, agent)}
        gone, row, unfilled = {agent.id}, identity(agent.assignment.row), set[Key]()
        speaks = bool({Trait.BOARD, Trait.SKILLS} & set(agent.traits))
        if speaks:  # its words can reach anyone who comes later, or listens
            gone |= later | {other.id for other in episode.agents[1:] if _listens_after(other, sent_in)}
        elif agent.role is Role.FINDER:
            gone |= {other for other in later if episode.agents[other].role is Role.FINDER}
            others_rows = {own for own, finders in self._log.finders().items() if finders - gone}
            unfilled = self._preempted(gone, later) & others_rows
            first_fillers = {self._fillers[own][0].id for own in others_rows - unfilled if self._fillers[own]}
            gone |= later - first_fillers
        else:
            gone |= {filler.id for filler in self._fillers[row]} & later

        def is_lost(written: Key, write: Write) -> bool:
            corrects = write.agent == 0 and write.turn > sent_in and (speaks or not row or written == row)
            return write.agent in gone or corrects

        lead = replace(episode.agents[0], turns=episode.agents[0].turns[: sent_in + 1], stop=Stop.FROZEN)
        others = (replace(a, turns=[], recaps=[]) if a.id in gone else a for a in episode.agents[1:])
        kept = [write for own, write in self._writes if not is_lost(own, write)]
        changed = {own for own, write in self._writes if is_lost(own, write)}
        wanted = sorted(unfilled) if unfilled and self._planner_fills(sent_in) else []
        return Counterfactual(replace(episode, agents=[lead, *others], writes=kept), agent.id, changed, wanted)

    def _preempted(self, finders: set[int], later: set[int]) -> set[Key]:
        """Rows in which these finders were the first to fill a cell, while no filler had been sent."""
        return {
            row
            for row, write in self._writes
            if write.agent in finders
            and write.column not in self._log.key
            and self._log.writes_to(row, write.column)[0] is write
            and all(filler.id in later for filler in self._fillers[row])
        }

    def _planner_fills(self, turn: int) -> bool:
        calls = (call.name for own in self._episode.agents[0].turns[turn:] for call in own.reply.calls)
        return FillCells.name() in calls or not any(map(self._log.pending, self._log.rows()))


def _follows(other: Agent, agent: Agent) -> bool:
    """Whether it was sent in a later turn, to try again, or once the finders of the same turn had ended."""
    waited = agent.role is Role.FINDER and other.role is Role.FILLER
    return other.assignment.turn > agent.assignment.turn or other.assignment == agent.assignment or waited


def _listens_after(agent: Agent, turn: int) -> bool:
    calls = (call.name for own in agent.turns for call in own.reply.calls)
    return agent.assignment.turn >= turn and any(name in _LISTENING for name in calls)
