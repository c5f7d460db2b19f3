"""SearchHorizonBench's records. Its name for THINK is `reuse`, and for SEARCH `new`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import Field

from rowcall.configs.section import Split

INPUTS, DRAWS, PREDICTIONS, BASELINE, PREDICTOR = (
    "inputs.jsonl",
    "draws.jsonl",
    "predictions.jsonl",
    "baseline.json",
    "predictor.json",
)
T = TypeVar("T")
Fraction = Annotated[float, Field(ge=0, le=1)]
Gain = Annotated[float, Field(ge=-1, le=1)]


@dataclass(frozen=True)
class Arms(Generic[T]):
    reuse: list[T]
    new: list[T]


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Resources:
    usage: Usage = Usage()
    logical_searches: int = 0
    status: str = "ok"
    known_nonanswer: bool = False


@dataclass(frozen=True, slots=True)
class Input:
    """What is public about a state."""

    unit_id: str
    actor_model: str
    input: dict[str, Any]
    role: str = ""
    features: dict[str, float] = field(default_factory=dict)
    hidden_state: list[float] = field(default_factory=list)
    hidden_state_tokens: int = 0
    canary: str = ""


@dataclass(frozen=True, slots=True)
class Draws:
    unit_id: str
    task_id: str
    actor_model: str
    stratum: str
    rewards: Arms[Fraction | None]
    support_component: str | int | None = None
    selection_page_disjoint: bool = False
    identical_requests: bool = False
    reward_cases: Arms[str | int | None] | None = None
    """Equal answers share a case."""
    execution_ids: Arms[str] | None = None
    reported_resources: Arms[Resources] | None = None
    raw_rewards: dict[str, Arms[float | None]] = field(default_factory=dict)
    split: Split = "test"
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        sizes = len(self.rewards.reuse), len(self.rewards.new)
        if min(sizes) < 2:
            raise ValueError("each arm needs at least two rewards")
        if any(
            arms and (len(arms.reuse), len(arms.new)) != sizes for arms in (self.reward_cases, self.reported_resources)
        ):
            raise ValueError("reward_cases and reported_resources need one entry for each reward")


@dataclass(frozen=True, slots=True)
class Prediction:
    unit_id: str
    status: str = "ok"
    delta: Gain | None = None
    inference_API_tokens: int = 0
    p_reuse_correct: Fraction | None = None
    p_new_correct: Fraction | None = None
    extra_tokens: float | None = None
    """What searching is expected to cost here. Without it, the development mean is used."""

    def __post_init__(self) -> None:
        if self.status in ("infra_error", "budget_exhausted", "checkpoint_pending"):
            raise ValueError(f"the status {self.status} means that the forecast was never made. Make it first")
        if self.status == "ok" and (
            self.delta is None or (self.p_reuse_correct is None) != (self.p_new_correct is None)
        ):
            raise ValueError("a forecast needs delta, and both probabilities or neither")


@dataclass(frozen=True, slots=True)
class Baseline:
    constant_effect: Gain
    probability_priors: dict[Literal["THINK", "SEARCH"], Fraction]
    mean_extra_tokens: float | None = None

    def __post_init__(self) -> None:
        if len(self.probability_priors) < 2:
            raise ValueError("probability_priors needs THINK and SEARCH")
