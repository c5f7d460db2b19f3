"""How long a phase's servers take to play some conversations, by the roofline of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import log2

from rowcall.configs.schema import Config
from rowcall.configs.search import SearchConfig
from rowcall.rollout.search.web.services import SERVICES
from rowcall.train.plan.phases import Server, held
from rowcall.train.plan.rates import ENDPOINT_TOKENS_PER_SECOND, SEARCH_SECONDS, TURN_SECONDS, Rates, forward_flops
from rowcall.train.plan.shapes import Shape
from rowcall.train.plan.workload import Conversations, pooled

MOST_SEQUENCES = 256
"""That vLLM decodes at once on an A100."""
SPLIT_SHARE = 0.9
"""Of their speed that GPUs keep, each time that a replica is split over twice as many."""


@dataclass(frozen=True, slots=True)
class Load:
    """What one of the config's models is asked for."""

    conversations: Sequence[Conversations]
    in_sequence: float
    """The tokens that it has to write one after another, however many GPUs it has."""


def playing_seconds(
    loads: Mapping[str, Load], servers: Sequence[Server], config: Config, rates: Rates, shape_of: Callable[[str], Shape]
) -> tuple[float, str]:
    """With what takes the longest. Servers compute side by side, but an episode waits for each in turn."""
    busy, waiting = dict[str, float](), dict[str, float]()
    for server in servers:
        if own := [loads[key] for key in server.plays if key in loads]:
            name = f"serving the {server.plays[0]}"
            busy[name], waiting[name] = _seconds(own, server, shape_of(server.model), rates, config.hardware.gpus > 0)
    for key in loads.keys() - {key for server in servers for key in server.plays}:
        waiting[f"the {key}'s endpoint"] = loads[key].in_sequence / ENDPOINT_TOKENS_PER_SECOND
    everything = pooled([own for load in loads.values() for own in load.conversations])
    agents = everything.count * (everything.turns * TURN_SECONDS + everything.searches * SEARCH_SECONDS)
    served = (max(busy.values(), default=0) if config.hardware.gpus else sum(busy.values())) + sum(waiting.values())
    slowest = max(waiting, key=lambda name: busy.get(name, 0) + waiting[name])
    searching = everything.count * everything.searches / _searches_per_second(config.search)
    return max((served, slowest), (agents, "the agents' process"), (searching, "the search service"))


def _seconds(loads: Sequence[Load], server: Server, shape: Shape, rates: Rates, on_gpu: bool) -> tuple[float, float]:
    """For computing and reading the KV cache, and for the passes, each of which reads all the weights."""
    parts = [own for load in loads for own in load.conversations]
    usual, gpus = pooled(parts), len(server.replicas[0].gpus) or 1
    replicas, speed = len(server.replicas) if on_gpu else 1, gpus * SPLIT_SHARE ** log2(gpus)
    state, per_token = shape.state_bytes_per_sequence(), shape.kv_bytes_per_token()
    recalled = sum(own.count * own.written * (2 * state + per_token * (own.shared + own.fresh / 2)) for own in parts)
    computing = sum(forward_flops(shape, own) for own in parts) / rates.serving_flops
    batch = min(MOST_SEQUENCES * replicas, max(1, held(server, shape, usual.length))) if on_gpu else MOST_SEQUENCES
    passes = max(sum(load.in_sequence for load in loads), usual.count * usual.written / batch)
    one_pass = rates.pass_seconds + 2 * shape.parameters / rates.bytes_per_second / speed
    return (computing + recalled / rates.bytes_per_second) / speed / replicas, passes * one_pass


def _searches_per_second(search: SearchConfig) -> float:
    return search.per_second or (SERVICES[search.engine].per_second if search.engine in SERVICES else float("inf"))
