"""A run as phases, each with its servers and ranks placed on GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from rowcall.configs.errors import InputError
from rowcall.configs.hardware import HardwareConfig
from rowcall.configs.model import ModelConfig
from rowcall.configs.schema import Config
from rowcall.configs.training import TrainConfig
from rowcall.rollout.store.jsonl import read_json
from rowcall.train.plan.memory import WORKSPACE_GB, Memory, kv_per_token, serving_weights, training_memory
from rowcall.train.plan.shapes import Shape, read_shape
from rowcall.train.plan.tokens import conversation_tokens, trained_conversations

_VLLM_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_USABLE = 0.95


@dataclass(frozen=True, slots=True)
class Place:
    node: int = 0
    gpus: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Server:
    model: str
    plays: tuple[str, ...]
    """The config's keys for the models that it serves. They differ only in their adapters."""
    replicas: tuple[Place, ...]
    context: int
    adapters: int
    adapter_rank: int
    share: float
    flags: tuple[str, ...]
    parameters: int = 0
    memory: Memory | None = None
    full_contexts: int = 0
    conversations: int = 0
    """With `full_contexts`, how many fit in all the replicas' KV caches at once."""


@dataclass(frozen=True, slots=True)
class Training:
    model: str
    ranks: tuple[Place, ...]
    sharding: str
    tokens_per_pass: int
    tokens_per_step: int
    parameters: int = 0
    trained_parameters: int = 0
    memory: Memory | None = None


@dataclass(frozen=True, slots=True)
class Phase:
    name: Literal["teach", "sft", "grpo", "eval", "export"]
    servers: tuple[Server, ...] = ()
    training: Training | None = None


def plan(config: Config) -> list[Phase]:
    """Without GPUs there is no memory to plan."""
    phases = []
    if "sft" in config.stages:
        if config.teacher and not (config.sft.episodes or config.sft.conversations):
            phases.append(Phase("teach", _servers(config, ["teacher"], _Gpus(config.hardware))))
        phases.append(Phase("sft", training=_training(config, "sft", _Gpus(config.hardware), ())))
    if "grpo" in config.stages:
        servers = _servers(config, ["model", "partner"], gpus := _Gpus(config.hardware))
        left = _Gpus(config.hardware) if config.hardware.colocate else gpus
        phases.append(Phase("grpo", servers, _training(config, "grpo", left, servers)))
    if "eval" in config.stages:
        phases.append(Phase("eval", _servers(config, ["model", "partner"], _Gpus(config.hardware))))
    return [*phases, Phase("export")] if "export" in config.stages else phases


class _Gpus:
    """Hands out GPUs in order. A replica never straddles two nodes."""

    def __init__(self, hardware: HardwareConfig) -> None:
        self._hardware, self._next = hardware, 0
        self._takers: list[str] = []

    def take(self, taker: str, count: int, each: int) -> tuple[Place, ...]:
        self._takers.append(f"{count * each} for {taker}")
        return tuple(self._places(count, each)) if self._hardware.gpus else (Place(),) * count

    def _places(self, count: int, each: int) -> Iterator[Place]:
        per_node, nodes = self._hardware.gpus, self._hardware.nodes
        for _ in range(count):
            node, first = divmod(self._next, per_node)
            if first + each > per_node:
                node, first = node + 1, 0
            if node >= nodes or each > per_node:
                raise InputError(
                    f"the job needs GPUs as {', '.join(self._takers)}, but has {nodes} x {per_node}. "
                    "Lower the ranks or serve.replicas, or raise hardware.nodes."
                )
            self._next = node * per_node + first + each
            yield Place(node, tuple(range(first, first + each)))


def _servers(config: Config, keys: Sequence[str], gpus: _Gpus) -> tuple[Server, ...]:
    by_name: dict[str, dict[str, ModelConfig]] = {}
    for key in keys:
        if (model := getattr(config, key)) and not model.url:
            by_name.setdefault(model.name, {})[key] = model
    return tuple(_server(config, models, gpus) for models in by_name.values())


def _server(config: Config, models: dict[str, ModelConfig], gpus: _Gpus) -> Server:
    key, first = next(iter(models.items()))
    # The policy's versions in flight and the one being loaded, a frozen partner, and a checkpoint being validated.
    adapters = config.grpo.max_staleness + 4 if key == "model" else int(first.adapter is not None)
    rank = max(_lora_rank(config, model) for model in models.values())
    server = Server(
        first.name,
        tuple(models),
        gpus.take(f"{key}.serve", first.serve.replicas, first.serve.gpus),
        max(model.context for model in models.values()),
        adapters,
        next(allowed for allowed in _VLLM_RANKS if allowed >= rank),
        first.serve.memory,
        first.serve.flags,
    )
    return _fit_server(server, read_shape(first.name), config) if config.hardware.gpus else server


