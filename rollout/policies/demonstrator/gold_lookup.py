"""What the demonstrator knows of a task, and how it looks things up."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.model import ModelConfig
from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.write_log import NO, NOT_APPLICABLE, YES, Key, bare, identity, numbered
from rowcall.rollout.agents.retrieval import BETWEEN_HITS, without_footers
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Result
from rowcall.rollout.policies.demonstrator.lists import ListReader
from rowcall.rollout.search.snippets import CUT

Cells = dict[str, str]
DONE, NOT_FOUND = Reply("Done."), Reply("Not found.")
REPHRASINGS = ("{} facts", "about {}", "{} details", "what is {}")
_PARTS = re.compile(r"^\(part (\d+) of (\d+)\)$", re.MULTILINE)
_UNREAD = re.compile(r"Parts 2 to (\d+) of \[(.*)\] are unread\.")
_PART_TASK = re.compile(r"Part (\d+) of \[(.*)\]")


class GoldLookup:
    def __init__(self, task: Task, limits: AgentsConfig, student: ModelConfig) -> None:
        leads, batched = task.leads, limits.batched
        self.task, self.limits, self.student = task, limits, student
        self.lists = leads.lists or (task.question,)
        self.key = task.key or leads.candidates.columns[:1] or ("Candidate",)
        self.facts = [column for column in task.gold.columns if column not in task.key]
        self.constraints = {str(constraint): constraint for constraint in leads.constraints}
        self.checks = {
            name: own for name, own in self.constraints.items() if not (batched and own.column in leads.listed)
        }
        """The constraints that go in the table. A finder that copies rows applies the others itself."""
        self.rows: dict[Key, Cells] = {}
        for table in (leads.candidates, task.gold):
            seen = Counter[Key]()
            for cells in _records(table):
                key = tuple(cells[column] for column in self.key)
                seen[identity(key)] += 1
                self.rows.setdefault(numbered(key, seen[identity(key)] if batched else 1), {}).update(cells)
        # A deep task with no candidates has only its answer to offer as a row.
        self.rows = self.rows or {task.answers[:1]: {self.key[0]: task.answers[0]}}

    @property
    def wanted(self) -> list[str]:
        """The columns to look up for each row."""
        return [*(constraint.column for constraint in self.constraints.values()), *self.facts]

    @property
    def follows_hops(self) -> bool:
        return bool(self.task.answers and not self.constraints)

    @cached_property
    def list_reader(self) -> ListReader:
        return ListReader(self.rows, self.task.question if self.task.leads.subject else "")

    def subject(self, row: Key) -> Key:
        """The parts of its key by which a row's page is found."""
        column = self.task.leads.subject
        return (bare(row)[self.key.index(column)],) if column else bare(row)

    def rows_in(self, read: str) -> list[Key]:
        return [row for row in self.rows if all(shows(read, name) for name in self.subject(row))]

    def cells_in(self, read: str, row: Key, columns: Iterable[str]) -> Cells:
        cells, mark = self.rows.get(row, {}), self.task.leads.missing
        shown = (
            own for own in columns if supports(read, cells.get(own, "")) or (read and mark == cells.get(own) != "")
        )
        return {column: cells[column] for column in shown}

    def is_missing(self, value: str) -> bool:
        return value.strip() in ("", self.task.leads.missing)

    def behind(self, column: str) -> str:
        """The column whose value decides a cell."""
        return self.constraints[column].column if column in self.constraints else column

    def written(self, column: str, value: str) -> str:
        """What goes in a cell, given the value behind it."""
        if column in self.constraints:
            return YES if self.constraints[column].met_by(value) else NO
        return value if value.strip() else self.task.leads.missing or NOT_APPLICABLE

    def qualifies(self, cells: Cells) -> bool:
        return all(own.column in cells and own.met_by(cells[own.column]) for own in self.constraints.values())

    def queries(self, row: Key, columns: Sequence[str]) -> list[str]:
        name = " ".join(self.subject(row))
        return [f"{name} {column}" for column in columns] if self.task.leads.page_per_cell else [name]

    def look_up(self, agent: Agent, queries: Sequence[str], complete: bool) -> list[Call]:
        """The searches still to make, or else visits to best hits whose snippets were not enough."""
        found, visited = _results(agent, "search", "query"), _results(agent, "visit", "page")
        searches = [Call.of("search", query=query) for query in dict.fromkeys(queries) if query not in found]
        if searches or complete:
            return searches
        cut_short = [found[query].pages[0] for query in queries if best_hit(found[query]).endswith(CUT)]
        return [Call.of("visit", page=page) for page in dict.fromkeys(cut_short) if page not in visited]

    def reply(self, calls: Sequence[Call]) -> Reply:
        return Reply(calls=tuple(calls[: self.limits.calls_per_turn]))


def read_for(agent: Agent, queries: Iterable[str] | None = None) -> str:
    """The best hit of each of these searches, or of all, and its whole page if that was visited."""
    found, visited = _results(agent, "search", "query"), _results(agent, "visit", "page")
    results = [found[query] for query in (found if queries is None else queries) if query in found]
    pages = (visited[result.pages[0]].text for result in results if result.pages and result.pages[0] in visited)
    return "\n".join([*map(best_hit, results), *map(without_footers, pages)])


def exchanges(agent: Agent, tool: str) -> Iterator[tuple[dict[str, Any], Result]]:
    """The arguments and the result of each call of a tool."""
    pairs = (pair for turn in agent.turns for pair in zip(turn.reply.calls, turn.results, strict=False))
    return ((json.loads(call.arguments), result) for call, result in pairs if call.name == tool)


def parts_of(visited: Result) -> tuple[int, int]:
    """Which part of its page a visit showed, and of how many."""
    footer = _PARTS.search(visited.text, len(without_footers(visited.text)))
    return (int(footer[1]), int(footer[2])) if footer else (1, 1)


def report(finder: Agent, otherwise: Reply) -> Reply:
    """A finder reads one part of a long list. The planner sends others for the rest."""
    for arguments, result in exchanges(finder, "visit"):
        part, parts = parts_of(result)
        if part == 1 < parts:
            return Reply(f"Parts 2 to {parts} of [{arguments['page']}] are unread.")
    return otherwise


def unread_parts(planner: Agent) -> list[str]:
    """As tasks for finders."""
    told = (own for _, result in exchanges(planner, "find_rows") for own in _UNREAD.findall(result.text))
    return [f"Part {part} of [{page}]" for parts, page in dict.fromkeys(told) for part in range(2, int(parts) + 1)]


def visit_for(task: str) -> Call | None:
    part = _PART_TASK.fullmatch(task)
    return Call.of("visit", page=part[2], part=int(part[1])) if part else None


def reports(agent: Agent) -> dict[str, Result]:
    return _results(agent, "delegate", "task")


def calls_made(agent: Agent) -> list[str]:
    return [call.name for turn in agent.turns for call in turn.reply.calls]


def _results(agent: Agent, tool: str, argument: str) -> dict[str, Result]:
    return {arguments[argument]: result for arguments, result in exchanges(agent, tool)}


def best_hit(result: Result) -> str:
    return without_footers(result.text).partition(BETWEEN_HITS)[0] if result.pages else ""


def _records(table: Table) -> list[Cells]:
    return [{column: cell or "" for column, cell in zip(table.columns, row, strict=True)} for row in table.rows]
