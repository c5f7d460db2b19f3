"""Every setting of a run."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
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
System = Literal["table-as-search", "web2bigtable", "lean", "react", "multi-react"]
StageName = Literal["sft", "grpo", "eval", "export"]
LAUNCH_KEY = "ROWCALL_ENGINE_KEY"
"""Holds the key of the servers that `launch` starts."""
# Configs are saved in checkpoints and read back from other folders, so their paths are absolute.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _name_or_folder(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder.resolve()) if (folder / "config.json").is_file() else name


def _server_root(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    if "@" in urlsplit(url).netloc or "?" in url:
        raise ValueError("a url is saved with the run, so it takes no password or query. Use api_key_env")
    return url.rstrip("/")


def _replicas(urls: object) -> object:
    listed = urls.split(",") if isinstance(urls, str) else urls
    return ",".join(_server_root(str(url).strip()) for url in listed) if isinstance(listed, list) and listed else urls


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("takes the name of an environment variable, in capitals, and never the key itself")
    return name


def _words(words: object) -> object:
    return [word.strip() for word in words.split(",")] if isinstance(words, str) else words


Url = Annotated[str, AfterValidator(_server_root)]
Variable = Annotated[str, AfterValidator(_variable)]
Listed = BeforeValidator(_words)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class ServeConfig(Section):
    """How `launch` serves a model that has no url."""

    gpus: PositiveInt = 1
    """GPUs that one replica is split over."""
    replicas: PositiveInt = 1
    """Copies of the server. All the calls of an episode go to one of them."""
    memory: float = Field(default=0.9, gt=0, le=0.95)
    """The share of each GPU's memory that vLLM takes."""
    flags: Annotated[tuple[str, ...], Listed] = ()
    """More arguments for `vllm serve`."""


class ModelConfig(Section):
    name: Annotated[str, AfterValidator(_name_or_folder)]
    """A Hub name or a folder. With `api: chat`, the endpoint's name for the model."""
    adapter: AbsolutePath | None = None
    """A LoRA adapter on top of it."""
    url: Annotated[str, BeforeValidator(_replicas)] | None = None
    """A running server, or several replicas with commas between them. Without one, Rowcall starts its own."""
    api: Literal["tokens", "chat"] = "tokens"
    """`tokens` is vLLM's completions route. `chat` is any OpenAI-compatible endpoint, and cannot be trained."""
    api_key_env: Variable | None = None
    """The environment variable that holds the server's key."""
    thinking: bool = False
    """Let the model think before each reply, where its chat template has the switch."""
    context: PositiveInt = 32768
    """Tokens in one agent's conversation. The engine's own limit applies if it is lower."""
    max_tokens: PositiveInt = 2048
    """Tokens in one reply."""
    serve: ServeConfig = ServeConfig()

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
    url: Url
    """Any OpenAI-compatible chat endpoint."""
    api_key_env: Variable | None = None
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
    system: System = "table-as-search"
    """Which agents play. `lean` is the table with the fewest tools and the shortest prompts, for very small models."""
    board: bool | None = None
    """A workboard that all read, with a slot for each agent. By default, on in `web2bigtable`."""
    skills: bool | None = None
    """The task router and the skill banks. By default, on in `web2bigtable`."""
    second_round: bool | None = None
    """A gap check, and a second round if over 10% is missing. By default, on in `web2bigtable`."""
    attempts: PositiveInt | None = None
    """How many times a failed sub-agent's task is sent out. By default, 3 in `web2bigtable` and otherwise 1."""
    phrasings: NonNegativeInt = 3
    """Searches that a `table-as-search` filler must try before it gives up on a cell."""
    searches: PositiveInt = 256
    """Searches that an episode's agents share."""
    visits: PositiveInt = 256
    """Page visits that they share."""
    seconds: PositiveFloat = 3600
    """After this long an episode submits its table as it is."""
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

    def has(self, part: Literal["board", "skills", "second_round"]) -> bool:
        chosen: bool | None = getattr(self, part)
        return self.system == "web2bigtable" if chosen is None else chosen


class SearchConfig(Section):
    engine: Literal["corpus", "serper", "tavily", "brave", "searxng", "retriever"] = "corpus"
    """`corpus` is the data set's own pages. `retriever` is a Search-R1 server."""
    url: Url | None = None
    """The service's address. SearXNG and a retriever need one."""
    api_key_env: Variable | None = None
    """The variable that holds its key. By default SERPER_API_KEY, TAVILY_API_KEY or BRAVE_API_KEY."""
    per_second: PositiveFloat | None = None
    """Searches a second, over all of this user's processes. By default, what the service's cheapest plan allows."""
    pages: Literal["direct", "jina"] = "direct"
    """How web pages are fetched."""
    jina_url: Url = "https://r.jina.ai"
    """The Jina reader's address. Its key, if any, is read from JINA_API_KEY."""
    jina_per_second: PositiveFloat = 0.3
    """Pages a second through Jina."""
    retry_seconds: PositiveFloat = 120
    """How long a failing service is retried."""
    blocked: Annotated[tuple[str, ...], Listed] = ("huggingface.co/datasets",)
    """Agents never see an address that contains one of these. Benchmarks' answers are published there."""
    cache: AbsolutePath | None = None
    """The SQLite file that records every search and page. By default, `search.sqlite` in `out`."""
    replay: bool = False
    """Answer only from that record, with no network and no key."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.engine in ("searxng", "retriever") and not self.url:
            raise ValueError(f"{self.engine} needs a url")
        return self


class SkillsConfig(Section):
    bank: AbsolutePath | None = None
    """A folder with `planner/NAME/SKILL.md` and `worker/NAME/SKILL.md`. By default, the skills that Rowcall ships."""
    embedder: str | None = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """Finds skills by meaning, beside BM25. It is loaded only when an agent asks for a skill by no known name."""
    reranker: str | None = None
    """A cross-encoder that picks among the skills found."""
    rounds: PositiveInt = 5
    """Rounds of `skills learn`."""
    tasks: PositiveInt = 4
    """Training tasks in each round."""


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


class HardwareConfig(Section):
    gpus: NonNegativeInt = 0
    """GPUs in each node, for `plan` and `launch`. With 0, models are served by the embedded engine and not by vLLM."""
    gpu_gb: PositiveFloat = 80
    """The memory of each."""
    nodes: PositiveInt = 1
    """More than one needs Slurm."""
    colocate: bool = False
    """Train on the same GPUs that serve, in the memory that `serve.memory` leaves."""
    host: str = "127.0.0.1"
    """The address that vLLM servers listen on."""
    collective_seconds: PositiveInt = 1800
    """How long a rank waits for the others in a forward or backward pass. Waiting for episodes has no limit."""


class Config(Section):
    data: AbsolutePath
    """A data set folder, as `rowcall data import` writes it."""
    out: AbsolutePath
    """The run folder. Each stage writes a folder of its own there."""
    model: ModelConfig
    """What is trained, evaluated or run."""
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
    stages: Annotated[tuple[StageName, ...], Listed] = Field(default=("sft", "grpo", "eval", "export"), min_length=1)
    """What `launch` runs."""
    hardware: HardwareConfig = HardwareConfig()
    agents: AgentsConfig = AgentsConfig()
    search: SearchConfig = SearchConfig()
    skills: SkillsConfig = SkillsConfig()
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
