"""Stdout is for results alone."""

import sys
from contextlib import AbstractContextManager, redirect_stdout


def libraries_on_stderr() -> AbstractContextManager[object]:
    """transformers and wandb print notices to stdout, some of them as they are imported."""
    return redirect_stdout(sys.stderr)
