"""The config reference, made from the schema: `python -m rowcall.configs.reference > docs/config.md`."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from rowcall.configs.schema import Config
from rowcall.configs.section import Section

_OPENING = """# Config reference

Made from [the schema](../configs/schema.py) by `python -m rowcall.configs.reference > docs/config.md`.
[Training](training.md#configs) says how files, recipes and overrides combine.
In an override, a list has commas between its items.
"""


def reference() -> str:
    return "\n".join([_OPENING, *_tables(Config, "Top level")])


def _tables(section: type[Section], title: str, prefix: str = "") -> Iterator[str]:
    inner: dict[type[Section], list[str]] = {}
    yield f"## {title}\n\n| Key | Default | Meaning |\n|---|---|---|"
    for name, field in section.model_fields.items():
        kinds: list[Any] = [kind for kind in (field.annotation, *get_args(field.annotation)) if _is_section(kind)]
        for kind in kinds:
            inner.setdefault(kind, []).append(prefix + name)
        if field.description or not kinds:
            yield f"| `{name}` | {_default(field)} | {' '.join((field.description or '').split())}{_choices(field)} |"
    yield ""
    for kind, names in inner.items():
        yield from _tables(kind, ", ".join(f"`{name}`" for name in names), f"{names[0]}.")


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else f"`{json.dumps(to_jsonable_python(field.default)).strip(chr(34))}`"


def _choices(field: FieldInfo) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""


if __name__ == "__main__":
    print(reference(), end="")
