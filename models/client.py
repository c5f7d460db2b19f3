"""One HTTP client for vLLM, the embedded engine and chat endpoints."""

import asyncio
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import aiohttp

from rowcall.configs.errors import InputError, OutageError, suggest
from rowcall.configs.schema import JudgeConfig, ModelConfig, Sampling
from rowcall.models.checkpoint import adapter_files, fingerprint

RETRY_SECONDS = 60.0
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=1800)


class RefusedError(InputError):
    """The server turned a request down, so sending it again would not help."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Completion:
    ids: list[int]
    logprobs: list[float]
    cut_off: bool


class EngineClient:
    def __init__(self, url: str, api_key: str | None = None, retry_seconds: float = RETRY_SECONDS) -> None:
        self.url = url.removesuffix("/v1")
        self._api_key = api_key
        self._retry_seconds = retry_seconds

    @classmethod
    def for_model(cls, model: ModelConfig | JudgeConfig, retry_seconds: float | None = None) -> Self:
        assert model.url is not None, "Engines.serve gives every model a URL"
        if model.api_key_env and not os.environ.get(model.api_key_env):
            raise InputError(f"{model.name}: the environment variable {model.api_key_env} is not set")
        return cls(
            model.url, os.environ[model.api_key_env] if model.api_key_env else None, retry_seconds or RETRY_SECONDS
        )

    async def __aenter__(self) -> Self:
        headers = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=_TIMEOUT, headers=headers
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def complete(
        self, model: str, prompt: Sequence[int], sampling: Sampling, max_tokens: int, stop_ids: Sequence[int], seed: int
    ) -> Completion:
        body = {
            "model": model,
            "prompt": prompt,
            "max_tokens": max_tokens,
            "stop_token_ids": stop_ids,
            "seed": seed,
            "logprobs": 0,
            "return_token_ids": True,
            **sampling.model_dump(),
            # vLLM takes whatever is left unset from the model's generation config.
            "min_p": 0.0,
            "repetition_penalty": 1.0,
        }
        choice = json.loads(await self._send("POST", "/v1/completions", body))["choices"][0]
        ids, logprobs = choice.get("token_ids"), (choice.get("logprobs") or {}).get("token_logprobs") or []
        if not ids or len(ids) != len(logprobs) or None in logprobs:
            raise RefusedError(
                f"{self.url} sent no token ids with log-probs. For a server other than vLLM, set api: chat."
            )
        return Completion(ids, logprobs, cut_off=choice["finish_reason"] == "length")

    async def chat(self, body: dict[str, Any]) -> Any:
        content = await self._send("POST", "/v1/chat/completions", body)
        with suppress(ValueError, LookupError, TypeError):
            if isinstance((reply := json.loads(content))["choices"][0]["message"], dict):
                return reply
        # Gateways report a provider's failure under status 200.
        raise OutageError(f"{self.url} sent no chat reply: {self._without_key(content.decode(errors='replace'))[:500]}")

    async def ping(self) -> None:
        await self._send("GET", "/v1/models")

    async def models(self) -> dict[str, int | None]:
        """The served models and adapters, with their context lengths."""
        listing = json.loads(await self._send("GET", "/v1/models"))
        return {model["id"]: model.get("max_model_len") for model in listing["data"]}

    async def context(self, model: str, limit: int) -> int:
        """How many tokens a served model reads, up to a limit."""
        served = await self.models()
        if model not in served:
            raise InputError(f"{self.url} does not serve {model}. {suggest(model, served)}")
        return min(limit, served[model] or limit)

    async def settings(self) -> Any:
        return json.loads(await self._send("GET", "/server_info?config_format=json"))["vllm_config"]

    async def serve_adapter(self, folder: Path) -> str:
        """Load an adapter under a name made from its content, because vLLM's prefix cache trusts the name."""
        name = f"adapter-{fingerprint(adapter_files(folder))}"
        if name not in await self.models():
            await self._send("POST", "/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(folder.resolve())})
        return name

    async def unload_adapter(self, name: str) -> None:
        await self._send("POST", "/v1/unload_lora_adapter", {"lora_name": name})

    async def _send(self, method: str, path: str, body: dict[str, Any] | None = None) -> bytes:
        deadline, pause = None, 0.1
        while True:
            try:
                async with self._session.request(method, self.url + path, json=body) as response:
                    content = await response.read()
                if response.ok:
                    return content
                cause = f"{response.status} {self._without_key(content.decode(errors='replace'))[:500]}"
                if response.status < 500 and response.status not in (408, 429):
                    raise RefusedError(f"{self.url}{path} answered {cause}", response.status)
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = str(error) or type(error).__name__
            deadline = deadline or time.monotonic() + self._retry_seconds
            if time.monotonic() + pause > deadline:
                raise OutageError(f"{self.url}{path} is not answering: {cause}")
            await asyncio.sleep(pause)
            pause = min(2 * pause, 5)

    def _without_key(self, text: str) -> str:
        return text.replace(self._api_key, "***") if self._api_key else text
