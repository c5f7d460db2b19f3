"""What `rowcall eval MODEL...` is asked to compare: checkpoints, exports, adapters, endpoints, or models by name."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config, read_settings
from rowcall.configs.model import LAUNCH_KEY
from rowcall.configs.schema import Config
from rowcall.models.checkpoint import find_checkpoint, read_manifest
from rowcall.models.export.package import AGENTS, SKILLS, Agents
from rowcall.rollout.store.jsonl import read_json

_PLAYING: dict[str, Any] = {"model": None, "roles": "both", "partner": None}


def resolve_candidates(names: Sequence[str], source: str | None, overrides: Sequence[str]) -> dict[str, Config]:
    """A config for each name. All share the settings of `source`, or else of the first checkpoint or export."""
    if not names or len(set(names)) < len(names):
        raise InputError("name at least one model or checkpoint, and each only once")
    checkpoints = {name: find_checkpoint(Path(name)) for name in names}
    trained = {name: _as_trained(checkpoint) for name, checkpoint in checkpoints.items() if checkpoint}
    defaults = chain(trained.values(), (_as_exported(Path(name)) for name in names if (Path(name) / AGENTS).is_file()))
    shared = read_settings(source) if source else next(defaults, {})
    candidates = {}
    for name in names:
        if name in trained:
            own = {key: trained[name][key] for key in _PLAYING}
        elif name.endswith((".yaml", ".yml")):
            own = _PLAYING | {key: value for key, value in read_settings(name).items() if key in _PLAYING}
        else:
            own = {"model": {**(shared.get("model") or {}), **_untrained(name)}}
        candidates[name] = build_config(shared | own, overrides, origin=source or name)
    return candidates


def stages_of(config: Config) -> dict[str, Config]:
    """The model before and after each finished stage of a run."""
    adapters = {stage: found for stage in ("sft", "grpo") if (found := find_checkpoint(config.out / stage))}
    if not adapters:
        raise InputError(f"{config.out} has no finished stage to evaluate. Name a model.")
    # All play beside the partner that the last stage had, so only the trained role differs.
    partner = config.with_frozen_partner().partner
    if partner and not config.partner:
        had = read_manifest([*adapters.values()][-1]).config.partner
        partner = partner.model_copy(update={"adapter": had and had.adapter})
    start = config.model_copy(update={"partner": partner})
    return {"base": start} | {stage: start.with_adapter(adapter) for stage, adapter in adapters.items()}


def _as_trained(checkpoint: Path) -> dict[str, Any]:
    settings = read_manifest(checkpoint).config.model_dump(mode="json")
    # The servers that a checkpoint was trained against are seldom still there.
    model, partner, unserved = settings["model"], settings["partner"], {"url": None, "api_key_env": None}
    if partner and (partner["url"] == model["url"] or partner["api_key_env"] == LAUNCH_KEY):
        partner |= unserved
    model |= {"adapter": str(checkpoint), **unserved}
    return settings


def _as_exported(folder: Path) -> dict[str, Any]:
    agents = read_json(folder / AGENTS, Agents)
    return {
        "model": {"context": agents.context, "max_tokens": agents.max_new_tokens},
        "agents": agents.limits.model_dump(),
        "sampling": agents.sampling.model_dump(),
        "skills": {"bank": folder / SKILLS if (folder / SKILLS).is_dir() else None},
    }


def _untrained(name: str) -> dict[str, Any]:
    folder = Path(name)
    exported = {"thinking": read_json(folder / AGENTS, Agents).enable_thinking} if (folder / AGENTS).is_file() else {}
    if (folder / "adapter_config.json").is_file():
        base = read_json(folder / "adapter_config.json", dict[str, Any]).get("base_model_name_or_path")
        return {"name": base, "adapter": name, **exported}
    if folder.is_dir() and not (folder / "config.json").is_file():
        raise InputError(f"{name} holds no model, adapter or finished checkpoint")
    return {"name": name, "adapter": None, **exported}
