"""Starting and stopping embedded engines."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from rowcall.configs.errors import InputError, OutageError
from rowcall.configs.model import ModelConfig
from rowcall.models.chat import load_chat_format
from rowcall.models.child import start_child


@contextmanager
def embedded_engine(model: str) -> Iterator[str]:
    """Serve a model from a process of its own, and yield the URL."""
    with _starting(model) as wait_for_url:
        yield wait_for_url()


class Engines(ExitStack):
    """The embedded engines of one job: one for each base model, whatever the adapters."""

    def __init__(self) -> None:
        super().__init__()
        self._started: dict[str, Callable[[], str]] = {}

    def start(self, model: ModelConfig) -> None:
        """Without waiting for it, so that the caller can do its own imports meanwhile."""
        if model.url is None and model.name not in self._started:
            self._started[model.name] = self.enter_context(_starting(model.name))

    def serve(self, model: ModelConfig) -> ModelConfig:
        """The same model with a URL, starting an engine if it names none."""
        if model.url is not None:
            return model
        self.start(model)
        load_chat_format(model.name, model.thinking)  # its players will need this, and the engine is still loading
        return model.model_copy(update={"url": self._started[model.name]()})


@contextmanager
def _starting(model: str) -> Iterator[Callable[[], str]]:
    @cache
    def wait_for_url() -> str:
        assert process.stdout is not None
        answer: str = process.stdout.readline().strip()
        if not answer:
            raise OutageError(f"the embedded engine for {model} ended with code {process.wait()} as it started")
        if not answer.startswith("http://"):
            raise InputError(answer)
        return answer

    command = [sys.executable, "-m", "rowcall.models.engine", model]
    with start_child(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield wait_for_url
        finally:
            process.kill()
