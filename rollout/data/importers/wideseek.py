"""WideSeek-R1's data: table tasks, short-answer tasks, or a mix. And Wiki-2018, the corpus that it is played on."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.markdown import table_in
from rowcall.rollout.data.importers.imported import Imported, checked_task
from rowcall.rollout.data.importers.sources import data_files, read_records
from rowcall.rollout.data.importers.splits import split_by_file
from rowcall.rollout.data.importers.widesearch import Evaluation, Unpacked, gold_under
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store.jsonl import read_jsonl

WEBPAGES, PASSAGES = "wiki_webpages.jsonl", "wiki_corpus.jsonl"


class _WikiPage(BaseModel):
    url: str = Field(pattern=r"\S")
    contents: str


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: str = Field(validation_alias=AliasChoices("question", "query"))
    answer: str | list[str]
    unique_columns: Annotated[list[str] | None, Unpacked] = None
    is_markdown: bool | None = None
    instance_id: str | None = None
    evaluation: Annotated[Evaluation | None, Unpacked] = None


def import_wideseek(source: Path) -> Imported:
    """The hybrid file repeats tasks of the other two, so a question is taken once."""
    tasks: dict[str, tuple[Path, Task]] = {}
    unsound: list[InputError] = []
    for path in data_files(source, "*.jsonl", "*.parquet"):
        for place, record in read_records(path, _Record):
            try:
                tasks.setdefault(record.question, (path, _task(place, record)))
            except InputError as error:
                unsound.append(error)  # the tables were written by a model, and a few are broken
    if unsound and not tasks:
        raise unsound[0]
    files = {task.id: path for path, task in tasks.values()}
    splits = split_by_file(files, {id: id for id in files}, needs_test=False)  # its authors test on WideSearch
    # An `evaluation` marks a converted WideSearch task, whatever its file is called.
    placed = [
        task if task.rules or task.id.startswith("ws_") else replace(task, split=splits[task.id])
        for _, task in tasks.values()
    ]
    return Imported(placed, skipped={f"with unusable gold, first at {error}": len(unsound) for error in unsound[:1]})


def wiki_pages(source: Path) -> Iterator[Page]:
    """One at a time. The whole pages hold all that the passages do, and a search shows their best sentences."""
    [path, *_] = data_files(source, WEBPAGES, PASSAGES)
    return (Page(_title(page.url), page.contents, page.url) for page in read_jsonl(path, _WikiPage))


def _title(url: str) -> str:
    parts = urlsplit(url)
    [title, *_] = parse_qs(parts.query).get("title") or [unquote(parts.path.split("/", 2)[-1])]
    return title.replace("_", " ")


def _task(place: str, record: _Record) -> Task:
    named = (record.instance_id or "").startswith("ws_")  # other ids start again in each file
    id = record.instance_id if named else hashlib.sha256(record.question.encode()).hexdigest()[:16]
    answers = (record.answer,) if isinstance(record.answer, str) else tuple(record.answer)
    key = record.unique_columns or (record.evaluation.unique_columns if record.evaluation else [])
    if not (bool(key) if record.is_markdown is None else record.is_markdown):
        return checked_task(place, id=id, question=record.question, answers=answers, stratum="depth")
    table = table_in("\n".join(answers))
    evaluation = record.evaluation or Evaluation(required=list(table.columns))
    fields = gold_under(evaluation.model_copy(update={"unique_columns": key}), table, place)
    return checked_task(place, id=id, question=record.question, stratum="width", **fields)
