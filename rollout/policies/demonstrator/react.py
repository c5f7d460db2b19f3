"""The demonstrator without a table: as a solver, a delegator and a helper."""

from collections.abc import Mapping

from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.write_log import Key
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Agent
from rowcall.rollout.policies.demonstrator.gold_lookup import Cells, Crib, read_for, reports

_NOT_FOUND = Reply("Not found.")


def solve(crib: Crib, agent: Agent) -> Reply:
    if crib.task.answers and not crib.constraints:
        return _follow_hops(crib, agent)
    rows = crib.rows_in(read_for(agent, crib.lists))
    if calls := crib.look_up(agent, crib.lists, complete=len(rows) == len(crib.rows)):
        return crib.reply(calls)
    queries = {row: crib.queries(row, crib.wanted) for row in rows}
    cells = {row: crib.cells_in(read_for(agent, queries[row]), row, crib.wanted) for row in rows}
    calls = [call for row in rows for call in crib.look_up(agent, queries[row], len(cells[row]) == len(crib.wanted))]
    has_turns = len(agent.turns) + 1 < crib.limits.planner_turns
    return crib.reply(calls) if calls and has_turns else _answer(crib, cells)


def delegate(crib: Crib, agent: Agent) -> Reply:
    told = {task: result.text for task, result in reports(agent).items()}
    rows = crib.rows_in("\n".join(told.get(lead, "") for lead in crib.lists))
    tasks = [*crib.lists, *(_row_task(crib, row) for row in rows if crib.wanted)]
    calls = [Call.of("delegate", task=task) for task in tasks if task not in told]
    if calls and len(agent.turns) + 1 < crib.limits.planner_turns:
        return crib.reply(calls)
    return _answer(crib, {row: crib.cells_in(told.get(_row_task(crib, row), ""), row, crib.wanted) for row in rows})


def help_out(crib: Crib, agent: Agent) -> Reply:
    task, read = agent.assignment.task, read_for(agent)
    if task in crib.lists:
        found = [" ".join(row) for row in crib.rows_in(read)]
        calls = crib.look_up(agent, [task], complete=len(found) == len(crib.rows))
    else:
        row = next(row for row in crib.rows if _row_task(crib, row) == task)
        found = [f"{column}: {value}" for column, value in crib.cells_in(read, row, crib.wanted).items()]
        calls = crib.look_up(agent, crib.queries(row, crib.wanted), complete=len(found) == len(crib.wanted))
    return crib.reply(calls) if calls else Reply("\n".join(found)) if found else _NOT_FOUND


def _follow_hops(crib: Crib, agent: Agent) -> Reply:
    read = "\n".join(text for _, text in evidence(agent.turns))
    if answer := next((answer for answer in crib.task.answers if shows(read, answer)), None):
        return crib.reply([Call.of("answer", answer=answer)])
    queries = crib.lists[len(agent.turns) :]
    return crib.reply([Call.of("search", query=queries[0])]) if queries else _NOT_FOUND


def _row_task(crib: Crib, row: Key) -> str:
    return f"{' '.join(row)}: find {' | '.join(crib.wanted)}"


def _answer(crib: Crib, found: Mapping[Key, Cells]) -> Reply:
    """A table is typed as the reply itself, where it needs no escaping."""
    kept = {row: dict(zip(crib.key, row, strict=True)) | cells for row, cells in found.items() if crib.qualifies(cells)}
    if not kept:
        return _NOT_FOUND
    if crib.task.answers:
        return crib.reply([Call.of("answer", answer=" ".join(next(iter(kept))))])
    columns = crib.task.gold.columns
    return Reply(write_table(Table(columns, tuple(tuple(map(cells.get, columns)) for cells in kept.values()))))
