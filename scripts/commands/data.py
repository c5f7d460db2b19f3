"""`rowcall data`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from rowcall.configs.errors import InputError
from rowcall.scripts.commands.options import Json, Overrides, read_config, show

if TYPE_CHECKING:
    from rowcall.configs.schema import Config
    from rowcall.rollout.data.tasks import Task
    from rowcall.rollout.search.corpus import Page

app = Typer(no_args_is_help=True, help="Make and check data sets.")
_FORMATS = (
    "questions, table, wikitables, factbook, airports, musique, hotpotqa, widesearch, deepwidesearch, wideseek, gaia, "
    "browsecomp-zh, xbench"
)
_KINDS = "wide, deep, deep-wide, long, paged, table, composite, filter, hidden, missing, format, distractor"
Out = Annotated[Path, Option(help="The data set folder to write.")]
Data = Annotated[Path, Argument(metavar="DIR", help="A data set folder.")]


@app.command("import")
def import_data(
    format: Annotated[str, Argument(help=f"One of {_FORMATS}.")],
    out: Out,
    docs: Annotated[Path | None, Option(help="The folder of documents to search, or for wideseek its corpus.")] = None,
    source: Annotated[
        str | None, Argument(metavar="[SRC]", help="A folder, a file, or a data set on the Hub. Airports needs none.")
    ] = None,
    key: Annotated[list[str] | None, Option(help="A column that names the rows. By default, the first.")] = None,
    max_rows: Annotated[int | None, Option(min=3, help="The most rows in one task, where tasks are made.")] = None,
    as_json: Json = False,
) -> None:
    """Turn public data, or your own questions, tables and documents, into tasks and a corpus to search."""
    from rowcall.rollout.data.importers.formats import import_data

    imported = import_data(format, source, max_rows, docs, key or ())
    _write(out, imported.tasks, imported.pages, imported.skipped, as_json)


@app.command()
def synth(
    data: Data,
    out: Out,
    overrides: Overrides = None,
    kinds: Annotated[
        str | None, Option(help=f"Some of {_KINDS}, with commas. `large` is the last nine. By default, all.")
    ] = None,
    min_rows: Annotated[int | None, Option(min=3, help="The fewest rows of a large task. By default, 20.")] = None,
    max_rows: Annotated[int | None, Option(min=3, help="The most. By default, 200.")] = None,
    max_columns: Annotated[int | None, Option(min=2, help="Its most columns, with the key. By default, 8.")] = None,
    tasks: Annotated[
        int | None, Option(min=1, help="How many large tasks to try. By default, each kind once for each table.")
    ] = None,
    chinese: Annotated[float | None, Option(min=0, max=1, help="The share asked in Chinese. By default, 0.3.")] = None,
    small: Annotated[
        bool, Option("--small", help="For a CPU: 300 long tasks of 20 to 24 rows and 2 or 3 columns, in one wording.")
    ] = False,
    reword: Annotated[
        str | None, Option(metavar="CONFIG", help="Let this config's teacher reword the large tasks' questions.")
    ] = None,
    seed: Annotated[int, Option(help="Another draws other tasks.")] = 0,
    as_json: Json = False,
) -> None:
    """Make larger and harder tasks from a data set's tables, and keep those that its corpus answers."""
    from rowcall.rollout.data.dataset import Dataset, require_unused
    from rowcall.rollout.synth import synthesise
    from rowcall.rollout.synth.options import SMALL, Options, kinds_named

    chosen = None if kinds is None else kinds_named(kinds)
    sizes = {"min_rows": min_rows, "max_rows": max_rows, "max_columns": max_columns, "tasks": tasks}
    given: dict[str, Any] = {"kinds": chosen, "chinese": chinese, "seed": seed, **sizes}
    options = replace(SMALL if small else Options(), **{name: own for name, own in given.items() if own is not None})
    settings = _settings(reword, overrides, data, "--reword")
    teacher = settings.teacher if settings else None
    if reword and not (teacher and teacher.url):
        raise InputError("--reword needs a teacher that is being served. Set teacher.name and teacher.url.")
    require_unused(out)
    made = synthesise(dataset := Dataset(data), options, teacher)
    _write(out, made.tasks, chain(dataset.pages(), made.pages), made.skipped, as_json)


@app.command()
def check(
    data: Data,
    overrides: Overrides = None,
    config: Annotated[
        str | None, Option(help="Use this config's agents, and show the tokens that SFT would train on.")
    ] = None,
    against: Annotated[
        list[Path] | None, Option(help="A benchmark's data set, to compare with and not to overlap.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the tasks' sizes and kinds, any that cannot be finished, their overlap with test sets, and SFT's samples."""
    from rowcall.scripts.data_report import print_check
    from rowcall.train.check import check_data

    show(check_data(data, against or (), _settings(config, overrides, data, "--config")), as_json, print_check)


def _settings(config: str | None, overrides: list[str] | None, data: Path, option: str) -> "Config | None":
    if overrides and not config:
        raise InputError(f"{overrides[0]} would change a config, and none is given. Pass {option} CONFIG.")
    return read_config(config, [*(overrides or ()), f"data={data}", "out=."]) if config else None


def _write(
    out: Path, tasks: Sequence["Task"], pages: Iterable["Page"], left_out: Mapping[str, int], as_json: bool
) -> None:
    from rowcall.rollout.data.dataset import Dataset

    count = Dataset.write(out, tasks, pages).passages()
    splits, kinds = Counter(task.split for task in tasks), Counter(task.stratum for task in tasks if task.stratum)
    skipped = {reason: number for reason, number in left_out.items() if number}
    lines = [f"{out}: {count:,} pages; {_counts(splits)} tasks" + (f" ({_counts(kinds)})" if len(kinds) > 1 else "")]
    lines += [f"Left out {number:,} {reason}" for reason, number in skipped.items()]
    result = {"tasks": splits, "kinds": kinds, "pages": count, "skipped": skipped, "out": out.resolve()}
    show(result, as_json, lambda _: print(*lines, sep="\n"))


def _counts(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in Counter(counts).most_common())
