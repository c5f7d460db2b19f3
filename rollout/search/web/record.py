"""Every search and page that a run has fetched, so that none is paid for twice and the run can be replayed.

A reply may quote an encrypted benchmark's question, or answer it. So each is sealed, with its request as the key.
"""

from collections.abc import Awaitable, Callable
from dataclasses import astuple
from pathlib import Path

from pydantic import TypeAdapter

from rowcall.configs.errors import InputError
from rowcall.models.network import valid_unicode
from rowcall.rollout.search.corpus import Hit, Page
from rowcall.rollout.search.web.errors import UnavailableError
from rowcall.rollout.store.cache import Cache, id_of
from rowcall.rollout.store.cipher import decrypt, digest, encrypt

RECORD = "search.sqlite"
_HITS, _SEALED = TypeAdapter(list[Hit]), "sealed:"


class Record:
    def __init__(self, path: Path, replay: bool) -> None:
        if replay and not path.is_file():
            raise InputError(f"search.replay: there is no record at {path}. Name one with search.cache.")
        self._cache, self._replay = Cache(path, "replies", ["hits", "failure"], read_only=replay), replay

    async def get(self, request: object, fetch: Callable[[], Awaitable[list[Hit]]]) -> list[Hit]:
        """A failure that an agent was told of is kept for replays. A live run tries again."""
        id, key = id_of(request), digest(id_of([_SEALED, request]))
        async with self._cache.claim([id]) as missing:
            if missing and not self._replay:
                try:
                    found = [Hit(Page(*map(valid_unicode, astuple(page))), score) for page, score in await fetch()]
                except UnavailableError as error:
                    self._cache.put([(id, None, _SEALED + encrypt(valid_unicode(str(error)), key))])
                    raise
                self._cache.put([(id, _SEALED + encrypt(_HITS.dump_json(found).decode(), key), None)])
                return found
        hits, failure = self._cache.get(id) or (None, None)
        if hits is not None:
            return _HITS.validate_json(_opened(hits, key))
        if failure is not None:
            raise UnavailableError(_opened(failure, key))
        raise InputError(f"{self._cache.path} has no reply to {request}")

    def holds(self, request: object) -> bool:
        return self._cache.get(id_of(request)) is not None

    def close(self) -> None:
        self._cache.close()


def _opened(stored: str | bytes, key: bytes) -> str:
    """Version 1 of the format sealed nothing."""
    text = stored.decode() if isinstance(stored, bytes) else stored
    return decrypt(text.removeprefix(_SEALED), key) if text.startswith(_SEALED) else text
