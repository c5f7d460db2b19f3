"""The demonstrator as a planner, a finder and a filler."""

from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.write_log import NO, YES
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Agent, Trait
from rowcall.rollout.policies.demonstrator.gold_lookup import Crib, calls_made, read_for

_DONE, _NOT_FOUND = Reply("Done."), Reply("Not found.")
_REPHRASINGS = ("{} facts", "about {}", "{} details", "what is {}")


def plan(crib: Crib, agent: Agent) -> Reply:
    made, task, full = calls_made(agent), crib.task, Trait.SCHEMA in agent.traits
    skill = "check-constraints" if crib.constraints else "follow-hops" if task.answers else "one-list"
    if not made and f"- {skill}:" in agent.briefing:
        return crib.reply([Call.of("read_skill", skill=skill)])
    if "create_table" not in made:
        checks = {"constraints": list(crib.constraints)} if full and crib.constraints else {}
        create = Call.of("create_table", key=crib.key, columns=crib.facts, **checks)
        return crib.reply([create, *(Call.of("find_rows", task=lead) for lead in crib.lists)])
    if (left := crib.lists[made.count("find_rows") :]) and "fill_cells" not in made:
        return crib.reply([Call.of("find_rows", task=lead) for lead in left])
    objected = not agent.turns[-1].reply.calls
    if crib.wanted and ("fill_cells" not in made or objected):
        return crib.reply([Call.of("fill_cells") if full else Call.of("fill_cells", columns=crib.facts)])
    if task.answers:
        if "read_table" not in made:
            return crib.reply([Call.of("read_table")])
        shown = [answer for answer in task.answers if shows(agent.turns[-1].results[0].text, answer)]
        return crib.reply([Call.of("answer", answer=shown[0])]) if shown else _NOT_FOUND
    if Trait.STRICT in agent.traits and made[-1] == "fill_cells" and made.count("fill_cells") == 1:
        return crib.reply([Call.of("find_rows", task=crib.lists[0], strategy="gaps")])
    return _DONE


def find(crib: Crib, agent: Agent) -> Reply:
    if "add_rows" in calls_made(agent):
        return _DONE
    queries = [agent.assignment.task if agent.assignment.task in crib.lists else crib.lists[0]]
    follows_hops = crib.task.answers and not crib.constraints  # where the answer is seldom on the best hit
    rows = crib.rows_in("\n".join(text for _, text in evidence(agent.turns)) if follows_hops else read_for(agent))
    if calls := crib.look_up(agent, queries, complete=len(rows) == len(crib.rows)):
        return crib.reply(calls)
    if agent.assignment.strategy == "gaps":
        found = agent.prompt.rpartition("\nFound: ")[2].partition("\n")[0]
        rows = [row for row in rows if not all(shows(found, name) for name in row) and crib.qualifies(crib.rows[row])]
    elif Trait.SCHEMA not in agent.traits:  # the lean table has no constraints to drop rows by
        rows = [row for row in rows if crib.qualifies(crib.rows[row])]
    if not rows:
        return _NOT_FOUND
    named = [row[0] if len(row) == 1 else dict(zip(crib.key, row, strict=True)) for row in rows]
    note = [Call.of("post", note=f"Rows are on {next(evidence(agent.turns))[0]}")] * (Trait.BOARD in agent.traits)
    return crib.reply([Call.of("add_rows", rows=named), *note])


def fill(crib: Crib, agent: Agent) -> Reply:
    row, columns = agent.assignment.row, agent.assignment.columns
    behind = {column: crib.constraints[column].column if column in crib.constraints else column for column in columns}
    cells = crib.cells_in(read_for(agent), row, behind.values())
    queries = crib.queries(row, list(behind.values()))
    if calls := crib.look_up(agent, queries, complete=len(cells) == len(set(behind.values()))):
        return crib.reply(calls)
    values = {column: cells[behind[column]] for column in columns if behind[column] in cells}
    values |= {
        name: YES if own.met_by(values[name]) else NO for name, own in crib.constraints.items() if name in values
    }
    if values and "write_cells" not in calls_made(agent):
        return crib.reply([Call.of("write_cells", cells=values)])
    rephrased = [*queries, *(phrase.format(" ".join(row)) for phrase in _REPHRASINGS)][: crib.limits.phrasings]
    if Trait.STRICT in agent.traits and (calls := crib.look_up(agent, rephrased, complete=True)):
        return crib.reply(calls)
    return _DONE if values else _NOT_FOUND
