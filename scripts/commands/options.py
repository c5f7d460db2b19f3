"""What the commands have in common."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

if TYPE_CHECKING:
    from rowcall.configs.schema import Config

T = TypeVar("T")
Source = Annotated[str, Argument(metavar="CONFIG", help="A YAML file, or the name of a shipped recipe.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings to change.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Resume = Annotated[bool, Option("--resume", help="Continue from where it stopped.")]
NewOut = Annotated[Path | None, Option("--out", help="The folder to write. By default, a new one under runs/.")]


def read_config(source: str, overrides: list[str] | None) -> "Config":
    """With its tools' schemas, so that a job cannot resume with other ones."""
    from rowcall.configs.load import load_config
    from rowcall.rollout.agents.custom.toolbox import with_tool_schemas

    return with_tool_schemas(load_config(source, overrides or ()))


def new_folder(name: str) -> Path:
    from rowcall.rollout.store import run_folder

    return run_folder.new_folder(name)


def show(result: T, as_json: bool, for_people: Callable[[T], object]) -> None:
    if as_json:
        print(json.dumps(result, default=_plain))
    else:
        for_people(result)


def show_path(name: str, path: Path, as_json: bool) -> None:
    show({name: path}, as_json, lambda _: print(path))


def _plain(value: Any) -> object:
    return str(value) if isinstance(value, Path) else asdict(value)
