"""A job's processes: started with their logs, watched, and all stopped when one fails."""

import codecs
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from rowcall.configs.errors import InputError, StoppedError, ToldToStopError
from rowcall.models.child import start_child
from rowcall.scripts.launch.commands import Command

START_SECONDS, SAVE_SECONDS, REPORT_SECONDS, POLL_SECONDS = 3600, 540, 600, 0.1
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Process:
    def __init__(self, command: Command, logs: Path, environment: Mapping[str, str]) -> None:
        self.command, self.log = command, logs / f"{command.name}.log"
        with self.log.open("ab") as log:
            log.write(f"$ {command}\n".encode())
            self._shown, self._decoder = log.tell(), codecs.getincrementaldecoder("utf-8")("replace")
            log.flush()
            self._child = start_child(command.argv, stdout=log, stderr=log, env={**environment, **command.env})

    @property
    def code(self) -> int | None:
        return self._child.poll()

    def healthy(self) -> bool:
        connection = HTTPConnection(urlsplit(self.command.url).netloc, timeout=2)
        with suppress(OSError, HTTPException), ExitStack() as stack:
            stack.callback(connection.close)
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    def echo(self) -> None:
        with suppress(OSError), self.log.open("rb") as log:  # the terminal may have gone
            log.seek(self._shown)
            print(self._decoder.decode(log.read()), end="", file=sys.stderr, flush=True)
            self._shown = log.tell()

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        assert self._child.stdin is not None
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.stdin.close()
        self._child.wait()

    def failure(self) -> Exception:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 8192))
            lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
        if said := [line.removeprefix("rowcall: ") for line in lines if line.startswith("rowcall: ")]:
            return (InputError if self.code == 2 else StoppedError)(said[-1])
        if self.code and self.code < 0:
            return StoppedError(f"{self.command.name} was killed by {signal.Signals(-self.code).name}. See {self.log}")
        cause = f"{self.command.name} ended with code {self.code}: {lines[-1][:300]}. See {self.log}"
        return InputError(cause) if self.code == 2 else StoppedError(cause)


class Supervisor:
    def __init__(self, logs: Path, environment: Mapping[str, str]) -> None:
        self._logs, self._environment = logs, environment
        self._servers: list[Process] = []
        self._workers: list[Process] = []
        self._signals = 0

    def __enter__(self) -> Self:
        heard = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]  # as under nohup
        self._handlers = {number: signal.signal(number, self._count_signal) for number in heard}
        return self

    def __exit__(self, *_: object) -> None:
        self._stop([*self._workers, *self._servers])
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def serve(self, commands: Sequence[Command]) -> None:
        """Have just these servers running, and wait until they answer."""
        self._stop([server for server in self._servers if server.command not in commands])
        self._servers = [server for server in self._servers if server.command in commands]
        running = [server.command for server in self._servers]
        self._servers += [self._start(command) for command in commands if command not in running]
        deadline = time.monotonic() + START_SECONDS
        for server in self._servers:
            while not server.healthy():
                self._check()
                if time.monotonic() > deadline:
                    raise StoppedError(f"{server.command.name} has not started in an hour. See {server.log}")
                time.sleep(2 * POLL_SECONDS)

    def run(self, commands: Sequence[Command], report: Callable[[], object]) -> None:
        """`report` is called every few minutes while they work."""
        self._workers, reported = [self._start(command) for command in commands], time.monotonic()
        while any(worker.code != 0 for worker in self._workers):
            self._check()
            self._workers[0].echo()
            if time.monotonic() > reported + REPORT_SECONDS:
                report()
                reported = time.monotonic()
            time.sleep(POLL_SECONDS)
        self._workers[0].echo()
        self._stop(self._workers)
        self._workers = []

    def _start(self, command: Command) -> Process:
        return Process(command, self._logs, self._environment)

    def _check(self) -> None:
        if any(worker.code for worker in self._workers):
            self._wait(self._workers, 2, lambda: False)  # the others may be about to fail too, or to say why
            failed = [worker for worker in self._workers if worker.code]
            raise min(failed, key=lambda worker: worker.code or 0).failure()  # a kill explains the rest
        dead = next((server for server in self._servers if server.code is not None), None)
        if dead or self._signals:
            self._let_workers_save()
            raise dead.failure() if dead else ToldToStopError("told to stop. Pass --resume to continue.")

    def _let_workers_save(self) -> None:
        if not self._workers:
            return
        with suppress(OSError):
            print("\nStopping at a checkpoint. Press Ctrl-C again to stop at once.", file=sys.stderr)
        for worker in self._workers:
            worker.signal(signal.SIGUSR1)
        self._wait(self._workers, SAVE_SECONDS, lambda: self._signals > 1 or self._one_was_killed())

    def _one_was_killed(self) -> bool:
        """Then the other ranks cannot save."""
        return any((worker.code or 0) < 0 for worker in self._workers)

    def _stop(self, processes: Sequence[Process]) -> None:
        """vLLM frees its GPUs and its shared memory if it is asked first."""
        for process in processes:
            process.signal(signal.SIGTERM)
        self._wait([process for process in processes if process.command.url], 15, lambda: self._signals > 1)
        for process in processes:
            process.kill()

    @staticmethod
    def _wait(processes: Sequence[Process], seconds: float, give_up: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while any(process.code is None for process in processes) and time.monotonic() < deadline and not give_up():
            time.sleep(POLL_SECONDS)

    def _count_signal(self, *_: object) -> None:
        self._signals += 1
