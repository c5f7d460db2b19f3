"""How much an episode reads and writes. The demonstrator plays some of the tasks through the real agents."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, takewhile
from math import ceil
from operator import eq
from pathlib import Path
from statistics import fmean

from huggingface_hub import try_to_load_from_cache

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.model import ModelConfig
from rowcall.configs.schema import Config
from rowcall.configs.section import Split
from rowcall.models.chat import ChatFormat, load_chat_format
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.agents.skills.bank import load_banks
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.data.dataset import LARGE_BYTES, Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode, Role
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.rollout.store.files import CORPUS, TASKS
from rowcall.train.plan.made_up import QUESTION, made_up

SAMPLED_TASKS = 12
ASSUMED_TABLE, DEEP_AS_TABLE = (30, 6), (3, 2)
CHARS_PER_TOKEN, CALL_CHARS = 3.5, 70
MORE_TURNS = 1.5
"""A model searches again, errs and checks, where the demonstrator knows where to look."""
THINKING_TOKENS = 500
"""In each turn."""


@dataclass(frozen=True, slots=True)
class Conversations:
    """`count` of them, each of this mean size."""

    count: float
    turns: float
    searches: float
    shared: float
    """The opening tokens that another conversation has too, which are computed once."""
    read: float
    written: float

    @property
    def fresh(self) -> float:
        return self.read + self.written

    @property
    def length(self) -> float:
        return self.shared + self.fresh

    def times(self, factor: float) -> "Conversations":
        return replace(self, count=self.count * factor)

    def played_by(self, model: ModelConfig, more_turns: float) -> "Conversations":
        turns = self.turns * more_turns
        thought = turns * min(THINKING_TOKENS, model.max_tokens) * model.thinking
        read, written = self.read * more_turns, self.written * more_turns + thought
        return replace(self, turns=turns, searches=self.searches * more_turns, read=read, written=written)

    def in_sequence(self, parallel: int) -> float:
        """The tokens that one episode's conversations write one after another."""
        return self.written * min(self.count, ceil(self.count / parallel))


@dataclass(frozen=True, slots=True)
class Workload:
    """The mean episode of some tasks."""

    roles: dict[Role, Conversations]
    cells: float
    source: str


class Workloads:
    """Reads each data set, and plays each sample, once for all the runs of a pipeline."""

    def __init__(self) -> None:
        self._dataset = cache(lambda folder: Dataset(folder) if (folder / TASKS).is_file() else None)
        self._played: dict[object, Workload] = {}

    def tasks(self, folder: Path, split: Split, limit: int | None = None) -> list[Task] | None:
        """None where there is no data set."""
        if (dataset := self._dataset(folder)) is None:
            return None
        return dataset.split(split, limit) if any(task.split == split for task in dataset.tasks.values()) else []

    def training(self, config: Config) -> Workload:
        weights = {config.data: 1.0} | {part.data: part.weight for part in config.mix}
        parts = [(self.of(config, folder, "train"), own / sum(weights.values())) for folder, own in weights.items()]
        roles = _by_role([(role, own.times(share)) for part, share in parts for role, own in part.roles.items()])
        sources = dict.fromkeys(part.source for part, _ in parts)
        return Workload(roles, sum(part.cells * share for part, share in parts), " ".join(sources))

    def of(self, config: Config, folder: Path, split: Split) -> Workload:
        tasks, tokenizer = self.tasks(folder, split), _tokenizer_on_disk(config.model.name)
        key = (folder, split) if tasks else None, tokenizer, config.agents.model_dump_json(), config.search.engine
        if key not in self._played:
            chat = load_chat_format(str(tokenizer), False) if tokenizer else None
            self._played[key] = _demonstrated(config, self._dataset(folder), tasks or [], chat)
        return self._played[key]


