"""How fast the hardware is taken to be, until it has been measured."""

import os
from dataclasses import dataclass
from pathlib import Path

from rowcall.configs.hardware import HardwareConfig
from rowcall.train.plan.shapes import Shape
from rowcall.train.plan.workload import Conversations

# Shares of a GPU's peak. Training's is of all that it computes, so recomputed activations are counted in.
SERVING_SHARE, TRAINING_SHARE, BANDWIDTH_SHARE = 0.5, 0.35, 0.7
EXPERTS_SHARE = 0.5
"""Of those, for a mixture of experts, whose matrices are small."""
# One AMD EPYC core with bfloat16, in SFT and evaluation of the `wikitables` recipe.
CORE_FLOPS, CORE_BYTES_PER_SECOND = 135e9, 20e9
FURTHER_CORE, USEFUL_CORES = 0.7, 16
TURN_SECONDS, SEARCH_SECONDS = 0.002, 0.003
"""Of the one process that runs all the agents."""
ENDPOINT_TOKENS_PER_SECOND = 50
LOADED_BYTES_PER_SECOND = 1e9


@dataclass(frozen=True, slots=True)
class Rates:
    """Of one GPU, or of all the CPU's cores."""

    serving_flops: float
    training_flops: float
    bytes_per_second: float
    pass_seconds: float
    """What a pass of the engine costs, whatever is in it."""
    start_seconds: float
    """Of a process, apart from reading weights."""
    source: str


def assumed_rates(hardware: HardwareConfig) -> Rates:
    if not hardware.gpus:
        return _cpu_rates()
    peak, bandwidth = hardware.gpu_tflops * 1e12, hardware.gpu_gb_per_second * 1e9
    source = (
        f"A GPU of {hardware.gpu_tflops:g} TFLOPS is assumed to reach {SERVING_SHARE:.0%} of that in serving and "
        f"{TRAINING_SHARE:.0%} in training, and {BANDWIDTH_SHARE:.0%} of its {hardware.gpu_gb_per_second:,g} GB/s."
    )
    return Rates(SERVING_SHARE * peak, TRAINING_SHARE * peak, BANDWIDTH_SHARE * bandwidth, 0.005, 90, source)


def forward_flops(shape: Shape, conversations: Conversations) -> float:
    """The LM head runs only for tokens that are written. Experts are charged for how poorly they fill a GPU."""
    own, body = conversations, shape.active_parameters - shape.embedding_parameters
    layers = 2 * body / (EXPERTS_SHARE if shape.num_experts else 1)
    attention = 4 * shape.attention_layers * shape.query_width * (own.shared + own.fresh / 2)
    return own.count * (own.fresh * (layers + attention) + own.written * 2 * shape.vocab_size * shape.hidden_size)


def training_flops(shape: Shape, conversations: Conversations, checkpointing: bool) -> float:
    """Frozen weights need no gradient, so the backward pass costs about as much as the forward one."""
    return (2 + checkpointing) * forward_flops(shape, conversations)


def _cpu_rates() -> Rates:
    threads = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(len(os.sched_getaffinity(0)), int(threads) if threads.isdigit() else USEFUL_CORES, USEFUL_CORES)
    bfloat16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text(encoding="utf-8")
    speed = (1 + FURTHER_CORE * (cores - 1)) * (1 if bfloat16 else 0.5)
    source = (
        f"The CPU is assumed to reach {speed * CORE_FLOPS / 1e9:.0f} GFLOPS on {cores} idle "
        f"{'core' if cores == 1 else 'cores'}, {'with' if bfloat16 else 'without'} bfloat16."
    )
    return Rates(speed * CORE_FLOPS, speed * CORE_FLOPS, speed * CORE_BYTES_PER_SECOND, 0.005, 7, source)
