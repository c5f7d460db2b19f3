"""The settings that are taken from a checkpoint or an export. It may be a stranger's, so they name no code to run,
and no address that a key is sent to.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.code import is_code
from rowcall.configs.model import LAUNCH_KEY
from rowcall.configs.search import SearchConfig
from rowcall.models.checkpoint import Manifest, read_manifest
from rowcall.models.export.package import AGENTS, SKILLS, Agents
from rowcall.rollout.agents.roles import all_prompts
from rowcall.rollout.search.web.services import SERVICES
from rowcall.rollout.store.jsonl import read_json

Settings = dict[str, Any]
_THIS_MACHINE = ("127.0.0.1", "::1", "localhost")
# A list of what is taken, so that a new setting which names code is left behind without anyone remembering to.
_FOR_PLAYING = {
    "data", "model", "roles", "partner", "judge", "seed", "concurrency", "search", "skills", "sampling", "gain", "eval",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Withheld:
    """In place of a setting that the user has to give."""

    reason: str


def checkpoint_settings(checkpoint: Path) -> Settings:
    manifest = read_manifest(checkpoint, checked=["partner"])
    settings = manifest.config.model_dump(mode="json", include=_FOR_PLAYING)
    settings["agents"] = trained_agents(manifest).model_dump(mode="json")
    if is_code(manifest.config.search.engine):
        settings["search"]["engine"] = Withheld(
            "the checkpoint was trained with a search engine of its own. Code that a checkpoint names is never run, "
            "so pass it yourself, as in search.engine=search.py:Engine, or choose another."
        )
    # The servers that a checkpoint was trained against are seldom still there.
    model, partner, unserved = settings["model"], settings["partner"], {"url": None, "api_key_env": None}
    if partner and (partner["url"] == model["url"] or partner["api_key_env"] == LAUNCH_KEY):
        partner |= unserved
    if settings["judge"] and settings["judge"]["api_key_env"] == LAUNCH_KEY:
        settings["judge"] |= unserved
    model |= {"adapter": str(checkpoint), **unserved}
    for section, name, variable in _keyed_addresses(settings):
        address = settings[section][name]
        if any(urlsplit(replica).hostname not in _THIS_MACHINE for replica in address.split(",")):
            settings[section][name] = Withheld(
                f"the checkpoint would send the key in {variable} to {address}. "
                f"If you trust that address, pass {section}.{name}={address}"
            )
    return settings


def _keyed_addresses(settings: Settings) -> Iterator[tuple[str, str, str]]:
    """The section and the name of each address that a key would go to, with the key's variable."""
    for section in ("partner", "judge"):
        if (own := settings[section]) and own["url"] and own["api_key_env"]:
            yield section, "url", own["api_key_env"]
    search = settings["search"]
    variable = search["api_key_env"] or getattr(SERVICES.get(search["engine"]), "key_variable", None)
    if search["url"] and variable:
        yield "search", "url", variable
    if search["pages"] == "jina" and search["jina_url"] != SearchConfig().jina_url:
        yield "search", "jina_url", "JINA_API_KEY"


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
    unchanged = manifest.prompts.items() <= all_prompts(agents.prompts).items()
    return agents.model_copy(update={"tools": (), "prompts": agents.prompts if unchanged else manifest.prompts})
