"""`rowcall bench rollout`: episodes a minute, against a loop that takes all of a batch's turns in step."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any, TypeVar

from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.tools import Search, Visit
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Result, Turn
from rowcall.rollout.play import Environment
from rowcall.rollout.policies.connect import serve_models
from rowcall.rollout.trials import every_trial, play_trials, with_models
from rowcall.scripts.bench.overhead import Overhead, measure_overhead
from rowcall.scripts.bench.spread import Spread
from rowcall.scripts.terminal import print_rows

T = TypeVar("T")
LATENCIES, SIGMA = (1.0, 0.0), 1.0
"""The tools' median seconds. They are log-normal."""


@dataclass(frozen=True, slots=True)
class Pace:
    latency: float
    rowcall: Spread
    in_step: Spread
    ratio: float


@dataclass(frozen=True, slots=True)
class Paces:
    ratio: float
    paces: list[Pace]
    instant: Overhead

    def print(self) -> None:
        rows = [(f"{pace.latency:g} s", pace.rowcall, pace.in_step, pace.ratio) for pace in self.paces]
        print_rows("Episodes a minute", ("Tool latency", "Rowcall", "Turn-synchronous", "Ratio"), rows)
        own = self.instant
        print(f"Instant engine: {own.turns_per_core_second:,.0f} turns a second on a core, in {own.peak_gb:.2f} GB.")


class Lockstep:
    """Every agent that is ready generates in one batch. Then all their tools run at once, and so on in turn."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[asyncio.Event]] = {"model": [], "tools": []}
        self._running, self._changed = 0, asyncio.Event()

    async def in_turn(self, phase: str, job: Callable[[], Awaitable[T]]) -> T:
        self._waiting[phase].append(go := asyncio.Event())
        self._changed.set()
        await go.wait()
        try:
            return await job()
        finally:
            self._running -= 1
            self._changed.set()

    async def conduct(self) -> None:
        while True:
            while self._changed.is_set():  # until every agent has got as far as it can
                self._changed.clear()
                for _ in range(20):
                    await asyncio.sleep(0)
            if not self._running:
                phase = "tools" if self._waiting["tools"] else "model"
                batch, self._waiting[phase] = self._waiting[phase], []
                self._running = len(batch)
                for go in batch:
                    go.set()
            await self._changed.wait()


async def _at_once(phase: str, job: Callable[[], Awaitable[T]]) -> T:
    return await job()


@dataclass(frozen=True, slots=True)
class _Gated:
    policies: Policies
    gate: Any

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        turn: Turn = await self.gate("model", partial(self.policies.for_role(agent.role).act, agent, seed, tool))
        return turn


class Latency:
    """The n-th time that a call is made, it is as slow on one side as on the other."""

    def __init__(self, median: float, seed: int) -> None:
        self._median, self._seed, self._made = median, seed, Counter[str]()

    def __call__(self, tool: Search | Visit) -> float:
        self._made[call := repr(tool)] += 1
        return self._median * Random(f"{self._seed} {call} {self._made[call]}").lognormvariate(0, SIGMA)


@dataclass(frozen=True)
class _Distant(RetrievalTools):
    wait: Callable[[Search | Visit], float] = lambda _: 0
    gate: Any = None

    async def use(self, tool: Search | Visit) -> Result:
        async def late() -> Result:
            await asyncio.sleep(self.wait(tool))
            return await RetrievalTools.use(self, tool)

        result: Result = await self.gate("tools", late)
        return result


def bench_rollout(config: Config, repeats: int) -> Paces:
    instant, dataset, paces = measure_overhead(config), Dataset(config.data), []
    trials = every_trial(dataset.split(config.rollout.split, config.rollout.tasks), config.rollout.trials)

    def pace(latency: Latency, in_step: bool) -> float:
        with Engines() as engines:  # a new one, so that neither side inherits the other's prefix cache
            return with_models(serve_models(config, engines), dataset, partial(_pace, config, trials, latency, in_step))

    for latency in LATENCIES:
        runs = [[pace(Latency(latency, seed), in_step) for in_step in (False, True)] for seed in range(repeats)]
        own, theirs = map(Spread.of, zip(*runs, strict=True))
        paces.append(Pace(latency, own, theirs, own.median / theirs.median))
    return Paces(paces[0].ratio, paces, instant)


async def _pace(
    config: Config,
    trials: Sequence[tuple[Task, int]],
    latency: Latency,
    in_step: bool,
    policies: Policies,
    environment: Environment,
) -> float:
    lockstep, started = Lockstep(), time.monotonic()
    gate, retrieval = lockstep.in_turn if in_step else _at_once, environment.retrieval
    environment = replace(
        environment, retrieval=_Distant(retrieval.pages, retrieval.limits, retrieval.skills, latency, gate)
    )
    gated, size = (
        Policies(_Gated(policies, gate), _Gated(policies, gate)),
        config.concurrency if in_step else len(trials),
    )
    conducting = asyncio.create_task(lockstep.conduct())
    for start in range(0, len(trials), size):
        await play_trials(
            trials[start : start + size], lambda _: gated, environment, config, "in step" if in_step else "rowcall"
        )
    conducting.cancel()
    return 60 * len(trials) / (time.monotonic() - started)
