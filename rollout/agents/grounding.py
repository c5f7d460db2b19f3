"""Telling a finding from a guess, by what a cell's writer had read about its row. Gold is never consulted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.table import Row, Table
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rewards.write_log import Key, TableLog, Write, identity
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Episode
from rowcall.rollout.search.corpus import terms

_Passage = tuple[str, str]
_NOTE = re.compile(r"(?<=\S)\s*[(（].*")
_STATEMENT = re.compile(r"[:：|]|[.。]$")  # as opposed to the next name in a list
_ORDINAL = re.compile(r"^\W*\d+[.)]\s")


@dataclass(frozen=True, slots=True)
class Basis:
    page: str
    quoted: bool
    """Whether the page states the value. If not, it is about the row, and the value may be derived from it."""


class Grounding:
    """A value has a basis if a passage about its row states it, or could have been the input to a sum or a translation.

    The second is ruled out where a page gives that very value for another row, since pages then spell it out.
    """

    def __init__(self, episode: Episode, key: Sequence[str] = (), siblings: "Grounding | None" = None) -> None:
        """`key` is for a typed table. `siblings` is the episode that this one was forked from."""
        self._episode, self._log, self._typed = episode, episode.log(), episode.table()
        self._read = [list(dict.fromkeys(evidence(agent.turns))) for agent in episode.agents]
        self._read[0] = list(dict.fromkeys(passage for own in self._read for passage in own))  # the lead hears of all
        named = [column for column in self._typed.columns if normalise(column) in map(normalise, key)]
        self._key = self._log.key or tuple(named) or self._typed.columns[:1]
        self._names = {_name(self._key_of(row)) for row in self._typed.rows}
        # Most agents of a fork have read just what they had in its episode, so those answers are kept.
        self._by_reading: dict[tuple[_Passage, ...], dict[tuple[Key, str], Basis | None]] = {}
        if siblings and siblings._names == self._names:
            self._by_reading = siblings._by_reading
        self._found = [self._by_reading.setdefault(tuple(own), {}) for own in self._read]
        self._keys: dict[tuple[int, str], Basis | None] = {}
        self._stated_for: dict[tuple[str, str], frozenset[Key]] = dict(siblings._stated_for) if siblings else {}
        for agent, row, column, value in self._cells():
            if column not in self._key and (basis := self._look_for(agent, row, value)) and basis.quoted:
                cell = normalise(column), normalise(value)
                self._stated_for[cell] = self._stated_for.get(cell, frozenset()) | {identity(row)}

    def basis(self, agent: int, row: Key, column: str, value: str) -> Basis | None:
        if column in self._key:
            return self._basis_of_key(agent, value)
        basis = self._look_for(agent, row, value)
        stated_for = self._stated_for.get((normalise(column), normalise(value)), ())
        borrowed = basis and not basis.quoted and any(other != identity(row) for other in stated_for)
        return None if borrowed else basis

    def of_write(self, write: Write) -> Basis | None:
        return self.basis(write.agent, write.row, write.column, write.value)

    def of_typed(self, row: Row) -> list[Basis | None]:
        cells = zip(self._typed.columns, row, strict=True)
        return [self.basis(0, self._key_of(row), column, value) if value else None for column, value in cells]

    def table(self) -> Table:
        """The episode's table with its guesses pending. A row with a guessed key matches nothing, like a false row."""
        if self._log.columns:
            return Table(self._typed.columns, tuple(self.rows(self._log).values()))
        rows = (zip(row, self.of_typed(row), strict=True) for row in self._typed.rows)
        return Table(
            self._typed.columns, tuple(tuple(value if basis else None for value, basis in row) for row in rows)
        )

    def rows(self, log: TableLog) -> dict[Key, Row]:
        """The same for any part of the episode's writes."""
        writes = {identity(row): [log.behind(row, column) for column in self._typed.columns] for row in log.rows()}
        return {
            row: tuple(write.value if write and self.of_write(write) else None for write in own)
            for row, own in writes.items()
        }

    def _cells(self) -> Iterator[tuple[int, Key, str, str]]:
        yield from ((write.agent, write.row, write.column, write.value) for write in self._log.standing())
        for row in () if self._log.columns else self._typed.rows:
            cells = zip(self._typed.columns, row, strict=True)
            yield from ((0, self._key_of(row), column, value) for column, value in cells if value)

    def _key_of(self, row: Row) -> Key:
        return tuple(row[self._typed.columns.index(column)] or "" for column in self._key)

    def _basis_of_key(self, agent: int, value: str) -> Basis | None:
        if (agent, value) not in self._keys:
            name, question = _name((value,)), ("the question", self._episode.agents[0].prompt)
            passages = (passage for own in (self._read[agent], self._read[0], [question]) for passage in own)
            pages = (Basis(page, True) for page, text in passages if name <= _words(text) or supports(text, value))
            translated = (Basis(page, False) for page, text in self._read[agent] if _in_other_script(text, value))
            self._keys[agent, value] = next(pages, None) or next(translated, None)
        return self._keys[agent, value]

    def _look_for(self, agent: int, row: Key, value: str) -> Basis | None:
        if (row, value) not in self._found[agent]:
            about = [(page, *self._about(text, row)) for page, text in self._read[agent]]
            quoted = (Basis(page, True) for page, text, _ in about if text and supports(text, value))
            derived = (Basis(page, False) for page, _, tells_more in about if tells_more)
            self._found[agent][row, value] = next(quoted, None) or next(derived, None)
        return self._found[agent][row, value]

    def _about(self, passage: str, row: Key) -> tuple[str, bool]:
        """The lines from each mention of the row to the next of another, and whether they do more than list it."""
        name = _name(row)
        if not name <= _words(passage):
            translated = _in_other_script(passage, max(row, key=len))
            return (passage if translated else ""), translated
        lines = _lines(passage)
        if name <= lines[0][1]:
            return passage, True
        kept, tells_more, own = [], False, False
        for line, words in lines:
            if own or name <= words:
                shared = any(other <= words and not other <= name for other in self._names)
                if own := name <= words or not shared:
                    kept.append(line)
                    tells_more |= not shared and bool(words - name if name <= words else _STATEMENT.search(line))
        return "\n".join(kept), tells_more


@lru_cache(maxsize=2**14)
def _name(row: Key) -> frozenset[str]:
    """The words of the longest part of a key, without a note in brackets."""
    name = max(row, key=len)
    return frozenset(terms(_NOTE.sub("", name)) or [name])


@lru_cache(maxsize=2**12)
def _words(text: str) -> frozenset[str]:
    return frozenset(terms(text))


@lru_cache(maxsize=2**10)
def _lines(passage: str) -> list[tuple[str, frozenset[str]]]:
    return [(line, frozenset(terms(_ORDINAL.sub("", line, count=1)))) for line in passage.splitlines()]


def _in_other_script(passage: str, name: str) -> bool:
    """An English page cannot be expected to name a row in Chinese."""
    own, other = _script(name), _script(passage.partition("\n")[2])
    return bool(own and other) and own != other


@lru_cache(maxsize=2**12)
def _script(text: str) -> str:
    scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in text[:200] if letter.isalpha())
    return max(scripts, key=scripts.__getitem__, default="")
