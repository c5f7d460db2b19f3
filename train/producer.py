"""GRPO's rollouts, which run ahead of the trainer.

Step n is always made of the same tasks, and starts only once the policy is at most `max_staleness` updates from the
one that will train on it. So no episode is ever dropped for being slow or long, a group is never split between
steps, and the step number alone says where to resume.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import lru_cache
from random import Random
from statistics import fmean

from rowcall.configs.errors import OutageError
from rowcall.configs.schema import Config, Sampling
from rowcall.rollout.concurrency import together
from rowcall.rollout.dataset import Dataset
from rowcall.rollout.evaluation.summary import valid_calls
from rowcall.rollout.policies.connect import connect, connect_engine, team_of
from rowcall.rollout.records.jsonl import write_jsonl
from rowcall.rollout.rewarded import Rewarded, play_rewarded
from rowcall.rollout.trials import open_arena
from rowcall.train.samples import Step, grpo_step, paid_turns

POLL_SECONDS = 0.005


def task_at(position: int, count: int, seed: int) -> int:
    """Which task is trained on at a position in the run. Each pass over the tasks has an order of its own."""
    epoch, offset = divmod(position, count)
    return _order(count, seed, epoch)[offset]


@lru_cache(maxsize=4)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"{seed} {epoch}").sample(range(count), count)


class Producer:
    def __init__(self, config: Config, first_step: int, policy: Callable[[], tuple[int, str]]) -> None:
        """`policy` gives the number of updates so far, and the name that the engine serves their result under."""
        self._config, self._first_step, self._policy = config, first_step, policy
        self._dataset = Dataset(config.data)
        self._tasks = self._dataset.split("train")
        self._places = asyncio.Semaphore(config.concurrency)

    async def run(self, deliver: Callable[[Step], None]) -> None:
        config = self._config
        running: asyncio.Queue[asyncio.Task[Step]] = asyncio.Queue()
        async with AsyncExitStack() as stack:
            self._arena = await stack.enter_async_context(open_arena(self._dataset, config))
            untruncated = Sampling(temperature=config.grpo.temperature, top_p=1, top_k=0)
            self._own = await connect_engine(config.with_adapter(None).model, untruncated, stack)
            self._partner = await connect(config.partner, config.sampling, stack) if config.partner else None
            async with asyncio.TaskGroup() as jobs:
                jobs.create_task(self._start_steps(jobs, running))
                for _ in range(self._first_step, config.grpo.steps):
                    deliver(await (await running.get()))

    async def _start_steps(self, jobs: asyncio.TaskGroup, running: asyncio.Queue[asyncio.Task[Step]]) -> None:
        for number in range(self._first_step, self._config.grpo.steps):
            while number - self._policy()[0] > self._config.grpo.max_staleness:
                await asyncio.sleep(POLL_SECONDS)
            running.put_nowait(jobs.create_task(self._step(number)))

    async def _step(self, number: int) -> Step:
        config, grpo = self._config, self._config.grpo
        positions = range(number * grpo.groups_per_step, (number + 1) * grpo.groups_per_step)
        played = await together(
            self._episode(position, trial) for position in positions for trial in range(grpo.group_size)
        )
        rewarded = [entry for entry, _ in played]
        episodes = [entry.episode for entry in rewarded]
        if all(episode.outage for episode in episodes):
            raise OutageError(episodes[0].outage)
        groups = [rewarded[start : start + grpo.group_size] for start in range(0, len(rewarded), grpo.group_size)]
        step = grpo_step(groups, config.roles, grpo)
        step.metrics = _metrics(groups, config) | {"staleness": fmean(number - updates for _, updates in played)}
        await asyncio.to_thread(write_jsonl, config.out / "grpo" / "episodes" / f"step-{number + 1:06}.jsonl", episodes)
        return step

    async def _episode(self, position: int, trial: int) -> tuple[Rewarded, int]:
        config = self._config
        task = self._tasks[task_at(position, len(self._tasks), config.seed)]
        async with self._places:
            # One policy plays the whole episode and its forks, which keeps their prefixes cached.
            updates, name = self._policy()
            own = replace(self._own, served_name=name)
            team = team_of(config.roles, own, self._partner or own)
            seed = hash((config.seed, position))
            return await play_rewarded(task, trial, team, self._arena, config.grpo, config.roles, seed), updates


def _metrics(groups: Sequence[Sequence[Rewarded]], config: Config) -> dict[str, float]:
    played = [entry for group in groups for entry in group]
    scored = [entry.episode for entry in played if entry.episode.score]
    return {
        "item_f1": fmean(episode.score.item_f1 for episode in scored if episode.score),
        "valid_calls": valid_calls(scored),
        "tokens": fmean(episode.tokens for episode in scored),
        "searches": fmean(episode.searches for episode in scored),
        "tied_groups": fmean(
            not any(advantage for *_, advantage in paid_turns(group, config.roles, config.grpo)) for group in groups
        ),
        "forked_turns": sum(len(entry.forked) for entry in played),
        "sampled_tokens": sum(entry.sampled_tokens for entry in played),
        "outages": len(played) - len(scored),
    }
