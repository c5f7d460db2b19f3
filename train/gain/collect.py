"""`gain collect`: THINK and SEARCH continuations of the states in which agents chose between them."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import TypeVar

from tqdm.auto import tqdm

from rowcall.configs.errors import OutageError
from rowcall.configs.model import ModelConfig
from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.rewards.scorer.answers import is_right_answer, word_f1
from rowcall.rewards.scorer.values.text import name_of
from rowcall.rewards.scorer.verdicts import Verdicts
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode, Move, Role
from rowcall.rollout.fork import State, choices
from rowcall.rollout.gate.features import HiddenStates, features
from rowcall.rollout.gate.records import DRAWS, INPUTS, Arms, Draws, Input, Resources, Usage
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.connect import serve_models
from rowcall.rollout.policies.endpoint import chat_messages
from rowcall.rollout.policies.trained import as_trained
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.journal import Journal
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.rollout.trials import with_models
from rowcall.train.gain.forks import Forks, forks_of

T = TypeVar("T")
_FREE_ON_RESUME = frozenset({"sft", "grpo", "lora", "teacher", "rollout", "eval", "tasks"})


@dataclass(frozen=True, slots=True)
class Collected:
    out: Path
    states: dict[str, int]
    outages: int
    """Tasks that were left out. `--resume` tries them again."""


@dataclass(frozen=True, slots=True)
class _Measured:
    """All of one task, so that a collection that was stopped keeps whole tasks."""

    task_id: str
    inputs: list[Input]
    draws: list[Draws]
    canary: str
    episode: Episode | None = None
    forks: list[Forks] = field(default_factory=list)


def collect_gain(config: Config, resume: bool) -> Collected:
    dataset, folder = Dataset(config.data), config.out / "gain"
    if not resume:
        run_folder.require_unused(folder, run_folder.RESUME_OR_MOVE)
    with run_folder.locked(folder):
        return _collect(config, dataset, folder)


def _collect(config: Config, dataset: Dataset, folder: Path) -> Collected:
    config = as_trained(run_folder.as_begun(config, folder))
    run_folder.start_or_resume(folder, config, _FREE_ON_RESUME)
    journal = Journal(folder / "by-task.jsonl", _Measured)
    done = {measured.task_id for measured in journal.records}
    tasks = [task for task in _tasks(dataset, config.gain.tasks) if task.id not in done]
    outages: list[OutageError] = []
    if tasks:
        with Engines() as engines:
            collector = _Collector(config, journal)
            outages = with_models(serve_models(config, engines), dataset, lambda *args: collector.run(tasks, *args))
    if outages and len(outages) == len(tasks):
        raise outages[0]
    measured = sorted(journal.records, key=lambda record: record.task_id)
    draws = [record for task in measured for record in task.draws]
    write_jsonl(folder / INPUTS, (record for task in measured for record in task.inputs))
    write_jsonl(folder / DRAWS, draws)
    write_jsonl(folder / run_folder.EPISODES, (task.episode for task in measured if task.episode))
    write_jsonl(folder / "forks.jsonl", (record for task in measured for record in task.forks))
    return Collected(folder, dict(Counter(record.split for record in draws)), len(outages))


def _tasks(dataset: Dataset, limit: int | None) -> list[Task]:
    """Test and development tasks in turn. Those that SFT is likeliest to have seen come last."""
    splits = {task.split for task in dataset.tasks.values()}
    test, validation, train = (
        dataset.split(name) if name in splits else [] for name in ("test", "validation", "train")
    )
    ranked = [*enumerate(test[:limit]), *enumerate([*validation, *reversed(train)][:limit])]
    return [task for _, task in sorted(ranked, key=lambda entry: entry[0])]


class _Collector:
    def __init__(self, config: Config, journal: Journal[_Measured]) -> None:
        self._config, self._journal = config, journal
        self._hidden = HiddenStates(config.model) if config.gain.hidden_state else None

    async def run(self, tasks: list[Task], policies: Policies, environment: Environment) -> list[OutageError]:
        gain, outages = self._config.gain, []
        places = asyncio.Semaphore(max(1, self._config.concurrency // gain.repeats))

        async def measure(task: Task) -> None:
            async with places:
                try:
                    self._journal.add(await self._measure(task, policies, environment))
                except OutageError as error:
                    outages.append(error)
            progress.update()

        with tqdm(total=len(tasks), desc="forks", unit="task") as progress:
            await together(map(measure, tasks))
        return outages

    async def _measure(self, task: Task, policies: Policies, environment: Environment) -> _Measured:
        config = self._config
        episode = _scored(await play(task, 0, policies, environment, config.seed))
        states = [state for state in choices(episode, task) if episode.agents[state.agent].role.among(config.roles)]
        states = Random(f"{config.seed} {task.id}").sample(states, min(len(states), config.gain.states or len(states)))
        inputs = [self._input(state, task) for state in states]
        forks: list[Forks] = []
        draws = [await self._draws(state, task, policies, environment, forks.append) for state in states]
        return _Measured(task.id, inputs, draws, task.canary, episode, forks)

    def _input(self, state: State, task: Task) -> Input:
        config, before = self._config, state.rewind()
        agent, actor = before.agents[state.agent], _actor(config.model)
        public = {
            "actor_model": actor,
            "question": task.question,
            "state_messages": chat_messages(agent.latest()),
            "corpus": config.data.name,
            "source_tools": spec_of(agent).schemas,
            "common_settings": config.sampling.model_dump() | {"max_tokens": config.model.max_tokens},
            "reuse_policy": "Finish now, with no further search.",
            "new_policy": f"Search at least once and at most {config.gain.searches} times, then finish.",
        }
        hidden, tokens = self._hidden.read(agent) if self._hidden else ([], 0)
        seen = features(agent, before.log())
        return Input(_unit_id(state), actor, public, agent.role, seen, hidden, tokens, task.canary)

    async def _draws(
        self, state: State, task: Task, policies: Policies, environment: Environment, keep: Callable[[Forks], None]
    ) -> Draws:
        config, unit, before = self._config, _unit_id(state), state.rewind()

        async def fork(move: Move, repeat: int) -> Episode:
            guided = replace(policies, guide=state.steer(move, config.gain.searches))
            seed = Random(f"{config.seed} {unit} {move} {repeat}").getrandbits(60)
            return _scored(await state.fork(task, guided, environment, seed))

        repeats = range(config.gain.repeats)
        forks = await together(fork(move, repeat) for move in (Move.STOP, Move.SEARCH) for repeat in repeats)
        think, search = forks[: len(repeats)], forks[len(repeats) :]
        arms = [(move, fork) for move, own in ((Move.STOP, think), (Move.SEARCH, search)) for fork in own]
        keep(forks_of(state, "Item-F1", [(m, f.agents[state.agent], f.score.item_f1) for m, f in arms if f.score]))

        def both(measure: Callable[[Episode], T]) -> Arms[T]:
            return Arms(list(map(measure, think)), list(map(measure, search)))

        raw: dict[str, Arms[float | None]] = {}
        if task.answers:
            raw["em"] = both(lambda fork: float(is_right_answer(fork.answer, task.answers, "", Verdicts())))
            raw["f1"] = both(lambda fork: word_f1(fork.answer, task.answers))
        role = before.agents[state.agent].role
        kind = task.stratum if role is Role.SOLVER else role
        return Draws(
            unit_id=unit,
            task_id=task.id,
            actor_model=_actor(config.model),
            stratum=f"{kind or role} {'after a search' if state.turn else 'at the start'}",
            rewards=both(lambda fork: fork.score.item_f1 if fork.score else None),
            support_component=task.family or task.id,
            reward_cases=both(lambda fork: _case(fork, task)),
            execution_ids=Arms(*([f"{unit}/{arm}/{repeat}" for repeat in repeats] for arm in ("reuse", "new"))),
            reported_resources=both(lambda fork: _resources(fork, before, task)),
            raw_rewards=raw,
            split=task.split,
        )


def _scored(episode: Episode) -> Episode:
    if episode.outage:
        raise OutageError(episode.outage)
    return episode


def _unit_id(state: State) -> str:
    return f"{state.episode.task_id}/{state.agent}/{state.turn}"


def _actor(model: ModelConfig) -> str:
    return f"{model.name} with an adapter" if model.adapter else model.name


def _case(fork: Episode, task: Task) -> str:
    answer = (
        name_of(fork.answer)
        if task.answers
        else sorted(repr([c and name_of(c) for c in row]) for row in fork.table().rows)
    )
    return hashlib.sha256(repr((task.id, answer)).encode()).hexdigest()[:16]


def _resources(fork: Episode, before: Episode, task: Task) -> Resources:
    """What the continuation added."""
    total, sampled = fork.tokens - before.tokens, fork.sampled_tokens - before.sampled_tokens
    nonanswer = name_of(fork.answer) in ("", "unknown", "notfound") if task.answers else not fork.writes
    return Resources(Usage(total - sampled, sampled, total), fork.searches - before.searches, "ok", nonanswer)
