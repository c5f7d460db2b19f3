"""`rowcall data`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from rowcall.scripts.commands.options import Json, show

app = Typer(no_args_is_help=True, help="Make data sets.")
_FORMATS = "wikitables, factbook, musique, hotpotqa, widesearch, deepwidesearch, wideseek, gaia, browsecomp-zh, xbench"


@app.command("import")
def import_data(
    format: Annotated[str, Argument(help=f"One of {_FORMATS}.")],
    source: Annotated[str, Argument(metavar="SRC", help="A folder, a file, or a data set on the Hub.")],
    out: Annotated[Path, Option(help="The data set folder to write.")],
    max_rows: Annotated[int | None, Option(min=3, help="The most rows in one wikitables or factbook task.")] = None,
    as_json: Json = False,
) -> None:
    """Turn public data into tasks, and a corpus to search if it has one."""
    from rowcall.rollout.dataset import Dataset
    from rowcall.rollout.importers.formats import import_data

    imported = import_data(format, source, max_rows)
    Dataset.write(out, imported.tasks, imported.pages)
    splits, pages = Counter(task.split for task in imported.tasks), len(imported.pages)
    skipped = {reason: count for reason, count in imported.skipped.items() if count}
    counts = ", ".join(f"{count:,} {name}" for name, count in splits.most_common())
    lines = [f"{out}: {pages:,} pages; {counts} tasks", *(f"Left out {n:,} {why}" for why, n in skipped.items())]
    result = {"tasks": splits, "pages": pages, "skipped": skipped, "out": out.resolve()}
    show(result, as_json, lambda _: print(*lines, sep="\n"))
