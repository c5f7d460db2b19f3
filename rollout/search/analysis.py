"""From text to the terms that are searched."""

import re
import unicodedata
from itertools import pairwise

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

# Chinese has no spaces, so each Han character is a term.
ANALYZER = (
    TextAnalyzerBuilder(Tokenizer.regex(r"\p{Han}|[[\p{L}\p{M}\p{N}]--\p{Han}]+"))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.stemmer("english"))
    .build()
)
_HANGUL = r"\u1100-\u11ff\uac00-\ud7a3"
_HIRAGANA, _KATAKANA = (
    r"\u3041-\u309a\u309d-\u309f",
    r"\u30a1-\u30fa\u30fc-\u30ff\u3099\u309a\u31f0-\u31ff\uff66-\uff9f",
)
_THAI, _LAO, _BURMESE, _KHMER = r"\u0e01-\u0e3a\u0e40-\u0e4e", r"\u0e81-\u0ece", r"\u1000-\u103f", r"\u1780-\u17d3"
_UNSPACED = re.compile(f"(?P<korean>[{_HANGUL}]+)|[{_HIRAGANA}]+|[{_KATAKANA}]+|[{_THAI}{_LAO}{_BURMESE}{_KHMER}]+")


def segmented(text: str) -> str:
    """Scripts that join particles to words, or words to each other, as overlapping pairs of characters."""
    return text if text.isascii() else _UNSPACED.sub(_bigrams, text)


def _bigrams(run: re.Match[str]) -> str:
    letters = unicodedata.normalize("NFKC", run[0])
    alone = [letters[0]] if run["korean"] or len(letters) == 1 else []  # a Korean noun may be one syllable
    return " ".join(["", *alone, *map("".join, pairwise(letters)), ""])
