"""The process that plays GRPO's episodes, so that they go on while the trainer computes.

The trainer sends the number of updates so far, or a checkpoint to validate. It gets back whole steps, validation
results, or the error that stopped them. Either side sees the other's death as the end of their pipe.
"""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self

from rowcall.configs.errors import InputError, OutageError, RolloutError, ToldToStopError
from rowcall.configs.schema import Config
from rowcall.models.chat import load_chat_format
from rowcall.rollout.concurrency import together
from rowcall.train.rl.orchestrator import Orchestrator, policy_folder
from rowcall.train.samples import Step
from rowcall.train.validation import Result, validate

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
        self._steps: deque[Step] = deque()
        self._results: list[Result] = []
        self._validating = 0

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
        self._send(updates)
        self._receive(lambda: bool(self._steps), told_to_stop)
        return self._steps.popleft()

    def validate(self, checkpoint: Path) -> None:
        self._validating += 1
        self._send(checkpoint)

    def validated(self, told_to_stop: Callable[[], bool] | None = None) -> list[Result]:
        """The results that have come since the last call. With `told_to_stop`, it waits for one if any is due."""
        if told_to_stop:
            self._receive(lambda: bool(self._results) or not self._validating, told_to_stop)
        results, self._results = self._results, []
        return results

    def _send(self, message: int | Path) -> None:
        with suppress(OSError):  # its last words are still to be read
            self._pipe.send(message)

    def _receive(self, enough: Callable[[], bool], told_to_stop: Callable[[], bool]) -> None:
        while not enough():
            try:
                while not self._pipe.poll(0.1):
                    if told_to_stop():
                        raise ToldToStopError("told to stop")
                message: Step | Result | Exception = self._pipe.recv()
            except (EOFError, OSError):
                raise OutageError(f"the rollout process ended with code {self._process.wait()}") from None
            if isinstance(message, Exception):
                raise message
            if isinstance(message, Step):
                self._steps.append(message)
            else:
                self._results.append(message)
                self._validating -= 1


async def _produce(pipe: Connection) -> None:
    served, first_step = pipe.recv()
    orchestrator, checkpoints = Orchestrator(served, first_step), asyncio.Queue[Path]()
    playing, outbox = asyncio.current_task(), ThreadPoolExecutor(1)  # the trainer reads only between its steps
    loop = asyncio.get_running_loop()
    assert playing is not None

    def listen() -> None:
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            loop.remove_reader(pipe.fileno())
            playing.cancel()
        else:
            (checkpoints if isinstance(message, Path) else orchestrator.updates).put_nowait(message)

    async def validate_each() -> None:
        load_chat_format(served.model.name, served.model.thinking)  # two threads cannot import transformers at once
        thread = ThreadPoolExecutor(1)  # not the loop's own, which would be waited for at the end
        while True:
            outbox.submit(pipe.send, await loop.run_in_executor(thread, validate, await checkpoints.get(), served))

    loop.add_reader(pipe.fileno(), listen)
    try:
        await together([orchestrator.run(lambda step: outbox.submit(pipe.send, step)), validate_each()])
    except Exception as error:  # noqa: BLE001 - the trainer reports it
        outbox.submit(pipe.send, _for_the_trainer(error))
        with suppress(asyncio.CancelledError):
            await asyncio.Future()  # until the trainer has read it


def _for_the_trainer(error: BaseException) -> BaseException:
    """A mistake in code is printed here, where its traceback is."""
    if isinstance(error, BaseExceptionGroup):
        return _for_the_trainer(error.exceptions[0])
    if isinstance(error, InputError | OutageError | OSError):
        return error
    traceback.print_exception(error)
    return RolloutError(f"rollouts stopped at the traceback above: {error}")


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)  # the trainer takes these, and then closes the pipe
    with suppress(asyncio.CancelledError, EOFError):
        asyncio.run(_produce(Connection(int(sys.argv[1]))))
    os._exit(0)
