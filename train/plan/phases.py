"""A run as phases, each with its servers and ranks placed on GPUs."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, get_args

from rowcall.configs.errors import InputError
from rowcall.configs.hardware import HardwareConfig
from rowcall.configs.model import JudgeConfig, ModelConfig
from rowcall.configs.schema import Config, StageName
from rowcall.configs.training import TrainConfig
from rowcall.models.checkpoint import ADAPTER_FILES, adapted_layers
from rowcall.models.families import SUPPORTED, lora_target_flags, max_lora_rank
from rowcall.rollout.store.jsonl import read_json
from rowcall.train.plan.memory import WORKSPACE_GB, Memory, cache_gb, serving_weights, training_memory
from rowcall.train.plan.shapes import Shape, read_shape

_USABLE = 0.95
_QWEN3_POSITIONS, _QWEN3_ROPE = 40960, {"rope_theta": 1_000_000, "original_max_position_embeddings": 32768}
PhaseName = Literal["teach", StageName]
ShapeOf = Callable[[str], Shape]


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
    conversations: int = field(default=0, compare=False)
    """With `full_contexts`, how many fit in all the replicas' KV caches at once."""


@dataclass(frozen=True, slots=True)
class Training:
    model: str
    ranks: tuple[Place, ...]
    sharding: str
    tokens_per_pass: int
    tokens_per_step: int = 0
    parameters: int = 0
    trained_parameters: int = 0
    memory: Memory | None = None


@dataclass(frozen=True, slots=True)
class Split:
    settings: dict[str, int]
    hours: float


@dataclass(frozen=True, slots=True)
class Phase:
    """The fields from `hours` on come from `estimate`, as do a server's conversations and a step's tokens."""

    name: PhaseName
    servers: tuple[Server, ...] = ()
    training: Training | None = None
    hours: float | None = None
    fixed_hours: float = 0.0
    """The part of them that does not grow with its `units`, which are steps or episodes."""
    units: int = 0
    gpu_hours: float | None = None
    bottleneck: str = ""
    best_split: Split | None = None
    concurrency: int | None = None
    """The episodes in flight that its KV caches have room for."""
    disk_gb: float = 0.0
    assumptions: tuple[str, ...] = ()


def plan(config: Config) -> list[Phase]:
    """Without GPUs there is no memory to plan."""
    plays = "sft" in config.stages and not (config.sft.episodes or config.sft.conversations)
    names: list[PhaseName] = ["teach"] if plays and (config.teacher or (config.judge and not config.judge.url)) else []
    names += [name for name in get_args(StageName) if name in config.stages]
    shape_of = cache(read_shape)
    return [place(name, config, shape_of) for name in names]


def place(name: PhaseName, config: Config, shape_of: ShapeOf) -> Phase:
    gpus, servers, training = _Gpus(config.hardware), tuple[Server, ...](), None
    if name == "teach":
        servers = _on_all_gpus(config, ["teacher", "judge"], shape_of)
    elif name == "eval":
        servers = _on_all_gpus(config.as_evaluated(), ["model", "partner", "judge"], shape_of)
    elif name != "export":
        servers = _servers(config, ["model", "partner", "judge"], gpus, shape_of, Counter()) if name == "grpo" else ()
        training = _training(
            config, name, _Gpus(config.hardware) if config.hardware.colocate else gpus, servers, shape_of
        )
    if config.hardware.gpus:
        evaluates = name == "eval" and config.eval.context is not None
        servers = tuple(_within_limit(server, shape_of(server.model), evaluates) for server in servers)
    return Phase(name, servers, training)


def held(server: Server, shape: Shape, tokens: float) -> int:
    """How many conversations of this length fit in all the replicas' KV caches at once."""
    assert server.memory is not None
    return len(server.replicas) * int(server.memory.kv_cache / cache_gb(shape, len(server.replicas[0].gpus), tokens))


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


def _on_all_gpus(config: Config, keys: Sequence[str], shape_of: ShapeOf) -> tuple[Server, ...]:
    """Where nothing trains, servers take more replicas while there is room. Sub-agents sample most, and come first."""
    more, busiest = Counter[str](), "partner" if config.roles == "planner" else keys[0]
    servers = _servers(config, keys, _Gpus(config.hardware), shape_of, more)
    for server in sorted(servers, key=lambda own: busiest not in own.plays) if config.hardware.gpus else ():
        with suppress(InputError):
            while True:
                servers = _servers(config, keys, _Gpus(config.hardware), shape_of, more + Counter([server.model]))
                more[server.model] += 1
    return servers


def _servers(
    config: Config, keys: Sequence[str], gpus: _Gpus, shape_of: ShapeOf, more: Counter[str]
) -> tuple[Server, ...]:
    by_name: dict[str, dict[str, ModelConfig | JudgeConfig]] = {}
    for key in keys:
        if (model := getattr(config, key)) and not model.url:
            by_name.setdefault(model.name, {})[key] = model
    servers = [_server(config, models, gpus, more[name]) for name, models in by_name.items()]
    return tuple(_fit_server(own, shape_of(own.model), config) if config.hardware.gpus else own for own in servers)