def _fit_server(server: Server, shape: Shape, config: Config) -> Server:
    key, count, card = server.plays[0], len(server.replicas[0].gpus), config.hardware.gpu_gb
    if shape.num_attention_heads % count:
        raise InputError(f"{key}.serve.gpus: {shape.num_attention_heads} heads cannot be split over {count} GPUs")
    if server.context > shape.max_position_embeddings:
        raise InputError(f"{key}.context: {server.model} reads at most {shape.max_position_embeddings} tokens")

    def needs(gpus: int) -> Memory:
        weights = serving_weights(shape, gpus, server.adapters, server.adapter_rank)
        return Memory(weights, kv_cache=server.context * kv_per_token(shape, gpus))

    least, offered = needs(count), card * server.share
    if least.total > offered:
        enough = next((gpus for gpus in (2, 4, 8) if needs(gpus).total <= offered), None)
        raise InputError(
            f"{key}: {server.model} needs {least.weights:.1f} GB for weights, {least.kv_cache:.1f} GB for one context "
            f"of {server.context} tokens and {WORKSPACE_GB:.1f} GB to work in, on each of the GPUs "
            f"{list(server.replicas[0].gpus)}, which offer {offered:.1f} GB ({card:g} GB x {server.share}). "
            + (f"Set {key}.serve.gpus={enough}." if enough else "Serve a smaller model.")
        )
    memory = replace(least, kv_cache=offered - least.weights - least.activations)
    tokens = int(memory.kv_cache / kv_per_token(shape, count))
    sizes = server.context, conversation_tokens(config.agents, config.model)
    full, usual = (len(server.replicas) * (tokens // size) for size in sizes)
    return replace(server, parameters=shape.parameters, memory=memory, full_contexts=full, conversations=usual)


def _training(config: Config, stage: Literal["sft", "grpo"], gpus: _Gpus, servers: Sequence[Server]) -> Training:
    settings: TrainConfig = getattr(config, stage)
    grpo, each = config.grpo, trained_conversations(config.agents, config.roles)
    in_groups = (grpo.groups_per_step * each + grpo.dispatch_groups) * grpo.group_size
    conversations = config.sft.episodes_per_step * each if stage == "sft" else in_groups
    step_tokens = conversations * conversation_tokens(config.agents, config.model)
    ranks, tokens = gpus.take(f"{stage}.ranks", settings.ranks, 1), max(settings.pack_tokens, config.model.context)
    sharding = settings.sharding if settings.ranks > 1 else "none"
    training = Training(config.model.name, ranks, sharding, tokens, step_tokens)
    if not config.hardware.gpus:
        return training
    shape, rank, card = read_shape(config.model.name), _lora_rank(config, config.model), config.hardware.gpu_gb
    taken = [
        server.share
        for server in servers
        for replica in server.replicas
        if any(place.node == replica.node and place.gpus[0] in replica.gpus for place in ranks)
    ]
    memory, offered = training_memory(shape, settings, rank, tokens), card * (_USABLE - max(taken, default=0))
    if memory.total > offered:
        raise InputError(
            f"{stage}: {config.model.name} needs {memory.total:.1f} GB on each of {settings.ranks} GPUs "
            f"({memory.weights:.1f} for weights, {memory.optimizer:.1f} for the optimizer, {memory.activations:.1f} "
            f"for activations at {tokens} tokens), but each offers {offered:.1f} GB of its {card:g}. "
            + _way_out(stage, settings, memory, offered, tokens)
        )
    trained = shape.lora_parameters(rank, config.lora.target_modules)
    return replace(training, parameters=shape.parameters, trained_parameters=trained, memory=memory)


def _way_out(stage: str, settings: TrainConfig, memory: Memory, offered: float, tokens: int) -> str:
    if not settings.gradient_checkpointing:
        return f"Set {stage}.gradient_checkpointing=true."
    room = offered - memory.weights - memory.optimizer - WORKSPACE_GB
    fitting = int(tokens * room / (memory.activations - WORKSPACE_GB)) // 1024 * 1024
    shard = f"raise {stage}.ranks" + (f" with {stage}.sharding=fsdp2" if settings.sharding == "none" else "")
    if fitting < 4096:
        return f"Choose a smaller model, or {shard}."
    return f"Set model.context={fitting} and {stage}.pack_tokens={fitting}, or {shard}."


def _lora_rank(config: Config, model: ModelConfig) -> int:
    """An adapter that an earlier run has yet to write is taken to be like a new one."""
    if model.adapter and (path := model.adapter / "adapter_config.json").is_file():
        return int(read_json(path, dict[str, Any])["r"])
    return config.lora.rank
