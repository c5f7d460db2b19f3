"""The formats that `rowcall data import` reads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rowcall.configs.errors import InputError, suggest
from rowcall.rollout.data.importers.airports import import_large_regions
from rowcall.rollout.data.importers.factbook import import_factbook
from rowcall.rollout.data.importers.imported import Imported
from rowcall.rollout.data.importers.multihop import import_hotpotqa, import_musique
from rowcall.rollout.data.importers.own_questions import import_questions
from rowcall.rollout.data.importers.own_tables import import_tables
from rowcall.rollout.data.importers.questions import import_browsecomp_zh, import_gaia, import_xbench
from rowcall.rollout.data.importers.sources import locate
from rowcall.rollout.data.importers.widesearch import import_widesearch
from rowcall.rollout.data.importers.wideseek import WEBPAGES, import_wideseek, wiki_pages
from rowcall.rollout.data.importers.wikitables import import_wikitables

_MADE_INTO_TASKS = {"wikitables": import_wikitables, "factbook": import_factbook}
# Each with the files to fetch from the Hub.
_BENCHMARKS: dict[str, tuple[Callable[[Path], Imported], tuple[str, ...]]] = {
    "widesearch": (import_widesearch, ("*.jsonl", "*.csv")),
    "deepwidesearch": (import_widesearch, ("*.jsonl", "*.csv")),
    "wideseek": (import_wideseek, ("*.jsonl", "*.parquet")),
    "gaia": (import_gaia, ("*/validation/metadata.*",)),
    "browsecomp-zh": (import_browsecomp_zh, ("*.parquet", "*.xlsx")),
    "xbench": (import_xbench, ("*.csv",)),
    "musique": (import_musique, ("*musique_ans*", "*.parquet")),
    "hotpotqa": (import_hotpotqa, ("distractor/*", "*.json")),
}


def import_data(
    format: str, source: str | None, max_rows: int | None = None, documents: Path | None = None, key: Sequence[str] = ()
) -> Imported:
    if format not in (known := ["questions", "table", "airports", *_MADE_INTO_TASKS, *_BENCHMARKS]):
        raise InputError(f"there is no format {format}. {suggest(format, known)}")
    if format == "airports":
        if source or documents or key:
            raise InputError("airports comes with Rowcall, and takes no source, --docs or --key")
        return Imported(*import_large_regions(max_rows))
    if source is None:
        raise InputError(f"{format} needs a source: rowcall data import {format} SRC")
    if max_rows and format in ("questions", *_BENCHMARKS):
        raise InputError(f"--max-rows would change what the tasks of {format} ask for. Leave it out.")
    if format == "questions":
        return import_questions(locate(source, None), documents, list(key))
    if format == "table":
        if documents is None:
            raise InputError("table needs --docs, the folder of documents in which agents are to find its cells")
        if len(key) > 1:
            raise InputError("table takes one --key, whose names it looks up. The questions format takes several.")
        return import_tables(locate(source, None), documents, key[0] if key else None, max_rows)
    if key or (documents and format != "wideseek"):
        raise InputError("--docs and --key are for the table and questions formats, and --docs for wideseek too")
    if format in _MADE_INTO_TASKS:
        return Imported(*_MADE_INTO_TASKS[format](locate(source, None), max_rows))
    importer, hub_files = _BENCHMARKS[format]
    imported = importer(locate(source, hub_files))
    if not imported.tasks:
        reasons = ", ".join(f"{count} {reason}" for reason, count in imported.skipped.items() if count)
        raise InputError(f"{source} has no usable task. {f'Left out: {reasons}.' if reasons else 'It is empty.'}")
    return replace(imported, pages=wiki_pages(locate(str(documents), [WEBPAGES]))) if documents else imported
