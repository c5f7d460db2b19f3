"""The demonstrator without a table: as a solver, a delegator and a helper."""

from collections.abc import Mapping

from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.write_log import Key
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Agent
from rowcall.rollout.policies.demonstrator.gold_lookup import NOT_FOUND, Cells, GoldLookup, read_for, reports


def solve(lookup: GoldLookup, agent: Agent) -> Reply:
    if lookup.follows_hops:
        return _follow_hops(lookup, agent)
    if hops := lookup.task.leads.hops[len(agent.turns) :]:
        return lookup.reply([Call.of("search", query=hops[0].query)])
    rows = lookup.rows_in(read_for(agent, lookup.lists))
    if calls := lookup.look_up(agent, lookup.lists, complete=len(rows) == len(lookup.rows)):
        return lookup.reply(calls)
    queries = {row: lookup.queries(row, lookup.wanted) for row in rows}
    cells = {row: lookup.cells_in(read_for(agent, queries[row]), row, lookup.wanted) for row in rows}
    calls = [
        call for row in rows for call in lookup.look_up(agent, queries[row], len(cells[row]) == len(lookup.wanted))
    ]
    has_turns = len(agent.turns) + 1 < lookup.limits.budget("planner_turns")
    return lookup.reply(calls) if calls and has_turns else _answer(lookup, cells)


def delegate(lookup: GoldLookup, agent: Agent) -> Reply:
    told = {task: result.text for task, result in reports(agent).items()}
    rows = lookup.rows_in("\n".join(told.get(lead, "") for lead in lookup.lists))
    tasks = [*lookup.lists, *(_row_task(lookup, row) for row in rows if lookup.wanted)]
    calls = [Call.of("delegate", task=task) for task in tasks if task not in told]
    if calls and len(agent.turns) + 1 < lookup.limits.budget("planner_turns"):
        return lookup.reply(calls)
    return _answer(
        lookup, {row: lookup.cells_in(told.get(_row_task(lookup, row), ""), row, lookup.wanted) for row in rows}
    )


def help_out(lookup: GoldLookup, agent: Agent) -> Reply:
    task, read = agent.assignment.task, read_for(agent)
    if task in lookup.lists:
        found = [" ".join(row) for row in lookup.rows_in(read)]
        calls = lookup.look_up(agent, [task], complete=len(found) == len(lookup.rows))
    else:
        row = next(row for row in lookup.rows if _row_task(lookup, row) == task)
        found = [f"{column}: {value}" for column, value in lookup.cells_in(read, row, lookup.wanted).items()]
        calls = lookup.look_up(agent, lookup.queries(row, lookup.wanted), complete=len(found) == len(lookup.wanted))
    return lookup.reply(calls) if calls else Reply("\n".join(found)) if found else NOT_FOUND


def _follow_hops(lookup: GoldLookup, agent: Agent) -> Reply:
    read = "\n".join(text for _, text in evidence(agent.turns))
    if answer := next((answer for answer in lookup.task.answers if shows(read, answer)), None):
        return lookup.reply([Call.of("answer", answer=answer)])
    queries = lookup.lists[len(agent.turns) :]
    return lookup.reply([Call.of("search", query=queries[0])]) if queries else NOT_FOUND


def _row_task(lookup: GoldLookup, row: Key) -> str:
    return f"{' '.join(row)}: find {' | '.join(lookup.wanted)}"


def _answer(lookup: GoldLookup, found: Mapping[Key, Cells]) -> Reply:
    """A table is typed as the reply itself, where it needs no escaping."""
    kept = {
        row: dict(zip(lookup.key, row, strict=True)) | cells for row, cells in found.items() if lookup.qualifies(cells)
    }
    if not kept:
        return NOT_FOUND
    if lookup.task.answers:
        return lookup.reply([Call.of("answer", answer=" ".join(next(iter(kept))))])
    columns = lookup.task.gold.columns
    return Reply(write_table(Table(columns, tuple(tuple(map(cells.get, columns)) for cells in kept.values()))))
