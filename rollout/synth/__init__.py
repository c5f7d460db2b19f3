"""New tasks from a data set's tables, kept only if its corpus can answer them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count, islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from rowcall.configs.errors import InputError
from rowcall.configs.model import ModelConfig
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.imported import Imported
from rowcall.rollout.data.importers.splits import link_families
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Corpus, Page, build_index
from rowcall.rollout.synth.checking import answerable
from rowcall.rollout.synth.large import Made, Maker
from rowcall.rollout.synth.options import LARGE_KINDS, Options
from rowcall.rollout.synth.pages import Titles
from rowcall.rollout.synth.rewording import reworded
from rowcall.rollout.synth.short import short_tasks
from rowcall.rollout.synth.sources import Source, findable, large_sources

__all__ = ["answerable", "synthesise"]

_ON_TABLE_PAGES = ("table", "missing", "format")
_TABULATED = 3
"""One source in so many has its values on table pages. The others' have to be looked up row by row."""


def synthesise(dataset: Dataset, options: Options | None = None, teacher: ModelConfig | None = None) -> Imported:
    """The tasks, and the pages that the corpus has to gain. Each task stays in the split of the rows that it has."""
    options, skipped = options or Options(), Counter[str]()
    tables = [replace(task, family=dataset.families[task.id]) for task in dataset.tasks.values() if _is_plain(task)]
    if not tables:
        raise InputError(
            f"{dataset.folder} has no table task with a one-column key and `leads.lists` to make tasks from. "
            "Benchmarks have none: they are for testing only."
        )
    short = [own for task in tables for own in short_tasks(task) if own.stratum in options.kinds]
    drawn = {(own.task.leads.lists, own.task.gold): (source, own) for source, own in _large(tables, dataset, options)}
    large = {own.task.id: (source, own) for source, own in drawn.values()}
    pages = [page for _, own in large.values() for page in own.pages]
    made = list({task.question: task for task in (*short, *(own.task for _, own in large.values()))}.values())
    if not made:
        raise InputError(
            f"the tables of {dataset.folder} make no {' or '.join(options.kinds)} task. "
            f"A large one needs {options.min_rows} rows (--min-rows) that share a split and a column."
        )
    tasks = _answered(made, dataset, pages)
    if not tasks:
        raise InputError(f"the corpus of {dataset.folder} answers none of the {len(made)} tasks that were made")
    skipped["tasks that the corpus does not answer in full"] = len(made) - len(tasks)
    if teacher:
        old = [large[task.id][1] for task in tasks if task.id in large]
        new = {task.id: task for task in run_blocking(reworded(old, teacher))}
        skipped["rewordings that failed their check"] = sum(new[own.task.id] is own.task for own in old)
        tasks = [new.get(task.id, task) for task in tasks]
    return Imported(_regrouped(tasks, (source for source, _ in large.values())), pages, dict(skipped))


def _is_plain(task: Task) -> bool:
    listed = len(task.key) == 1 and bool(task.leads.lists) and not task.leads.constraints
    return listed and task.stratum not in LARGE_KINDS and not task.canary


def _large(tables: Sequence[Task], dataset: Dataset, options: Options) -> Iterator[tuple[Source, Made]]:
    """Sources take turns, each at another kind, so that any number of tasks has all sorts."""
    kinds, rng = [kind for kind in LARGE_KINDS if kind in options.kinds], Random(options.seed)
    sources = list(large_sources(tables, options.min_rows, options.max_rows, rng)) if kinds else []
    if not sources:
        return
    rng.shuffle(sources)
    maker, menus = Maker(dataset.corpus, options, Titles(dataset.corpus)), list(_menus(sources, kinds))
    checked = cache(lambda at: findable(sources[at], dataset.corpus, options.max_cell_chars))
    turns = (
        (at, menu[(at + turn) % len(menu)])
        for turn in (count() if options.tasks else range(max(map(len, menus))))
        for at, menu in enumerate(menus)
        if options.tasks or turn < len(menu)
    )
    for at, (kind, tabulated) in islice(turns, options.tasks):
        if made := maker.make(checked(at), kind, tabulated, rng):
            yield sources[at], made


def _menus(sources: Sequence[Source], kinds: Sequence[str]) -> Iterator[list[tuple[str, bool]]]:
    """For each source, the kinds to make of it and whether on table pages. A split's only source has to serve all."""
    on_tables = [(kind, True) for kind in kinds if kind in _ON_TABLE_PAGES]
    on_lists = [(kind, False) for kind in kinds if kind != "table"]
    sizes, seen = Counter(source.split for source in sources), Counter[str]()
    for source in sources:
        seen[source.split] += 1
        if "table" not in kinds and "missing" not in kinds:
            yield on_lists
        elif sizes[source.split] == 1 or not on_lists:
            yield on_tables + on_lists
        else:
            yield on_tables if seen[source.split] % _TABULATED == 2 else on_lists


def _answered(tasks: Sequence[Task], dataset: Dataset, added: Sequence[Page]) -> list[Task]:
    """New pages change what a search finds, so tasks are played on the very corpus that will be written."""
    with TemporaryDirectory() as folder:
        corpus = Corpus(build_index(chain(dataset.pages(), added), Path(folder))) if added else dataset.corpus
        return [task for task, good in zip(tasks, answerable(tasks, corpus), strict=True) if good]


def _regrouped(tasks: Sequence[Task], sources: Iterable[Source]) -> list[Task]:
    """Families whose rows were merged into one table are one family."""
    links: dict[str, set[str]] = {task.family: {task.family} for task in tasks}
    for source in sources:
        links.setdefault(min(source.families), set()).update(source.families)
    families = link_families(links)
    return [replace(task, family=families[task.family]) for task in tasks]
