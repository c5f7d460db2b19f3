"""`rowcall data`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from rowcall.scripts.commands.options import Json, Overrides, read_config, show

if TYPE_CHECKING:
    from rowcall.rollout.data.tasks import Task
    from rowcall.rollout.search.corpus import Page

app = Typer(no_args_is_help=True, help="Make and check data sets.")
_FORMATS = (
    "questions, table, wikitables, factbook, musique, hotpotqa, widesearch, deepwidesearch, wideseek, gaia, "
    "browsecomp-zh, xbench"
)
Out = Annotated[Path, Option(help="The data set folder to write.")]
Data = Annotated[Path, Argument(metavar="DIR", help="A data set folder.")]


@app.command("import")
def import_data(
    format: Annotated[str, Argument(help=f"One of {_FORMATS}.")],
    source: Annotated[str, Argument(metavar="SRC", help="A folder, a file, or a data set on the Hub.")],
    out: Out,
    docs: Annotated[Path | None, Option(help="The folder of documents to search, or for wideseek its corpus.")] = None,
    key: Annotated[list[str] | None, Option(help="A column that names the rows. By default, the first.")] = None,
    max_rows: Annotated[int | None, Option(min=3, help="The most rows in one task, where tasks are made.")] = None,
    as_json: Json = False,
) -> None:
    """Turn public data, or your own questions, tables and documents, into tasks and a corpus to search."""
    from rowcall.rollout.data.importers.formats import import_data

    imported = import_data(format, source, max_rows, docs, key or ())
    _write(out, imported.tasks, imported.pages, imported.skipped, as_json)


@app.command()
def synth(data: Data, out: Out, as_json: Json = False) -> None:
    """Make wide, deep and deep-wide tasks from a data set's tables, and keep those that its corpus answers."""
    from rowcall.rollout.data.dataset import Dataset
    from rowcall.rollout.search.corpus import Page
    from rowcall.rollout.store.files import CORPUS
    from rowcall.rollout.store.jsonl import read_jsonl
    from rowcall.rollout.synth import synthesise

    tasks, skipped = synthesise(Dataset(data))
    _write(out, tasks, read_jsonl(data / CORPUS, Page), skipped, as_json)


@app.command()
def check(
    data: Data,
    overrides: Overrides = None,
    config: Annotated[
        str | None, Option(help="Also show the tokens that SFT would train on under this config.")
    ] = None,
    against: Annotated[list[Path] | None, Option(help="Another data set whose test tasks must not overlap.")] = None,
    as_json: Json = False,
) -> None:
    """Show the tasks' sizes, their overlap with test sets, and the lengths and masks of SFT's samples."""
    from rowcall.scripts.data_report import print_check
    from rowcall.train.check import check_data

    settings = read_config(config, [*(overrides or ()), f"data={data}", "out=."]) if config else None
    show(check_data(data, against or (), settings), as_json, print_check)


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
