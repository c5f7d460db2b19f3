"""Every setting of a run."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from rowcall.configs.agents import AgentsConfig, SkillsConfig
from rowcall.configs.evaluation import EvalConfig, GainConfig, RolloutConfig, ValidationConfig
from rowcall.configs.hardware import AssumedData, HardwareConfig
from rowcall.configs.model import THINKING, JudgeConfig, ModelConfig, Sampling, TeacherConfig
from rowcall.configs.rewards import ITEM_F1, Reward, Rewards, weighted
from rowcall.configs.search import SearchConfig
from rowcall.configs.section import AbsolutePath, Listed, Roles, Section
from rowcall.configs.training import GrpoConfig, LoraConfig, MixedData, SftConfig

StageName = Literal["sft", "grpo", "eval", "export"]


class Config(Section):
    data: AbsolutePath
    """A data set folder, as `rowcall data import` writes it."""
    mix: Annotated[tuple[MixedData, ...], weighted("data"), BeforeValidator(lambda mix: mix or ())] = ()
    """More data sets to train on, each with a weight. `data` has a weight of 1 unless it is listed too."""
    out: AbsolutePath
    """The run folder. Each stage writes a folder of its own there."""
    model: ModelConfig
    """What is trained, evaluated or run."""
    roles: Roles = "both"
    """What `model` plays, and is trained on."""
    partner: ModelConfig | None = None
    """Plays the other role, frozen. By default, the model as it is when the stage starts."""
    teacher: TeacherConfig | None = None
    """Plays the episodes that SFT learns from."""
    judge: JudgeConfig | None = None
    """Decides what rules cannot, in rewards and in evaluation."""
    rewards: Rewards = (Reward(function=ITEM_F1),)
    """What GRPO maximises: `item_f1` and your own functions, each with a weight."""
    seed: NonNegativeInt = 0
    """Seeds the task order, the sampling and a new adapter."""
    concurrency: PositiveInt = 64
    """Episodes in flight."""
    wandb: str | None = None
    """A Weights & Biases project to log to."""
    stages: Annotated[tuple[StageName, ...], Listed] = Field(default=("sft", "grpo", "eval", "export"), min_length=1)
    """What `launch` runs."""
    hardware: HardwareConfig = HardwareConfig()
    assume: AssumedData = AssumedData()
    agents: AgentsConfig = AgentsConfig()
    search: SearchConfig = SearchConfig()
    skills: SkillsConfig = SkillsConfig()
    sampling: Sampling = Sampling()
    lora: LoraConfig = LoraConfig()
    rollout: RolloutConfig = RolloutConfig()
    sft: SftConfig = SftConfig()
    grpo: GrpoConfig = GrpoConfig()
    validation: ValidationConfig = ValidationConfig()
    gain: GainConfig = GainConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.partner is not None and self.roles == "both":
            raise ValueError("partner has no role to play: set roles to planner or subagent")
        if self.rollout.player == "teacher" and self.teacher is None:
            raise ValueError("rollout.player is teacher, but teacher.name is not set")
        if self.eval.context and self.eval.context <= max(own.max_tokens for own in (self.model, self.partner) if own):
            raise ValueError(f"max_tokens leaves no room for a prompt in eval.context ({self.eval.context})")
        return self

    def with_adapter(self, adapter: Path | None) -> Self:
        return self.model_copy(update={"model": self.model.model_copy(update={"adapter": adapter})})

    def as_taught(self) -> Self:
        """With the teacher in every role."""
        assert self.teacher is not None
        usual = THINKING if self.teacher.thinking and self.sampling == Sampling() else self.sampling
        changes = {"model": self.teacher, "roles": "both", "partner": None, "sampling": self.teacher.sampling or usual}
        return self.model_copy(update=changes)

    def as_evaluated(self) -> Self:
        """With the tasks, search and context that the run's stages are compared on."""
        own = self.eval
        changes: dict[str, object] = {"data": own.data or self.data, "search": own.search or self.search}
        for key in ("model", "partner") if own.context else ():
            changes[key] = (model := getattr(self, key)) and model.model_copy(update={"context": own.context})
        return self.model_copy(update=changes)

    def with_frozen_partner(self) -> Self:
        """Name the partner now, so that it stays the same while the model's adapter changes."""
        if self.roles == "both" or self.partner is not None:
            return self
        return self.model_copy(update={"partner": self.model})
