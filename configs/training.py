"""LoRA, SFT and GRPO."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rowcall.configs.code import code_or_one_of
from rowcall.configs.section import AbsolutePath, Listed, Section


class LoraConfig(Section):
    rank: int = Field(default=16, ge=1, le=512)
    """Rank of a new adapter. One that is loaded keeps its own."""
    alpha: PositiveInt = 32
    """A new adapter's output is scaled by alpha / rank."""
    target_modules: Annotated[tuple[str, ...], Listed] = ()
    """Linear layers to adapt, as in `q_proj,v_proj`. By default, all but the LM head, routers and routed experts."""


class TrainConfig(Section):
    """What SFT and GRPO have in common."""

    learning_rate: PositiveFloat
    pack_tokens: PositiveInt = 16384
    """Distinct tokens in one forward pass. A longer conversation gets a pass of its own; none is cut."""
    gradient_checkpointing: bool = True
    """Recompute activations to save memory."""
    save_steps: PositiveInt = 50
    """Steps between checkpoints."""
    keep_checkpoints: PositiveInt = 2
    """How many of the latest checkpoints are kept, besides the best."""
    ranks: PositiveInt = 1
    """Training processes that `launch` starts, one for each GPU."""
    sharding: Literal["none", "fsdp2", "zero3"] = "none"
    """How several ranks split the model. With `none` each has a whole copy. `zero3` is DeepSpeed's."""
    smoke: bool = False
    """For `launch --smoke`: each step also gets the largest pass that is allowed, and SFT stops after two."""


class SftConfig(TrainConfig):
    learning_rate: PositiveFloat = 2e-4
    """Peak rate, with a short warm-up and a linear decay."""
    episodes: AbsolutePath | None = None
    """Stored episodes to learn from. Without them `teacher` plays, or else the demonstrator."""
    conversations: AbsolutePath | None = None
    """A JSONL file of `messages` and `tools` in OpenAI's format, to learn from in place of episodes."""
    tasks: PositiveInt | None = None
    """Use only this many training tasks."""
    teacher_trials: PositiveInt = 4
    """Episodes the teacher plays for each task. The best is kept."""
    min_item_f1: float = Field(default=0.5, ge=0, le=1)
    """Episodes that score lower are left out."""
    epochs: PositiveInt = 1
    """Passes over the episodes."""
    episodes_per_step: PositiveInt = 8
    """Episodes, or conversations, in one optimizer step."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.episodes and self.conversations:
            raise ValueError("set either episodes or conversations")
        return self


class GrpoConfig(TrainConfig):
    learning_rate: PositiveFloat = 1e-5
    """Constant, until `decay_steps` are left."""
    decay_steps: NonNegativeInt = 0
    """Over this many last steps the rate falls linearly to zero, which settles a run whose steps are noisy."""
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
    keep_best: bool = True
    """Where there are validation tasks, score the start and each checkpoint on them, and end with the best."""
    groups_per_step: NonNegativeInt = 8
    """Tasks in one optimizer step that are played whole, `group_size` times each."""
    group_size: int = Field(default=8, ge=2)
    """Episodes for each such task, and samples in each dispatch group."""
    dispatch_groups: NonNegativeInt = 0
    """Groups in one step that play a single agent's job again, in an episode that is otherwise kept."""
    dispatch_tasks: PositiveInt = 4
    """Further tasks that a step plays once, to draw those agents from."""
    skip_ties: bool = True
    """Play a task less often while its groups keep tying, and weigh it more when it is played."""
    max_staleness: NonNegativeInt = 2
    """How many steps rollouts may run ahead of the trainer. 0 is on-policy."""
    temperature: PositiveFloat = 1.0
    """Training samples from the whole vocabulary, with no top-p or top-k."""
    loss: Annotated[str, code_or_one_of("ppo", "gspo")] = "ppo"
    """`ppo` clips each token's importance ratio, and `gspo` each conversation's. Or your own, as `file.py:name`."""
    advantage: Annotated[str, code_or_one_of("rloo", "standardised", "positive")] = "rloo"
    """`rloo` subtracts the others' mean. `standardised` divides by the deviation too, and `positive` only imitates
    the better samples. Or your own function."""
    clip_low: float = Field(default=0.2, ge=0, lt=1)
    """The ratio is clipped below at 1 less this."""
    clip_high: NonNegativeFloat = 0.28
    """And above at 1 plus this."""
    kl: NonNegativeFloat = 0.0
    """β: what each nat of divergence from the starting policy costs an episode, in Item-F1."""
    average: Literal["episodes", "tokens"] = "episodes"
    """What a step's loss is averaged over. `tokens` is DAPO's, and makes steps with long episodes count for less."""
    max_grad_norm: PositiveFloat = 1.0
    """A guard against blow-ups. Where it cuts most steps, rare large losses count for less than they cost."""
    grounded: bool = True
    """A cell earns only if its writer had read about its row, so that guessing never pays."""
    token_price: NonNegativeFloat = 0.0
    """λ: what 1,000 tokens cost an episode, in Item-F1."""
    credit: Literal["cell", "shared"] = "cell"
    """`cell` gives a sub-agent the return less what it would be without it. `shared` gives all the whole return."""
    reuse: bool = True
    """Sample the turn of an agent that is not being trained once for all of a group that put it in that state."""
    fork_share: float = Field(default=0.0, ge=0, le=1)
    """The share of search-or-stop turns that are forked, and trained on the search gain Δ(x)."""
    forks: int = Field(default=3, ge=2)
    """Pairs of a THINK and a SEARCH fork for each such turn."""
    collapse: float = Field(default=0.4, ge=0, lt=1)
    """Stop when Item-F1 over ten steps falls below this share of its best. 0 never stops."""
    max_logprob_gap: PositiveFloat = 0.3
    """Stop when the trainer's and the engine's log-probs differ by this much over ten steps."""

    @model_validator(mode="after")
    def _has_groups(self) -> Self:
        if not (self.groups_per_step or self.dispatch_groups):
            raise ValueError("groups_per_step and dispatch_groups are both 0, so a step would have nothing in it")
        return self

    @property
    def tasks_per_step(self) -> int:
        return self.groups_per_step + (self.dispatch_tasks if self.dispatch_groups else 0)


class MixedData(Section):
    data: AbsolutePath
    """A data set folder, which is searched for its own tasks."""
    weight: PositiveFloat = 1.0
    """Its share of the training tasks is in proportion to this."""
