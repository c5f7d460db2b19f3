"""Playing tasks without training on them."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveInt,
)

from rowcall.configs.search import SearchConfig
from rowcall.configs.section import AbsolutePath, Listed, Section, Split


class RolloutConfig(Section):
    player: Literal["model", "teacher", "demonstrator"] = "model"
    """Who plays in `rowcall rollout`."""
    split: Split = "train"
    """The tasks to play."""
    tasks: PositiveInt | None = None
    """Play only this many."""
    trials: PositiveInt = 1
    """Episodes for each task."""


class GainConfig(Section):
    tasks: PositiveInt | None = None
    """Use only this many test tasks, and as many others for development."""
    states: PositiveInt | None = None
    """Fork only this many of each episode's search-or-stop turns, drawn at random."""
    repeats: int = Field(default=4, ge=2)
    """THINK continuations of each state, and as many SEARCH continuations."""
    searches: PositiveInt = 3
    """Searching turns after which a SEARCH continuation must finish."""
    hidden_state: bool = False
    """Record the model's hidden state as a feature. The model is then loaded beside its engine."""


class EvalConfig(Section):
    data: AbsolutePath | None = None
    """Another data set to compare a run's stages on, such as a benchmark."""
    search: SearchConfig | None = None
    """Another search service for that comparison."""
    context: PositiveInt | None = None
    """Another context for it. `launch` stretches Qwen3 past its 40,960 tokens with YaRN."""
    split: Split = "test"
    """The tasks to evaluate on."""
    tasks: PositiveInt | None = None
    """Use only this many."""
    trials: PositiveInt = 1
    """Episodes for each task and model."""
    gate: AbsolutePath | None = None
    """A predictor from `rowcall gain fit`, which then decides between searching and stopping."""
    token_price: NonNegativeFloat = 0.005
    """λ: what 1,000 tokens cost, for the gate and for the utility that is reported."""


class ValidationConfig(Section):
    """How GRPO scores its start and its checkpoints."""

    data: Annotated[tuple[AbsolutePath, ...], Listed] = ()
    """Data sets whose validation tasks are played. Each counts equally. By default, the run's own."""
    search: SearchConfig | None = None
    """Another search service than training's."""
    tasks: PositiveInt | None = None
    """Use only this many of each. By default, `eval.tasks`."""
    trials: PositiveInt | None = None
    """Episodes for each task. By default, `eval.trials`."""
