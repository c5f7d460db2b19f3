"""What every HTTP service needs: a proxy, retries, and replies that are safe to store."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any, Protocol, TypeVar
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from rowcall.configs.errors import OutageError, TransientError

T = TypeVar("T")
FIRST_PAUSE, LONGEST_PAUSE, LONGEST_RETRY_AFTER = 0.1, 5.0, 300.0
_LONGEST_PLACEHOLDER = 8
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")


class RateLimit(Protocol):
    async def wait(self) -> None: ...

    def hold(self, seconds: float) -> None: ...


class Stopwatch:
    """It stands still while any of its job's requests waits for a rate limit, or for a retry."""

    def __init__(self) -> None:
        self._counted, self._since, self._waiting = 0.0, time.monotonic(), 0

    @property
    def seconds(self) -> float:
        return self._counted + (0 if self._waiting else time.monotonic() - self._since)

    async def apart_from(self, wait: Awaitable[None]) -> None:
        self._counted, self._waiting = self.seconds, self._waiting + 1
        try:
            await wait
        finally:
            self._since, self._waiting = time.monotonic(), self._waiting - 1


_stopwatch = ContextVar[Stopwatch]("stopwatch")


@contextmanager
def working_time() -> Iterator[Stopwatch]:
    token = _stopwatch.set(stopwatch := Stopwatch())
    try:
        yield stopwatch
    finally:
        _stopwatch.reset(token)


async def retried(attempt: Callable[[], Awaitable[T]], seconds: float, name: str, limit: RateLimit | None = None) -> T:
    """Back off for `seconds` from the first failure, not counting time in the queue. After that it is an outage."""
    pause, attempts, stopwatch = FIRST_PAUSE, count(), _stopwatch.get(Stopwatch())
    while True:
        if limit:
            await stopwatch.apart_from(limit.wait())
        started = time.monotonic()
        try:
            return await attempt()
        except TransientError as error:
            seconds -= time.monotonic() - started if next(attempts) else 0
            if seconds <= 0 or error.retry_after > LONGEST_RETRY_AFTER:
                raise OutageError(f"{name} is not answering: {str(error)[:500]}") from None
            if limit:
                limit.hold(error.retry_after)
            wait = max(min(pause, seconds), error.retry_after)
        await stopwatch.apart_from(asyncio.sleep(wait))
        seconds, pause = seconds - wait, min(2 * pause, LONGEST_PAUSE)


def retry_after(headers: Mapping[str, str]) -> float:
    """In seconds, though it may be given as a date."""
    given = headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        if given.replace(".", "", 1).isdigit():
            return float(given)
        return max(0.0, parsedate_to_datetime(given).timestamp() - time.time())
    return 0.0


def proxy_for(url: str) -> str | None:
    """What HTTPS_PROXY, HTTP_PROXY and NO_PROXY say. Plain HTTP to this machine never leaves it."""
    parts = urlsplit(url)
    if (parts.scheme == "http" and _LOOPBACK.fullmatch(parts.hostname or "")) or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def cause_of(error: Exception) -> str:
    """aiohttp's own words for a proxy's refusal hold its address, password and all."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    return str(error) or type(error).__name__


def without_key(text: str, key: str | None) -> str:
    for spelling in (key, key.replace("/", r"\/"), quote(key, safe="")) if key else ():
        text = text.replace(spelling, "***")
    return text


def read_reply(body: str, key: str | None) -> Any:
    """A JSON reply, without any echo of the key. A short key, such as EMPTY, is a word that a reply may well use."""
    text = valid_unicode(json.dumps(json.loads(body), ensure_ascii=False))
    return json.loads(without_key(text, key) if key and len(key) > _LONGEST_PLACEHOLDER else text)


def valid_unicode(text: str) -> str:
    """Text that was cut inside an emoji, or a PDF's font, can leave half of a character."""
    return text.encode(errors="replace").decode()
