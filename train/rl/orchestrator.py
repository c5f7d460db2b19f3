"""GRPO's rollouts, which run ahead of the trainer.

Step n starts only once the policy is at most `max_staleness` updates from the one that will train on it. So no episode
is ever dropped for being slow or long, a group is never split between steps, and the step number says where to resume.
"""

import asyncio
import shutil
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from rowcall.configs.errors import InputError, OutageError
from rowcall.configs.model import Sampling
from rowcall.configs.schema import Config
from rowcall.models.client import on_one_replica
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.play import Environment
from rowcall.rollout.policies.connect import connect_for_training, policies_of
from rowcall.rollout.policies.tokens import TokenPolicy
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.rollout.trials import open_environment
from rowcall.train.mix import training_sources
from rowcall.train.rl.collector import Played, Scheduled, collect_step, step_records
from rowcall.train.rl.groups import Method
from rowcall.train.rl.schedule import Schedule, Visit
from rowcall.train.samples import Step, largest_pass


def policy_folder(config: Config, updates: int) -> Path:
    """Where the trainer leaves its adapter for the engines to read."""
    return config.out / "grpo" / ".policy" / str(updates)


class Orchestrator:
    def __init__(self, config: Config, first_step: int) -> None:
        self.updates: asyncio.Queue[int] = asyncio.Queue()
        """Told the number of updates so far, whenever their adapter is in its folder."""
        self._config, self._first_step = config, first_step
        self._places = asyncio.Semaphore(config.concurrency)
        # A server outlives runs, and caches prefixes by adapter name, so no name is ever used twice.
        self._name = f"policy-{uuid.uuid4().hex[:8]}"
        self._served: dict[int, str] = {}
        self._tasks: list[tuple[Task, Environment]] = []

    async def run(self, deliver: Callable[[Step], object]) -> None:
        config, sources = self._config, training_sources(self._config)
        running: asyncio.Queue[asyncio.Task[Step]] = asyncio.Queue()
        async with AsyncExitStack() as stack:
            pools = []
            for source in sources:
                environment = await stack.enter_async_context(open_environment(source.dataset, config))
                tasks = source.dataset.split("train")
                self._tasks += [(task, environment) for task in tasks]
                pools.append((len(tasks), source.weight))
            ties = config.out / "grpo" / ".ties.jsonl" if config.grpo.skip_ties else None
            self._schedule = Schedule(pools, config.seed, ties, self._first_step)
            self._own, self._partner = await connect_for_training(config, stack)
            await _require_processed_logprobs(self._own)
            stack.push_async_callback(self._withdraw)
            async with asyncio.TaskGroup() as jobs:
                jobs.create_task(self._follow_trainer(jobs, running))
                while True:
                    deliver(await (await running.get()))

    async def _follow_trainer(self, jobs: asyncio.TaskGroup, running: asyncio.Queue[asyncio.Task[Step]]) -> None:
        """Serve each new adapter, and start the steps that it brings within reach."""
        grpo, client, started = self._config.grpo, self._own.client, self._first_step
        while True:
            updates = await self.updates.get()
            folder = policy_folder(self._config, updates)
            self._served[updates] = await client.serve_adapter(folder, f"{self._name}-v{updates}")
            while started <= updates + grpo.max_staleness and started < grpo.steps:
                running.put_nowait(jobs.create_task(self._step(started)))
                started += 1
            retired = updates - grpo.max_staleness - 1  # every step that could use it has been trained on
            if retired in self._served:
                await client.unload_adapter(self._served.pop(retired))
            # vLLM reads an adapter's files lazily and dies if they are gone, so they outlive it by a step.
            shutil.rmtree(policy_folder(self._config, retired - 1), ignore_errors=True)

    async def _withdraw(self) -> None:
        with suppress(OutageError, TimeoutError):  # the engine may be what failed
            async with asyncio.timeout(2):
                await together(map(self._own.client.unload_adapter, self._served.values()))

    async def _step(self, number: int) -> Step:
        config, size, staleness = self._config, self._config.grpo.tasks_per_step, list[int]()

        @asynccontextmanager
        async def seat() -> AsyncIterator[Policies]:
            async with self._places:
                # One policy and one replica play a whole episode and its forks, which keeps their prefixes cached.
                staleness.append(number - (updates := max(self._served)))
                own = replace(self._own, served_name=self._served[updates])
                with on_one_replica():
                    yield policies_of(config.roles, own, self._partner or own)

        drawn = {position: self._schedule.at(position) for position in range(number * size, (number + 1) * size)}
        tasks = [Scheduled(*self._tasks[task], hash((config.seed, at)), weight) for at, (task, weight) in drawn.items()]
        step, played = await collect_step(tasks, seat, Method.of(config))
        step.samples += largest_pass(config.model.context, config.grpo.pack_tokens) if config.grpo.smoke else []
        step.metrics["staleness"] = fmean(staleness)
        for (task, _), own in zip(drawn.values(), played, strict=True):
            if own.groups:
                self._schedule.note(Visit(number, task, own.tied))
        await asyncio.to_thread(store_step, config.out / "grpo", number + 1, played)
        return step


def store_step(stage: Path, step: int, played: Sequence[Played]) -> None:
    (episodes, forks), name = step_records(played), f"step-{step:06}.jsonl"
    (stage / "forks" / name).unlink(missing_ok=True)  # a step that is taken again may have none this time
    if forks:
        write_jsonl(stage / "forks" / name, forks)
    write_jsonl(stage / "episodes" / name, episodes)


async def _require_processed_logprobs(policy: TokenPolicy) -> None:
    """By default vLLM reports log-probs from before the temperature. Under top-k 1, processed ones are all 0."""
    if policy.sampling.temperature != 1:
        probe = await policy.client.complete(policy.served_name, [0], Sampling(temperature=1, top_k=1), 8, (), seed=0)
        if min(probe.logprobs) < -1e-4:
            raise InputError("at a grpo.temperature other than 1, start vLLM with --logprobs-mode processed_logprobs")
