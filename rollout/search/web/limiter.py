"""One rate limit for a service, over all of this user's processes on this machine."""

import asyncio
import fcntl
import hashlib
import time
from collections.abc import Callable

from rowcall.rollout.store.files import cache_folder


class Limiter:
    def __init__(self, service: str, per_second: float) -> None:
        self._path = cache_folder() / f"limit-{hashlib.sha256(service.encode()).hexdigest()[:16]}"
        self._gap = 1 / per_second
        # A process holds one place in the queue at a time, so one that is killed leaves no long line behind.
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        async with self._queue:
            turn = self._move(lambda free_at: free_at + self._gap)
            await asyncio.sleep(turn - time.time())

    def hold(self, seconds: float) -> None:
        """The service has asked for a pause, which goes for everyone."""
        self._move(lambda free_at: max(free_at, time.time() + seconds))

    def _move(self, later: Callable[[float], float]) -> float:
        with self._path.open("a+", encoding="ascii") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            free_at = max(time.time(), float(file.read() or 0))
            file.truncate(0)
            file.write(repr(later(free_at)))
        return free_at
