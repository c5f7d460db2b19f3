"""An episode's budgets, which grow with its table unless the user has set them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from math import ceil

from rowcall.configs.agents import AgentsConfig, Budget
from rowcall.models.network import working_time

CELLS_PER_BATCHED_ROW = 8
_LEAST_WAIT = 0.01
_CHARS_PER_LISTED_ROW = 30


class Budgets:
    def __init__(self, limits: AgentsConfig, size: Callable[[], tuple[int, int]] = lambda: (0, 0)) -> None:
        """`size` gives the table's rows and columns as they are now."""
        self._limits, self._size, self._reached = limits, size, dict[Budget, int]()
        self.hit: set[Budget] = set()

    def of(self, name: Budget) -> int:
        """It never shrinks, though a table may be replaced by a smaller one."""
        self._reached[name] = max(self._reached.get(name, 0), self._limits.budget(name, *self._size()))
        return self._reached[name]

    @asynccontextmanager
    async def time_limit(self) -> AsyncIterator[asyncio.Timeout]:
        loop, timers = asyncio.get_running_loop(), list[asyncio.TimerHandle]()

        def check() -> None:
            if (left := self.of("seconds") - clock.seconds) > 0:
                timers[:] = [loop.call_later(max(left, _LEAST_WAIT), check)]
            else:
                limit.reschedule(loop.time())

        with working_time() as clock:
            async with asyncio.timeout(None) as limit:
                check()
                try:
                    yield limit
                finally:
                    for timer in timers:
                        timer.cancel()


def batch_size(limits: AgentsConfig, columns: int) -> int:
    """Wide rows come in smaller batches, so that a filler has about as much to read and write."""
    return max(1, min(limits.batch_size, limits.batch_size * CELLS_PER_BATCHED_ROW // max(1, columns)))


def too_small(limits: AgentsConfig, rows: int, columns: int, lists: int = 1) -> list[Budget]:
    """The settings under which no player can finish a table whose rows each have a page. Empty if it can be done.

    `lists` is how many pages list the rows. The needs are lower bounds, so a real model wants more.
    """
    parts = max(lists, ceil(rows * _CHARS_PER_LISTED_ROW / limits.page_chars))
    needs: dict[Budget, int] = {"searches": lists + rows * (columns > 1), "visits": parts - lists}
    if limits.system == "react":
        needs["planner_turns"] = ceil(needs["searches"] / limits.calls_per_turn) + 1
    elif limits.system == "multi-react":
        needs |= {"subagents": 1, "planner_turns": 2}
    else:
        fillers = ceil(rows / batch_size(limits, columns - 1)) * (columns > 1)
        needs |= {"subagents": 1 + fillers, "planner_turns": 1, "subagent_turns": 2}
    has_table = limits.system not in ("react", "multi-react")
    return [name for name, need in needs.items() if need > limits.budget(name, rows * has_table, columns)]
