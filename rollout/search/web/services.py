"""What each search service is sent, and what its replies mean. A new service is a class here and an entry below."""

import html
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar

from rowcall.rollout.search.corpus import Hit, Page
from rowcall.rollout.search.web.errors import PassingError, SpentError, UnavailableError

Request = dict[str, Any]
"""Arguments for `aiohttp.ClientSession.request`."""


@dataclass(frozen=True, slots=True)
class Service(ABC):
    url: str
    key: str

    default_url: ClassVar[str] = ""
    key_variable: ClassVar[str | None] = None
    per_second: ClassVar[float] = 1000.0
    refusals: ClassVar[tuple[int, ...]] = (401, 402, 403)

    @abstractmethod
    def request(self, query: str, limit: int) -> Request: ...

    @abstractmethod
    def hits(self, reply: Any) -> list[Hit]: ...

    def failure(self, status: int, body: str, headers: Mapping[str, str]) -> Exception:
        cause = f"{status} {body[:300]}".strip()
        if status in self.refusals:
            return SpentError(f"{self.url} refuses the key, or its quota is spent: {cause}")
        if status in (408, 429) or status >= 500:
            return PassingError(cause, retry_after(headers))
        if status in (400, 413, 414, 422):
            return UnavailableError(f"the search service refused this query: {cause}")
        return SpentError(f"{self.url} answered {cause}. Check search.url and search.engine.")


class Serper(Service):
    default_url, key_variable, per_second = "https://google.serper.dev", "SERPER_API_KEY", 50.0

    def request(self, query: str, limit: int) -> Request:
        body = {"q": query, "num": limit}
        return {"method": "POST", "url": f"{self.url}/search", "json": body, "headers": {"X-API-KEY": self.key}}

    def hits(self, reply: Any) -> list[Hit]:
        return _ranked((hit.get("title"), hit.get("snippet"), hit.get("link")) for hit in reply.get("organic") or ())

    def failure(self, status: int, body: str, headers: Mapping[str, str]) -> Exception:
        return super().failure(402 if "not enough credits" in body.lower() else status, body, headers)


class Tavily(Service):
    default_url, key_variable, per_second = "https://api.tavily.com", "TAVILY_API_KEY", 1.6
    refusals = (401, 403, 432, 433)

    def request(self, query: str, limit: int) -> Request:
        body, headers = {"query": query[:400], "max_results": min(limit, 20)}, {"Authorization": f"Bearer {self.key}"}
        return {"method": "POST", "url": f"{self.url}/search", "json": body, "headers": headers}

    def hits(self, reply: Any) -> list[Hit]:
        return _ranked((hit.get("title"), hit.get("content"), hit.get("url")) for hit in reply["results"])


class Brave(Service):
    default_url, key_variable, per_second = "https://api.search.brave.com", "BRAVE_API_KEY", 1.0

    def request(self, query: str, limit: int) -> Request:
        options = {"q": " ".join(query.split()[:50])[:400], "count": min(limit, 20), "text_decorations": "false"}
        headers = {"X-Subscription-Token": self.key, "Accept": "application/json"}
        return {"method": "GET", "url": f"{self.url}/res/v1/web/search", "params": options, "headers": headers}

    def hits(self, reply: Any) -> list[Hit]:
        def text(hit: Any) -> str:
            return html.unescape(" ".join([hit.get("description") or "", *(hit.get("extra_snippets") or ())]))

        results = (reply.get("web") or {}).get("results") or ()
        return _ranked((html.unescape(hit.get("title") or ""), text(hit), hit.get("url")) for hit in results)

    def failure(self, status: int, body: str, headers: Mapping[str, str]) -> Exception:
        if "QUOTA_LIMITED" in body or "SUBSCRIPTION_TOKEN_INVALID" in body:
            return SpentError(f"{self.url} refuses the key, or its quota is spent: {status} {body[:300]}")
        # The header has two values: for the second, and for the month.
        reset = {"Retry-After": headers.get("X-RateLimit-Reset", "").partition(",")[0]}
        return super().failure(status, body, reset if status == 429 else headers)


class Searxng(Service):
    per_second = 1.0

    def request(self, query: str, limit: int) -> Request:
        return {"method": "GET", "url": f"{self.url}/search", "params": {"q": query, "format": "json"}}

    def hits(self, reply: Any) -> list[Hit]:
        if not reply["results"] and (failed := reply.get("unresponsive_engines")):
            raise PassingError(f"no results, and its engines failed: {failed}")
        return _ranked((hit.get("title"), hit.get("content"), hit.get("url")) for hit in reply["results"])

    def failure(self, status: int, body: str, headers: Mapping[str, str]) -> Exception:
        if status == 403:
            return SpentError(f"{self.url} answered 403. Add json to search.formats in its settings.yml.")
        if status in (302, 303):
            return UnavailableError("the search service took this query as a shortcut. Leave out the ! signs")
        return super().failure(status, body, headers)


class Retriever(Service):
    """Search-R1's server, or RLinf's, whose hits are flat and have a url."""

    def request(self, query: str, limit: int) -> Request:
        body = {"queries": [query], "topk": limit, "return_scores": True}  # without scores, its handler fails
        return {"method": "POST", "url": f"{self.url.removesuffix('/retrieve')}/retrieve", "json": body}

    def hits(self, reply: Any) -> list[Hit]:
        found = []
        for hit in reply["result"][0]:
            document = hit.get("document", hit)
            title, _, text = document["contents"].partition("\n")
            page = Page(title.strip().strip('"') or text[:60] or "untitled", text or title, document.get("url") or "")
            found.append(Hit(page, float(hit.get("score", 0))))
        return found


SERVICES: dict[str, type[Service]] = {
    "serper": Serper,
    "tavily": Tavily,
    "brave": Brave,
    "searxng": Searxng,
    "retriever": Retriever,
}


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds, though it may be given as a date."""
    given = headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        return float(given) if given.isdigit() else max(0.0, parsedate_to_datetime(given).timestamp() - time.time())
    return 0.0


def _ranked(results: Iterable[tuple[str | None, str | None, str | None]]) -> list[Hit]:
    """Services' scores cannot be compared, and some have none, so the rank gives one."""
    pages = [Page(title or "", text or "", url) for title, text, url in results if url and url.strip()]
    return [Hit(page, 1 / rank) for rank, page in enumerate(pages, start=1)]
