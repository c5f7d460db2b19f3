"""How much an episode reads and writes. The demonstrator plays some of the tasks through the real agents."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, takewhile
from math import ceil, prod
from operator import eq
from pathlib import Path
from statistics import fmean

from rowcall.configs.model import ModelConfig
from rowcall.configs.schema import Config
from rowcall.configs.section import Split
from rowcall.models.chat import ChatFormat, load_chat_format
from rowcall.models.pretrained import folder_on_disk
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
from rowcall.rollout.search.corpus import Corpus
from rowcall.rollout.store.files import CORPUS, TASKS
from rowcall.train.mix import source_weights
from rowcall.train.plan.made_up import QUESTION, made_up

SAMPLED_TASKS = 24
DEEP_AS_TABLE = (3, 2)
"""The rows and columns that a question with one short answer is taken to need."""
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
        weights = source_weights(config)
        return _mixed(
            [(self.of(config, folder, "train"), own / sum(weights.values())) for folder, own in weights.items()]
        )

    def of(self, config: Config, folder: Path, split: Split) -> Workload:
        tasks, tokenizer = self.tasks(folder, split), _tokenizer_on_disk(config.model.name)
        sizes = config.model.context, config.model.max_tokens, config.assume
        key = folder, split, tokenizer, config.agents.model_dump_json(), config.search.engine, sizes
        if key not in self._played:
            chat, dataset = load_chat_format(str(tokenizer), False) if tokenizer else None, self._dataset(folder)
            own = _sampled(config, dataset, tasks, chat) if dataset and tasks else _assumed(config, folder, split, chat)
            agents, tokens = (whole := pooled([*own.roles.values()])).count, whole.count * whole.length
            counted = "" if chat else f", at {CHARS_PER_TOKEN} characters each"
            source = f"{own.source}: {agents:.0f} agents and {tokens:,.0f} tokens an episode{counted}."
            self._played[key] = replace(own, source=source)
        return self._played[key]


def _sampled(config: Config, dataset: Dataset, tasks: Sequence[Task], chat: ChatFormat | None) -> Workload:
    """Tasks are taken evenly from the smallest to the largest."""
    by_size, count = sorted(tasks, key=lambda task: prod(_size(task))), min(SAMPLED_TASKS, len(tasks))
    sample = [by_size[(2 * at + 1) * len(tasks) // (2 * count)] for at in range(count)]
    named = f"{count} {sample[0].split} tasks of {dataset.folder.name}"
    if config.search.engine == "corpus" and _is_searchable(dataset) and all(task.leads.lists for task in sample):
        return _played([(task, dataset.corpus) for task in sample], config, chat, f"The demonstrator played {named}")
    games = [made_up(task.question, *_size(task), config.assume.page_chars) for task in sample]
    return _played(games, config, chat, f"The demonstrator played made-up tables the size of {named}")


def _assumed(config: Config, folder: Path, split: Split, chat: ChatFormat | None) -> Workload:
    own = config.assume
    rows, deep = own.eval_rows if folder == config.eval.data and own.eval_rows else own.rows, own.deep_share
    shares = (
        {(rows, own.columns): 1 - deep, DEEP_AS_TABLE: deep} if deep and split == "train" else {(rows, own.columns): 1}
    )
    games = [([made_up(QUESTION, *size, own.page_chars)], share) for size, share in shares.items()]
    source = (
        f"With no {split} tasks to read, a table is taken to have {rows} rows by {own.columns} columns, on pages of "
        f"{own.page_chars:,} characters" + f", and {deep:.0%} of the tasks to be deep" * (len(shares) > 1)
    )
    return _mixed([(_played(game, config, chat, source), share) for game, share in games])


def _played(games: Sequence[tuple[Task, Corpus]], config: Config, chat: ChatFormat | None, source: str) -> Workload:
    agents, episodes = config.agents, []
    banks = load_banks(config.skills) if agents.has("skills") else None
    for task, pages in games:
        environment = Environment(RetrievalTools(pages, agents, banks))
        episodes.append(
            run_blocking(play(task, 0, Demonstrator.policies(task, agents, config.model), environment, seed=0))
        )
    roles = _by_role([(role, own.times(1 / len(games))) for role, own in _conversations(episodes, chat)])
    return Workload(roles, fmean(prod(_size(task)) for task, _ in games), source)


def _mixed(parts: Sequence[tuple[Workload, float]]) -> Workload:
    roles = _by_role([(role, own.times(share)) for part, share in parts for role, own in part.roles.items()])
    sources = dict.fromkeys(part.source for part, _ in parts)
    return Workload(roles, sum(part.cells * share for part, share in parts), " ".join(sources))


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
    folder = folder_on_disk(model)
    return folder if folder and (folder / "tokenizer.json").is_file() else None
