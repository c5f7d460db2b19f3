"""Pages as the Jina reader renders them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rowcall.configs.errors import TransientError
from rowcall.models.network import retry_after
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.search.web.errors import SpentError, UnavailableError
from rowcall.rollout.search.web.transport import Transport

_STILL_LOADING = "not yet fully loaded"
# A target's 404 or CAPTCHA comes back as a page with a warning. Any page of under 200 tokens may get these others.
_HARMLESS = re.compile(f"cached snapshot|contains iframe|contains shadow DOM|{_STILL_LOADING}")


@dataclass(frozen=True, slots=True)
class Jina:
    url: str
    transport: Transport

    async def read(self, url: str) -> Page:
        page, warning = await self._render(url, {})
        if _STILL_LOADING in warning:
            page, warning = await self._render(url, {"X-Timeout": "20", "X-No-Cache": "true"})
        if not page.text or not all(map(_HARMLESS.search, warning.splitlines())):
            raise UnavailableError(f"the page could not be fetched ({warning or 'it has no text'})")
        return page

    async def _render(self, url: str, options: dict[str, str]) -> tuple[Page, str]:
        def read(reply: Any) -> tuple[Page, str]:
            page = reply.get("data") or reply
            return Page(page.get("title") or "", page["content"], page.get("url") or url), page.get("warning") or ""

        key = {"Authorization": f"Bearer {self.transport.key}"} if self.transport.key else {}
        headers = {"Accept": "application/json", "X-Retain-Images": "none", **options, **key}
        request = {"method": "POST", "url": f"{self.url}/", "json": {"url": url}, "headers": headers}
        return await self.transport.ask(request, read, self._failure)

    def _failure(self, status: int, body: str, headers: Mapping[str, str]) -> Exception:
        if status in (401, 402):
            return SpentError(f"{self.url} refuses the key, or its balance is spent: {status} {body[:300]}")
        if status == 429 or status >= 500:
            return TransientError(f"{status} {body[:300]}", retry_after(headers))
        return UnavailableError(f"the page could not be fetched ({status})")
