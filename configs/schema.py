"""Every setting of a run."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Split = Literal["train", "validation", "test"]
Roles = Literal["planner", "subagent", "both"]
# Configs are saved in checkpoints and read back from other folders, so their paths are absolute.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _name_or_folder(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder.resolve()) if (folder / "config.json").is_file() else name


def _server_root(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return url.rstrip("/")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class ModelConfig(Section):
    name: Annotated[str, AfterValidator(_name_or_folder)]
    """A Hub name or a folder. With `api: chat`, the endpoint's name for the model."""
    adapter: AbsolutePath | None = None
    """A LoRA adapter on top of it."""
    url: Annotated[str, AfterValidator(_server_root)] | None = None
    """A running server. Without one, Rowcall starts its embedded engine."""
    api: Literal["tokens", "chat"] = "tokens"
    """`tokens` is vLLM's completions route. `chat` is any OpenAI-compatible endpoint, and cannot be trained."""
    api_key_env: str | None = None
    """The environment variable that holds the server's key."""
    thinking: bool = False
    """Let the model think before each reply, where its chat template has the switch."""
    context: PositiveInt = 32768
    """Tokens in one agent's conversation. The engine's own limit applies if it is lower."""
    max_tokens: PositiveInt = 2048
    """Tokens in one reply."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.api == "chat" and (self.url is None or self.adapter is not None):
            raise ValueError("api: chat needs a url, and cannot load an adapter")
        if self.max_tokens >= self.context:
            raise ValueError(f"max_tokens ({self.max_tokens}) leaves no room for a prompt in context ({self.context})")
        return self


class JudgeConfig(Section):
    name: str
    """The endpoint's name for the model."""
    url: Annotated[str, AfterValidator(_server_root)]
    """Any OpenAI-compatible chat endpoint."""
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    temperature: NonNegativeFloat = 0.0
    """Some reasoning models accept only 1."""
    cache: AbsolutePath | None = None
    """The SQLite file of its verdicts. By default, `rowcall/judge.sqlite` in the user's cache folder."""
    batch: PositiveInt = 20
    """Cells in one request."""
    concurrency: PositiveInt = 16
    """Requests in flight."""


class Sampling(Section):
    temperature: NonNegativeFloat = 0.7
    """0 is greedy."""
    top_p: float = Field(default=0.8, gt=0, le=1)
    """1 keeps every token."""
    top_k: NonNegativeInt = 20
    """0 keeps every token."""


class AgentsConfig(Section):
    planner_turns: PositiveInt = 12
    """Turns the planner may take."""
    subagent_turns: PositiveInt = 8
    """Turns each sub-agent may take."""
    calls_per_turn: PositiveInt = 16
    """Tool calls run from one reply. Later ones get an error."""
    subagents: PositiveInt = 64
    """Sub-agents in one episode."""
    parallel: PositiveInt = 16
    """Sub-agents of one episode that run at once."""
    hits: PositiveInt = 5
    """Pages that `search` returns."""
    snippet_chars: PositiveInt = 600
    """Characters shown of each hit."""
    page_chars: PositiveInt = 6000
    """Characters that `visit` and `read_table` return at once."""


class LoraConfig(Section):
    rank: int = Field(default=16, ge=1, le=512)
    """Rank of a new adapter. One that is loaded keeps its own."""
    alpha: PositiveInt = 32
    """A new adapter's output is scaled by alpha / rank."""


class RolloutConfig(Section):
    player: Literal["model", "teacher", "demonstrator"] = "model"
    """Who plays in `rowcall rollout`."""
    split: Split = "train"
    """The tasks to play."""
    tasks: PositiveInt | None = None
    """Play only this many."""
    trials: PositiveInt = 1
    """Episodes for each task."""


class TrainConfig(Section):
    """What SFT and GRPO have in common."""

    learning_rate: PositiveFloat
    pack_tokens: PositiveInt = 16384
    """Distinct tokens in one forward pass. A longer conversation gets a pass of its own; none is cut."""
    gradient_checkpointing: bool = True
    """Recompute activations to save memory."""
    save_steps: PositiveInt = 50
    """Steps between checkpoints."""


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
    token_price: NonNegativeFloat = 0.0
    """λ: what 1,000 tokens cost an episode, in Item-F1."""
    credit: Literal["cell", "shared"] = "cell"
    """`cell` pays a sub-agent for what its writes added to Item-F1. `shared` pays every agent the episode's return."""
    fork_share: float = Field(default=0.0, ge=0, le=1)
    """The share of search-or-stop turns that are forked, and paid by the search gain Δ(x)."""
    forks: int = Field(default=3, ge=2)
    """Pairs of a THINK and a SEARCH fork for each such turn."""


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


class Config(Section):
    data: AbsolutePath
    """A data set folder, as `rowcall data import` writes it."""
    out: AbsolutePath
    """The run folder. Each stage writes a folder of its own there."""
    model: ModelConfig
    roles: Roles = "both"
    """What `model` plays, and is trained on."""
    partner: ModelConfig | None = None
    """Plays the other role, frozen. By default, the model as it is when the stage starts."""
    teacher: ModelConfig | None = None
    """Plays the episodes that SFT learns from."""
    judge: JudgeConfig | None = None
    """Decides what rules cannot, in rewards and in evaluation."""
    seed: NonNegativeInt = 0
    """Seeds the task order, the sampling and a new adapter."""
    concurrency: PositiveInt = 64
    """Episodes in flight."""
    wandb: str | None = None
    """A Weights & Biases project to log to."""
    agents: AgentsConfig = AgentsConfig()
    sampling: Sampling = Sampling()
    lora: LoraConfig = LoraConfig()
    rollout: RolloutConfig = RolloutConfig()
    sft: SftConfig = SftConfig()
    grpo: GrpoConfig = GrpoConfig()
    gain: GainConfig = GainConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.partner is not None and self.roles == "both":
            raise ValueError("partner has no role to play: set roles to planner or subagent")
        if self.rollout.player == "teacher" and self.teacher is None:
            raise ValueError("rollout.player is teacher, but teacher.name is not set")
        return self

    def with_adapter(self, adapter: Path | None) -> Self:
        return self.model_copy(update={"model": self.model.model_copy(update={"adapter": adapter})})

    def with_frozen_partner(self) -> Self:
        """Name the partner now, so that it stays the same while the model's adapter changes."""
        if self.roles == "both" or self.partner is not None:
            return self
        return self.model_copy(update={"partner": self.model})
