"""The settings that are taken from a checkpoint or an export. It may be a stranger's, so none of them names code."""

from pathlib import Path
from typing import Any

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.code import is_code
from rowcall.configs.model import LAUNCH_KEY
from rowcall.models.checkpoint import Manifest, read_manifest
from rowcall.models.export.package import AGENTS, SKILLS, Agents
from rowcall.rollout.agents.roles import all_prompts
from rowcall.rollout.store.jsonl import read_json

Settings = dict[str, Any]
WITHHELD = object()
"""In place of a setting that named code. The user has to give it."""
# A list of what is taken, so that a new setting which names code is left behind without anyone remembering to.
_FOR_PLAYING = {
    "data", "model", "roles", "partner", "judge", "seed", "concurrency", "search", "skills", "sampling", "gain", "eval",
}  # fmt: skip


def checkpoint_settings(checkpoint: Path) -> Settings:
    manifest = read_manifest(checkpoint, checked=["partner"])
    settings = manifest.config.model_dump(mode="json", include=_FOR_PLAYING)
    settings["agents"] = trained_agents(manifest).model_dump(mode="json")
    if is_code(manifest.config.search.engine):
        settings["search"]["engine"] = WITHHELD
    # The servers that a checkpoint was trained against are seldom still there.
    model, partner, unserved = settings["model"], settings["partner"], {"url": None, "api_key_env": None}
    if partner and (partner["url"] == model["url"] or partner["api_key_env"] == LAUNCH_KEY):
        partner |= unserved
    if settings["judge"] and settings["judge"]["api_key_env"] == LAUNCH_KEY:
        settings["judge"] |= unserved
    model |= {"adapter": str(checkpoint), **unserved}
    return settings


def export_settings(folder: Path) -> Settings:
    agents = read_json(folder / AGENTS, Agents)
    return {
        "model": {"context": agents.context, "max_tokens": agents.max_new_tokens},
        "agents": agents.limits.model_dump(exclude={"tools"}),
        "sampling": agents.sampling.model_dump(),
        "skills": {"bank": folder / SKILLS if (folder / SKILLS).is_dir() else None},
    }


def trained_agents(manifest: Manifest) -> AgentsConfig:
    """With the schemas of its tools but not their code, and with its prompts even if the shipped ones have changed."""
    agents = manifest.config.agents
    unchanged = manifest.prompts in ({}, all_prompts(agents.prompts))
    return agents.model_copy(update={"tools": (), "prompts": agents.prompts if unchanged else manifest.prompts})
