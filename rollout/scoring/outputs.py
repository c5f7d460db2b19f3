"""Tables to score, which may be files that `rowcall run` wrote, with a source for each cell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rollout.data.spreadsheets import read_gold, read_table
from rowcall.rollout.store.jsonl import read_json

_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+\-@＝＋－＠])")


@dataclass(frozen=True, slots=True)
class _Cell:
    value: str | None


@dataclass(frozen=True, slots=True)
class _Output:
    columns: tuple[str, ...]
    rows: list[dict[str, _Cell]]


def read_reference(path: Path, key: Sequence[str]) -> tuple[Table, tuple[str, ...]]:
    """Gold is often an output that someone has corrected. A source for only some of its columns is its own data."""
    gold, own_key = read_gold(path, key)
    values = _without_sources(gold, keep=own_key)
    return values if 2 * len(values.columns) == len(gold.columns) else gold, own_key


def read_answer(path: Path, gold: Table) -> Table:
    if path.suffix.lower() != ".json":
        return _without_sources(read_table(path, gold.columns), keep=gold.columns)
    output = read_json(path, _Output)
    rows = (tuple(row.get(name, _Cell(None)).value or "" for name in output.columns) for row in output.rows)
    return Table(output.columns, tuple(rows))


def _without_sources(table: Table, keep: Sequence[str]) -> Table:
    sources = {normalise(f"{name} (source)") for name in table.columns} - set(map(normalise, keep))
    if len(columns := [name for name in table.columns if normalise(name) not in sources]) == len(table.columns):
        return table
    header, *rows = (
        tuple(_FORMULA_GUARD.sub("", cell or "") for cell in row) for row in (columns, *table.only(columns).rows)
    )
    return Table(header, tuple(rows))
