"""A user's own questions, each with a short answer or a gold table, in the user's own splits."""

import hashlib
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rowcall.configs.errors import InputError, suggest
from rowcall.configs.section import Split
from rowcall.rewards.scorer.cells import Rule
from rowcall.rewards.scorer.markdown import table_in
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rollout.data.importers.imported import Imported, checked_task
from rowcall.rollout.data.importers.sources import DATA_FILES, read_records
from rowcall.rollout.data.importers.splits import split_families
from rowcall.rollout.data.importers.widesearch import Unpacked
from rowcall.rollout.data.spreadsheets import copies_of, has_markdown_table, read_gold
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.documents import read_documents

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def _listed(value: object) -> object:
    """A spreadsheet's cell holds several as a JSON list."""
    with suppress(ValueError):
        if isinstance(value, str) and re.match(r'\[\s*"', value):
            return json.loads(value)
    return value if isinstance(value, list) else [value]


_Texts = Annotated[list[str], BeforeValidator(_listed)]


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    question: str = Field(validation_alias=AliasChoices("question", "query"))
    answers: _Texts = Field([], validation_alias=AliasChoices("answer", "answers", "golden_answers"))
    gold: Annotated[str | Table | list[dict[str, str | None]] | None, Unpacked] = None
    key: _Texts = []
    rules: Annotated[dict[str, Rule], Unpacked] = {}
    id: str = ""
    split: str = ""
    family: str = ""
    stratum: str = ""

    @model_validator(mode="before")
    @classmethod
    def _as_people_type_it(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        given = {normalise(str(name)): value for name, value in fields.items() if value not in ("", None)}
        return {name: ("yes" if value else "no") if isinstance(value, bool) else value for name, value in given.items()}


def import_questions(source: Path, documents: Path | None, key: list[str]) -> Imported:
    files = _question_files(source)
    answer_files, skipped = set(files), Counter[str]()
    places: dict[str, str] = {}
    tasks, unplaced = list[Task](), dict[str, str]()
    for path in files:
        for place, record in read_records(path, _Record, ["question", "query"]):
            if isinstance(record.gold, str) and not has_markdown_table(record.gold):
                answer_files.add(path.parent / record.gold)
            tasks.append(task := _task(place, record, path, record.key or key))
            if (first := places.setdefault(task.id, place)) != place:
                raise InputError(f"{place} repeats the {'id' if record.id else 'question'} of {first}")
            if not (record.split or _split_of(path)):
                unplaced[task.id] = task.family or task.id
    if not tasks:
        raise InputError(f"{source} holds no questions")
    if 0 < len(unplaced) < len(tasks):
        raise InputError(f"{places[next(iter(unplaced))]} has no split, though other questions have one")
    splits = split_families(unplaced)
    tasks = [replace(task, split=splits[unplaced[task.id]]) if unplaced else task for task in tasks]
    pages = list(read_documents(documents, skipped, copies_of(answer_files))) if documents else []
    return Imported(tasks, pages, dict(skipped))


def _question_files(source: Path) -> list[Path]:
    """In a folder, gold tables may lie beside the questions, so those go by their names."""
    if source.is_file():
        return [source]
    listed = [path for path in sorted(source.iterdir()) if path.suffix.lower() in DATA_FILES and path.name[0].isalnum()]
    if not (files := [path for path in listed if _split_of(path) or "questions" in path.stem.lower()]):
        raise InputError(f"{source} has no file named like train, dev, test or questions. Name the file itself.")
    return files


def _split_of(path: Path) -> Split | None:
    return next((_SPLITS[word] for word in re.findall("[a-z]+", path.stem.lower()) if word in _SPLITS), None)


def _task(place: str, record: _Record, path: Path, key: list[str]) -> Task:
    if record.split and normalise(record.split) not in _SPLITS:
        raise InputError(f"{place}: there is no split {record.split}. Use train, validation or test.")
    fields = {
        "id": record.id or hashlib.sha256(record.question.encode()).hexdigest()[:16],
        "split": _SPLITS.get(normalise(record.split)) or _split_of(path) or "test",
        "family": record.family,
        "stratum": record.stratum,
    }
    if bool(record.answers) == bool(record.gold):
        raise InputError(f"{place}: a question needs either an answer or a gold table")
    if record.answers and not has_markdown_table(record.answers[0]):
        return checked_task(place, question=record.question, answers=tuple(record.answers), **fields)
    gold = _gold(place, record.gold or record.answers[0], path.parent, key)
    own = {normalise(name): name for name in gold.columns}
    if missing := [name for name in key if normalise(name) not in own]:
        raise InputError(f"{place}: the gold table has no column {missing[0]}. {suggest(missing[0], gold.columns)}")
    # A table with other columns scores 0, so the question has to name them.
    named = all(shows(record.question, column) for column in gold.columns)
    question = record.question + ("" if named else f"\n\nGive a table with the columns {' | '.join(gold.columns)}.")
    columns = tuple(own[normalise(name)] for name in key) or gold.columns[:1]
    return checked_task(place, question=question, gold=gold, key=columns, rules=record.rules, **fields)


def _gold(place: str, gold: str | Table | list[dict[str, str | None]], folder: Path, key: list[str]) -> Table:
    if isinstance(gold, list):
        columns = tuple(dict.fromkeys(name for row in gold for name in row))
        gold = Table(columns, tuple(tuple(map(row.get, columns)) for row in gold))
    elif isinstance(gold, str) and has_markdown_table(gold):
        gold = table_in(gold)
    elif isinstance(gold, str):
        if "\n" in gold or not (folder / gold).is_file():
            raise InputError(f"{place}: gold is neither a Markdown table nor a file in {folder}")
        gold = read_gold(folder / gold, key)[0]
    return Table(gold.columns, tuple(tuple(cell or "" for cell in row) for row in gold.rows))
