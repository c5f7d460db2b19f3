"""Rowcall trains open models to search by filling in a table. Each name here is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rowcall.api import ask, compare, evaluate, grpo, score, sft
    from rowcall.configs.errors import InputError, OutageError
    from rowcall.configs.load import load_config
    from rowcall.rollout.agents.tools import ToolError
    from rowcall.rollout.export import export
    from rowcall.rollout.exported import open_export
    from rowcall.rollout.search.corpus import Page
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'rowcall' has no attribute {name!r}")
        return getattr(import_module(f"rowcall.{_MODULES[name]}"), name)


__all__ = [
    "InputError",
    "OutageError",
    "Page",
    "ToolError",
    "ask",
    "compare",
    "evaluate",
    "export",
    "grpo",
    "load_config",
    "open_export",
    "score",
    "sft",
]
_MODULES = {
    **dict.fromkeys(("ask", "compare", "evaluate", "grpo", "score", "sft"), "api"),
    **dict.fromkeys(("InputError", "OutageError"), "configs.errors"),
    "load_config": "configs.load",
    "ToolError": "rollout.agents.tools",
    "export": "rollout.export",
    "open_export": "rollout.exported",
    "Page": "rollout.search.corpus",
}


def __dir__() -> list[str]:
    return __all__
