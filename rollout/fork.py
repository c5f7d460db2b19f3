"""Forks: an episode taken back to the start of one turn, and continued another way."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rowcall.rewards.write_log import TableLog
from rowcall.rollout.agents.curation import new_table
from rowcall.rollout.agents.dispatcher import Guide, Policies
from rowcall.rollout.agents.tools import CreateTable, ReplaceableTable
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode, Move, Role, Stop
from rowcall.rollout.play import Environment, continue_episode


@dataclass(frozen=True, slots=True)
class State:
    """An episode just before one of an agent's turns."""

    episode: Episode
    agent: int
    turn: int

    def rewind(self) -> Episode:
        """A record of its own, with only what had happened by then. Other agents that were running are frozen."""
        episode = self.episode
        moment = episode.agents[self.agent].turns[self.turn].began
        taken = [sum(turn.replied < moment for turn in agent.turns) for agent in episode.agents]
        sent_in = episode.agents[self.agent].assignment.turn if self.agent else self.turn
        last = max(a.id for a in episode.agents if taken[a.id] or a.id <= self.agent or a.assignment.turn < sent_in)
        agents = [_first_turns(agent, taken[agent.id]) for agent in episode.agents[: last + 1]]
        if self.agent:
            agents[0].stop = Stop.FROZEN
            agents[0].turns[-1].results = []  # it is still waiting for them
        agents[self.agent].stop = None
        then = episode.on_table_of(taken[0] - 1)
        writes = [write for write in then.writes if write.turn < taken[write.agent]]
        table = _table_defined_by(episode.agents[0], taken[0])
        schema = table.key, table.columns
        return Episode(
            episode.task_id,
            episode.trial,
            agents,
            *schema,
            writes,
            canary=episode.canary,
            constraints=table.constraints,
            replaced=then.replaced,
        )

    async def fork(self, task: Task, policies: Policies, environment: Environment, seed: int) -> Episode:
        return await continue_episode(self.rewind(), self.agent, task, policies, environment, seed)

    def steer(self, first: Move, searches: int | None = None) -> Guide:
        """Force this turn's move. After `searches` searching turns, the agent is made to stop."""

        async def guide(agent: Agent, _: TableLog) -> Move | None:
            if agent.id != self.agent:
                return None
            if len(agent.turns) == self.turn:
                return first
            made = sum(agent.move(turn) is Move.SEARCH for turn in agent.turns[self.turn :])
            return Move.STOP if made == searches and agent.chooses(len(agent.turns)) else None

        return guide


def choices(episode: Episode, task: Task) -> Iterator[State]:
    """The states in which an agent chose between searching and stopping.

    A sub-agent's forks leave the lead frozen, so they have a score only where the shared table is what is scored.
    """
    for agent in episode.agents if episode.columns and not task.answers else episode.agents[:1]:
        yield from (State(episode, agent.id, turn) for turn in range(len(agent.turns)) if agent.chooses(turn))


def _first_turns(agent: Agent, count: int) -> Agent:
    turns = [replace(turn, results=list(turn.results)) for turn in agent.turns[:count]]
    stop = agent.stop if count == len(agent.turns) else Stop.FROZEN
    return replace(agent, turns=turns, stop=stop, credit=None, recaps=[r for r in agent.recaps if r.turn <= count])


def _table_defined_by(lead: Agent, turns: int) -> TableLog:
    """A planner may define its table more than once."""
    table = TableLog((), ())
    for turn in lead.turns[:turns] if lead.role is Role.PLANNER else ():
        for call, result in zip(turn.reply.calls, turn.results, strict=False):
            if call.name == CreateTable.name() and not result.error:
                table = new_table(ReplaceableTable.model_validate_json(call.arguments))
    return table
