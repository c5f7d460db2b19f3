"""A sub-agent's prompt: the question, and then its job."""

from rowcall.rewards.write_log import TableLog
from rowcall.rollout.episode import Assignment, Gap
from rowcall.rollout.search.snippets import clip

KNOWN_ROWS_CHARS, KNOWN_CELL_CHARS = 1500, 80
_ADVICE = {
    "part": "Keep to this part. Others have the rest.",
    "constraints": "Search by two or three constraints at a time, and add 5 to 15 candidates.",
    "similar": "Look for more rows like those found.",
    "gaps": "Look in other words and other places for rows that were missed.",
}


def subagent_prompt(
    question: str, table: TableLog, assignment: Assignment, notes: str = "", batched: bool = False
) -> str:
    """What all of an episode's sub-agents share comes first, for the prefix cache and for packing."""
    lines, order = {"Key": table.key, "Task": (assignment.task,)}, array_order(table, assignment)
    checks = tuple(column for column in assignment.columns if column in table.constraints)
    if assignment.batch:
        lines = {"Hint": (assignment.task,), "Constraints": checks, "Columns": order}
    elif assignment.row:
        facts = tuple(column for column in assignment.columns if column not in checks)
        lines = {"Hint": (assignment.task,), "Constraints": checks, "Columns": facts, "Row": assignment.row}
    elif assignment.strategy or batched:
        rows = map(table.label, table.rows()) if assignment.strategy in ("similar", "gaps") else ()
        found = clip("; ".join(map(" | ".join, rows)), KNOWN_ROWS_CHARS)
        known = {"Found": (found,), "How": (_ADVICE.get(assignment.strategy, ""),)}
        columns = order if batched else tuple(own for own in table.columns if own not in table.constraints)
        lines = {"Columns": columns, "Constraints": table.constraints, **known, **lines}
    job = [f"{name}: {' | '.join(own)}" for name, own in lines.items() if any(own)]
    return f"{question}\n\n{notes}" + "\n".join([*job, *(_row_line(table, gap) for gap in assignment.batch)])


def array_order(table: TableLog, assignment: Assignment) -> tuple[str, ...]:
    """The columns of a row that is written as an array."""
    return (*table.key, *(assignment.columns or (own for own in table.columns if own not in table.key)))


def _row_line(table: TableLog, gap: Gap) -> str:
    cells = table.cells(gap.row) or {}
    held = [f"{own}: {clip(cells[own], KNOWN_CELL_CHARS)}" for own in table.columns if own in cells.keys() - table.key]
    return " ".join("; has ".join(filter(None, (f"Row: {' | '.join(table.label(gap.row))}", "; ".join(held)))).split())
