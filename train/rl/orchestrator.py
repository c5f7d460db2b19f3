"""GRPO's rollouts, which run ahead of the trainer.

Step n is always made of the same tasks, and starts only once the policy is at most `max_staleness` updates from the
one that will train on it. So no episode is ever dropped for being slow or long, a group is never split between
steps, and the step number alone says where to resume.
"""

import asyncio
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from random import Random
from statistics import fmean

from rowcall.configs.errors import InputError, OutageError
from rowcall.configs.model import Sampling
from rowcall.configs.schema import Config
from rowcall.models.client import on_one_replica
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.evaluation.summary import valid_calls
from rowcall.rollout.policies.connect import connect_for_training, policies_of
from rowcall.rollout.policies.reuse import GroupTurns
from rowcall.rollout.policies.tokens import TokenPolicy
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.rollout.trials import open_environment
from rowcall.train.credit import own_return
from rowcall.train.rl.groups import Rewarded, play_rewarded
from rowcall.train.rl.steps import grpo_step
from rowcall.train.samples import Step


def task_at(position: int, count: int, seed: int) -> int:
    """Which task is trained on at a position in the run. Each pass over the tasks has an order of its own."""
    epoch, offset = divmod(position, count)
    return _order(count, seed, epoch)[offset]


@lru_cache(maxsize=4)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"{seed} {epoch}").sample(range(count), count)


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

    async def run(self, deliver: Callable[[Step], object]) -> None:
        config, dataset = self._config, Dataset(self._config.data)
        self._tasks = dataset.split("train")
        running: asyncio.Queue[asyncio.Task[Step]] = asyncio.Queue()
        async with AsyncExitStack() as stack:
            self._environment = await stack.enter_async_context(open_environment(dataset, config))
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
        config, grpo = self._config, self._config.grpo
        positions = range(number * grpo.groups_per_step, (number + 1) * grpo.groups_per_step)
        shared: dict[int, GroupTurns] = {position: {} for position in positions}
        played = await together(
            self._episode(position, trial, shared[position])
            for position in positions
            for trial in range(grpo.group_size)
        )
        rewarded = [entry for entry, _ in played]
        episodes = [entry.episode for entry in rewarded]
        if all(episode.outage for episode in episodes):
            raise OutageError(episodes[0].outage)
        groups = [rewarded[start : start + grpo.group_size] for start in range(0, len(rewarded), grpo.group_size)]
        step = grpo_step(groups, config.roles, grpo)
        step.metrics |= _metrics(groups, config) | {"staleness": fmean(number - updates for _, updates in played)}
        name, forks = f"step-{number + 1:06}.jsonl", [turn.record for entry in rewarded for turn in entry.forked]
        if forks:
            await asyncio.to_thread(write_jsonl, config.out / "grpo" / "forks" / name, forks)
        await asyncio.to_thread(write_jsonl, config.out / "grpo" / "episodes" / name, episodes)
        return step

    async def _episode(self, position: int, trial: int, group: GroupTurns) -> tuple[Rewarded, int]:
        config = self._config
        task = self._tasks[task_at(position, len(self._tasks), config.seed)]
        async with self._places:
            # One policy and one replica play the whole episode and its forks, which keeps their prefixes cached.
            updates = max(self._served)
            own = replace(self._own, served_name=self._served[updates])
            policies = policies_of(config.roles, own, self._partner or own)
            seed = hash((config.seed, position))
            with on_one_replica():
                played = await play_rewarded(
                    task, trial, policies, self._environment, config.grpo, config.roles, seed, group
                )
        return played, updates


async def _require_processed_logprobs(policy: TokenPolicy) -> None:
    """By default vLLM reports log-probs from before the temperature. Under top-k 1, processed ones are all 0."""
    if policy.sampling.temperature != 1:
        probe = await policy.client.complete(policy.served_name, [0], Sampling(temperature=1, top_k=1), 8, (), seed=0)
        if min(probe.logprobs) < -1e-4:
            raise InputError("at a grpo.temperature other than 1, start vLLM with --logprobs-mode processed_logprobs")


def _metrics(groups: Sequence[Sequence[Rewarded]], config: Config) -> dict[str, float]:
    played = [entry for group in groups for entry in group]
    scored = [entry.episode for entry in played if entry.episode.score]
    return {
        "item_f1": fmean(episode.score.item_f1 for episode in scored if episode.score),
        "reward": fmean(own_return(episode, episode.agents[0], config.grpo.token_price) for episode in scored),
        "valid_calls": valid_calls(scored),
        "tokens": fmean(episode.tokens for episode in scored),
        "searches": fmean(episode.searches for episode in scored),
        "forked_turns": sum(len(entry.forked) for entry in played),
        "sampled_tokens": sum(entry.sampled_tokens for entry in played),
        "outages": len(played) - len(scored),
    }
