"""What the agent loop itself costs: 1,000 episodes at once, against an engine that answers from a recording."""

import asyncio
import json
import multiprocessing
import resource
import socket
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

from aiohttp import web

from rowcall.configs.schema import Config
from rowcall.models.chat import load_chat_format
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.policies.connect import connect_policies
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.rollout.trials import every_trial, open_environment, play_scripted, play_trials

EPISODES = 1000


@dataclass(frozen=True, slots=True)
class Overhead:
    turns_per_core_second: float
    peak_gb: float
    item_f1: float
    """As high as the demonstrator's, if the episodes were played in full."""


def measure_overhead(config: Config) -> Overhead:
    """Search, tokenizing, HTTP and scoring are all counted. It must be the first thing that this process does."""
    dataset, chat = Dataset(config.data), load_chat_format(config.model.name, config.model.thinking)
    tasks, replies = dataset.split("train", EPISODES), {}
    for episode in play_scripted(
        partial(Demonstrator.policies, limits=config.agents), every_trial(tasks, 1), dataset, config, "recording"
    ):
        for agent in episode.agents:
            ids: list[int] = []
            for turn in in_tokens_of(chat, agent).turns:
                replies[hash(tuple(ids := ids + turn.prompt_ids))] = turn.sampled_ids
                ids = ids + turn.sampled_ids
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        engine = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(listener, config.model.name, replies, chat.end_of_turn)
        )
        engine.start()
        model = config.model.model_copy(
            update={"url": f"http://127.0.0.1:{listener.getsockname()[1]}", "adapter": None}
        )
        served = config.model_copy(update={"model": model, "partner": None, "roles": "both", "concurrency": EPISODES})

        async def run() -> Overhead:
            async with AsyncExitStack() as stack, open_environment(dataset, served) as environment:
                policies, started = await connect_policies(served, stack), time.process_time()
                trials = [(task, trial) for trial, task in enumerate(islice(cycle(tasks), EPISODES))]
                episodes = await play_trials(trials, lambda _: policies, environment, served, "instant")
                pace = sum(1 for episode in episodes for _ in episode.turns()) / (time.process_time() - started)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            return Overhead(pace, peak, sum(episode.score.item_f1 for episode in episodes if episode.score) / EPISODES)

        try:
            return asyncio.run(run())
        finally:
            engine.kill()


def _serve(listener: socket.socket, name: str, replies: dict[int, list[int]], end_of_turn: int) -> None:
    async def complete(request: web.Request) -> web.Response:
        ids = replies.get(hash(tuple(json.loads(await request.read())["prompt"])), [end_of_turn])
        choice = {"token_ids": ids, "logprobs": {"token_logprobs": [-0.1] * len(ids)}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice]})

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": name}]})

    app = web.Application()
    app.add_routes([web.post("/v1/completions", complete), web.get("/v1/models", models)])
    web.run_app(app, sock=listener, backlog=4096, print=None)
