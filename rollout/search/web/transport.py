"""One request to a service that the user named. Pages that a model chose go through `fetch` instead."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp

from rowcall.configs.errors import TransientError
from rowcall.models.network import cause_of, proxy_for, read_reply, without_key
from rowcall.rollout.search.web.fetch import read_capped

T = TypeVar("T")
Request = dict[str, Any]
"""Arguments for `aiohttp.ClientSession.request`."""
Failure = Callable[[int, str, Mapping[str, str]], Exception]
"""What a reply's status, body and headers mean, when the status is not 200."""


@dataclass(frozen=True, slots=True)
class Transport:
    session: aiohttp.ClientSession
    key: str = ""

    async def ask(self, request: Request, read: Callable[[Any], T], failure: Failure) -> T:
        """`read` gets the reply's JSON. Neither it nor `failure` ever sees the key."""
        proxy = proxy_for(request["url"])
        try:
            async with self.session.request(**request, proxy=proxy, allow_redirects=False) as response:
                body = (await read_capped(response)).decode(errors="replace")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TransientError(cause_of(error)) from None
        if response.status != 200:
            raise failure(response.status, without_key(body, self.key), response.headers)
        try:
            return read(read_reply(body, self.key))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise TransientError(f"its reply is not in the expected form: {without_key(body, self.key)}") from None
