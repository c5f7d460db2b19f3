"""Playing the groups of one GRPO step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from random import Random
from statistics import fmean

from rowcall.configs.errors import OutageError
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.summary import valid_calls
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.reuse import GroupTurns, Reusing
from rowcall.train.gain.forks import Forks
from rowcall.train.returns import Credit
from rowcall.train.rl.dispatch import Dispatch, DispatchGroup, dispatches, draw, play_group
from rowcall.train.rl.groups import Method, Rewarded, Trained, play_rewarded, trained_turns
from rowcall.train.rl.steps import grpo_step
from rowcall.train.samples import Step

Seat = Callable[[], AbstractAsyncContextManager[Policies]]
"""Waits for a place among the episodes in flight, and gives the newest policies."""


@dataclass(frozen=True, slots=True)
class Scheduled:
    task: Task
    environment: Environment
    seed: int
    weight: float = 1.0


@dataclass(slots=True)
class Played:
    """What came of one task."""

    episodes: list[Rewarded]
    groups: list[list[Trained]] = field(default_factory=list)
    replays: list[DispatchGroup] = field(default_factory=list)
    stands_for: int = 0
    """Its number of episodes in the step's average."""

    @property
    def tied(self) -> bool:
        return not any(trained.advantage for group in self.groups for trained in group)


def step_records(played: Sequence[Played]) -> tuple[list[Episode], list[Forks]]:
    """What is stored of a step: its episodes, and the forks and dispatch groups of each."""

    def forks(own: Played, rewarded: Rewarded) -> Iterator[Forks]:
        yield from (turn.record() for turn in rewarded.forked)
        yield from (group.record() for group in own.replays)

    episodes = [(own, rewarded) for own in played for rewarded in own.episodes]
    records = [replace(record, episode=place) for place, pair in enumerate(episodes) for record in forks(*pair)]
    return [rewarded.episode for _, rewarded in episodes], records


async def collect_step(tasks: Sequence[Scheduled], seat: Seat, method: Method) -> tuple[Step, list[Played]]:
    """The first `groups_per_step` tasks are played whole. The others are played once, for their dispatches."""
    whole, once = tasks[: method.grpo.groups_per_step], tasks[method.grpo.groups_per_step :]
    parts = await together(
        [*(_episode_group(task, seat, method) for task in whole), _dispatch_groups(once, seat, method)]
    )
    played = [own for part in parts for own in part]
    episodes = [rewarded for own in played for rewarded in own.episodes]
    if not any(rewarded.whole for rewarded in episodes):
        raise OutageError(episodes[0].episode.outage)
    step = grpo_step([group for own in played for group in own.groups], sum(p.stands_for for p in played), method.grpo)
    step.metrics |= _metrics(episodes, [group for own in played for group in own.replays])
    return step, played


async def _episode_group(own: Scheduled, seat: Seat, method: Method) -> list[Played]:
    turns = GroupTurns()

    async def episode(trial: int) -> Rewarded:
        async with seat() as policies:
            return await play_rewarded(own.task, trial, policies, own.environment, method, own.seed, turns)

    group = await together(map(episode, range(method.grpo.group_size)))
    trained = trained_turns(group, method.roles, method.grpo.advantage)
    weighted = [turns._replace(weight=turns.weight * own.weight) for turns in trained]
    return [Played(group, [weighted], stands_for=sum(bool(rewarded.whole) for rewarded in group))]


async def _dispatch_groups(tasks: Sequence[Scheduled], seat: Seat, method: Method) -> list[Played]:
    grpo, origin = method.grpo, dict[Credit, tuple[Scheduled, Played, Policies, GroupTurns]]()

    async def root(own: Scheduled) -> tuple[Played, list[Dispatch]]:
        async with seat() as policies:
            recording = replace(policies, subagent=Reusing(policies.subagent, turns := GroupTurns()))
            episode = await play(own.task, 0, recording, own.environment, own.seed)
        if episode.outage:
            return Played([Rewarded(episode)]), []
        credit = Credit(episode, own.task, own.environment, method.objective)
        try:
            whole, offered = await credit.whole(), await dispatches(credit, method.roles)
        except OutageError as error:
            episode.score, episode.outage = None, str(error)
            return Played([Rewarded(episode)]), []
        played = Played([Rewarded(episode, whole)], stands_for=grpo.group_size)
        origin[credit] = own, played, policies, turns
        return played, offered

    async def replay(dispatch: Dispatch, weight: float) -> None:
        own, played, policies, turns = origin[dispatch.root]  # the root's policy still has its prefixes cached
        async with seat():
            group = await play_group(dispatch, policies, grpo, hash((own.seed, dispatch.agent.id)), turns)
        played.replays.append(group)
        played.groups.append(list(group.trained(weight * own.weight, grpo.advantage)))

    roots = await together(map(root, tasks))
    if offered := [dispatch for _, own in roots for dispatch in own]:
        await together(replay(*drawn) for drawn in draw(offered, grpo.dispatch_groups, Random(tasks[0].seed)))
    return [played for played, _ in roots]


def _metrics(played: Sequence[Rewarded], replays: Sequence[DispatchGroup]) -> dict[str, float]:
    returns = [rewarded.whole for rewarded in played if rewarded.whole]
    scored = [rewarded.episode for rewarded in played if rewarded.whole]
    return {
        "item_f1": fmean(episode.score.item_f1 for episode in scored if episode.score),
        "reward": fmean(own.total for own in returns),
        **{f"rewards/{name}": fmean(own.rewards[name] for own in returns) for name in returns[0].rewards},
        "valid_calls": valid_calls(scored),
        "tokens": fmean(episode.tokens for episode in scored),
        "searches": fmean(episode.searches for episode in scored),
        "forked_turns": sum(len(rewarded.forked) for rewarded in played),
        "sampled_tokens": sum(own.sampled_tokens for own in played) + sum(own.sampled_tokens for own in replays),
        "outages": len(played) - len(scored),
    }
