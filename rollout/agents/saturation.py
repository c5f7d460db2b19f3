"""How far the search has got, read off the agents that were sent and the rows that they added."""

from collections import Counter
from collections.abc import Sequence

from rowcall.rewards.write_log import Key, TableLog, identity
from rowcall.rollout.episode import Agent, Role

BARREN_ROUNDS, TRIES_PER_CELL = 2, 2


def rows_by_round(agents: Sequence[Agent], table: TableLog) -> list[int]:
    """New rows from the finders of each planner turn that sent some, once they have all finished."""
    first = Counter(min(finders) for finders in table.finders().values())
    rounds: Counter[int] = Counter()
    for agent in agents:
        if agent.role is Role.FINDER and agent.stop:
            rounds[agent.assignment.turn] += first[agent.id]
    return list(rounds.values())


def rows_saturated(agents: Sequence[Agent], table: TableLog) -> bool:
    """An empty table never is: its finders have only failed so far."""
    rounds = rows_by_round(agents, table)
    return any(rounds) and not any(rounds[-BARREN_ROUNDS:])


def tries(agents: Sequence[Agent]) -> Counter[tuple[Key, str]]:
    gaps = (gap for agent in agents for gap in agent.assignment.gaps)
    return Counter((identity(gap.row), column) for gap in gaps for column in gap.columns)


def untried_cells(agents: Sequence[Agent], table: TableLog) -> int:
    tried = tries(agents)
    return sum(not tried[identity(row), column] for row in table.rows() for column in table.pending(row))


def missing_share(table: TableLog, rows_before: Sequence[Key]) -> float:
    """After a gap check: the pending cells of the earlier rows, and every cell of the rows that they lacked."""
    rows, earlier, width = table.rows(), set(rows_before), len(table.columns)
    missing = sum(len(table.pending(row)) if row in earlier else width for row in rows)
    return missing / (len(rows) * width) if rows else 1.0
