"""What an agent has read, indexed so that the lines about a row are found without going through the rest."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter

from rowcall.rewards.scorer.values.dates import Date, dates_in
from rowcall.rewards.write_log import Key, bare, date_of
from rowcall.rollout.search.corpus import terms

Words = frozenset[str]
_NOTE = re.compile(r"(?<=\S)\s*[(（].*")
_ORDINAL = re.compile(r"^\W*\d+[.)]\s")
_SIGN = re.compile(r"[|\]] ([^\w\s|]+)(?= \||$)", re.MULTILINE)
_NOT_WORTH_AN_INDEX = 32
_RECENT_PASSAGES = 16
"""How many are searched for a value that no page about its row shows. More would take time for each cell."""
_DATE = "@"
"""Starts a word that stands for a date in any spelling."""


class WordIndex:
    """Finds the sets of words that hold all of a name's."""

    def __init__(self, sets: Sequence[Words]) -> None:
        self.sets = sets

    def holding(self, name: Words) -> list[int]:
        few = len(self.sets) <= _NOT_WORTH_AN_INDEX
        places = range(len(self.sets)) if few else min((self._having.get(word, []) for word in name), key=len)
        return [at for at in places if name <= self.sets[at]]

    @cached_property
    def _having(self) -> dict[str, list[int]]:
        having = defaultdict(list)
        for at, words in enumerate(self.sets):
            for word in words:
                having[word].append(at)
        return having


class NameIndex:
    """The other way round: finds the names whose words are all among those of a text."""

    def __init__(self, names: Iterable[Words]) -> None:
        self.names, self._by_rarest = frozenset(names), defaultdict[str, list[Words]](list)
        counts = Counter(word for name in self.names for word in name)
        for name in self.names:
            self._by_rarest[min(name, key=lambda word: (counts[word], word))].append(name)

    def within(self, words: Words) -> Iterator[Words]:
        return (name for word in words for name in self._by_rarest.get(word, ()) if name <= words)


class Passage:
    def __init__(self, text: str) -> None:
        self.text, self.lines = text, text.splitlines() or [""]
        self.words = _words(text)

    def line_index(self, name: Words) -> WordIndex:
        return self._dated_lines if is_dated(name) else self._lines

    @cached_property
    def title(self) -> Words:
        """From the first line, which is `[address] title`, or only `[title]`."""
        address, _, title = self.lines[0].partition("] ")
        return name_words((title or address.strip("[]") or " ",))

    @cached_property
    def script(self) -> str:
        return script_of(self.text.partition("\n")[2])

    @cached_property
    def dated_words(self) -> Words:
        return self.words.union(*self._dated_lines.sets)

    @cached_property
    def _lines(self) -> WordIndex:
        return WordIndex([_words(_ORDINAL.sub("", line, count=1)) for line in self.lines])

    @cached_property
    def _dated_lines(self) -> WordIndex:
        pairs = zip(self.lines, self._lines.sets, strict=True)
        return WordIndex([words.union(map(_date_word, dates_in(line))) for line, words in pairs])


class Reading:
    def __init__(self, passages: Iterable[tuple[str, str]]) -> None:
        """Each is a page's address, and the text that was shown of it."""
        self.passages = [(page, passage_of(text)) for page, text in dict.fromkeys(passages)]

    def naming(self, name: Words) -> list[tuple[str, Passage]]:
        return [self.passages[at] for at in (self._dated if is_dated(name) else self._plain).holding(name)]

    def near(self, key: Key, strictly: bool) -> list[tuple[str, str]]:
        """Where a value of a row may have come from, likeliest first: what names the row, and what was read last.

        `strictly` is for one who read about many rows. It keeps to what names the row, if anything does.
        """
        named = []
        for name in dict.fromkeys((name_words(key), name_words(key, dated=True))):
            for page, passage in self.naming(name):
                lines = "\n".join(passage.lines[at] for at in passage.line_index(name).holding(name))
                named.append((not key_words(key) <= passage.words, page, (lines, passage.text)))
        named.sort(key=itemgetter(0))
        recent = [] if strictly and named else self.passages[-_RECENT_PASSAGES:]
        return [*((page, text) for _, page, texts in named for text in texts), *((p, own.text) for p, own in recent)]

    def in_another_script(self, name: str) -> Iterator[tuple[str, Passage]]:
        """An English page cannot be expected to name a row in Chinese."""
        own = script_of(name)
        return (pair for script, pairs in self._by_script.items() if own and script not in ("", own) for pair in pairs)

    @cached_property
    def _plain(self) -> WordIndex:
        return WordIndex([passage.words for _, passage in self.passages])

    @cached_property
    def _dated(self) -> WordIndex:
        return WordIndex([passage.dated_words for _, passage in self.passages])

    @cached_property
    def _by_script(self) -> dict[str, list[tuple[str, Passage]]]:
        found = defaultdict(list)
        for page, passage in self.passages:
            found[passage.script].append((page, passage))
        return found


@lru_cache(maxsize=2**12)
def passage_of(text: str) -> Passage:
    return Passage(text)


@lru_cache(maxsize=2**16)
def name_words(row: Key, dated: bool = False) -> Words:
    """The words of the longest part of a key, without a note in brackets. `dated` makes one word of a date."""
    name = max(bare(row), key=len)
    if dated and (date := date_of(name)):
        return frozenset([_date_word(date)])
    return frozenset(terms(_NOTE.sub("", name)) or [name])


@lru_cache(maxsize=2**16)
def key_words(row: Key, dated: bool = False) -> Words:
    """The same for all its parts."""
    return frozenset().union(*(name_words((part,), dated) for part in row))


def is_dated(name: Words) -> bool:
    return any(word.startswith(_DATE) for word in name)


@lru_cache(maxsize=2**12)
def script_of(text: str) -> str:
    scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in text[:200] if letter.isalpha())
    return max(scripts, key=scripts.__getitem__, default="")


def _words(text: str) -> Words:
    """A cell or a title that is only a sign counts as a word, since a key may be the mark for a missing value."""
    return frozenset((*terms(text), *_SIGN.findall(text)))


def _date_word(date: Date) -> str:
    return f"{_DATE}{date.year}-{date.month}-{date.day}"
