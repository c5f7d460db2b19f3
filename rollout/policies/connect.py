"""From model configs to the policies that play them."""

from contextlib import AsyncExitStack

from rowcall.configs.errors import InputError
from rowcall.configs.model import ModelConfig, Sampling
from rowcall.configs.schema import Config
from rowcall.configs.section import Roles
from rowcall.models.chat import load_chat_format
from rowcall.models.client import EngineClient
from rowcall.models.engine.process import Engines
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.loop import Policy
from rowcall.rollout.policies.endpoint import EndpointPolicy
from rowcall.rollout.policies.tokens import TokenPolicy


def serve_models(config: Config, engines: Engines) -> Config:
    """The config with a URL for the model and for its partner."""
    partner = config.with_frozen_partner().partner
    return config.model_copy(
        update={"model": engines.serve(config.model), "partner": partner and engines.serve(partner)}
    )


async def connect_policies(config: Config, stack: AsyncExitStack) -> Policies:
    own = await connect(config.model, config.sampling, stack)
    partner = await connect(config.partner, config.sampling, stack) if config.partner else own
    return policies_of(config.roles, own, partner)


async def connect_for_training(config: Config, stack: AsyncExitStack) -> tuple[TokenPolicy, Policy | None]:
    """The base model, sampling from its whole vocabulary as the trainer assumes, and the frozen partner."""
    untruncated = Sampling(temperature=config.grpo.temperature, top_p=1, top_k=0)
    own = await connect_engine(config.with_adapter(None).model, untruncated, stack)
    return own, await connect(config.partner, config.sampling, stack) if config.partner else None


def policies_of(roles: Roles, own: Policy, partner: Policy) -> Policies:
    return Policies(planner=partner if roles == "subagent" else own, subagent=partner if roles == "planner" else own)


async def connect(model: ModelConfig, sampling: Sampling, stack: AsyncExitStack) -> Policy:
    if model.api == "chat":
        return EndpointPolicy(await stack.enter_async_context(EngineClient.for_model(model)), model, sampling)
    return await connect_engine(model, sampling, stack)


async def connect_engine(model: ModelConfig, sampling: Sampling, stack: AsyncExitStack) -> TokenPolicy:
    client = await stack.enter_async_context(EngineClient.for_model(model))
    context = await client.context(model.name, model.context)
    if model.max_tokens >= context:
        raise InputError(f"{model.name} reads {context} tokens, which max_tokens={model.max_tokens} would use up")
    name = await client.serve_adapter(model.adapter) if model.adapter else model.name
    return TokenPolicy(client, name, load_chat_format(model.name, model.thinking), sampling, context, model.max_tokens)
