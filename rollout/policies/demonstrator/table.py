"""The demonstrator as a planner, a finder and a filler."""

from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.write_log import NO, YES
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Agent, Trait
from rowcall.rollout.policies.demonstrator.gold_lookup import GoldLookup, calls_made, read_for

_DONE, _NOT_FOUND = Reply("Done."), Reply("Not found.")
_REPHRASINGS = ("{} facts", "about {}", "{} details", "what is {}")


def plan(lookup: GoldLookup, agent: Agent) -> Reply:
    made, task, full = calls_made(agent), lookup.task, Trait.SCHEMA in agent.traits
    skill = "check-constraints" if lookup.constraints else "follow-hops" if task.answers else "one-list"
    if not made and f"- {skill}:" in agent.briefing:
        return lookup.reply([Call.of("read_skill", skill=skill)])
    if "create_table" not in made:
        checks = {"constraints": list(lookup.constraints)} if full and lookup.constraints else {}
        create = Call.of("create_table", key=lookup.key, columns=lookup.facts, **checks)
        return lookup.reply([create, *(Call.of("find_rows", task=lead) for lead in lookup.lists)])
    if (left := lookup.lists[made.count("find_rows") :]) and "fill_cells" not in made:
        return lookup.reply([Call.of("find_rows", task=lead) for lead in left])
    objected = not agent.turns[-1].reply.calls
    if lookup.wanted and ("fill_cells" not in made or objected):
        return lookup.reply([Call.of("fill_cells") if full else Call.of("fill_cells", columns=lookup.facts)])
    if task.answers:
        if "read_table" not in made:
            return lookup.reply([Call.of("read_table")])
        shown = [answer for answer in task.answers if shows(agent.turns[-1].results[0].text, answer)]
        return lookup.reply([Call.of("answer", answer=shown[0])]) if shown else _NOT_FOUND
    if Trait.STRICT in agent.traits and made[-1] == "fill_cells" and made.count("fill_cells") == 1:
        return lookup.reply([Call.of("find_rows", task=lookup.lists[0], strategy="gaps")])
    return _DONE


def find(lookup: GoldLookup, agent: Agent) -> Reply:
    if "add_rows" in calls_made(agent):
        return _DONE
    queries = [agent.assignment.task if agent.assignment.task in lookup.lists else lookup.lists[0]]
    follows_hops = lookup.task.answers and not lookup.constraints  # where the answer is seldom on the best hit
    rows = lookup.rows_in("\n".join(text for _, text in evidence(agent.turns)) if follows_hops else read_for(agent))
    if calls := lookup.look_up(agent, queries, complete=len(rows) == len(lookup.rows)):
        return lookup.reply(calls)
    if agent.assignment.strategy == "gaps":
        found = agent.prompt.rpartition("\nFound: ")[2].partition("\n")[0]
        rows = [
            row for row in rows if not all(shows(found, name) for name in row) and lookup.qualifies(lookup.rows[row])
        ]
    elif Trait.SCHEMA not in agent.traits:  # the lean table has no constraints to drop rows by
        rows = [row for row in rows if lookup.qualifies(lookup.rows[row])]
    if not rows:
        return _NOT_FOUND
    named = [row[0] if len(row) == 1 else dict(zip(lookup.key, row, strict=True)) for row in rows]
    note = [Call.of("post", note=f"Rows are on {next(evidence(agent.turns))[0]}")] * (Trait.BOARD in agent.traits)
    return lookup.reply([Call.of("add_rows", rows=named), *note])


def fill(lookup: GoldLookup, agent: Agent) -> Reply:
    row, columns = agent.assignment.row, agent.assignment.columns
    behind = {
        column: lookup.constraints[column].column if column in lookup.constraints else column for column in columns
    }
    cells = lookup.cells_in(read_for(agent), row, behind.values())
    queries = lookup.queries(row, list(behind.values()))
    if calls := lookup.look_up(agent, queries, complete=len(cells) == len(set(behind.values()))):
        return lookup.reply(calls)
    values = {column: cells[behind[column]] for column in columns if behind[column] in cells}
    values |= {
        name: YES if own.met_by(values[name]) else NO for name, own in lookup.constraints.items() if name in values
    }
    if values and "write_cells" not in calls_made(agent):
        return lookup.reply([Call.of("write_cells", cells=values)])
    rephrased = [*queries, *(phrase.format(" ".join(row)) for phrase in _REPHRASINGS)][: lookup.limits.phrasings]
    if Trait.STRICT in agent.traits and (calls := lookup.look_up(agent, rephrased, complete=True)):
        return lookup.reply(calls)
    return _DONE if values else _NOT_FOUND
