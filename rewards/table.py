"""Tables as the scorer sees them."""

import re
import unicodedata
from dataclasses import dataclass

Row = tuple[str | None, ...]
"""One value for each column. None is a pending cell, which matches nothing."""

_INSIDE_A_WORD = re.compile(r"(?<=[a-z])(?=[a-z])|(?<=\d)(?=[.,]?\d)|(?<=\d[.,])(?=\d)")


@dataclass(frozen=True, slots=True)
class Table:
    columns: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()


def normalise(text: str) -> str:
    """Text without the differences that carry no meaning: case, width, spaces and Markdown's asterisks."""
    return "".join(_fold(text).split())


def shows(text: str, value: str) -> bool:
    """Whether a text holds a value whole: "5" is not in "1957" or "5.2", nor "Ada" in "Canada"."""
    wanted, folded = _spaced(value), _spaced(text)
    start = folded.find(wanted) if wanted else -1
    while start >= 0:
        if not (_INSIDE_A_WORD.match(folded, start) or _INSIDE_A_WORD.match(folded, start + len(wanted))):
            return True
        start = folded.find(wanted, start + 1)
    return False


def _spaced(text: str) -> str:
    return " ".join(_fold(text).split())


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("*", "")
