"""Text without the differences that carry no meaning."""

import re
import unicodedata

_INVISIBLE = "*\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\ufe0f"
_PLAIN = str.maketrans("‘’‚′“”„‐‑‒–—―−∶〜", "''''\"\"\"-------:~", _INVISIBLE)
_BASE_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "&": " and "})
_INSIDE_A_WORD = re.compile(r"(?<=[a-z])(?=[a-z])|(?<=\d)(?=[.,]?\d)|(?<=\d[.,])(?=\d)")
_ACCENT = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_LINK = re.compile(r"\[([^\[\]]+)\]\(https?://\S*\)")
_FOOTNOTE = re.compile(r"(?<=.)(?:\[\d{1,3}\])+$")
# Marks between digits, signs, and the + and # of "C++" and "C#" tell values apart, so they stay.
_DECORATION = re.compile(
    r"""["'`《》〈〉「」『』【】()™®©]|(?<=[^\W\d])-(?=\w)|(?<=\w)-(?=[^\W\d])| - (?!\d)|^the (?=\S)"""
)
_SEPARATORS = re.compile(r"[\s.,;:!_/·•・、。]+")
_HEDGE = re.compile(r"[^\s(][\s,(]+(?:or|and/or|maybe|perhaps|possibly)\s+\S|.(?:或|还是).")


def fold(text: str) -> str:
    """Without case, full-width forms, typographic quotes and dashes, and Markdown's asterisks."""
    if text.isascii():
        return text.lower().replace("*", "")
    return unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN)


def normalise(text: str) -> str:
    return "".join(fold(text).split())


def name_of(text: str) -> str:
    """A name without its accents, punctuation, title marks, link or leading "The". Never a merely similar name."""
    text = _FOOTNOTE.sub("", _LINK.sub(r"\1", spaced(text.replace("™", ""))))
    if not text.isascii() or "&" in text:
        text = _ACCENT.sub("", unicodedata.normalize("NFD", text)).translate(_BASE_LETTERS)
    return _SEPARATORS.sub(_between_digits, _DECORATION.sub(" ", text)) or normalise(text)


def hedges(answer: str, gold: str) -> bool:
    """Whether an answer offers more alternatives than gold has, as in "A or B"."""
    return len(_HEDGE.findall(fold(answer))) > len(_HEDGE.findall(fold(gold)))


def shows(text: str, value: str) -> bool:
    """Whether a text holds a value whole: "5" is not in "1957" or "5.2", nor "Ada" in "Canada"."""
    wanted, folded = spaced(value), spaced(text)
    start = folded.find(wanted) if wanted else -1
    while start >= 0:
        if not (_INSIDE_A_WORD.match(folded, start) or _INSIDE_A_WORD.match(folded, start + len(wanted))):
            return True
        start = folded.find(wanted, start + 1)
    return False


def spaced(text: str) -> str:
    return " ".join(fold(text).split())


def _between_digits(gap: re.Match[str]) -> str:
    before, after = gap.string[gap.start() - 1 : gap.start()], gap.string[gap.end() : gap.end() + 1]
    point = gap[0] == "." and not before.isalpha()
    return (gap[0].strip() or " ") if after.isdigit() and (before.isdigit() or point) else ""
