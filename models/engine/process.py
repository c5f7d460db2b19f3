"""Starting and stopping embedded engines."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rowcall.configs.errors import InputError, OutageError
from rowcall.configs.schema import ModelConfig


@contextmanager
def embedded_engine(model: str) -> Iterator[str]:
    """Serve a model from a process of its own, and yield the URL."""
    command = [sys.executable, "-m", "rowcall.models.engine", model]
    # Its own session keeps Ctrl-C for the parent, which stops the engine last.
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as process:
        try:
            assert process.stdout is not None
            answer = process.stdout.readline().strip()
            if not answer:
                raise OutageError(f"the embedded engine for {model} ended with code {process.wait()} as it started")
            if not answer.startswith("http://"):
                raise InputError(answer)
            yield answer
        finally:
            process.kill()


class Engines(ExitStack):
    """The embedded engines of one job: one for each base model, whatever the adapters."""

    def __init__(self) -> None:
        super().__init__()
        self._urls: dict[str, str] = {}

    def serve(self, model: ModelConfig) -> ModelConfig:
        """The same model with a URL, starting an engine if it names none."""
        if model.url is not None:
            return model
        if model.name not in self._urls:
            self._urls[model.name] = self.enter_context(embedded_engine(model.name))
        return model.model_copy(update={"url": self._urls[model.name]})
