"""WideSearch and DeepWideSearch: test sets for the live web, with a gold CSV and a comparison rule for each column."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.cells import Rule
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rollout.data.importers.imported import Imported, checked_task
from rowcall.rollout.data.importers.sources import data_files, read_records
from rowcall.rollout.data.spreadsheets import read_gold
from rowcall.rollout.data.tasks import Task


def _unpacked(value: Any) -> Any:
    """These sets keep some objects as JSON in a string, at times inside a code fence."""
    fenced = (
        re.fullmatch(r"\s*(?:```(?:json)?)?\s*([{\[].*[}\]])\s*(?:```)?\s*", value, re.S)
        if isinstance(value, str)
        else None
    )
    return json.loads(fenced[1]) if fenced else value


def _entities(value: Any) -> Any:
    unpacked = _unpacked(value)
    names = unpacked.get("entity") if isinstance(unpacked, dict) else unpacked
    return [names] if isinstance(names, str) else names or []


Unpacked = BeforeValidator(_unpacked)


class Evaluation(BaseModel):
    required: list[str]
    unique_columns: list[str] = []
    eval_pipeline: dict[str, Rule] = {}


class Spec(BaseModel):
    instance_id: str
    question: str = Field(validation_alias=AliasChoices("query", "question"))
    evaluation: Annotated[Evaluation, Unpacked]
    language: str = ""
    entity: Annotated[list[str], BeforeValidator(_entities)] = []


def read_specs(source: Path) -> Iterator[tuple[str, Spec]]:
    for path in data_files(source, "widesearch.jsonl", "overall_*.jsonl", "*.jsonl", "*.parquet"):
        yield from read_records(path, Spec)


def import_widesearch(source: Path) -> Imported:
    """A task's gold is the CSV named for it, anywhere under the folder that holds the tasks."""
    folder = source if source.is_dir() else source.parent
    tables = {_file_name(path.stem): path for path in sorted(folder.rglob("*.csv"))}
    specs = list(read_specs(source))
    tasks = [_task(place, spec, path) for place, spec in specs if (path := tables.get(_file_name(spec.instance_id)))]
    if specs and not tasks:
        raise InputError(
            f"{source} has {len(specs)} tasks, but {folder} has none of their gold tables, "
            f"such as {specs[0][1].instance_id}.csv. They come with the data set on the Hub."
        )
    return Imported(tasks, skipped={"without a gold table": len(specs) - len(tasks)})


def gold_under(evaluation: Evaluation, table: Table, place: str) -> dict[str, Any]:
    """A task's gold, key and rules: the table cut down to the required columns, under its own names for them."""
    own = {normalise(name): name for name in table.columns}
    if missing := [name for name in (*evaluation.required, *evaluation.unique_columns) if normalise(name) not in own]:
        raise InputError(f"{place}: the gold table has no column {missing[0]}")
    columns = tuple(own[normalise(name)] for name in evaluation.required)
    order = [table.columns.index(name) for name in columns]
    rules = {own.get(normalise(name)): rule for name, rule in evaluation.eval_pipeline.items()}
    return {
        "gold": Table(columns, tuple(tuple(row[at] or "" for at in order) for row in table.rows)),
        "key": tuple(own[normalise(name)] for name in evaluation.unique_columns),
        "rules": {name: rules[name] for name in columns if name in rules},
    }


def _task(place: str, spec: Spec, gold: Path) -> Task:
    table, _ = read_gold(gold, spec.evaluation.unique_columns)
    fields = gold_under(spec.evaluation, table, str(gold))
    entities = tuple(spec.entity)
    return checked_task(
        place, id=spec.instance_id, question=spec.question, entities=entities, stratum=spec.language, **fields
    )


def _file_name(name: str) -> str:
    """File systems differ in how they store accents."""
    return unicodedata.normalize("NFC", name)
