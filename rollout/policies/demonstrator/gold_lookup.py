"""What the demonstrator knows of a task, and how it looks things up."""

import json
from collections.abc import Iterable, Sequence

from rowcall.configs.agents import AgentsConfig
from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.write_log import Key
from rowcall.rollout.agents.retrieval import BETWEEN_HITS, without_footers
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Result
from rowcall.rollout.search.snippets import CUT

Cells = dict[str, str]


class GoldLookup:
    def __init__(self, task: Task, limits: AgentsConfig) -> None:
        leads = task.leads
        self.task, self.limits, self.lists = task, limits, leads.lists or (task.question,)
        self.key = task.key or leads.candidates.columns[:1] or ("Candidate",)
        self.facts = [column for column in task.gold.columns if column not in task.key]
        self.constraints = {str(constraint): constraint for constraint in leads.constraints}
        # A deep task with no candidates has only its answer to offer as a row.
        known = [*_records(leads.candidates), *_records(task.gold)] or [{self.key[0]: task.answers[0]}]
        self.rows: dict[Key, Cells] = {}
        for cells in known:
            self.rows.setdefault(tuple(cells[column] for column in self.key), {}).update(cells)

    @property
    def wanted(self) -> list[str]:
        """The columns to look up for each row."""
        return [*(constraint.column for constraint in self.constraints.values()), *self.facts]

    def rows_in(self, read: str) -> list[Key]:
        return [row for row in self.rows if all(shows(read, name) for name in row)]

    def cells_in(self, read: str, row: Key, columns: Iterable[str]) -> Cells:
        cells = self.rows.get(row, {})
        return {column: cells[column] for column in columns if supports(read, cells.get(column, ""))}

    def qualifies(self, cells: Cells) -> bool:
        return all(own.column in cells and own.met_by(cells[own.column]) for own in self.constraints.values())

    def queries(self, row: Key, columns: Sequence[str]) -> list[str]:
        name = " ".join(row)
        return [f"{name} {column}" for column in columns] if self.task.leads.page_per_cell else [name]

    def look_up(self, agent: Agent, queries: Sequence[str], complete: bool) -> list[Call]:
        """The searches still to make, or else visits to best hits whose snippets were not enough."""
        found, visited = _results(agent, "search", "query"), _results(agent, "visit", "page")
        searches = [Call.of("search", query=query) for query in dict.fromkeys(queries) if query not in found]
        if searches or complete:
            return searches
        cut_short = [found[query].pages[0] for query in queries if _best_hit(found[query]).endswith(CUT)]
        return [Call.of("visit", page=page) for page in dict.fromkeys(cut_short) if page not in visited]

    def reply(self, calls: Sequence[Call]) -> Reply:
        return Reply(calls=tuple(calls[: self.limits.calls_per_turn]))


def read_for(agent: Agent, queries: Iterable[str] | None = None) -> str:
    """The best hit of each of these searches, or of all, and its whole page if that was visited."""
    found, visited = _results(agent, "search", "query"), _results(agent, "visit", "page")
    results = [found[query] for query in (found if queries is None else queries) if query in found]
    pages = (visited[result.pages[0]].text for result in results if result.pages and result.pages[0] in visited)
    return "\n".join([*map(_best_hit, results), *map(without_footers, pages)])


def reports(agent: Agent) -> dict[str, Result]:
    return _results(agent, "delegate", "task")


def calls_made(agent: Agent) -> list[str]:
    return [call.name for turn in agent.turns for call in turn.reply.calls]


def _results(agent: Agent, tool: str, argument: str) -> dict[str, Result]:
    pairs = (pair for turn in agent.turns for pair in zip(turn.reply.calls, turn.results, strict=False))
    return {json.loads(call.arguments)[argument]: result for call, result in pairs if call.name == tool}


def _best_hit(result: Result) -> str:
    return without_footers(result.text).partition(BETWEEN_HITS)[0] if result.pages else ""


def _records(table: Table) -> list[Cells]:
    return [{column: cell or "" for column, cell in zip(table.columns, row, strict=True)} for row in table.rows]
