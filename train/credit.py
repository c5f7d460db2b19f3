"""What each agent of an episode earned."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from rowcall.configs.training import GrpoConfig
from rowcall.rewards.advantage import Job, cell_advantages, leave_one_out, net_return
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rewards.write_log import Key, TableLog, Write, identity
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode, Role
from rowcall.rollout.scoring.grading import Grader


class Counterfactuals:
    """An episode's table as it would be if one sub-agent had done nothing."""

    def __init__(self, episode: Episode) -> None:
        self._episode, log = episode, episode.log()
        self._rows = dict(zip(map(identity, log.rows()), log.snapshot().rows, strict=True))
        self._assigned = {(identity(a.assignment.row), name) for a in episode.agents for name in a.assignment.columns}
        self._writes: dict[Key, list[Write]] = defaultdict(list)
        self._touched: dict[int, set[Key]] = defaultdict(set)
        for write in episode.writes:
            self._writes[identity(write.row)].append(write)
            self._touched[write.agent].add(identity(write.row))

    def without(self, agent: Agent) -> Table:
        """A finder's rows go with their cells, unless another found them too.

        On another's row, a finder's value stays as a last resort if no filler was sent for that cell. The value only
        kept one from being sent, and getting there first earns nothing.
        """
        episode, touched = self._episode, self._touched[agent.id]
        gone = {agent.id, *(filler.id for filler in _sent_because_of(episode, agent))}
        writes = list(chain.from_iterable(self._writes[row] for row in sorted(touched)))
        kept = (write for write in writes if write.agent not in gone)
        redone = TableLog(episode.key, episode.columns, kept, episode.constraints)
        for write in writes:
            first = (
                write.agent == agent.id and write.offer and (identity(write.row), write.column) not in self._assigned
            )
            if first and redone.cells(write.row) is not None:
                redone.append(write)
        untouched = (row for name, row in self._rows.items() if name not in touched)
        table = redone.snapshot()
        return Table(table.columns, (*untouched, *table.rows))


async def assign_credit(episode: Episode, subagents: Sequence[Agent], task: Task, grader: Grader) -> None:
    """Where the lead's own words are scored, no write can be taken out of them, so each is credited with the whole."""
    assert episode.score is not None
    tables = Counterfactuals(episode)
    for agent in subagents:
        if task.answers or not episode.columns:
            agent.credit = episode.score.item_f1
            continue
        without = await grader.score(task, tables.without(agent), episode.answer)
        agent.credit = episode.score.item_f1 - without.item_f1


def own_return(episode: Episode, agent: Agent, token_price: float) -> float:
    """The episode's return for its lead. For a sub-agent, its credit less the tokens that were spent because of it."""
    if agent.role.leads:
        assert episode.score is not None
        return net_return(episode.score.item_f1, episode.tokens, token_price)
    assert agent.credit is not None
    return net_return(agent.credit, sum(a.tokens for a in (agent, *_sent_because_of(episode, agent))), token_price)


def agent_advantages(group: Sequence[Episode], grpo: GrpoConfig, subagents: bool) -> list[list[float]]:
    """For each of a task's scored episodes, the advantage of each agent. `subagents` says whether they are trained."""
    shared = leave_one_out([own_return(episode, episode.agents[0], grpo.token_price) for episode in group])
    if grpo.credit == "shared" or not subagents or len(group) < 2:
        return [[value] * len(episode.agents) for episode, value in zip(group, shared, strict=True)]
    returns = [
        [(_job(agent), own_return(episode, agent, grpo.token_price)) for agent in episode.agents[1:]]
        for episode in group
    ]
    return [[lead, *others] for lead, others in zip(shared, cell_advantages(returns), strict=True)]


def _sent_because_of(episode: Episode, agent: Agent) -> list[Agent]:
    """The fillers of rows that, when they were sent, only this agent had found."""
    if agent.role is not Role.FINDER:
        return []
    finders = episode.log().finders()
    return [
        filler
        for filler in episode.agents[agent.id :]
        if {finder for finder in finders.get(identity(filler.assignment.row), ()) if finder < filler.id} == {agent.id}
    ]


def _job(agent: Agent) -> Job:
    assignment = agent.assignment
    if agent.role is not Role.FILLER:
        return Job(agent.role, normalise(assignment.task), size=1)
    cells = identity(assignment.row), frozenset(map(normalise, assignment.columns))
    return Job(agent.role, cells, size=len(assignment.columns))
