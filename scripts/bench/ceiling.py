"""`rowcall bench ceiling`: the best that any model could do through the agents, and what it would cost.

The demonstrator plays, over pages made from each gold table. Whatever it loses, no training can win back.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import get_args

from tqdm.auto import tqdm

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import InputError
from rowcall.configs.load import build_config
from rowcall.configs.schema import Config
from rowcall.models.chat import load_chat_format
from rowcall.rollout.agents.retrieval import open_retrieval
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.widesearch import import_widesearch
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.rollout.store.files import TASKS
from rowcall.scripts.bench.ceiling_worlds import World, world_of
from rowcall.scripts.terminal import print_notes, print_rows

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"all": (1, 10**9), "1–20": (1, 20), "21–63": (21, 63), "over 63": (64, 10**9)}
BASELINE = "filler_per_row"


@dataclass(frozen=True, slots=True)
class Played:
    task: str
    rows: int
    cells: int
    item_f1: float
    tokens: int
    budgets_hit: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Band:
    tasks: int
    item_f1: float
    tokens_per_cell: float
    """All the tokens that agents read and wrote, over all of gold's cells."""

    @classmethod
    def of(cls, played: Sequence[Played]) -> "Band":
        tokens, cells = sum(own.tokens for own in played), sum(own.cells for own in played)
        return cls(len(played), fmean(own.item_f1 for own in played), tokens / cells)


@dataclass(frozen=True, slots=True)
class Ceiling:
    ratio: float
    """With a page for each row: tokens for each cell under one filler for each row, over those of the agents."""
    tokenizer: str
    worlds: dict[str, dict[str, Band]]
    """By gold rows. `filler_per_row` is the first world again, with `agents.rows_per_filler=1`."""
    imperfect: dict[str, list[Played]]

    def print(self) -> None:
        rows = [
            (world.replace("_", " "), size, band.tasks, band.item_f1, f"{band.tokens_per_cell:,.1f}")
            for world, bands in self.worlds.items()
            for size, band in bands.items()
        ]
        print_rows("A perfect player", ("", "Rows", "Tasks", "Item-F1", "Tokens a cell"), rows)
        hit = Counter(name for played in self.imperfect.values() for own in played for name in own.budgets_hit)
        notes = [f"agents.{name} ran out in {count} episodes." for name, count in hit.items()]
        print_notes([f"One filler for each row costs {self.ratio:.1f} times the tokens of {self.tokenizer}.", *notes])


def bench_ceiling(data: Path, limit: int | None, overrides: Sequence[str]) -> Ceiling:
    config = build_config({"data": data, "out": ".", "model": {"name": TOKENIZER}}, overrides, "bench ceiling")
    every = Dataset(data).tasks.values() if (data / TASKS).exists() else import_widesearch(data).tasks
    if not (tasks := [task for task in every if task.gold.rows][:limit]):
        raise InputError(f"{data} has no task with a gold table")
    single = config.agents.model_copy(update={"rows_per_filler": 1})
    sides: dict[str, tuple[World, AgentsConfig]] = {world: (world, config.agents) for world in get_args(World)}
    sides[BASELINE] = "row_pages", single
    played = {
        name: [run_blocking(_play(task, world, agents, config)) for task in tqdm(tasks, desc=name, unit="task")]
        for name, (world, agents) in sides.items()
    }
    worlds = {name: _by_size(own) for name, own in played.items()}
    ratio = worlds[BASELINE]["all"].tokens_per_cell / worlds["row_pages"]["all"].tokens_per_cell
    imperfect = {name: [one for one in own if one.item_f1 < 1 or one.budgets_hit] for name, own in played.items()}
    return Ceiling(ratio, config.model.name, worlds, imperfect)


async def _play(task: Task, world: World, agents: AgentsConfig, config: Config) -> Played:
    task, corpus = world_of(task, world)
    offline = config.search.model_copy(update={"engine": "corpus"})
    async with open_retrieval(agents, offline, config.skills, lambda: corpus, config.out) as tools:
        policies = Demonstrator.policies(task, agents, config.model)
        episode = await play(task, 0, policies, Environment(tools), config.seed)
    assert episode.score is not None
    chat, rows = load_chat_format(config.model.name, config.model.thinking), len(task.gold.rows)
    tokens = sum(len(in_tokens_of(chat, agent).ids()) for agent in episode.agents)
    return Played(task.id, rows, rows * len(task.gold.columns), episode.score.item_f1, tokens, episode.budgets_hit)


def _by_size(played: Sequence[Played]) -> dict[str, Band]:
    bands = {name: [own for own in played if least <= own.rows <= most] for name, (least, most) in SIZES.items()}
    return {name: Band.of(own) for name, own in bands.items() if own}
