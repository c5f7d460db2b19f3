"""The demonstrator as a planner, and as a finder and a filler where each row has a filler of its own."""

from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.write_log import Key
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Agent, Trait
from rowcall.rollout.policies.demonstrator.gold_lookup import (
    DONE,
    NOT_FOUND,
    REPHRASINGS,
    GoldLookup,
    calls_made,
    exchanges,
    read_for,
    report,
    unread_parts,
    visit_for,
)
from rowcall.rollout.search.snippets import CUT


def plan(lookup: GoldLookup, agent: Agent) -> Reply:
    made, task, full = calls_made(agent), lookup.task, Trait.SCHEMA in agent.traits
    batched = Trait.BATCH in agent.traits
    skill = "check-constraints" if lookup.constraints else "follow-hops" if task.answers else "one-list"
    if not made and f"- {skill}:" in agent.briefing:
        return lookup.reply([Call.of("read_skill", skill=skill)])
    if batched and (hops := task.leads.hops[made.count("search") :]):
        return lookup.reply([Call.of("search", query=hops[0].query)])
    if "create_table" not in made:
        read = "\n".join(text for _, text in evidence(agent.turns))
        if batched and not all(shows(read, hop.finds) for hop in task.leads.hops):
            return NOT_FOUND
        checks = {"constraints": list(lookup.checks)} if full and lookup.checks else {}
        create = Call.of("create_table", key=lookup.key, columns=lookup.facts, **checks)
        return lookup.reply([create, *(Call.of("find_rows", task=lead) for lead in lookup.lists)])
    left = [*lookup.lists, *unread_parts(agent)][made.count("find_rows") :]
    if left and "fill_cells" not in made:
        return lookup.reply([Call.of("find_rows", task=lead) for lead in left])
    objected, copied = not agent.turns[-1].reply.calls, batched and _nothing_pending(agent)
    if lookup.wanted and not copied and ("fill_cells" not in made or objected):
        return lookup.reply([Call.of("fill_cells") if full or batched else Call.of("fill_cells", columns=lookup.facts)])
    if task.answers:
        if "read_table" not in made:
            return lookup.reply([Call.of("read_table")])
        shown = [answer for answer in task.answers if shows(agent.turns[-1].results[0].text, answer)]
        return lookup.reply([Call.of("answer", answer=shown[0])]) if shown else NOT_FOUND
    rounds = sum(any(call.name == "find_rows" for call in turn.reply.calls) for turn in agent.turns)
    due = rounds == 1 if batched else made[-1] == "fill_cells" and made.count("fill_cells") == 1
    if Trait.STRICT in agent.traits and due:
        return lookup.reply([Call.of("find_rows", task=lookup.lists[0], strategy="gaps")])
    return DONE


def find(lookup: GoldLookup, agent: Agent) -> Reply:
    if "add_rows" in calls_made(agent):
        return report(agent, DONE) if agent.assignment.strategy != "gaps" else DONE
    read = "\n".join(text for _, text in evidence(agent.turns))
    if visit := visit_for(agent.assignment.task):
        if not agent.turns:
            return lookup.reply([visit])
        rows = lookup.rows_in(read)
    else:
        rows = lookup.rows_in(read if lookup.follows_hops else read_for(agent))  # an answer is seldom on the best hit
        if calls := lookup.look_up(agent, [lead_of(lookup, agent)], complete=len(rows) == len(lookup.rows)):
            return lookup.reply(calls)
    if agent.assignment.strategy == "gaps":
        rows = missed(lookup, agent, rows)
    elif Trait.SCHEMA not in agent.traits:  # the lean table has no constraints to drop rows by
        rows = [row for row in rows if lookup.qualifies(lookup.rows[row])]
    if not rows:
        return NOT_FOUND
    named = [row[0] if len(row) == 1 else dict(zip(lookup.key, row, strict=True)) for row in rows]
    return lookup.reply([Call.of("add_rows", rows=named), *note_for_the_board(agent)])


def fill(lookup: GoldLookup, agent: Agent) -> Reply:
    row, behind = agent.assignment.row, {column: lookup.behind(column) for column in agent.assignment.columns}
    cells = lookup.cells_in(read_for(agent), row, behind.values())
    queries = lookup.queries(row, list(behind.values()))
    if calls := lookup.look_up(agent, queries, complete=len(cells) == len(set(behind.values()))):
        return lookup.reply(calls)
    values = {column: lookup.written(column, cells[own]) for column, own in behind.items() if own in cells}
    if values and "write_cells" not in calls_made(agent):
        return lookup.reply([Call.of("write_cells", cells=values)])
    rephrased = [*queries, *(phrase.format(" ".join(row)) for phrase in REPHRASINGS)][: lookup.limits.phrasings]
    if Trait.STRICT in agent.traits and (calls := lookup.look_up(agent, rephrased, complete=True)):
        return lookup.reply(calls)
    return DONE if values else NOT_FOUND


def lead_of(lookup: GoldLookup, finder: Agent) -> str:
    return finder.assignment.task if finder.assignment.task in lookup.lists else lookup.lists[0]


def missed(lookup: GoldLookup, finder: Agent, rows: list[Key]) -> list[Key]:
    """Those that its prompt does not give as found. Where that list is cut short, there is no telling."""
    found = finder.prompt.rpartition("\nFound: ")[2].partition("\n")[0]
    unlisted = [] if found.endswith(CUT) else [row for row in rows if not all(shows(found, name) for name in row)]
    return [row for row in unlisted if lookup.qualifies(lookup.rows[row])]


def note_for_the_board(finder: Agent) -> list[Call]:
    posts = Trait.BOARD in finder.traits and "post" not in calls_made(finder)
    return [Call.of("post", note=f"Rows are on {next(evidence(finder.turns))[0]}")] if posts else []


def _nothing_pending(planner: Agent) -> bool:
    summaries = [result.text for _, result in exchanges(planner, "find_rows") if "Pending: " in result.text]
    return bool(summaries) and "Pending: none" in summaries[-1]
