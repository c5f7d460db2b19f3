"""What each search service is sent, and what its replies mean. A new service is a class here and an entry below."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from rowcall.configs.errors import TransientError
from rowcall.models.network import retry_after
from rowcall.rollout.search.corpus import Hit, Page
from rowcall.rollout.search.web.errors import SpentError, UnavailableError
from rowcall.rollout.search.web.transport import Request, Transport

_LONGEST_TITLE = 200


class NoPagesError(Exception):
    """This retriever has passages, and no route to whole pages."""


@dataclass(frozen=True, slots=True)
class Service(ABC):
    url: str
    transport: Transport

    default_url: ClassVar[str] = ""
    key_variable: ClassVar[str | None] = None
    per_second: ClassVar[float] = 1000.0
    refusals: ClassVar[tuple[int, ...]] = (401, 402, 403)

    async def search(self, query: str, limit: int) -> list[Hit]:
        return await self.transport.ask(self.request(query, limit), self.hits, self.failure)

    @abstractmethod
    def request(self, query: str, limit: int) -> Request: ...

    @abstractmethod
    def hits(self, reply: Any) -> list[Hit]: ...

    def failure(self, status: int, body: str, headers: Mapping[str, str]) -> Exception:
        cause = f"{status} {body[:300]}".strip()
        if status in self.refusals:
            return SpentError(f"{self.url} refuses the key, or its quota is spent: {cause}")
        if status in (408, 429) or status >= 500:
            return TransientError(cause, retry_after(headers))
        if status in (400, 413, 414, 422):
            return UnavailableError(f"the search service refused this query: {cause}")
        return SpentError(f"{self.url} answered {cause}. Check search.url and search.engine.")


class Serper(Service):
    default_url, key_variable, per_second = "https://google.serper.dev", "SERPER_API_KEY", 50.0

    def request(self, query: str, limit: int) -> Request:
        body = {"q": query, "num": limit}
        return {
            "method": "POST",
            "url": f"{self.url}/search",
            "json": body,
            "headers": {"X-API-KEY": self.transport.key},
        }

    def hits(self, reply: Any) -> list[Hit]:
        return _ranked((hit.get("title"), hit.get("snippet"), hit.get("link")) for hit in reply.get("organic") or ())

    def failure(self, status: int, body: str, headers: Mapping[str, str]) -> Exception:
        return super().failure(402 if "not enough credits" in body.lower() else status, body, headers)


class Tavily(Service):
    default_url, key_variable, per_second = "https://api.tavily.com", "TAVILY_API_KEY", 1.6
    refusals = (401, 403, 432, 433)

    def request(self, query: str, limit: int) -> Request:
        body, headers = (
            {"query": query[:400], "max_results": min(limit, 20)},
            {"Authorization": f"Bearer {self.transport.key}"},
        )
        return {"method": "POST", "url": f"{self.url}/search", "json": body, "headers": headers}

    def hits(self, reply: Any) -> list[Hit]:
        return _ranked((hit.get("title"), hit.get("content"), hit.get("url")) for hit in reply["results"])


class Brave(Service):
    default_url, key_variable, per_second = "https://api.search.brave.com", "BRAVE_API_KEY", 1.0

    def request(self, query: str, limit: int) -> Request:
        options = {"q": " ".join(query.split()[:50])[:400], "count": min(limit, 20), "text_decorations": "false"}
        headers = {"X-Subscription-Token": self.transport.key, "Accept": "application/json"}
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

    async def search(self, query: str, limit: int) -> list[Hit]:
        """An empty reply is "no results" as long as one web engine gave it. Some engine is nearly always suspended."""

        def read(reply: Any) -> tuple[list[Hit], dict[str, str]]:
            return self.hits(reply), {name: why for name, why, *_ in reply.get("unresponsive_engines") or ()}

        hits, failed = await self.transport.ask(self.request(query, limit), read, self.failure)
        if failed and not hits:
            outage = TransientError(f"no results, and its engines failed: {failed}")
            listing = {"method": "GET", "url": f"{self.url}/config"}
            if await self.transport.ask(listing, _web_engines, lambda *_: outage) <= failed.keys():
                raise outage
        return hits

    def request(self, query: str, limit: int) -> Request:
        return {"method": "GET", "url": f"{self.url}/search", "params": {"q": query, "format": "json"}}

    def hits(self, reply: Any) -> list[Hit]:
        return _ranked((hit.get("title"), hit.get("content"), hit.get("url")) for hit in reply["results"])

    def failure(self, status: int, body: str, headers: Mapping[str, str]) -> Exception:
        if status == 403:
            return SpentError(f"{self.url} answered 403. Add json to search.formats in its settings.yml.")
        if status in (302, 303):
            return UnavailableError("the search service took this query as a shortcut. Leave out the ! signs")
        return super().failure(status, body, headers)


class Retriever(Service):
    """Search-R1's server, or RLinf's, whose hits are flat and have a url, and which has whole pages."""

    def request(self, query: str, limit: int) -> Request:
        body = {"queries": [query], "topk": limit, "return_scores": True}  # without scores, its handler fails
        return self._post("retrieve", body)

    def hits(self, reply: Any) -> list[Hit]:
        return [Hit(_document(hit.get("document", hit)), float(hit.get("score") or 0)) for hit in reply["result"][0]]

    async def visit(self, address: str) -> Page | None:
        def read(reply: Any) -> Page | None:
            match reply:
                case {"result": [None] | []}:
                    return None
                case {"result": [dict(found)]}:
                    return replace(_document(found), url=address)
            raise NoPagesError

        def failure(status: int, body: str, headers: Mapping[str, str]) -> Exception:
            return NoPagesError() if status in (404, 405, 501) else self.failure(status, body, headers)

        return await self.transport.ask(self._post("access", {"urls": [address]}), read, failure)

    def _post(self, route: str, body: object) -> Request:
        return {"method": "POST", "url": f"{self.url.removesuffix('/retrieve')}/{route}", "json": body}


SERVICES: dict[str, type[Service]] = {
    "serper": Serper,
    "tavily": Tavily,
    "brave": Brave,
    "searxng": Searxng,
    "retriever": Retriever,
}


def _web_engines(config: Any) -> set[str]:
    """A general search also goes to dictionaries and currency converters, whose silence says nothing."""
    general = [engine for engine in config["engines"] if engine["enabled"] and "general" in engine["categories"]]
    return {engine["name"] for engine in [own for own in general if "web" in own["categories"]] or general}


def _document(fields: Any) -> Page:
    """The title is a field of its own, or the first line."""
    contents = fields.get("contents", fields.get("content", fields.get("text")))
    first, _, rest = contents.partition("\n")
    title = fields.get("title") or (first.strip().strip('"') if len(first) <= _LONGEST_TITLE else "")
    text = rest if rest and first.strip().strip('"') == title else contents
    return Page(title or text[:60].strip() or "untitled", text, fields.get("url") or "")


def _ranked(results: Iterable[tuple[str | None, str | None, str | None]]) -> list[Hit]:
    """Services' scores cannot be compared, and some have none, so the rank gives one."""
    pages = [Page(title or "", text or "", url) for title, text, url in results if url and url.strip()]
    return [Hit(page, 1 / rank) for rank, page in enumerate(pages, start=1)]
