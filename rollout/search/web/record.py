"""Every search and page that a run has fetched, so that none is paid for twice and the run can be replayed."""

import asyncio
import hashlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import astuple
from pathlib import Path

from pydantic import TypeAdapter

from rowcall.configs.errors import InputError
from rowcall.rollout.search.corpus import Hit, Page
from rowcall.rollout.search.documents import valid_unicode
from rowcall.rollout.search.web.errors import UnavailableError

RECORD, VERSION = "search.sqlite", 1
_HITS = TypeAdapter(list[Hit])


class Record:
    def __init__(self, path: Path, replay: bool) -> None:
        if replay and not path.is_file():
            raise InputError(f"search.replay: there is no record at {path}. Name one with search.cache.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._replay = path, replay
        self._fetching: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._database = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            if (version := self._database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise InputError(f"{path} has format version {version}, which is newer than this Rowcall")
            if not version:
                self._database.execute("CREATE TABLE IF NOT EXISTS replies (id TEXT PRIMARY KEY, hits, failure)")
                self._database.execute(f"PRAGMA user_version = {VERSION}")
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is not a search record: {error}") from None

    async def get(self, request: object, fetch: Callable[[], Awaitable[list[Hit]]]) -> list[Hit]:
        """A failure that an agent was told of is kept for replays. A live run tries again."""
        id = hashlib.sha256(json.dumps(request).encode()).hexdigest()
        try:
            async with self._fetching[id]:  # the episodes of a group tend to ask the same thing at the same time
                hits, failure = self._read(id)
                if hits is not None:
                    return _HITS.validate_json(hits)
                if self._replay:
                    raise (
                        UnavailableError(failure) if failure else InputError(f"{self._path} has no reply to {request}")
                    )
                return await self._fetch(id, fetch)
        finally:
            if (lock := self._fetching.get(id)) and not lock.locked():
                del self._fetching[id]

    def close(self) -> None:
        self._database.close()

    async def _fetch(self, id: str, fetch: Callable[[], Awaitable[list[Hit]]]) -> list[Hit]:
        try:
            hits = [Hit(Page(*map(valid_unicode, astuple(page))), score) for page, score in await fetch()]
        except UnavailableError as error:
            self._database.execute("INSERT OR IGNORE INTO replies VALUES (?, NULL, ?)", (id, str(error)))
            raise
        self._database.execute("REPLACE INTO replies VALUES (?, ?, NULL)", (id, _HITS.dump_json(hits)))
        return hits

    def _read(self, id: str) -> tuple[bytes | None, str | None]:
        return self._database.execute("SELECT hits, failure FROM replies WHERE id = ?", (id,)).fetchone() or (
            None,
            None,
        )
