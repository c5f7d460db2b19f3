"""One HTTP client for vLLM, the embedded engine and chat endpoints."""

import asyncio
import json
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp

from rowcall.configs.errors import InputError, RefusedError, TransientError, suggest
from rowcall.configs.keys import read_key
from rowcall.configs.model import JudgeConfig, ModelConfig, Sampling
from rowcall.models import providers
from rowcall.models.checkpoint import adapter_files, fingerprint
from rowcall.models.network import cause_of, proxy_for, read_reply, retried, retry_after, without_key

RETRY_SECONDS = 60.0
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=1800)
_NEEDS_LORA = (
    "vLLM needs --enable-lora, VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, and to be able to read the adapter's folder."
)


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
    def __init__(
        self, url: str, api_key: str | None = None, retry_seconds: float = RETRY_SECONDS, hosted: bool = False
    ) -> None:
        """`url` names one server, or several replicas with commas between them. A bare host stands for its `/v1`.

        An engine on plain HTTP is taken to be on the cluster's own network, and only a `hosted` one behind its proxy.
        """
        bases = [base if urlsplit(base).path else f"{base}/v1" for base in (own.rstrip("/") for own in url.split(","))]
        self._in_flight = dict.fromkeys(bases, 0)
        self._proxies = {base: proxy_for(base) for base in bases if hosted or base.startswith("https:")}
        self.url = ",".join(bases)
        self._api_key = api_key
        self._retry_seconds = retry_seconds
        self._adapters: dict[str, Path] = {}
        self._loading = asyncio.Lock()
        self._taken, self._refused = set[str](), set[str]()

    @classmethod
    def for_model(cls, model: ModelConfig | JudgeConfig, retry_seconds: float | None = None) -> Self:
        assert model.url is not None, "Engines.serve gives every model a URL"
        hosted = model.api == "chat"
        return cls(model.url, read_key(model.api_key_env, model.name), retry_seconds or RETRY_SECONDS, hosted)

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
        choice = (await self._generate("/completions", body, json.loads))["choices"][0]
        ids, logprobs = choice.get("token_ids"), (choice.get("logprobs") or {}).get("token_logprobs") or []
        if not ids or len(ids) != len(logprobs) or None in logprobs:
            raise RefusedError(
                f"{self.url} sent no token ids with log-probs. For a server other than vLLM, set api: chat."
            )
        return Completion(ids, logprobs, cut_off=choice["finish_reason"] == "length")

    async def choose(self, model: str, prompt: Sequence[int], allowed: Collection[int]) -> int:
        """The likeliest next token among those allowed."""
        body = {"model": model, "prompt": prompt, "max_tokens": 1, "temperature": 0, "return_token_ids": True}
        reply = await self._generate("/completions", body | {"allowed_token_ids": sorted(allowed)}, json.loads)
        [token] = reply["choices"][0].get("token_ids") or [None]
        if token not in allowed:
            raise RefusedError(f"{self.url} ignores allowed_token_ids. For a server other than vLLM, set api: chat.")
        return int(token)

    async def chat(self, body: providers.Body) -> providers.Body:
        """An optional parameter is left out from then on, if the endpoint refuses a request and takes it without."""
        left_out = set(self._refused)
        while True:
            sent = providers.without(body, left_out)
            try:
                reply: providers.Body = await self._generate("/chat/completions", sent, self._read_chat)
                break
            except RefusedError as error:
                if not (suspects := providers.suspects(error, providers.optional_parameters(sent) - self._taken)):
                    raise providers.classified(error) from None
                left_out |= suspects
        if news := sorted(left_out - self._refused):
            print(f"{body['model']} refuses {', '.join(news)}, which will not be sent", file=sys.stderr)
        self._refused |= left_out
        self._taken |= providers.optional_parameters(sent)
        return reply

    async def ping(self) -> None:
        await self._send(self._replica(), "GET", "/models")

    async def models(self, replica: str | None = None) -> dict[str, int | None]:
        """The served models and adapters, with their context lengths."""
        listing = await self._send(replica or self._replica(), "GET", "/models", read=json.loads)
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
                await self._send(replica, "POST", "/unload_lora_adapter", {"lora_name": name})

    async def _load(self, replica: str, name: str) -> None:
        if name in await self.models(replica):
            return
        try:
            body = {"lora_name": name, "lora_path": str(self._adapters[name])}
            await self._send(replica, "POST", "/load_lora_adapter", body)
        except RefusedError as error:
            if name not in await self.models(replica):  # another job may have just loaded it
                raise RefusedError(f"{error}. {_NEEDS_LORA}", error.status) from None

    async def _generate(self, path: str, body: dict[str, Any], read: Callable[[str], Any]) -> Any:
        replica = self._replica()
        self._in_flight[replica] += 1
        try:
            return await self._send(replica, "POST", path, body, read)
        except RefusedError as error:
            if error.status != 404 or body["model"] not in self._adapters:
                raise
            async with self._loading:  # the server was restarted, and has lost its adapters
                await self._load(replica, body["model"])
            return await self._send(replica, "POST", path, body, read)
        finally:
            self._in_flight[replica] -= 1

    def _replica(self) -> str:
        idlest, chosen = min(self._in_flight, key=self._in_flight.__getitem__), _replica_of.get()
        return idlest if chosen is None else chosen.setdefault(self, idlest)

    async def _send(
        self, replica: str, method: str, path: str, body: object = None, read: Callable[[str], Any] = str
    ) -> Any:
        url, proxy = replica + path, self._proxies.get(replica)

        async def attempt() -> Any:
            try:
                async with self._session.request(method, url, json=body, proxy=proxy) as response:
                    text = (await response.read()).decode(errors="replace")
            except (aiohttp.ClientError, TimeoutError) as error:
                raise TransientError(cause_of(error)) from None
            if not response.ok:
                cause = f"{response.status} {without_key(text, self._api_key)}"
                raise providers.failure(response.status, cause, retry_after(response.headers))
            try:
                return read(text)
            except ValueError:
                raise TransientError(f"its reply is not JSON: {without_key(text, self._api_key)}") from None

        try:
            return await retried(attempt, self._retry_seconds, url)
        except RefusedError as error:
            raise RefusedError(f"{url} answered {error.cause}", error.status) from None

    def _read_chat(self, text: str) -> providers.Body:
        return providers.checked(read_reply(text, self._api_key))
