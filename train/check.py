"""What a data set holds, what SFT would make of it, and whether its training tasks give a test away."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import median

from rowcall.configs.agents import AgentsConfig, Budget
from rowcall.configs.schema import Config
from rowcall.models.chat import load_chat_format
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rollout.agents.budgets import too_small
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.profile import Profile, profile
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.trials import every_trial, play_scripted
from rowcall.train.samples import sft_samples

DEMONSTRATED_TASKS, SHARED_CELLS = 100, 0.5


@dataclass(frozen=True, slots=True)
class Overlap:
    train: str
    test: str
    test_set: str
    shared: str


@dataclass(frozen=True, slots=True)
class Unfinishable:
    task: str
    data_set: str
    rows: int
    settings: list[Budget]
    """Those of `agents` that are too small for it."""


@dataclass(frozen=True, slots=True)
class Demonstrations:
    tasks: int
    item_f1: float
    """The demonstrator's, which bounds what SFT can teach."""
    conversations: int
    median_tokens: float
    longest: int
    over_context: int
    trained_share: float
    mask: list[tuple[bool, str]]
    """One conversation, in runs of text that are trained on or not."""


@dataclass(frozen=True, slots=True)
class Check:
    tasks: dict[str, int]
    median_rows: float
    most_rows: int
    overlaps: list[Overlap]
    lessons: Demonstrations | None
    profiles: list[Profile]
    """Of the tasks that would be trained on, and then of each other set's."""
    unfinishable: list[Unfinishable]


def check_data(folder: Path, others: Sequence[Path], config: Config | None) -> Check:
    dataset = Dataset(folder)
    tasks = list(dataset.tasks.values())
    rows = [len(task.gold.rows) for task in tasks if not task.answers] or [0]
    training = [task for task in tasks if task.split == "train"]
    benchmarks = list(map(Dataset, others))
    profiles = [profile(f"{folder.name} (train)", training) if training else profile(folder.name, tasks)]
    profiles += [profile(other.folder.name, list(other.tasks.values())) for other in benchmarks]
    overlaps = [overlap for held_out in (dataset, *benchmarks) for overlap in _overlaps(training, held_out)]
    counts = Counter(f"{task.split} {task.stratum or ('deep' if task.answers else 'wide')}" for task in tasks)
    demonstrations = _demonstrate(dataset, config) if config and training else None
    limits = config.agents if config else AgentsConfig()
    too_large = [found for own in (dataset, *benchmarks) for found in _unfinishable(own, limits)]
    return Check(dict(sorted(counts.items())), median(rows), max(rows), overlaps, demonstrations, profiles, too_large)


def _unfinishable(dataset: Dataset, limits: AgentsConfig) -> Iterator[Unfinishable]:
    """Rows that a filter drops have to be looked up too, and columns that the list pages give do not."""
    for task in dataset.tasks.values():
        leads = task.leads
        rows = max(len(task.gold.rows), len(leads.candidates.rows))
        looked_up = {*task.gold.columns, *(own.column for own in leads.constraints)} - {*task.key, *leads.listed}
        if rows and (settings := too_small(limits, rows, 1 + len(looked_up), len(leads.lists) or 1)):
            yield Unfinishable(task.id, dataset.folder.name, rows, settings)


def _overlaps(training: Sequence[Task], held_out: Dataset) -> Iterator[Overlap]:
    """A test task overlaps if its question was trained on, or half of its cells were, each beside its row's key."""
    questions, holders = {normalise(task.question): task.id for task in training}, defaultdict(list)
    for task in training:
        for cell in _cells(task):
            holders[cell].append(task.id)
    for task in (task for task in held_out.tasks.values() if task.split != "train"):
        cells = _cells(task)
        seen = [holders[cell][0] for cell in cells if cell in holders]
        if same := questions.get(normalise(task.question)):
            yield Overlap(same, task.id, held_out.folder.name, "the question")
        elif seen and len(seen) >= SHARED_CELLS * len(cells):
            most = Counter(sorted(seen)).most_common(1)[0][0]
            yield Overlap(most, task.id, held_out.folder.name, f"{len(seen)} of {len(cells)} cells")


def _cells(task: Task) -> set[tuple[str, ...]]:
    places = [task.gold.columns.index(column) for column in task.key]
    rows = [[normalise(cell or "") for cell in row] for row in task.gold.rows]
    return {(*(row[at] for at in places), cell) for row in rows for at, cell in enumerate(row) if at not in places}


def _demonstrate(dataset: Dataset, config: Config) -> Demonstrations:
    trials, chat = (
        every_trial(dataset.split("train", DEMONSTRATED_TASKS), 1),
        load_chat_format(config.model.name, config.model.thinking),
    )
    episodes = play_scripted(
        partial(Demonstrator.policies, limits=config.agents, student=config.model),
        trials,
        dataset,
        config,
        "demonstrator",
    )
    samples = [sample for episode in episodes for sample in sft_samples(episode, config.roles, chat)]
    lengths = [len(sample.ids) for sample in samples] or [0]
    runs = groupby(zip(samples[-1].trained, samples[-1].ids, strict=True) if samples else (), key=lambda pair: pair[0])
    return Demonstrations(
        tasks=len(episodes),
        item_f1=sum(episode.score.item_f1 for episode in episodes if episode.score) / len(episodes),
        conversations=len(samples),
        median_tokens=median(lengths),
        longest=max(lengths),
        over_context=sum(length > config.model.context for length in lengths),
        trained_share=sum(int(sample.trained.sum()) for sample in samples) / (sum(lengths) or 1),
        mask=[(bool(trained), str(chat.tokenizer.decode([int(id) for _, id in run]))) for trained, run in runs],
    )
