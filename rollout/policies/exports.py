"""From an export to the policy that plays it, through whichever route its server has."""

from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from rowcall.configs.errors import InputError, RefusedError
from rowcall.configs.model import ModelConfig, Sampling
from rowcall.models.chat import load_chat_format
from rowcall.models.client import EngineClient
from rowcall.models.engine.process import Engines
from rowcall.models.export.package import AGENTS, Agents, Brief
from rowcall.rollout.agents.loop import Policy
from rowcall.rollout.policies.connect import connect
from rowcall.rollout.policies.tokens import TokenPolicy
from rowcall.rollout.store.jsonl import read_json


def read_export(folder: Path) -> Agents:
    if not (folder / AGENTS).is_file():
        raise InputError(f"{folder} is not an export: it has no {AGENTS}. Make one with `rowcall export`.")
    return read_json(folder / AGENTS, Agents)


async def connect_export(
    folder: Path,
    server: ModelConfig,
    name: str | None,
    api: Literal["tokens", "chat"] | None,
    engines: Engines,
    stack: AsyncExitStack,
) -> tuple[Policy, dict[str, Brief]]:
    """With what its roles are to be told. Token ids are preferred, since they are exactly those of training."""
    agents, adapter = read_export(folder), folder / "adapter_config.json"
    base = read_json(adapter, dict[str, Any])["base_model_name_or_path"] if adapter.exists() else str(folder)
    if api == "chat" and not server.url:
        raise InputError("a chat endpoint needs a url")
    own = {"name": base, "thinking": agents.enable_thinking, "max_tokens": agents.max_new_tokens}
    model = engines.serve(server.model_copy(update=own))
    client = await stack.enter_async_context(EngineClient.for_model(model))
    if api == "tokens" or not server.url or (api is None and await _takes_tokens(client, name or base)):
        context = await client.context(name or base, agents.context)
        served = await client.serve_adapter(folder) if adapter.exists() and name in (None, base) else name or base
        chat = load_chat_format(str(folder), agents.enable_thinking)
        return TokenPolicy(client, served, chat, agents.sampling, context, agents.max_new_tokens), agents.roles
    # A chat endpoint cannot be sent an adapter, so it is never asked for the base model in the export's place.
    model = model.model_copy(update={"name": name or str(folder), "api": "chat"})
    with suppress(RefusedError):  # many list no models
        await client.context(model.name, agents.context)
    briefs = {role: replace(own, instructions=own.system or own.instructions) for role, own in agents.roles.items()}
    return await connect(model, agents.sampling, stack), briefs


async def _takes_tokens(client: EngineClient, name: str) -> bool:
    try:
        await client.complete(name, [0], Sampling(), max_tokens=1, stop_ids=(), seed=0)
    except RefusedError as error:
        if error.status == 401:
            raise
        return False
    return True