def _demonstrated(config: Config, dataset: Dataset | None, tasks: Sequence[Task], chat: ChatFormat | None) -> Workload:
    by_size, count = sorted(tasks, key=lambda task: _size(task)[0] * _size(task)[1]), min(SAMPLED_TASKS, len(tasks))
    sample = [by_size[(2 * at + 1) * len(tasks) // (2 * count)] for at in range(count)]
    if not (dataset and sample):
        games = [made_up(QUESTION, *ASSUMED_TABLE)]
        source = "With no tasks to read, each is taken to be a table of {} rows by {} columns".format(*ASSUMED_TABLE)
    elif config.search.engine == "corpus" and _is_searchable(dataset) and all(task.leads.lists for task in sample):
        games = [(task, dataset.corpus) for task in sample]
        source = f"The demonstrator played {count} {sample[0].split} tasks of {dataset.folder.name}"
    else:
        games = [made_up(task.question, *_size(task)) for task in sample]
        source = f"The demonstrator played made-up tables the size of {count} tasks of {dataset.folder.name}"
    agents: AgentsConfig = config.agents
    banks = load_banks(config.skills) if agents.has("skills") else None
    episodes = [
        run_blocking(
            play(task, 0, Demonstrator.policies(task, agents), Environment(RetrievalTools(pages, agents, banks)), 0)
        )
        for task, pages in games
    ]
    roles = _by_role([(role, own.times(1 / len(episodes))) for role, own in _conversations(episodes, chat)])
    tokens = sum(own.count * own.length for own in roles.values())
    counted = "" if chat else f", at {CHARS_PER_TOKEN} characters each"
    cells = fmean(rows * columns for rows, columns in (_size(task) for task, _ in games))
    agents_in_one = sum(own.count for own in roles.values())
    return Workload(roles, cells, f"{source}: {agents_in_one:.0f} agents and {tokens:,.0f} tokens an episode{counted}.")


def _conversations(episodes: Sequence[Episode], chat: ChatFormat | None) -> Iterator[tuple[Role, Conversations]]:
    """Each shares its opening with the one of its role before it."""
    before: dict[Role, Sequence[object]] = {}
    unit = 1 if chat else CHARS_PER_TOKEN
    for agent in (agent for episode in episodes for agent in episode.agents if agent.turns):
        opening, read, written = _in_tokens(agent, chat) if chat else _in_characters(agent)
        shared = sum(takewhile(bool, map(eq, opening, before.get(agent.role, ()))))
        before[agent.role], searches = opening, sum(turn.searches for turn in agent.turns)
        yield (
            agent.role,
            Conversations(1, len(agent.turns), searches, shared / unit, (read - shared) / unit, written / unit),
        )


def _in_tokens(agent: Agent, chat: ChatFormat) -> tuple[Sequence[object], int, int]:
    turns = in_tokens_of(chat, agent).turns
    return (
        turns[0].prompt_ids,
        sum(len(turn.prompt_ids) for turn in turns),
        sum(len(turn.sampled_ids) for turn in turns),
    )


def _in_characters(agent: Agent) -> tuple[Sequence[object], int, int]:
    spec = spec_of(agent)
    opening = f"{spec.instructions}{json.dumps(spec.schemas)}{agent.opening}"
    results = chain.from_iterable(turn.results for turn in agent.turns[:-1])
    calls = chain.from_iterable(turn.reply.calls for turn in agent.turns)
    written = sum(len(turn.reply.content) for turn in agent.turns) + sum(len(c.arguments) + CALL_CHARS for c in calls)
    return opening, len(opening) + sum(len(result.text) + CALL_CHARS for result in results), written


def _by_role(parts: Sequence[tuple[Role, Conversations]]) -> dict[Role, Conversations]:
    grouped = defaultdict(list)
    for role, own in parts:
        grouped[role].append(own)
    return {role: pooled(own) for role, own in grouped.items()}


def pooled(parts: Sequence[Conversations]) -> Conversations:
    counts = [own.count for own in parts]
    sizes = ("turns", "searches", "shared", "read", "written")
    return Conversations(sum(counts), *(fmean([getattr(own, size) for own in parts], counts) for size in sizes))


def _size(task: Task) -> tuple[int, int]:
    return DEEP_AS_TABLE if task.answers else (max(1, len(task.gold.rows)), len(task.gold.columns))


def _is_searchable(dataset: Dataset) -> bool:
    """A large corpus may have no index yet, and would take an hour to get one."""
    return (dataset.folder / CORPUS).is_file() and (dataset.folder / CORPUS).stat().st_size < LARGE_BYTES


def _tokenizer_on_disk(model: str) -> Path | None:
    file = Path(model) / "tokenizer.json"
    if not file.parent.is_dir() and not file.is_absolute() and model.count("/") == 1:
        file = Path(str(try_to_load_from_cache(model, file.name)))
    return file.parent if file.is_file() else None
