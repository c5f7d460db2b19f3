"""Text without the differences that carry no meaning."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

MAX_READ_CHARS = 2000
"""Longer text is not read as a number, a date or a name, and is only compared with other text."""
_INVISIBLE = "*\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\ufe0f"
_PLAIN = str.maketrans("‘’‚′“”„‐‑‒–—―−∶〜", "''''\"\"\"-------:~", _INVISIBLE)
_NOT_PLAIN = re.compile(f"[{re.escape(''.join(map(chr, _PLAIN)))}]")
_MAY_BE_ACCENTED = re.compile("[&\u00c0-\u036f\u1e00-\u1eff]")
_BASE_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "&": " and "})
_INSIDE_A_WORD = re.compile(r"(?<=[a-z])(?=[a-z])|(?<=\d)(?=[.,]?\d)|(?<=\d[.,])(?=\d)")
_ACCENT = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_LINK = re.compile(r"\[([^\[\]]+)\]\(https?://\S*\)")
_FOOTNOTE = re.compile(r"(?<=.)(?:\[\d{1,3}\])+$")
# Marks between digits, signs, and the + and # of "C++" and "C#" tell values apart, so they stay.
_DECORATION = re.compile(
    r"""["'`《》〈〉「」『』【】()®©]|-(?:(?<=[^\W\d]-)(?=\w)|(?<=\w-)(?=[^\W\d])|(?<= -) (?!\d))"""
)
_GAPS = " .,;:!_/·•・、。"
_KEPT = re.compile(rf"[^{_GAPS}]+|(?<=\d)[{_GAPS}]+(?=\d)|(?<![^\W\d])\.(?=\d)")
_HEDGE = re.compile(r"(?<=.)(?:[\s,(](?:or|and/or|maybe|perhaps|possibly)\s++\S|(?:或|还是).)")


def fold(text: str) -> str:
    """Without case, full-width forms, typographic quotes and dashes, and Markdown's asterisks."""
    if text.isascii():
        return text.lower().replace("*", "")
    folded = unicodedata.normalize("NFKC", text).casefold()
    return folded.translate(_PLAIN) if _NOT_PLAIN.search(folded) else folded


def normalise(text: str) -> str:
    return "".join(fold(text).split())


def name_of(text: str) -> str:
    """A name without its accents, punctuation, title marks, link or leading "The". Never a merely similar name."""
    if len(text) > MAX_READ_CHARS:
        return normalise(text)
    name = spaced(text.replace("™", ""))
    if "[" in name:
        name = _FOOTNOTE.sub("", _LINK.sub(r"\1", name))
    if _MAY_BE_ACCENTED.search(name):
        name = _ACCENT.sub("", unicodedata.normalize("NFD", name)).translate(_BASE_LETTERS)
        name = unicodedata.normalize("NFC", name)
    if not name.isalnum():
        name = "".join(_KEPT.findall(_DECORATION.sub(" ", name).strip().removeprefix("the ")))
    return name or normalise(text)


def has_han(text: str) -> bool:
    return bool(re.search("[\u4e00-\u9fff]", text))


def hedges(answer: str, gold: str) -> bool:
    """Whether an answer offers more alternatives than gold has, as in "A or B"."""
    offered = len(_HEDGE.findall(fold(answer)))
    return bool(offered) and offered > len(_HEDGE.findall(fold(gold)))


def shows(text: str, value: str) -> bool:
    """Whether a text holds a value whole: "5" is not in "1957" or "5.2", nor "Ada" in "Canada"."""
    return next(places_of(spaced(value), spaced(text)), None) is not None


def places_of(value: str, text: str) -> Iterator[int]:
    """Where a text holds a value whole. Both are `spaced` already."""
    start = text.find(value) if value else -1
    while start >= 0:
        if not (_INSIDE_A_WORD.match(text, start) or _INSIDE_A_WORD.match(text, start + len(value))):
            yield start
        start = text.find(value, start + 1)


@lru_cache(maxsize=2**10)
def spaced(text: str) -> str:
    return " ".join(fold(text).split())