def _server(config: Config, models: dict[str, ModelConfig | JudgeConfig], gpus: _Gpus, more: int) -> Server:
    (key, first), players = next(iter(models.items())), [own for own in models.values() if isinstance(own, ModelConfig)]
    # The policy's versions in flight and the one being loaded, a frozen partner, and a checkpoint being validated.
    adapters = config.grpo.max_staleness + 4 if key == "model" else sum(own.adapter is not None for own in players)
    rank = max((_lora_rank(config, model) for model in players), default=1)
    return Server(
        first.name,
        tuple(models),
        gpus.take(f"{key}.serve", first.serve.replicas + more, first.serve.gpus),
        max(model.context for model in models.values()),
        adapters,
        max_lora_rank(rank),
        first.serve.memory,
        first.serve.flags,
    )


def _within_limit(server: Server, shape: Shape, evaluates: bool) -> Server:
    """YaRN changes the log-probs at every length, so it is only for evaluation, which no trainer has to match."""
    limit, native = shape.max_position_embeddings, _QWEN3_ROPE["original_max_position_embeddings"]
    stretches = evaluates and shape.model_type in ("qwen3", "qwen3_moe") and limit == _QWEN3_POSITIONS
    if server.context > (most := 4 * native if stretches else limit):
        raise InputError(
            f"{'eval' if evaluates else server.plays[0]}.context: {server.model} reads at most {most} tokens"
        )
    if server.context <= limit:
        return server
    rope = _QWEN3_ROPE | {"rope_type": "yarn", "factor": server.context / native}
    overrides = json.dumps({"rope_parameters": rope, "max_position_embeddings": server.context})
    return replace(server, flags=("--hf-overrides", overrides, *server.flags))


def _fit_server(server: Server, shape: Shape, config: Config) -> Server:
    key, count, card = server.plays[0], len(server.replicas[0].gpus), config.hardware.gpu_gb
    if shape.num_attention_heads % count:
        raise InputError(f"{key}.serve.gpus: {shape.num_attention_heads} heads cannot be split over {count} GPUs")

    def needs(gpus: int) -> Memory:
        weights = serving_weights(shape, gpus, server.adapters, server.adapter_rank)
        return Memory(weights, kv_cache=cache_gb(shape, gpus, server.context))

    least, offered = needs(count), card * server.share
    if least.total > offered:
        enough = next((gpus for gpus in (2, 4, 8) if needs(gpus).total <= offered), None)
        raise InputError(
            f"{key}: {server.model} needs {least.weights:.1f} GB for weights, {least.kv_cache:.1f} GB for one context "
            f"of {server.context} tokens and {WORKSPACE_GB:.1f} GB to work in, on each of the GPUs "
            f"{list(server.replicas[0].gpus)}, which offer {offered:.1f} GB ({card:g} GB x {server.share}). "
            + (f"Set {key}.serve.gpus={enough}." if enough else "Serve a smaller model.")
        )
    server = replace(server, flags=(*_family_flags(server, shape, config), *server.flags))
    server = replace(server, memory=replace(least, kv_cache=offered - least.weights - least.activations))
    return replace(server, parameters=shape.parameters, full_contexts=held(server, shape, server.context))


def _family_flags(server: Server, shape: Shape, config: Config) -> tuple[str, ...]:
    """So that vLLM holds what `shape` counts: no vision tower, and no adapters for experts."""
    layers = shape.adaptable_layers
    for folder in (getattr(getattr(config, key), "adapter", None) for key in server.plays):
        if folder and (folder / ADAPTER_FILES[1]).is_file():
            layers |= (own := adapted_layers(folder))
            if shape.multimodal and not any("language_model." in layer for layer in own):
                raise InputError(
                    f"{folder} was made on the text-only class of {server.model}, and vLLM would ignore it"
                )
    restricted = server.adapters and shape.num_experts and shape.model_type in SUPPORTED
    return ("--language-model-only",) * shape.multimodal + (lora_target_flags(layers) if restricted else ())


def _training(
    config: Config, stage: Literal["sft", "grpo"], gpus: _Gpus, servers: Sequence[Server], shape_of: ShapeOf
) -> Training:
    settings: TrainConfig = getattr(config, stage)
    ranks, tokens = gpus.take(f"{stage}.ranks", settings.ranks, 1), max(settings.pack_tokens, config.model.context)
    sharding = settings.sharding if settings.ranks > 1 else "none"
    training = Training(config.model.name, ranks, sharding, tokens)
    if not config.hardware.gpus:
        return training
    shape, rank, card = shape_of(config.model.name), _lora_rank(config, config.model), config.hardware.gpu_gb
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
