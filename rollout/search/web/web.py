"""The web as agents see it: searches and pages, rate-limited, retried and recorded."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import aiohttp

from rowcall.configs.errors import OutageError
from rowcall.configs.keys import read_key
from rowcall.configs.search import SearchConfig
from rowcall.rollout.search.corpus import Hit, Page
from rowcall.rollout.search.web.errors import PassingError, SpentError, UnavailableError
from rowcall.rollout.search.web.fetch import Fetcher, read_capped
from rowcall.rollout.search.web.limiter import Limiter
from rowcall.rollout.search.web.record import Record
from rowcall.rollout.search.web.services import SERVICES, Request, retry_after

PASSAGES_OF_A_PAGE = 20
_LONGEST_PAUSE = 10.0


class Web:
    def __init__(self, config: SearchConfig, record: Record, session: aiohttp.ClientSession, fetcher: Fetcher) -> None:
        kind = SERVICES[config.engine]
        key = None if config.replay else read_key(config.api_key_env or kind.key_variable, config.engine)
        self._service, self._jina_key = kind(config.url or kind.default_url, key or ""), os.environ.get("JINA_API_KEY")
        self._config, self._record, self._session, self._fetcher = config, record, session, fetcher
        self._searches = Limiter(self._service.url, config.per_second or kind.per_second)
        self._readings = Limiter(config.jina_url, config.jina_per_second)

    async def search(self, query: str, limit: int) -> list[Hit]:
        fetch = partial(self._retried, self._searches, partial(self._search, query, limit))
        hits = await self._record.get([self._config.engine, query, limit], fetch)
        return [hit for hit in hits if not self._blocks(hit.page.address)][:limit]

    async def visit(self, address: str) -> Page | None:
        if self._config.engine == "retriever":  # which has passages, and no pages
            parts = [page for page, _ in await self.search(address, PASSAGES_OF_A_PAGE) if page.address == address]
            return Page(parts[0].title, "\n".join(part.text for part in parts), parts[0].url) if parts else None
        if not address.lower().startswith(("http://", "https://")) or self._blocks(address):
            return None
        [(page, _)] = await self._record.get(["page", address], partial(self._page, address))
        return None if self._blocks(page.address) else page

    async def _search(self, query: str, limit: int) -> list[Hit]:
        status, body, headers = await self._send(self._service.request(query, limit))
        if status != 200:
            raise self._service.failure(status, body, headers)
        try:
            return self._service.hits(json.loads(body))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise PassingError(f"its reply is not in the form of {self._config.engine}'s: {body[:200]}") from None

    async def _page(self, url: str) -> list[Hit]:
        if self._config.pages == "jina":
            return await self._retried(self._readings, partial(self._read_through_jina, url))
        return [Hit(await self._fetcher.fetch(url), 1.0)]

    async def _read_through_jina(self, url: str) -> list[Hit]:
        key = {"Authorization": f"Bearer {self._jina_key}"} if self._jina_key else {}
        options = {"Accept": "application/json", "X-Retain-Images": "none", **key}
        request = {"method": "POST", "url": f"{self._config.jina_url}/", "json": {"url": url}, "headers": options}
        status, body, headers = await self._send(request)
        if status in (401, 402):
            raise SpentError(f"{self._config.jina_url} refuses the key, or its balance is spent: {status} {body[:300]}")
        if status == 429 or status >= 500:
            raise PassingError(f"{status} {body[:300]}", retry_after(headers))
        if status != 200:
            raise UnavailableError(f"the page could not be fetched ({status})")
        try:
            reply = json.loads(body)
            page = reply.get("data") or reply
            title, text, warning = page.get("title") or "", page["content"], page.get("warning")
        except (ValueError, LookupError, AttributeError):
            raise PassingError(f"its reply is not in the form of Jina's: {body[:200]}") from None
        # A target's 404 or CAPTCHA comes back as a page with a warning. So does a good page from Jina's cache.
        if not text or (warning and not all("cached snapshot" in line for line in warning.splitlines())):
            raise UnavailableError(f"the page could not be fetched ({warning or 'it has no text'})")
        return [Hit(Page(title, text, page.get("url") or url), 1.0)]

    async def _send(self, request: Request) -> tuple[int, str, Mapping[str, str]]:
        try:
            async with self._session.request(**request, allow_redirects=False) as response:
                body = (await read_capped(response)).decode(errors="replace")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise PassingError(str(error) or type(error).__name__) from None
        for key in filter(None, (self._service.key, self._jina_key) if response.status != 200 else ()):
            body = body.replace(key, "***")
        return response.status, body, response.headers

    async def _retried(self, limiter: Limiter, attempt: Callable[[], Awaitable[list[Hit]]]) -> list[Hit]:
        """Time spent queueing behind the limiter does not count against the deadline."""
        left, pause = self._config.retry_seconds, 0.25
        while True:
            await limiter.wait()
            started = time.monotonic()
            try:
                return await attempt()
            except PassingError as error:
                left -= time.monotonic() - started + max(pause, error.retry_after)
                if left < 0:
                    raise OutageError(f"the search service is not answering: {error}") from None
                limiter.hold(error.retry_after)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _blocks(self, address: str) -> bool:
        return any(text.lower() in unquote(address).lower() for text in self._config.blocked)


@asynccontextmanager
async def open_web(config: SearchConfig, record: Path, fetcher: Fetcher | None = None) -> AsyncIterator[Web]:
    fetcher = fetcher or Fetcher()
    try:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60), trust_env=True) as session:
            with closing(Record(record, config.replay)) as replies:
                yield Web(config, replies, session, fetcher)
    finally:
        await fetcher.close()
