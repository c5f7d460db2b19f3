"""A table in an SQLite file, for replies that should be paid for once. Processes may share it."""

import asyncio
import errno
import hashlib
import json
import os
import sqlite3
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from rowcall.configs.errors import InputError

VERSION = 2


def id_of(request: object) -> str:
    """A cache holds no request, so it cannot leak an encrypted benchmark's question."""
    return hashlib.sha256(json.dumps(request).encode()).hexdigest()


class Cache:
    def __init__(self, path: Path, table: str, columns: Sequence[str], read_only: bool = False) -> None:
        self.path, self._table, self._columns = path, table, columns
        self._claims: dict[str, asyncio.Event] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._named_errors():
            self._database = sqlite3.connect(path, timeout=60)
            if (version := self._database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise InputError(f"{path} has format version {version}, which is newer than this Rowcall")
            if not read_only:
                self._database.execute(f"CREATE TABLE IF NOT EXISTS {table} (id TEXT PRIMARY KEY, {','.join(columns)})")
            if not read_only and version < VERSION:
                self._database.execute(f"PRAGMA user_version = {VERSION}")

    def get(self, id: str) -> tuple[Any, ...] | None:
        query = f"SELECT {','.join(self._columns)} FROM {self._table} WHERE id = ?"
        with self._named_errors():
            row: tuple[Any, ...] | None = self._database.execute(query, (id,)).fetchone()
        return row

    def put(self, rows: Sequence[tuple[object, ...]]) -> None:
        """Each row is an id and its columns. One that has its first column already stays as it is."""
        first, changes = self._columns[0], ",".join(f"{name} = excluded.{name}" for name in self._columns)
        insert = f"INSERT INTO {self._table} VALUES (?{',?' * len(self._columns)})"
        with self._named_errors(), self._database:
            self._database.executemany(f"{insert} ON CONFLICT (id) DO UPDATE SET {changes} WHERE {first} IS NULL", rows)

    @asynccontextmanager
    async def claim(self, ids: Collection[str]) -> AsyncIterator[set[str]]:
        """Those of the ids that are still to be fetched. A group's episodes tend to ask for the same ones at once."""
        while busy := next((self._claims[id] for id in ids if id in self._claims), None):
            await busy.wait()
        missing, done = {id for id in ids if (self.get(id) or [None])[0] is None}, asyncio.Event()
        self._claims |= dict.fromkeys(missing, done)
        try:
            yield missing
        finally:
            for id in missing:
                del self._claims[id]
            done.set()

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path)) from None
            raise InputError(f"{self.path} cannot be used as a cache: {error}") from None
