"""A page in the parts that `visit` returns."""

import textwrap
from collections.abc import Iterable, Sequence
from functools import lru_cache

from rowcall.rollout.search.corpus import Page, terms
from rowcall.rollout.search.layout import MAX_ITEM_CHARS, Block, blocks, has_rows
from rowcall.rollout.search.snippets import CUT, best_lines, snippet, wanted_terms


@lru_cache(maxsize=32)
def parts(text: str, chars: int) -> Sequence[str]:
    """Where there are rows, a part ends between two of them, and the next repeats their header."""
    if len(text) > chars and has_rows(text):
        return _packed(blocks(text), chars)
    return [text[start : start + chars] for start in range(0, len(text) or 1, chars)]


@lru_cache(maxsize=32)
def parts_about(page: Page, goal: str, chars: int) -> Sequence[str]:
    """What best matches the goal, and then every table and list whole, the best match first.

    A goal such as "all the members" says nothing about which rows matter, so it never drops any.
    """
    if len(page.text) <= chars or not has_rows(page.text):
        return [snippet(page, goal, chars)]
    wanted, found = wanted_terms(page, goal), blocks(page.text)
    tables = [(_caption(found[:at]), block) for at, block in enumerate(found) if block.has_rows]
    tables.sort(key=lambda table: _fit(table[0], table[1], wanted), reverse=True)
    whole = [block for caption, table in tables for block in (Block(caption), table)]
    spare = chars - sum(len(line) + 1 for block in whole for line in (block.header, *block.lines))
    if spare >= chars // 2:
        prose = "\n".join(line for block in found if not block.has_rows for line in block.lines)
        opening = snippet(Page(page.title, prose, page.url), goal, spare - 3 * len(CUT)).splitlines()
    else:
        opening = best_lines(page, goal, chars // 2, matches_only=True)
    return _packed([Block(tuple(opening)), *whole], chars)


def _caption(before: Sequence[Block]) -> tuple[str, ...]:
    """The heading above a table, which is often all that tells it from the next."""
    lines = [line for block in before[-2:] if not before[-1].has_rows for line in block.lines if line.strip()]
    return tuple(line for line in lines[-1:] if len(line) <= MAX_ITEM_CHARS and "|" not in line) or ("",)


def _fit(caption: tuple[str, ...], table: Block, wanted: set[str]) -> tuple[int, int]:
    named = wanted.intersection(terms(" ".join((*caption, table.header))))
    return len(named), len(wanted.intersection(terms(" ".join(table.lines))))


def _packed(found: Iterable[Block], chars: int) -> list[str]:
    packed: list[list[str]] = [[]]
    room = chars
    for block in found:
        # A header that would crowd out its rows is shown once.
        repeated = block.header if len(block.header) < chars // 2 else ""
        width = chars - len(repeated) - bool(repeated)
        lines = block.lines if repeated or not block.header else (block.header, *block.lines)
        pieces = (own for line in lines for own in (textwrap.wrap(line, width) if len(line) > width else [line]))
        for number, piece in enumerate(pieces):
            headed = f"{repeated}\n{piece}" if repeated else piece
            if len(added := piece if number else headed) > room:
                packed.append([])
                added, room = headed, chars
            packed[-1].append(added)
            room -= len(added) + 1
    return [text for lines in packed if (text := "\n".join(lines).strip("\n"))]
