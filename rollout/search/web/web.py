"""The web as agents see it: searches and pages, rate-limited, retried and recorded."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import aiohttp

from rowcall.configs.code import is_code
from rowcall.configs.keys import read_key
from rowcall.configs.search import SearchConfig
from rowcall.models.network import retried
from rowcall.rollout.search.corpus import Hit, Page, joined
from rowcall.rollout.search.web.blocking import is_blocked
from rowcall.rollout.search.web.custom import CustomEngine, open_custom
from rowcall.rollout.search.web.fetch import Fetcher
from rowcall.rollout.search.web.jina import Jina
from rowcall.rollout.search.web.limiter import Limiter
from rowcall.rollout.search.web.record import Record
from rowcall.rollout.search.web.services import SERVICES, NoPagesError, Retriever, Service
from rowcall.rollout.search.web.transport import Transport

PASSAGES_OF_A_PAGE = 20
T = TypeVar("T")


class Web:
    def __init__(
        self, config: SearchConfig, record: Record, engine: Service | CustomEngine, reader: Fetcher | Jina
    ) -> None:
        self._config, self._record, self._engine, self._reader = config, record, engine, reader
        name, usual = (engine.url, engine.per_second) if isinstance(engine, Service) else (config.engine, None)
        self._searches = Limiter(name, per_second) if (per_second := config.per_second or usual) else None
        self._readings = Limiter(config.jina_url, config.jina_per_second)

    async def search(self, query: str, limit: int) -> list[Hit]:
        fetch = partial(self._retried, partial(self._engine.search, query, limit), self._searches)
        hits = await self._record.get([self._config.engine, query, limit], fetch)
        return [hit for hit in hits if not is_blocked(hit.page.address, self._config.blocked)][:limit]

    async def visit(self, address: str) -> Page | None:
        page = None if is_blocked(address, self._config.blocked) else await self._page(address)
        return None if page is None or is_blocked(page.address, self._config.blocked) else page

    async def _page(self, address: str) -> Page | None:
        if isinstance(self._engine, CustomEngine):
            return await self._recorded(self._config.engine, address, self._engine.visit, self._searches)
        if isinstance(self._engine, Retriever):
            return await self._retrieved(self._engine, address)
        if not address.lower().startswith(("http://", "https://")):
            return None
        limiter = self._readings if isinstance(self._reader, Jina) else None
        return await self._recorded("page", address, self._reader.read, limiter)

    async def _retrieved(self, retriever: Retriever, address: str) -> Page | None:
        """Where a server has no whole pages, those of its passages that a search for the address finds stand in."""
        if not self._record.holds([self._config.engine, address, PASSAGES_OF_A_PAGE]):
            with suppress(NoPagesError):
                return await self._recorded("access", address, retriever.visit, self._searches)
        return joined([page for page, _ in await self.search(address, PASSAGES_OF_A_PAGE) if page.address == address])

    async def _recorded(
        self, source: str, address: str, read: Callable[[str], Awaitable[Page | None]], limiter: Limiter | None
    ) -> Page | None:
        async def fetch() -> list[Hit]:
            page = await self._retried(partial(read, address), limiter)
            return [Hit(page, 1.0)] if page else []

        return next((page for page, _ in await self._record.get([source, address], fetch)), None)

    async def _retried(self, attempt: Callable[[], Awaitable[T]], limiter: Limiter | None) -> T:
        return await retried(attempt, self._config.retry_seconds, "the search service", limiter)


@asynccontextmanager
async def open_web(config: SearchConfig, record: Path, fetcher: Fetcher | None = None) -> AsyncIterator[Web]:
    async with AsyncExitStack() as stack:
        stack.push_async_callback((fetcher := fetcher or Fetcher()).close)
        session = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60)))
        replies = stack.enter_context(closing(Record(record, config.replay)))
        engine: Service | CustomEngine
        if is_code(config.engine):
            engine = await stack.enter_async_context(open_custom(config.engine))
        else:
            kind = SERVICES[config.engine]
            key = None if config.replay else read_key(config.api_key_env or kind.key_variable, config.engine)
            engine = kind(config.url or kind.default_url, Transport(session, key or ""))
        jina = Jina(config.jina_url, Transport(session, os.environ.get("JINA_API_KEY", "").strip()))
        yield Web(config, replies, engine, jina if config.pages == "jina" else fetcher)
