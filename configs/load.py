"""From a YAML file or a recipe's name, and overrides, to a checked config."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from rowcall.configs.code import is_code
from rowcall.configs.errors import InputError, describe, first_line, suggest
from rowcall.configs.model import JudgeConfig
from rowcall.configs.schema import Config
from rowcall.configs.section import Section

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}

Source = str | Path | Mapping[str, Any] | Config
"""A YAML file, a recipe's name, or the settings themselves."""
Overrides = Sequence[str | Mapping[str, Any]] | Mapping[str, Any]
"""As on the command line, `["grpo.steps=5"]`, or with Python's values, `{"grpo.steps": 5}`."""


def load_config(source: Source, overrides: Overrides = ()) -> Config:
    """The checked settings of a run. No code that they name is imported until it is needed."""
    return build_config(settings_of(source), overrides, origin=name_of(source))


def settings_of(source: Source) -> dict[str, Any]:
    if isinstance(source, Config):
        return source.model_dump(mode="json")
    return inherited(dict(source), Path("config")) if isinstance(source, Mapping) else read_settings(source)


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | Path) else "config"


def listed(overrides: Overrides) -> list[str | Mapping[str, Any]]:
    return [overrides] if isinstance(overrides, str | Mapping) else list(overrides)


def read_settings(source: str | Path, extended_by: Sequence[Path] = ()) -> dict[str, Any]:
    """A file's settings, on top of those of the file or recipe that it `extends`."""
    path = Path(source) if Path(source).is_file() else RECIPES.get(str(source))
    if path is None:
        raise InputError(f"{source}: no such file or recipe. {suggest(str(source), RECIPES)}")
    settings = _parse(path.read_bytes(), origin=str(source))
    if not isinstance(settings, dict):
        raise InputError(f"{source}: a config is a mapping of keys to values")
    return inherited(settings, path, extended_by)


def inherited(settings: dict[str, Any], path: Path, extended_by: Sequence[Path] = ()) -> dict[str, Any]:
    if "extends" not in settings:
        return settings
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself")
    parent = str(settings.pop("extends"))
    beside = path.parent / parent
    return merged(read_settings(beside if beside.is_file() else parent, [*extended_by, path.resolve()]), settings)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    sections = (key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict))
    return base | changes | {key: merged(base[key], changes[key]) for key in sections}


def build_config(settings: dict[str, Any], overrides: Overrides, origin: str) -> Config:
    if "runs" in settings:
        raise InputError(f"{origin} is a pipeline of several runs, which only `plan`, `doctor` and `launch` take")
    try:
        return Config.model_validate(overridden(settings, overrides))
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error, Config)}") from None


def build_judge(settings: Overrides) -> JudgeConfig:
    try:
        return JudgeConfig.model_validate(overridden({}, settings))
    except ValidationError as error:
        raise InputError(f"--judge: {_explain(error, JudgeConfig)}") from None


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def key_paths(section: type[Section] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from key_paths(kind, f"{prefix}{name}.")


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets a second `grpo:` block silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(content: bytes, origin: str) -> object:
    try:
        return yaml.load(content, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin}: not a YAML file in UTF-8 ({first_line(error)})") from None


def overridden(settings: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    for override in listed(overrides):
        for key, value in [_key_and_text(override)] if isinstance(override, str) else override.items():
            for name in reversed(key.split(".", 1 if is_code(key) else -1)):  # as in rewards.my.py:brevity
                value = {name: value}
            settings = merged(settings, value)
    return settings


def _key_and_text(override: str) -> tuple[str, Any]:
    key, equals, value = override.partition("=")
    if not equals:
        raise InputError(f"{override}: an override looks like key.path=value")
    # Values stay text for pydantic to read by the key's type: YAML would turn out=007 into the number 7.
    return key, None if value in ("", "null") else value


def _explain(error: ValidationError, root: type[Section]) -> str:
    # An unknown key comes first: it is often why a required one is missing.
    for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] == "extra_forbidden":
            return f"unknown key {key}. Did you mean {_nearest_key(key, list(key_paths(root)))}?"
        if problem["type"] == "missing":
            return f"{key} is required. Set it, as in {key}=..."
    return describe(error)


def _nearest_key(key: str, known: list[str]) -> str:
    section, dot, name = key.rpartition(".")
    siblings = [path.rpartition(".")[2] for path in known if path.rpartition(".")[0] == section]
    initials = {"".join(word[0] for word in sibling.split("_")): sibling for sibling in siblings if "_" in sibling}
    if close := get_close_matches(name, siblings, n=1, cutoff=0.7) or [initials[i] for i in initials if i == name]:
        return f"{section}{dot}{close[0]}"
    elsewhere = [path for path in known if path.endswith(f".{name}") or path == name]
    return get_close_matches(key, elsewhere or known, n=1, cutoff=0)[0]
