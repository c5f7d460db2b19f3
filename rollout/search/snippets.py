"""The part of a page, or of a long list, that an agent is shown."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from rowcall.rollout.search.corpus import Page, terms
from rowcall.rollout.search.layout import Block, blocks, has_rows

CUT = " …"
_LEAST_FRAGMENT, _FEW_ROWS = 12, 10
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+|(?<=[ก-๎]) +(?=[ก-๎])")  # in Thai, a space


class _Piece(NamedTuple):
    text: str
    is_row: bool = False
    header: int | None = None
    """Which piece heads this row's table."""


def snippet(page: Page, query: str, chars: int) -> str:
    """The sentences and rows that best match the query, in the page's order. Without a match, its opening."""
    if len(page.text) <= chars:
        return "\n".join(line for line in page.text.splitlines() if line.strip())
    between = "\n" if has_rows(page.text) else " "
    return between.join(best_lines(page, query, chars)).removesuffix(CUT) + CUT


def best_lines(page: Page, query: str, chars: int, matches_only: bool = False) -> list[str]:
    """A row comes whole, and under its header. With `matches_only`, a word that many rows have picks out none."""
    pieces, wanted = _pieces(page.text), wanted_terms(page, query)
    places = [_places(page.text).get(term, []) for term in wanted]
    if matches_only:
        places = [[at for at in own if len(own) <= _FEW_ROWS or not pieces[at].is_row] for own in places]
    matches = Counter(chain.from_iterable(places))
    others = () if matches_only else (at for at in range(len(pieces)) if at not in matches)
    chosen, room = dict[int, str](), chars
    for at in chain(sorted(matches, key=lambda at: (-matches[at], at)), others):
        if at in chosen:
            continue
        text, is_row, header = pieces[at]
        above = pieces[header].text if header is not None and header not in chosen else ""
        needed = len(above) + len(text) if is_row else min(_LEAST_FRAGMENT, len(text))
        if room <= 0 or (chosen and room < needed):
            break
        if header is not None and above and needed < room:
            chosen[header] = above
            room -= len(above) + 1
        chosen[at] = clip(text, room)
        room -= len(text) + 1
    return [chosen[at] for at in sorted(chosen)]


def wanted_terms(page: Page, query: str) -> set[str]:
    """Words of the title chose the page, and say nothing about where on it to look."""
    return set(terms(query)) - set(terms(page.title))


@lru_cache(maxsize=128)
def _pieces(text: str) -> list[_Piece]:
    pieces: list[_Piece] = []
    for block in blocks(text) if has_rows(text) else [Block((text,))]:
        header = len(pieces) if block.header else None
        pieces += [_Piece(block.header, is_row=True)] * bool(block.header)
        lines = block.lines if block.has_rows else _SENTENCE_END.split("\n".join(block.lines))
        pieces += [_Piece(line, block.has_rows, header) for line in lines if line.strip()]
    return pieces


@lru_cache(maxsize=128)
def _places(text: str) -> dict[str, list[int]]:
    """The pieces that hold each term. A long list is a hit for every one of its rows, so it is analysed once."""
    places = defaultdict(list)
    for at, piece in enumerate(_pieces(text)):
        for term in set(terms(piece.text)):
            places[term].append(at)
    return places


def clip(text: str, chars: int) -> str:
    """At most `chars` characters, not ending inside a word or number, and then a mark if anything was cut."""
    if len(text) <= chars:
        return text
    head = text[: chars + 1]
    return (head.rpartition(" ")[0] if " " in head[-30:] else head[:-1]) + CUT


def page_of(lines: Sequence[str], start: int, chars: int, unit: str) -> str:
    """The lines from number `start` on, for as long as there is room."""
    shown = []
    for number, line in enumerate(lines[start - 1 :], start=start):
        if chars <= 0:
            shown.append(f"(continues at {unit} {number} of {len(lines)})")
            break
        shown.append(line)
        chars -= len(line)
    return "\n".join(shown)
