"""The part of what an agent has read that is about one row of a table, and not about its other rows."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from rowcall.rewards.scorer.values.text import shows
from rowcall.rewards.write_log import Key, bare
from rowcall.rollout.agents.reading import NameIndex, Passage, Reading, Words, is_dated, key_words, name_words

_STATEMENT = re.compile(r"[:：|]|[.。]$")  # as opposed to the next name in a list
_WORDS_OF_A_DATE = 6


@dataclass(frozen=True, slots=True)
class Excerpt:
    page: str
    passage: Passage
    text: str
    tells_more: bool
    """Whether it does more than list the row."""

    @property
    def is_whole(self) -> bool:
        return self.text is self.passage.text


class RowNames:
    """A table's rows, as texts may name them: by the longest part of the key, or by all of it."""

    def __init__(self, rows: Iterable[Key], question: str = "") -> None:
        self.rows, self._question = frozenset(map(bare, rows)), question

    @cached_property
    def index(self) -> NameIndex:
        ways = [(words, dated) for words in (name_words, key_words) for dated in (False, True)]
        return NameIndex(words(row, dated) for row in self.rows for words, dated in ways)

    def excerpts(self, reading: Reading, row: Key) -> Iterator[Excerpt]:
        for dated in (False, True) if key_words(row) != key_words(row, dated=True) else (False,):
            whole, name = key_words(row, dated), name_words(row, dated)
            for page, passage in reading.naming(whole) or reading.naming(name):
                yield Excerpt(page, passage, *self._about(passage, whole, name))
        yield from self._own_pages(reading, row)

    def _own_pages(self, reading: Reading, row: Key) -> Iterator[Excerpt]:
        """The page of an entity need not name a part of its key that the question supplies, such as a category."""
        rest = tuple(part for part in row if not shows(self._question, part)) if len(row) > 1 else ()
        if 0 < len(rest) < len(row):
            for page, passage in reading.naming(entity := key_words(rest)):
                if entity <= passage.title and not key_words(row) <= passage.words:
                    yield Excerpt(page, passage, passage.text, True)

    def translated(self, reading: Reading, row: Key) -> Iterator[Excerpt]:
        """Passages that cannot be expected to name it. One that is headed by a row's name shows that they could."""
        for page, passage in reading.in_another_script(max(row, key=len)):
            if not (name_words(row) <= passage.words or passage.title in self.index.names):
                yield Excerpt(page, passage, passage.text, True)

    def _about(self, passage: Passage, whole: Words, name: Words) -> tuple[str, bool]:
        """The lines from each mention of the row to the next of another, and whether they do more than list it."""
        lines = passage.line_index(whole)
        heading = lines.sets[0] if whole != name else frozenset()  # it may give one part of a key for all its lines
        wanted = next((own for own in (whole, whole - heading, name) if own and lines.holding(own)), name)

        def others(at: int) -> list[Words]:
            return [own for own in self.index.within(lines.sets[at] | heading) if not (own <= whole or own <= heading)]

        starts = lines.holding(wanted)
        if wanted == name != whole:  # then a line with the whole key of a row that shares the name is that row's
            starts = [at for at in starts if not any(name < own for own in others(at))]
        if passage.title in self.index.names and not passage.title <= whole and not is_dated(whole):
            return "\n".join(passage.lines[at] for at in starts if at and not name <= passage.title), False
        if starts[:1] == [0]:
            return passage.text, True
        kept, tells_more, mentions = [], False, set(starts)
        for start in starts:
            kept.append(passage.lines[start])
            tells_more |= not others(start) and len(lines.sets[start] - whole) > _WORDS_OF_A_DATE * is_dated(whole)
            at = start + 1
            while at < len(passage.lines) and at not in mentions and not others(at):
                kept.append(passage.lines[at])
                tells_more |= bool(_STATEMENT.search(passage.lines[at]))
                at += 1
        return "\n".join(kept), tells_more
