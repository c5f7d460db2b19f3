"""Fetching a page whose address a model chose, which may have come from another page."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver

from rowcall.rollout.search.corpus import Page
from rowcall.rollout.search.documents import UnreadableError, html_text, pdf_text
from rowcall.rollout.search.web.errors import UnavailableError

MAX_BYTES, MAX_SECONDS, MAX_REDIRECTS = 10 * 2**20, 20.0, 5
_AGENT = "Mozilla/5.0 (compatible; Rowcall)"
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

        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=resolver, socket_factory=guarded, limit=0),
            timeout=aiohttp.ClientTimeout(total=MAX_SECONDS),
            headers={"User-Agent": _AGENT},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._places = asyncio.Semaphore(64)

    async def fetch(self, url: str) -> Page:
        """The page's own url is the one that redirects ended at."""
        try:
            async with self._places, self._session.get(url, max_redirects=MAX_REDIRECTS) as response:
                if not response.ok:
                    raise UnavailableError(f"the page answered {response.status}")
                content = await read_capped(response)
        except TimeoutError:
            raise UnavailableError(f"the page took over {MAX_SECONDS:.0f} seconds") from None
        except (aiohttp.ClientError, ValueError) as error:
            raise UnavailableError(f"the page could not be fetched ({type(error).__name__})") from None
        try:
            title, text = await asyncio.to_thread(_text, content, response.content_type, response.charset)
        except (UnreadableError, LookupError) as error:
            raise UnavailableError(f"the page cannot be read: {error}") from None
        if not text.strip():
            raise UnavailableError("the page has no text")
        return Page(title, text, str(response.url))

    async def close(self) -> None:
        await self._session.close()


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
        raise UnavailableError("private and local addresses are not fetched")


def _text(content: bytes, kind: str, charset: str | None) -> tuple[str, str]:
    if "html" in kind:
        return html_text(content.decode(charset, "replace") if charset else content)
    if kind == "application/pdf":
        return "", pdf_text(content)
    if kind.startswith("text/") or kind.endswith(("json", "xml")):
        return "", content.decode(charset or "utf-8", "replace")
    raise UnreadableError(f"it is {kind}")
