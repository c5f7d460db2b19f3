"""The process that plays GRPO's episodes, so that they go on while the trainer computes.

The trainer sends the number of updates so far, and gets back whole steps or the error that stopped them. Either side
sees the other's death as the end of their pipe.
"""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Self

from rowcall.configs.errors import InputError, OutageError, ToldToStopError
from rowcall.configs.schema import Config
from rowcall.train.rl.orchestrator import Orchestrator, policy_folder
from rowcall.train.samples import Step

_SECONDS_TO_UNLOAD = 3


class Rollouts:
    def __init__(self, served: Config, first_step: int) -> None:
        self._adapters = policy_folder(served, 0).parent
        self._pipe, theirs = Pipe()
        # It only tokenizes, and must not take a GPU.
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRANSFORMERS_VERBOSITY": "error"}
        command = [sys.executable, "-m", __name__, str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(command, stdout=2, pass_fds=[theirs.fileno()], env=environment)
        self._pipe.send((served, first_step))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_UNLOAD)
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._adapters, ignore_errors=True)

    def next_step(self, updates: int, told_to_stop: Callable[[], bool]) -> Step:
        """The adapter after that many updates must be in its `policy_folder`."""
        try:
            with suppress(BrokenPipeError):  # its last words are still to be read
                self._pipe.send(updates)
            while not self._pipe.poll(0.1):
                if told_to_stop():
                    raise ToldToStopError("told to stop")
            step: Step | Exception = self._pipe.recv()
        except (EOFError, OSError):
            raise OutageError(f"the rollout process ended with code {self._process.wait()}") from None
        if isinstance(step, Exception):
            raise step
        return step


async def _produce(pipe: Connection) -> None:
    orchestrator, loop = Orchestrator(*pipe.recv()), asyncio.get_running_loop()
    playing, outbox = asyncio.current_task(), ThreadPoolExecutor(1)  # the trainer reads only between its steps
    assert playing is not None

    def listen() -> None:
        try:
            orchestrator.updates.put_nowait(pipe.recv())
        except (EOFError, OSError):
            loop.remove_reader(pipe.fileno())
            playing.cancel()

    loop.add_reader(pipe.fileno(), listen)
    try:
        await orchestrator.run(lambda step: outbox.submit(pipe.send, step))
    except* (InputError, OutageError, OSError) as errors:
        outbox.submit(pipe.send, errors.exceptions[0])
        with suppress(asyncio.CancelledError):
            await asyncio.Future()  # until the trainer has read it


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)  # the trainer takes these, and then closes the pipe
    with suppress(asyncio.CancelledError, EOFError):
        asyncio.run(_produce(Connection(int(sys.argv[1]))))
    os._exit(0)
