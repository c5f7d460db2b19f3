"""LoRA, SFT and GRPO."""

from typing import Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from rowcall.configs.section import AbsolutePath, Section


class LoraConfig(Section):
    rank: int = Field(default=16, ge=1, le=512)
    """Rank of a new adapter. One that is loaded keeps its own."""
    alpha: PositiveInt = 32
    """A new adapter's output is scaled by alpha / rank."""


class TrainConfig(Section):
    """What SFT and GRPO have in common."""

    learning_rate: PositiveFloat
    pack_tokens: PositiveInt = 16384
    """Distinct tokens in one forward pass. A longer conversation gets a pass of its own; none is cut."""
    gradient_checkpointing: bool = True
    """Recompute activations to save memory."""
    save_steps: PositiveInt = 50
    """Steps between checkpoints."""
    ranks: PositiveInt = 1
    """Training processes that `launch` starts, one for each GPU."""
    sharding: Literal["none", "fsdp2", "zero3"] = "none"
    """How several ranks split the model. With `none` each has a whole copy. `zero3` is DeepSpeed's."""


class SftConfig(TrainConfig):
    learning_rate: PositiveFloat = 2e-4
    """Peak rate, with a short warm-up and a linear decay."""
    episodes: AbsolutePath | None = None
    """Stored episodes to learn from. Without them `teacher` plays, or else the demonstrator."""
    tasks: PositiveInt | None = None
    """Use only this many training tasks."""
    teacher_trials: PositiveInt = 4
    """Episodes the teacher plays for each task. The best is kept."""
    min_item_f1: float = Field(default=0.5, ge=0, le=1)
    """Episodes that score lower are left out."""
    epochs: PositiveInt = 1
    """Passes over the episodes."""
    episodes_per_step: PositiveInt = 8
    """Episodes in one optimizer step."""


class GrpoConfig(TrainConfig):
    learning_rate: PositiveFloat = 1e-5
    """Constant rate."""
    sharding: Literal["none", "fsdp2"] = "none"
    """How several ranks split the model. With `none` each has a whole copy."""
    save_steps: PositiveInt = 10
    """Steps between checkpoints."""
    steps: PositiveInt = 200
    """Optimizer steps."""
    minutes: PositiveFloat | None = None
    """Stop early, with a checkpoint, after this long."""
    sampled_tokens: PositiveInt | None = None
    """Stop early, with a checkpoint, once the steps' episodes and forks have sampled this many tokens."""
    keep_best: bool = False
    """Evaluate each checkpoint on the validation tasks, and end with the best and not the last."""
    groups_per_step: PositiveInt = 8
    """Tasks in one optimizer step."""
    group_size: int = Field(default=8, ge=2)
    """Episodes for each task."""
    max_staleness: NonNegativeInt = 2
    """How many steps rollouts may run ahead of the trainer. 0 is on-policy."""
    temperature: PositiveFloat = 1.0
    """Training samples from the whole vocabulary, with no top-p or top-k."""
    max_grad_norm: PositiveFloat = 1e-4
    """Nearly every gradient is cut to this length, so one rare, costly slip does not outweigh many steps."""
    token_price: NonNegativeFloat = 0.0
    """λ: what 1,000 tokens cost an episode, in Item-F1."""
    credit: Literal["cell", "shared"] = "cell"
    """`cell` pays a sub-agent for what its writes added to Item-F1. `shared` pays every agent the episode's return."""
    reuse: bool = True
    """Sample a frozen partner's turn once for a group's episodes that put it in the same state."""
    fork_share: float = Field(default=0.0, ge=0, le=1)
    """The share of search-or-stop turns that are forked, and paid by the search gain Δ(x)."""
    forks: int = Field(default=3, ge=2)
    """Pairs of a THINK and a SEARCH fork for each such turn."""
    collapse: float = Field(default=0.4, ge=0, lt=1)
    """Stop when Item-F1 over ten steps falls below this share of its best. 0 never stops."""
    max_logprob_gap: PositiveFloat = 0.3
    """Stop when the trainer's and the engine's log-probs differ by this much over ten steps."""
