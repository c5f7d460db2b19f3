"""The table on the terminal, as it fills."""

from rich.console import Console, Group
from rich.live import Live

from rowcall.rewards.scorer.markdown import PENDING
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.write_log import TableLog
from rowcall.rollout.agents.dispatcher import Dispatcher
from rowcall.rollout.agents.findings import Answer
from rowcall.scripts.terminal import grid, plain, print_notes, print_rows

SHOWN_ROWS = 20


class LiveTable(Live):
    def __init__(self) -> None:
        self._dispatcher: Dispatcher | None = None
        super().__init__(console=Console(stderr=True), transient=True, refresh_per_second=4)

    def watch(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def get_renderable(self) -> Group:
        """It runs in another thread than the agents, so it reads copies of their lists."""
        if self._dispatcher is None:
            return Group(plain("Starting"))
        agents, live = list(self._dispatcher.agents), self._dispatcher.table
        table = TableLog(live.key, live.columns, list(live.writes), live.constraints)
        searches = sum(turn.searches for agent in agents for turn in list(agent.turns))
        status = f"{table.summary()} {sum(agent.stop is None for agent in agents)} agents at work, {searches} searches."
        return Group(grid("", table.snapshot().columns, _last_rows(table.snapshot())), plain(status))


def print_answer(answer: Answer) -> None:
    print_rows(
        "", answer.columns, ([cell.value or PENDING for cell in row.values()] for row in answer.rows[:SHOWN_ROWS])
    )
    cells = [cell for row in answer.rows for cell in row.values()]
    pending, unsourced = sum(not cell.value for cell in cells), sum(bool(c.value and not c.source) for c in cells)
    counts = f"{len(answer.rows)} rows, with {pending} cells pending and {unsourced} seen on no page."
    limit = [] if answer.stop == "done" else [f"The planner was stopped by its limit on {answer.stop}."]
    spent = [f"agents.{name} ran out, so more may be found with a higher one." for name in answer.budgets_hit]
    print_notes(filter(None, [answer.answer, counts, *limit, *spent]))


def _last_rows(table: Table) -> list[list[str]]:
    return [[cell or PENDING for cell in row] for row in table.rows[-SHOWN_ROWS:]]
