"""Users' own code, which a config names as `package.module:name` or `file.py:name`."""

import sys
from functools import cache
from hashlib import sha256
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator

from rowcall.configs.errors import InputError, suggest


def is_code(name: str) -> bool:
    return ":" in name


def absolute(reference: str) -> str:
    """A file's path is made absolute, so that every rank finds it. Nothing is imported here."""
    module, _, name = reference.rpartition(":")
    if not (module and name.isidentifier()):
        raise ValueError(f"{reference} is not code, which is named as package.module:name or file.py:name")
    return f"{Path(module).expanduser().resolve()}:{name}" if module.endswith(".py") else reference


Code = Annotated[str, AfterValidator(absolute)]


def code_or_one_of(*shipped: str) -> AfterValidator:
    def check(name: str) -> str:
        if not is_code(name) and name not in shipped:
            raise ValueError(f"{name} is neither shipped nor code, as in file.py:name. {suggest(name, shipped)}")
        return absolute(name) if is_code(name) else name

    return AfterValidator(check)


def load_code(reference: str) -> Any:
    """Call this only for a config that the user passed, and never for one read from a checkpoint or an export.

    A mistake inside the user's module keeps its traceback.
    """
    source, _, name = reference.rpartition(":")
    module = _from_file(source) if source.endswith(".py") else _from_package(source)
    if not hasattr(module, name):
        raise InputError(f"{source} has no {name}. {suggest(name, (own for own in vars(module) if own[0] != '_'))}")
    return getattr(module, name)


def _from_package(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"there is no module {name}. Install it, or name its file, as in my/code.py:name") from None


@cache
def _from_file(path: str) -> ModuleType:
    spec = spec_from_file_location(f"{Path(path).stem}_{sha256(path.encode()).hexdigest()[:8]}", path)
    if not (Path(path).is_file() and spec and spec.loader):
        raise InputError(f"there is no file {path}")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
