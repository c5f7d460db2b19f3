"""One HTTP client for vLLM, the embedded engine and chat endpoints."""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import aiohttp

from rowcall.configs.errors import InputError, OutageError, suggest
from rowcall.configs.keys import read_key
from rowcall.configs.model import JudgeConfig, ModelConfig, Sampling
from rowcall.models.checkpoint import adapter_files, fingerprint

RETRY_SECONDS = 60.0
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=1800)
_NEEDS_LORA = (
    "vLLM needs --enable-lora, VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, and to be able to read the adapter's folder."
)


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


_replica_of: ContextVar[dict["EngineClient", str] | None] = ContextVar("replica_of", default=None)


@contextmanager
def on_one_replica() -> Iterator[None]:
    """Calls made inside stay with the replica that the first of them went to, where their prefixes are cached."""
    chosen = _replica_of.get()
    token = _replica_of.set({} if chosen is None else chosen)
    try:
        yield
    finally:
        _replica_of.reset(token)


class EngineClient:
    def __init__(self, url: str, api_key: str | None = None, retry_seconds: float = RETRY_SECONDS) -> None:
        """`url` names one server, or several replicas with commas between them."""
        self._in_flight = {replica.removesuffix("/v1"): 0 for replica in url.split(",")}
        self.url = ",".join(self._in_flight)
        self._api_key = api_key
        self._retry_seconds = retry_seconds
        self._adapters: dict[str, Path] = {}
        self._loading = asyncio.Lock()

    @classmethod
    def for_model(cls, model: ModelConfig | JudgeConfig, retry_seconds: float | None = None) -> Self:
        assert model.url is not None, "Engines.serve gives every model a URL"
        return cls(model.url, read_key(model.api_key_env, model.name), retry_seconds or RETRY_SECONDS)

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
        choice = json.loads(await self._generate("/v1/completions", body))["choices"][0]
        ids, logprobs = choice.get("token_ids"), (choice.get("logprobs") or {}).get("token_logprobs") or []
        if not ids or len(ids) != len(logprobs) or None in logprobs:
            raise RefusedError(
                f"{self.url} sent no token ids with log-probs. For a server other than vLLM, set api: chat."
            )
        return Completion(ids, logprobs, cut_off=choice["finish_reason"] == "length")

    async def chat(self, body: dict[str, Any]) -> Any:
        content = await self._generate("/v1/chat/completions", body)
        with suppress(ValueError, LookupError, TypeError):
            if isinstance((reply := json.loads(content))["choices"][0]["message"], dict):
                return reply
        # Gateways report a provider's failure under status 200.
        raise OutageError(f"{self.url} sent no chat reply: {self._without_key(content.decode(errors='replace'))[:500]}")

    async def ping(self) -> None:
        await self._send(self._replica(), "GET", "/v1/models")

    async def models(self, replica: str | None = None) -> dict[str, int | None]:
        """The served models and adapters, with their context lengths."""
        listing = json.loads(await self._send(replica or self._replica(), "GET", "/v1/models"))
        return {model["id"]: model.get("max_model_len") for model in listing["data"]}

    async def context(self, model: str, limit: int) -> int:
        """How many tokens a served model reads, up to a limit."""
        for replica in self._in_flight:
            served = await self.models(replica)
            if model not in served:
                raise InputError(f"{replica} does not serve {model}. {suggest(model, served)}")
            limit = min(limit, served[model] or limit)
        return limit

    async def serve_adapter(self, folder: Path, name: str | None = None) -> str:
        """Load an adapter on every replica. vLLM's prefix cache trusts its name, which by default is its content's."""
        name = name or f"adapter-{fingerprint(adapter_files(folder))}"
        self._adapters[name] = folder.resolve()
        async with self._loading:
            await asyncio.gather(*(self._load(replica, name) for replica in self._in_flight))
        return name

    async def unload_adapter(self, name: str) -> None:
        self._adapters.pop(name, None)
        for replica in self._in_flight:
            with suppress(RefusedError):  # a replica that was restarted may never have had it
                await self._send(replica, "POST", "/v1/unload_lora_adapter", {"lora_name": name})

    async def _load(self, replica: str, name: str) -> None:
        if name in await self.models(replica):
            return
        try:
            body = {"lora_name": name, "lora_path": str(self._adapters[name])}
            await self._send(replica, "POST", "/v1/load_lora_adapter", body)
        except RefusedError as error:
            if name not in await self.models(replica):  # another job may have just loaded it
                raise RefusedError(f"{error}. {_NEEDS_LORA}", error.status) from None

    async def _generate(self, path: str, body: dict[str, Any]) -> bytes:
        replica = self._replica()
        self._in_flight[replica] += 1
        try:
            return await self._send(replica, "POST", path, body)
        except RefusedError as error:
            if error.status != 404 or body["model"] not in self._adapters:
                raise
            async with self._loading:  # the server was restarted, and has lost its adapters
                await self._load(replica, body["model"])
            return await self._send(replica, "POST", path, body)
        finally:
            self._in_flight[replica] -= 1

    def _replica(self) -> str:
        idlest, chosen = min(self._in_flight, key=self._in_flight.__getitem__), _replica_of.get()
        return idlest if chosen is None else chosen.setdefault(self, idlest)

    async def _send(self, replica: str, method: str, path: str, body: dict[str, Any] | None = None) -> bytes:
        deadline, pause = None, 0.1
        while True:
            try:
                async with self._session.request(method, replica + path, json=body) as response:
                    content = await response.read()
                if response.ok:
                    return content
                cause = f"{response.status} {self._without_key(content.decode(errors='replace'))[:500]}"
                if response.status < 500 and response.status not in (408, 429):
                    raise RefusedError(f"{replica}{path} answered {cause}", response.status)
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = str(error) or type(error).__name__
            deadline = deadline or time.monotonic() + self._retry_seconds
            if time.monotonic() + pause > deadline:
                raise OutageError(f"{replica}{path} is not answering: {cause}")
            await asyncio.sleep(pause)
            pause = min(2 * pause, 5)

    def _without_key(self, text: str) -> str:
        return text.replace(self._api_key, "***") if self._api_key else text
