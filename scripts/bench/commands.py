"""`rowcall bench commands`: each command as a user runs it, on a small input and on one ten times larger."""

import csv
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np

from rowcall.configs.errors import StoppedError
from rowcall.configs.load import dump_config, load_config
from rowcall.rollout.data.dataset import Dataset, index_corpus
from rowcall.rollout.search.corpus import Corpus, Page
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.files import CORPUS
from rowcall.rollout.store.jsonl import write_jsonl
from rowcall.scripts.bench.by_heart import by_heart
from rowcall.scripts.bench.experiment import RECIPE
from rowcall.scripts.bench.spread import Spread
from rowcall.scripts.bench.towns import facts_text, make_towns, town_listings
from rowcall.scripts.terminal import print_rows

PASSAGES, WORDS, VOCABULARY = 1_000_000, 60, 200_000
_ROWCALL = (sys.executable, "-m", "rowcall")
_API = """
import asyncio, sys
from rowcall.rollout.exported import open_export
async def main(export, data, question, *towns):
    async with open_export(export, data) as agents:
        await asyncio.gather(*(agents.fill_row(question, {"Town": town}, ["Colour"]) for town in towns))
asyncio.run(main(*sys.argv[1:]))
"""
_INDEX = (
    "import sys, pathlib; from rowcall.rollout.data.dataset import index_corpus; "
    "index_corpus(pathlib.Path(sys.argv[1]))"
)


@dataclass(frozen=True, slots=True)
class Timing:
    command: str
    small: Spread
    large: Spread


@dataclass(frozen=True, slots=True)
class Indexing:
    seconds: float
    peak_gb: float
    median_search_ms: float
    first_searches_ms: float
    """The median of the first fifth, while the index is still being mapped in."""


@dataclass(frozen=True, slots=True)
class Timings:
    commands: list[Timing]
    million_passages: Indexing

    def print(self) -> None:
        print_rows(
            "Seconds", ("Command", "Small", "Ten times larger"), [(t.command, t.small, t.large) for t in self.commands]
        )
        own = self.million_passages
        print(
            f"A million passages: {own.seconds:.0f} s and {own.peak_gb:.2f} GB to index, "
            f"{own.median_search_ms:.1f} ms to search ({own.first_searches_ms:.1f} at first)."
        )


def bench_commands(out: Path, repeats: int) -> Timings:
    towns = by_heart(out / "towns", RECIPE, partial(make_towns, 400))
    settings = [f"data={towns.data}", f"model.name={towns.model.name}"]
    runs = {
        scale: [
            {name: _run(argv)[0] for name, argv in _commands(out / f"x{scale}-{n}", settings, scale)}
            for n in range(repeats)
        ]
        for scale in (1, 10)
    }
    timings = [Timing(name, *(Spread.of(run[name] for run in runs[scale]) for scale in runs)) for name in runs[1][0]]
    return Timings(timings, measure_indexing(out / "million"))


def measure_indexing(folder: Path) -> Indexing:
    """Words are as frequent as Zipf's law says, and each of 1,000 queries is five words of one passage."""
    rng, words = np.random.default_rng(0), np.array([f"w{number:x}" for number in range(VOCABULARY)], dtype=object)
    cumulative = np.cumsum(1 / np.arange(1, VOCABULARY + 1))
    queries: list[str] = []

    def pages() -> Iterator[Page]:
        for start in range(0, PASSAGES, 5000):
            rows = words[cumulative.searchsorted(rng.random((5000, WORDS)) * cumulative[-1])].tolist()
            queries.extend(" ".join(row[:5]) for row in rows[:5])
            yield from (Page(" ".join(row[:3]), " ".join(row), str(number)) for number, row in enumerate(rows, start))

    write_jsonl(folder / CORPUS, pages())
    seconds, peak = _run([sys.executable, "-c", _INDEX, folder])
    corpus, times = Corpus(index_corpus(folder)), []
    for query in queries:
        started = time.perf_counter()
        corpus.search(query, 5)
        times.append(time.perf_counter() - started)
    return Indexing(seconds, peak, 1000 * median(times), 1000 * median(times[: len(times) // 5]))


def _commands(folder: Path, settings: Sequence[str], scale: int) -> Iterator[tuple[str, Sequence[object]]]:
    """Each runs before the next is made, so a command can read what an earlier one wrote."""
    run, config, table, docs = folder / "run", folder / "config.yaml", folder / "Towns.csv", folder / "docs"
    _write_towns(table, docs, 100 * scale)
    sizes = [f"{key}.tasks={4 * scale}" for key in ("sft", "rollout", "eval", "gain", "skills")]
    steps = [
        f"grpo.steps={scale}",
        "grpo.groups_per_step=1",
        "grpo.group_size=4",
        "sft.epochs=1",
        "sft.learning_rate=1e-4",
    ]
    own = load_config(RECIPE, [*settings, f"out={run}", *sizes, *steps, "gain.states=2", "gain.repeats=2"])
    config.write_text(dump_config(own), encoding="utf-8")
    tasks = Dataset(own.data).split("train", scale)
    skills = ["agents.skills=true", "skills.rounds=1", "skills.embedder=null", "eval.tasks=4", "model.context=2048"]
    commands: dict[str, Sequence[object]] = {
        "--help": (),
        "plan": ("pipeline" if scale > 1 else "qwen3-4b",),
        "doctor": (config,),
        "launch": ("pipeline" if scale > 1 else "qwen3-4b", "--dry-run"),
        "data import": ("table", table, "--docs", docs, "--out", folder / "imported"),
        "data synth": (folder / "imported", "--out", folder / "made"),
        "data check": (folder / "made",),
        "score": (table, table, "--key", "Town"),
        "rollout": (config,),
        "sft": (config,),
        "grpo": (config,),
        "eval": (run, "--data", own.data, "--out", run / "eval"),
        "export": (run, "--out", folder / "export"),
        "run": (tasks[0].question, "--model", folder / "export", "--docs", docs, "--out", folder / "answer.csv"),
        "gain collect": (config,),
        "gain fit": (run / "gain",),
        "gain report": (run / "gain",),
        "skills learn": (config, *skills),
    }
    yield from ((name, (*_ROWCALL, *name.split(), *arguments)) for name, arguments in commands.items())
    towns = [row[0] for task in tasks for row in task.gold.rows]
    yield "open_export", (sys.executable, "-c", _API, folder / "export", own.data, tasks[0].question, *towns)
    episodes = run / "rollout" / run_folder.EPISODES
    episodes.write_bytes(b"".join(islice(cycle(episodes.read_bytes().splitlines(keepends=True)), 1000 * scale)))
    yield "view --save", (*_ROWCALL, "view", run, "--save", folder / "report.html")


def _write_towns(table: Path, docs: Path, count: int) -> None:
    [listing] = town_listings(1, [count])
    docs.mkdir(parents=True)
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([listing.tables[0].columns, *listing.tables[0].rows])
    for town, *facts in listing.tables[0].rows:
        (docs / f"{town}.txt").write_text(facts_text(facts), encoding="utf-8")


def _run(argv: Sequence[object]) -> tuple[float, float]:
    """Its seconds, and its peak GB."""
    started, command = time.perf_counter(), list(map(str, argv))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise StoppedError(f"{' '.join(command[2:5])} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9
