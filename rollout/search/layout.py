"""Finding the tables and long lists in a page's text, whose rows must never be cut or run together."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise

LEAST_ITEMS, MAX_ITEM_CHARS = 25, 200
"""So many short lines on end are a list."""
_ROW = re.compile(r" \|(?: |$)|^\s*\|")
_RULE = re.compile(r"[\s|:]*-[\s|:-]*")


@dataclass(frozen=True, slots=True)
class Block:
    lines: tuple[str, ...]
    has_rows: bool = False
    header: str = ""
    """What comes before a table's rows. A list has none."""


@lru_cache(maxsize=128)
def blocks(text: str) -> tuple[Block, ...]:
    """The text as tables, lists and the prose between them."""
    found: list[Block] = []
    for barred, run in groupby(text.split("\n"), key=lambda line: "|" in line and bool(_ROW.search(line))):
        lines = tuple(run)
        found += _tables(lines) if barred and len(lines) > 1 else _lists(lines)
    return tuple(found)


def has_rows(text: str) -> bool:
    return "\n" in text and any(block.has_rows for block in blocks(text))


def _tables(lines: tuple[str, ...]) -> list[Block]:
    """In Markdown, a rule marks the line above it as a header."""
    rules = {at for at, line in enumerate(lines) if "--" in line and at and _RULE.fullmatch(line)}
    tables = []
    for start, end in pairwise(sorted({0, *(at - 1 for at in rules), len(lines)})):
        body = min(end, start + 1 + (start + 1 in rules))
        head, rows = lines[start:body], lines[body:end]
        tables.append(Block(rows, True, "\n".join(head)) if rows else Block(head))
    return tables


def _lists(lines: tuple[str, ...]) -> list[Block]:
    runs = [(short, tuple(run)) for short, run in groupby(lines, key=lambda line: len(line) <= MAX_ITEM_CHARS)]
    return [Block(run, short and sum(map(bool, run)) >= LEAST_ITEMS) for short, run in runs]
