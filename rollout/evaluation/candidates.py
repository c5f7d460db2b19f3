"""What `rowcall eval MODEL...` is asked to compare: checkpoints, exports, adapters, endpoints, or models by name."""

from collections.abc import Collection, Sequence
from itertools import chain, combinations
from pathlib import Path
from typing import Any

from rowcall.configs.errors import InputError
from rowcall.configs.load import Overrides, Source, build_config, load_config, merged, name_of, overridden, settings_of
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import find_checkpoint, read_manifest
from rowcall.models.export.package import AGENTS, Agents
from rowcall.rollout.evaluation.recorded import Settings, Withheld, checkpoint_settings, export_settings, trained_agents
from rowcall.rollout.store.jsonl import read_json
from rowcall.rollout.store.run_folder import differences

COMMON = ("data", "eval", "judge", "seed")
"""What all the models of one evaluation share, so that their scores can be paired."""
_PLAYING: Settings = {"model": None, "roles": "both", "partner": None}


def resolve_candidates(names: Sequence[str], source: Source | None, overrides: Overrides) -> dict[str, Config]:
    """A config for each name: its own settings, over those of `source` or else of the first checkpoint or export."""
    _require_distinct(names)
    trained = {name: checkpoint_settings(found) for name in names if (found := find_checkpoint(Path(name)))}
    exported = {name: export_settings(Path(name)) for name in names if (Path(name) / AGENTS).is_file()}
    files = {name: settings_of(name) for name in names if name not in trained and name.endswith((".yaml", ".yml"))}
    shared = settings_of(source) if source else next(chain(trained.values(), exported.values()), {})
    for file in files.values():
        shared = merged(_only(file, COMMON), shared)
    candidates = {}
    for name in names:
        if name in trained:
            own = _with_prompts_of(trained[name]["agents"], shared | _only(trained[name], _PLAYING))
        elif name in files:
            own = merged(shared | _PLAYING, files[name])
        else:
            own = shared | {"model": {**(shared.get("model") or {}), **_untrained(name)}}
            own = _with_prompts_of(exported[name]["agents"], own) if name in exported else own
        origin = name_of(source) if source and name not in files else name
        candidates[name] = _build(own | _only(shared, COMMON), overrides, origin)
        if name in files:
            _require_used(name, _build(own, overrides, origin), candidates[name])
    return candidates


def stages_of(source: Source, overrides: Overrides = ()) -> dict[str, Config]:
    """The model before and after each finished stage of a run."""
    config = load_config(source, overrides).as_evaluated()
    adapters = {stage: found for stage in ("sft", "grpo") if (found := find_checkpoint(config.out / stage))}
    if not adapters:
        raise InputError(f"{config.out} has no finished stage to evaluate. Name a model.")
    in_order = list(adapters.values())
    # All play beside the partner that the last stage had, so only the trained role differs.
    partner = config.with_frozen_partner().partner
    if partner and not config.partner:
        had = read_manifest(in_order[-1], checked=["partner"]).config.partner
        partner = partner.model_copy(update={"adapter": had and had.adapter})

    def prompted_as(checkpoint: Path) -> Config:
        agents = trained_agents(read_manifest(checkpoint, checked=())).model_dump(mode="json")
        own = build_config(_with_prompts_of(agents, settings_of(source)), overrides, name_of(source)).as_evaluated()
        return own.model_copy(update={"partner": partner})

    trained = {stage: prompted_as(adapter).with_adapter(adapter) for stage, adapter in adapters.items()}
    return {"base": prompted_as(in_order[0]), **trained}


def _require_distinct(names: Sequence[str]) -> None:
    if not names:
        raise InputError("name at least one model or checkpoint")
    places = [(name, find_checkpoint(Path(name)) or Path(name).expanduser().resolve()) for name in names]
    for (name, place), (other, its_place) in combinations(places, 2):
        if place == its_place:
            raise InputError(f"{name} and {other} are the same model. Name each only once.")


def _build(settings: Settings, overrides: Overrides, origin: str) -> Config:
    for section in overridden(settings, overrides).values():
        for value in section.values() if isinstance(section, dict) else ():
            if isinstance(value, Withheld):
                raise InputError(value.reason)
    return build_config(settings, overrides, origin)


def _require_used(file: str, asked: Config, used: Config) -> None:
    for key, own, common in differences(asked.model_dump(mode="json"), used.model_dump(mode="json"), frozenset()):
        raise InputError(f"{file} sets {key}={own}, but all models share {key}={common}. Choose with {key}=...")


def _with_prompts_of(agents: Settings, settings: Settings) -> Settings:
    told = _only(agents, ("prompts", "tool_schemas", "rows_per_filler"))
    return settings | {"agents": {**(settings.get("agents") or {}), **told}}


def _only(settings: Settings, keys: Collection[str]) -> Settings:
    return {key: value for key, value in settings.items() if key in keys}


def _untrained(name: str) -> dict[str, Any]:
    folder = Path(name)
    exported = {"thinking": read_json(folder / AGENTS, Agents).enable_thinking} if (folder / AGENTS).is_file() else {}
    if (folder / "adapter_config.json").is_file():
        base = read_json(folder / "adapter_config.json", dict[str, Any]).get("base_model_name_or_path")
        return {"name": base, "adapter": name, **exported}
    if folder.is_dir() and not (folder / "config.json").is_file():
        raise InputError(f"{name} holds no model, adapter or finished checkpoint")
    return {"name": name, "adapter": None, **exported}
