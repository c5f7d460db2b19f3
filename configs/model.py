"""Models, and how they are served and sampled."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from rowcall.configs.section import AbsolutePath, Listed, Section, Url, Variable, server_root

LAUNCH_KEY = "ROWCALL_ENGINE_KEY"
"""Holds the key of the servers that `launch` starts."""


def _name_or_folder(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder.resolve()) if (folder / "config.json").is_file() else name


def _replicas(urls: object) -> object:
    listed = urls.split(",") if isinstance(urls, str) else urls
    return ",".join(server_root(str(url).strip()) for url in listed) if isinstance(listed, list) and listed else urls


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
