"""A user's own search engine: the class that `search.engine` names."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from inspect import iscoroutinefunction
from itertools import islice
from typing import Any, TypeVar

from rowcall.configs.code import load_code
from rowcall.configs.errors import InputError, OutageError, TransientError
from rowcall.rollout.search.corpus import Hit, Page
from rowcall.rollout.search.web.errors import UnavailableError
from rowcall.rollout.store.jsonl import parse_record

T = TypeVar("T")


class CustomEngine:
    """Plain methods take turns on one thread, so they may block and need no locks. Async ones run side by side."""

    def __init__(self, name: str, engine: Any, thread: ThreadPoolExecutor) -> None:
        self._name, self._engine, self._thread = name, engine, thread

    async def search(self, query: str, limit: int) -> list[Hit]:
        def read(found: Any) -> list[Hit]:
            return [self._hit(own, rank) for rank, own in enumerate(islice(found, limit), start=1)]

        return await self._call("search", read, query, limit)

    async def visit(self, address: str) -> Page | None:
        def read(found: Any) -> Page | None:
            return found if found is None else Page("", found, address) if isinstance(found, str) else self._page(found)

        return await self._call("visit", read, address)

    async def _call(self, name: str, read: Callable[[Any], T], *arguments: object) -> T:
        method = getattr(self._engine, name)
        with _mistakes_stop_the_run(f"{self._name}.{name}"):
            if iscoroutinefunction(method):
                return read(await method(*arguments))
            return await asyncio.wrap_future(self._thread.submit(lambda: read(method(*arguments))))

    def _hit(self, found: object, rank: int) -> Hit:
        if isinstance(found, tuple):
            return Hit(self._page(found[0]), float(found[1]))
        return Hit(self._page(found), float(found.get("score", 1 / rank)) if isinstance(found, Mapping) else 1 / rank)

    def _page(self, found: object) -> Page:
        fields = {"title": "", **found} if isinstance(found, Mapping) else found
        return parse_record(fields, Page, f"{self._name} must give pages with a text, and a title or a url")


@asynccontextmanager
async def open_custom(name: str) -> AsyncIterator[CustomEngine]:
    """The class takes no arguments. If it is an async context manager, it is entered."""
    kind = load_code(name)
    if missing := [method for method in ("search", "visit") if not callable(getattr(kind, method, None))]:
        raise InputError(f"search.engine: {name} has no method {missing[0]}")
    async with AsyncExitStack() as stack:
        stack.callback((thread := ThreadPoolExecutor(1)).shutdown, wait=False, cancel_futures=True)
        with _mistakes_stop_the_run(name):
            engine = kind() if iscoroutinefunction(kind.search) else await asyncio.wrap_future(thread.submit(kind))
            if hasattr(engine, "__aenter__"):
                await stack.enter_async_context(engine)
        yield CustomEngine(name, engine, thread)


@contextmanager
def _mistakes_stop_the_run(place: str) -> Iterator[None]:
    """With their traceback. Left as it is, a missing file would be reported in one line, as bad input."""
    try:
        yield
    except (UnavailableError, TransientError, OutageError, InputError):
        raise
    except Exception as error:
        raise RuntimeError(f"{place} failed: {error!r}") from error
