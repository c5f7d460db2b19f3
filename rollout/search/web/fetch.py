"""Fetching a page whose address a model chose, which may have come from another page."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from rowcall.models.network import proxy_for
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.search.text.delimited import delimited_text
from rowcall.rollout.search.text.errors import UnreadableError
from rowcall.rollout.search.text.html import html_text
from rowcall.rollout.search.text.pdf import pdf_text
from rowcall.rollout.search.web.errors import UnavailableError

MAX_BYTES, MAX_SECONDS, MAX_REDIRECTS = 10 * 2**20, 20.0, 5
_AGENT = "Mozilla/5.0 (compatible; Rowcall)"
_LOCAL_NAME = re.compile(r"[^.]*|.*\.(?:localhost|local|localdomain|internal|intranet|lan|corp|home|arpa)")
_PRIVATE = "private and local addresses are not fetched"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Fetcher:
    def __init__(
        self, resolver: AbstractResolver | None = None, new_socket: Callable[..., socket.socket] = socket.socket
    ) -> None:
        def guarded(address: Any) -> socket.socket:
            """Every connection is made here, to the very address that is checked: after DNS, and for each redirect."""
            family, kind, protocol, _, (host, *_) = address
            require_public(host)
            return new_socket(family, kind, protocol)

        self._resolver = resolver or aiohttp.ThreadedResolver()
        self._direct = _session(aiohttp.TCPConnector(resolver=self._resolver, socket_factory=guarded, limit=0))
        self._proxied = _session(aiohttp.TCPConnector(limit=0))
        self._places = asyncio.Semaphore(64)

    async def read(self, url: str) -> Page:
        """The page's own url is the one that redirects ended at."""
        try:
            async with self._places, asyncio.timeout(MAX_SECONDS), await self._follow(URL(url)) as response:
                if not response.ok:
                    raise UnavailableError(f"the page answered {response.status}")
                content = await read_capped(response)
        except TimeoutError:
            raise UnavailableError(f"the page took over {MAX_SECONDS:.0f} seconds") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise UnavailableError(f"the page could not be fetched ({type(error).__name__})") from None
        try:
            title, text = await asyncio.to_thread(_text, content, response.content_type, response.charset, response.url)
        except (UnreadableError, LookupError) as error:
            raise UnavailableError(f"the page cannot be read: {error}") from None
        if not text.strip():
            raise UnavailableError("the page has no text")
        return Page(title, text, str(response.url))

    async def close(self) -> None:
        await self._direct.close()
        await self._proxied.close()

    async def _follow(self, url: URL) -> aiohttp.ClientResponse:
        for _ in range(MAX_REDIRECTS + 1):
            if proxy := proxy_for(str(url)):
                await self._require_public_name(url.raw_host or "")
            response = await (self._proxied if proxy else self._direct).get(url, proxy=proxy, allow_redirects=False)
            if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
                return response
            response.release()
            url = url.join(URL(response.headers["Location"]))
        raise UnavailableError("the page redirects too many times")

    async def _require_public_name(self, host: str) -> None:
        """A proxy does the dialling, so the check comes first. Behind one, public names often do not resolve."""
        with suppress(ValueError):
            return require_public(host)
        if _LOCAL_NAME.fullmatch(host.rstrip(".")):
            raise UnavailableError(_PRIVATE)
        with suppress(OSError):
            for found in await self._resolver.resolve(host, family=socket.AF_UNSPEC):
                require_public(found["host"])


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    headers, cookies = {"User-Agent": _AGENT}, aiohttp.DummyCookieJar()
    return aiohttp.ClientSession(connector=connector, headers=headers, cookie_jar=cookies)


async def read_capped(response: aiohttp.ClientResponse) -> bytes:
    """The cap is on the bytes after decompression."""
    content = bytearray()
    async for chunk in response.content.iter_chunked(2**16):
        content += chunk
        if len(content) > MAX_BYTES:
            raise UnavailableError(f"the page is larger than {MAX_BYTES // 2**20} MB")
    return bytes(content)


def require_public(host: str) -> None:
    address = ipaddress.ip_address(host.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if not address.is_global or address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False):
        raise UnavailableError(_PRIVATE)


def _text(content: bytes, kind: str, charset: str | None, url: URL) -> tuple[str, str]:
    if "html" in kind:
        return html_text(content, charset, str(url))
    if kind == "application/pdf":
        return "", pdf_text(content)
    if kind in ("text/csv", "text/tab-separated-values"):
        return "", delimited_text(content.decode(charset or "utf-8-sig", "replace"))
    if kind.startswith("text/") or kind.endswith(("json", "xml")):
        return "", content.decode(charset or "utf-8", "replace")
    raise UnreadableError(f"it is {kind}")
