"""A scripted player, for a cold start.

It knows the gold table, but works through the real tools and writes a value only after a page has shown it.
"""

from dataclasses import dataclass

from rowcall.models.calls import Call, Reply
from rowcall.rewards.values.text import shows
from rowcall.rollout.agents.crew import Team
from rowcall.rollout.agents.reader import BETWEEN_HITS, evidence
from rowcall.rollout.episode import Agent, Result, Role, Turn
from rowcall.rollout.snippets import CUT
from rowcall.rollout.tasks import Task

_DONE = Reply("Done.")


@dataclass(frozen=True)
class Demonstrator:
    task: Task

    @classmethod
    def team(cls, task: Task) -> Team:
        return Team(cls(task), cls(task))

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        play = {Role.PLANNER: self.plan, Role.SOLVER: self.solve}.get(agent.role, self.research)
        return Turn(play(agent), "demonstrator")

    def solve(self, agent: Agent) -> Reply:
        """Follow the leads until a page shows the answer."""
        read = "\n".join(text for _, text in evidence(agent.turns))
        if answer := next((answer for answer in self.task.answers if shows(read, answer)), None):
            return Reply(calls=(Call.of("answer", answer=answer),))
        queries = (self.task.leads.lists or (self.task.question,))[len(agent.turns) :]
        return Reply(calls=(Call.of("search", query=queries[0]),)) if queries else Reply("Not found.")

    def plan(self, agent: Agent) -> Reply:
        task = self.task
        others = [column for column in task.gold.columns if column not in task.key]
        if not agent.turns:
            finders = [Call.of("find_rows", task=lead) for lead in task.leads.lists or (task.question,)]
            return Reply(calls=(Call.of("create_table", key=task.key, columns=others), *finders))
        return Reply(calls=(Call.of("fill_cells", columns=others),)) if len(agent.turns) == 1 else _DONE

    def research(self, agent: Agent) -> Reply:
        """Search, open the best hit if its snippet was not enough, and write what was shown."""
        if not agent.turns:
            return Reply(calls=tuple(Call.of("search", query=query) for query in self._queries(agent)))
        last = agent.turns[-1]
        if last.reply.calls[0].name not in ("search", "visit"):
            return _DONE
        read = "\n".join(
            _best_hit(result) if call.name == "search" else result.text
            for turn in agent.turns
            for call, result in zip(turn.reply.calls, turn.results, strict=True)
        )
        write, complete = self._rows(read) if agent.role is Role.FINDER else self._cells(agent, read)
        cut_short = [result.pages[0] for result in last.results if _best_hit(result).endswith(CUT)]
        if not complete and cut_short and len(agent.turns) == 1:
            return Reply(calls=tuple(Call.of("visit", page=page) for page in dict.fromkeys(cut_short)))
        return Reply(calls=(write,)) if write else Reply("Not found.")

    def _queries(self, agent: Agent) -> list[str]:
        if agent.role is Role.FINDER:
            return [agent.assignment.task]
        row = " ".join(agent.assignment.row)
        return [f"{row} {column}" for column in agent.assignment.columns] if self.task.leads.page_per_cell else [row]

    def _rows(self, read: str) -> tuple[Call | None, bool]:
        keys = [{column: cells[column] for column in self.task.key} for cells in self._gold()]
        shown = [key for key in keys if all(shows(read, value) for value in key.values())]
        rows = [key[self.task.key[0]] if len(key) == 1 else key for key in shown]
        return Call.of("add_rows", rows=rows) if rows else None, len(shown) == len(keys)

    def _cells(self, agent: Agent, read: str) -> tuple[Call | None, bool]:
        row, columns = agent.assignment.row, agent.assignment.columns
        gold = next((cells for cells in self._gold() if tuple(map(cells.get, self.task.key)) == row), {})
        shown = {column: gold[column] for column in columns if shows(read, gold.get(column, ""))}
        return Call.of("write_cells", cells=shown) if shown else None, len(shown) == len(columns)

    def _gold(self) -> list[dict[str, str]]:
        gold = self.task.gold
        return [{column: cell or "" for column, cell in zip(gold.columns, row, strict=True)} for row in gold.rows]


def _best_hit(result: Result) -> str:
    return result.text.partition(BETWEEN_HITS)[0] if result.pages else ""
