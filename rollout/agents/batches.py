"""Dividing the pending cells among fillers.

A batch never mixes rows that different sub-agents had a hand in. So what one finder or filler did cannot change the
jobs that follow from another's rows, and each can be given exact credit.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil

from rowcall.configs.agents import AgentsConfig
from rowcall.rewards.write_log import Key, TableLog, identity
from rowcall.rollout.agents.budgets import batch_size
from rowcall.rollout.episode import Agent, Assignment, Gap


def filler_jobs(
    gaps: Sequence[Gap], table: TableLog, agents: Sequence[Agent], limits: AgentsConfig, turn: int, hint: str
) -> list[Assignment]:
    """Rows are batched with those of the same finder, and on a second try with those of the same first filler."""
    if not limits.batched:
        return [Assignment(turn, hint, gap.row, gap.columns) for gap in gaps]
    sent, wanted, groups = first_fillers(agents), {gap.row: gap for gap in gaps}, defaultdict(list)
    for row in (row for row in table.rows() if row in wanted):
        groups[sent.get(identity(row)) or table.writes_to(row, table.key[0])[0].agent].append(wanted[row])
    jobs = []
    for group in groups.values():
        count = ceil(len(group) / batch_size(limits, max(len(gap.columns) for gap in group)))
        for at in range(count):
            jobs.append(batch_job(group[at * len(group) // count : (at + 1) * len(group) // count], table, turn, hint))
    return jobs


def batch_job(gaps: Sequence[Gap], table: TableLog, turn: int = 0, hint: str = "") -> Assignment:
    lacking = {column for gap in gaps for column in gap.columns}
    return Assignment(turn, hint, columns=tuple(own for own in table.columns if own in lacking), batch=tuple(gaps))


def first_fillers(agents: Sequence[Agent]) -> dict[Key, int]:
    """For each row that has had one, by its identity."""
    return {identity(gap.row): agent.id for agent in reversed(agents) for gap in agent.assignment.gaps}
