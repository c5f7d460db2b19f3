"""Running jobs side by side."""

import asyncio
from collections.abc import Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Jobs start in order. If one fails, the others are stopped first."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


def run_blocking(job: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run` on a thread of its own, since a notebook's thread already has a loop. Ctrl-C cancels the job."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(job)

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        finally:
            with suppress(RuntimeError):  # the loop is closed if the job has ended
                loop.call_soon_threadsafe(task.cancel)
