"""The routes of vLLM's server that Rowcall calls."""

import asyncio
from pathlib import Path
from random import Random
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, PositiveInt

from rowcall.configs.model import Sampling
from rowcall.models.engine.forward import Forward
from rowcall.models.engine.lora import BASE
from rowcall.models.engine.request import Request
from rowcall.models.engine.scheduler import Scheduler
from rowcall.models.engine.waves import WaveScheduler
from rowcall.models.families import SUPPORTED, special_layers


class _Completion(BaseModel):
    model: str
    prompt: list[int] = Field(min_length=1)
    max_tokens: PositiveInt = 16
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    seed: int | None = None
    logprobs: int = Field(default=0, ge=0, le=20)
    stop_token_ids: list[int] = []
    allowed_token_ids: list[int] | None = None


class _AdapterRequest(BaseModel):
    lora_name: str
    lora_path: Path = Path()


class Server:
    def __init__(self, name: str, model: Any, cache_bytes: int) -> None:
        self._name, self._sampled_tokens = name, 0
        config = model.config.get_text_config()
        self._vocabulary, self._max_length = config.vocab_size, getattr(config, "max_position_embeddings", 2**15)
        self._adapters = {name: BASE}
        self.scheduler = _scheduler(name, model, cache_bytes)

    def app(self) -> web.Application:
        app = web.Application(middlewares=[_refuse_bad_requests], client_max_size=2**26)
        app.add_routes([
            web.get("/health", _ok),
            web.get("/metrics", self._metrics),
            web.get("/v1/models", self._models),
            web.post("/v1/completions", self._complete),
            web.post("/v1/load_lora_adapter", self._load_adapter),
            web.post("/v1/unload_lora_adapter", self._unload_adapter),
        ])  # fmt: skip
        return app

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(text=f"vllm:generation_tokens_total {self._sampled_tokens}\n")

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": name, "max_model_len": self._max_length} for name in self._adapters]})

    async def _complete(self, http: web.Request) -> web.Response:
        body = _Completion.model_validate_json(await http.read())
        if body.model not in self._adapters:
            return _error(404, f"The model {body.model} does not exist.")
        if len(body.prompt) >= self._max_length:
            raise ValueError(f"The context length is {self._max_length} tokens, and the prompt has {len(body.prompt)}.")
        max_length = min(len(body.prompt) + body.max_tokens, self._max_length)
        if min(ids := body.prompt + (body.allowed_token_ids or [])) < 0 or max(ids) >= self._vocabulary:
            raise ValueError("The request holds a token id that is out of vocabulary.")
        sampling = Sampling(temperature=body.temperature, top_p=body.top_p, top_k=max(body.top_k, 0))
        adapter, stop_ids = self._adapters[body.model], frozenset(body.stop_token_ids)
        request = Request(list(body.prompt), adapter, sampling, max_length, stop_ids, Random(body.seed), body.logprobs)
        request.allowed = body.allowed_token_ids
        self.scheduler.inbox.put(request)
        await asyncio.wrap_future(request.done)
        self._sampled_tokens += len(request.logprobs)
        top = [{f"token_id:{token}": value for token, value in own.items()} for own in request.top_logprobs]
        choice = {
            "token_ids": request.ids[len(body.prompt) :],
            "logprobs": {"token_logprobs": request.logprobs, "top_logprobs": top},
            "finish_reason": "stop" if request.ids[-1] in stop_ids else "length",
        }
        usage = {"prompt_tokens_details": {"cached_tokens": request.cached_tokens}}
        return web.json_response({"choices": [choice], "usage": usage})

    async def _load_adapter(self, http: web.Request) -> web.Response:
        body = _AdapterRequest.model_validate_json(await http.read())
        if body.lora_name in self._adapters:
            raise ValueError(f"The adapter {body.lora_name} has already been loaded.")
        self._adapters[body.lora_name] = self.scheduler.lora.load(body.lora_path)
        return web.Response(text="Loaded.")

    async def _unload_adapter(self, http: web.Request) -> web.Response:
        name = _AdapterRequest.model_validate_json(await http.read()).lora_name
        if name == self._name or self._adapters.pop(name, None) is None:
            return _error(404, f"The adapter {name} is not loaded.")
        return web.Response(text="Unloaded.")


def _scheduler(name: str, model: Any, cache_bytes: int) -> Scheduler | WaveScheduler:
    """Continuous batching brings an attention of its own, so it is for models that are known to need nothing else."""
    kind = model.config.get_text_config().model_type
    if kind in (*SUPPORTED, "mistral", "qwen2") and not special_layers(model.config):
        return Scheduler(Forward(model, cache_bytes))
    waves = WaveScheduler(model)
    waves.check(name)
    return waves


async def _ok(_: web.Request) -> web.Response:
    return web.Response()


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "code": status}}, status=status)


@web.middleware
async def _refuse_bad_requests(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (ValueError, FileNotFoundError) as error:
        return _error(400, str(error))
