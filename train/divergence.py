"""Telling from a stage's metrics that training has gone wrong."""

from collections.abc import Mapping, Sequence
from math import isfinite
from statistics import fmean

from rowcall.configs.training import GrpoConfig, TrainConfig

WINDOW = 10
GAP = "sampling/sampling_logp_difference/mean"
# Below this score, a fall by any share can be noise.
_LEAST_TO_LOSE = 0.1
Metrics = Mapping[str, float | None]


def divergence(steps: Sequence[Metrics], settings: TrainConfig) -> str | None:
    """Why training must stop after these steps, if it must."""
    loss, norm = steps[-1]["loss"] or 0.0, steps[-1].get("grad_norm") or 0.0
    if not (isfinite(loss) and isfinite(norm)) or norm < 0:  # DeepSpeed reports an overflow as -1
        return f"the loss is {loss} and the gradient's norm is {norm}"
    if not isinstance(settings, GrpoConfig) or len(steps) < WINDOW:
        return None
    if (gap := recent(steps, GAP)) > settings.max_logprob_gap:
        return f"the trainer's and the engine's log-probs differ by {gap:.2f}, which is over grpo.max_logprob_gap"
    now = recent(steps, "item_f1")
    best = max(recent(steps[end - WINDOW : end], "item_f1") for end in range(WINDOW, len(steps) + 1))
    if best >= _LEAST_TO_LOSE and now < settings.collapse * best:
        return f"Item-F1 has collapsed from {best:.2f} to {now:.2f}"
    return None


def recent(steps: Sequence[Metrics], name: str) -> float:
    """The mean over the last steps. A step of ties has no log-prob gap."""
    return fmean([value for step in steps[-WINDOW:] if (value := step.get(name)) is not None] or [0.0])
