"""Models, and how they are served and sampled."""

import re
import sys
from collections.abc import Iterable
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
_SECRET_FLAG = re.compile(
    r"--(?:[\w-]*[-_])?(?:api[-_]k(?:ey?)?|(?:hf|auth|access)[-_]token|password|secret)(?=$|[= ])"
)


def _name_or_folder(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder.resolve()) if (folder / "config.json").is_file() else name


def _replicas(urls: object) -> object:
    listed = urls.split(",") if isinstance(urls, str) else urls
    return ",".join(server_root(str(url).strip()) for url in listed) if isinstance(listed, list) and listed else urls


def without_secrets(flags: Iterable[str]) -> tuple[str, ...]:
    """A config is saved with its run and logged. A secret is dropped and not refused, so that any saved one opens."""
    kept, secret = [], False
    for flag in flags:
        if name := _SECRET_FLAG.match(flag):
            hint = "`launch` gives its servers a key of its own, and vLLM reads HF_TOKEN."
            print(f"serve.flags: {name[0]} is left out, since a config holds no secrets. {hint}", file=sys.stderr)
        secret = bool(name) or (secret and not flag.startswith("--"))
        if not secret:
            kept.append(flag)
    return tuple(kept)


class Sampling(Section):
    temperature: NonNegativeFloat = 0.7
    """0 is greedy."""
    top_p: float = Field(default=0.8, gt=0, le=1)
    """1 keeps every token."""
    top_k: NonNegativeInt = 20
    """0 keeps every token."""


THINKING = Sampling(temperature=0.6, top_p=0.95)
"""Qwen's advice for a model that thinks. The defaults are its advice for one that does not."""


class ServeConfig(Section):
    """How `launch` serves a model that has no url."""

    gpus: PositiveInt = 1
    """GPUs that one replica is split over."""
    replicas: PositiveInt = 1
    """Copies of the server. All the calls of an episode go to one. Outside GRPO, `launch` adds more on idle GPUs."""
    memory: float = Field(default=0.9, gt=0, le=0.95)
    """The share of each GPU's memory that vLLM takes."""
    flags: Annotated[
        tuple[str, ...], Listed, BeforeValidator(lambda flags: flags or ()), AfterValidator(without_secrets)
    ] = ()
    """More arguments for `vllm serve`. Keys and tokens come from the environment, and never from here."""


class ModelConfig(Section):
    name: Annotated[str, AfterValidator(_name_or_folder)]
    """A Hub name or a folder. With `api: chat`, the endpoint's name for the model."""
    adapter: AbsolutePath | None = None
    """A LoRA adapter on top of it."""
    url: Annotated[str, BeforeValidator(_replicas)] | None = None
    """A server's base URL, or several replicas' with commas. A bare host gets `/v1`. By default, Rowcall starts one."""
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


class TeacherConfig(ModelConfig):
    sampling: Sampling | None = None
    """By default, the run's. If that is left as it is, a teacher that thinks takes temperature 0.6 and top-p 0.95."""


class JudgeConfig(Section):
    name: str
    """The endpoint's name for the model. With `api: tokens`, a Hub name or a folder."""
    url: Url | None = None
    """The base URL of its server."""
    api: Literal["tokens", "chat"] = "chat"
    """`chat` is any OpenAI-compatible endpoint. With `tokens`, Rowcall can serve it, and constrains its replies."""
    api_key_env: Variable | None = None
    """The environment variable that holds its key."""
    temperature: NonNegativeFloat = 0.0
    """Left out for a model that refuses it."""
    cache: AbsolutePath | None = None
    """The SQLite file of its verdicts. By default, `rowcall/judge.sqlite` in the user's cache folder."""
    batch: PositiveInt = 20
    """Cells in one request."""
    concurrency: PositiveInt = 16
    """Requests in flight."""
    context: PositiveInt = 32768
    """With `api: tokens`, the tokens in one request. A batch that is longer is halved."""
    serve: ServeConfig = ServeConfig()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.api == "chat" and self.url is None:
            raise ValueError("url is required. Or set api=tokens, and Rowcall serves the model itself")
        return self
