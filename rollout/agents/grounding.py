"""Telling a finding from a guess, by what a cell's writer had read about its row. Gold is never consulted."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain

from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.table import Row, Table
from rowcall.rewards.scorer.values.text import normalise, shows
from rowcall.rewards.write_log import Key, TableLog, Write, bare, identity
from rowcall.rollout.agents.excerpts import Excerpt, RowNames
from rowcall.rollout.agents.reading import Reading, name_words
from rowcall.rollout.agents.retrieval import evidence
from rowcall.rollout.episode import Episode, Trait

_Passages = tuple[tuple[str, str], ...]
_MISSING = re.compile(r"n[/.]?a\.?|nan|none|null|unknown|[-/]+|无|暂无|未知")
_FIELDS = re.compile(r"[|:：;；\n]")


@dataclass(frozen=True, slots=True)
class Basis:
    page: str
    quoted: bool
    """Whether the page states the value. If not, it is about the row, and the value may be derived from it."""


class Grounding:
    """A value has a basis if a passage about its row states it, or could have been the input to a sum or a translation.

    The second is ruled out where a page gives that very value for another row, since pages then spell it out. A mark
    for a missing value needs a passage that would have given the value: the row's own page, or one with its column.
    """

    def __init__(self, episode: Episode, key: Sequence[str] = (), siblings: "Grounding | None" = None) -> None:
        """`key` is for a typed table. `siblings` is the episode that this one was forked from."""
        self.log, lead = episode.log(), episode.agents[0]
        self._typed = self.log.snapshot() if episode.columns else episode.table()
        self._question, self._has_marks = lead.prompt, Trait.BATCH in episode.agents[-1].traits
        self._asked = cache(lambda value: shows(lead.prompt, value))
        read = [tuple(dict.fromkeys(evidence(agent.turns))) for agent in episode.agents]
        read[0] = tuple(dict.fromkeys(chain.from_iterable(read)))  # the lead hears of all
        named = [column for column in self._typed.columns if normalise(column) in map(normalise, key)]
        self._key = self.log.key or tuple(named) or self._typed.columns[:1]
        self._names = RowNames(map(self._key_of, self._typed.rows), lead.prompt)
        # Most agents of a fork have read just what they had in its episode, so those answers are kept.
        self._by_reading: dict[_Passages, _Reader] = {}
        if siblings and siblings._names.rows == self._names.rows:
            self._by_reading, self._names = siblings._by_reading, siblings._names
        self._readers = [self._by_reading.setdefault(own, _Reader(own, self._names)) for own in read]
        self._stated_for: dict[tuple[str, str], frozenset[Key]] = dict(siblings._stated_for) if siblings else {}
        for agent, row, column, value in self._cells():
            if column not in self._key and len(rows := self._stating(column, value)) < 2:  # two tell as much as all
                basis = self._readers[agent].basis_of_value(_spellings(row, self.log), value)
                if basis and basis.quoted:
                    self._stated_for[normalise(column), normalise(value)] = rows | {identity(row)}

    def basis(self, agent: int, row: Key, column: str, value: str, log: TableLog | None = None) -> Basis | None:
        reader, spellings = self._readers[agent], _spellings(row, log or self.log)
        if column in self._key:
            return reader.basis_of_key(value) or self._from_elsewhere(value) or reader.translation_of(value)
        if self._has_marks and _MISSING.fullmatch(normalise(value)):
            return reader.basis_of_mark(spellings, column, value)
        basis = reader.basis_of_value(spellings, value)
        if basis is None or basis.quoted:
            return basis
        if self._stating(column, value) - {identity(row)}:
            return None
        is_the_questions_own = self._has_marks and self._asked(value)
        return reader.basis_of_mark(spellings, column, value) if is_the_questions_own else basis

    def of_write(self, write: Write, log: TableLog | None = None) -> Basis | None:
        return self.basis(write.agent, write.row, write.column, write.value, log)

    def of_typed(self, row: Row) -> list[Basis | None]:
        cells = zip(self._typed.columns, row, strict=True)
        return [self.basis(0, self._key_of(row), column, value) if value else None for column, value in cells]

    def table(self) -> Table:
        """The episode's table with its guesses pending. A row with a guessed key matches nothing, like a false row."""
        if self.log.columns:
            return Table(self._typed.columns, tuple(self.rows(self.log).values()))
        rows = (zip(row, self.of_typed(row), strict=True) for row in self._typed.rows)
        return Table(
            self._typed.columns, tuple(tuple(value if basis else None for value, basis in row) for row in rows)
        )

    def rows(self, log: TableLog) -> dict[Key, Row]:
        """The same for any part of the episode's writes."""
        writes = {identity(row): [log.behind(row, column) for column in self._typed.columns] for row in log.rows()}
        return {
            row: tuple(write.value if write and self.of_write(write, log) else None for write in own)
            for row, own in writes.items()
        }

    def _cells(self) -> Iterator[tuple[int, Key, str, str]]:
        yield from ((write.agent, write.row, write.column, write.value) for write in self.log.standing())
        for row in () if self.log.columns else self._typed.rows:
            cells = zip(self._typed.columns, row, strict=True)
            yield from ((0, self._key_of(row), column, value) for column, value in cells if value)

    def _key_of(self, row: Row) -> Key:
        return tuple(row[self._typed.columns.index(column)] or "" for column in self._key)

    def _stating(self, column: str, value: str) -> frozenset[Key]:
        return self._stated_for.get((normalise(column), normalise(value)), frozenset())

    def _from_elsewhere(self, key: str) -> Basis | None:
        """An agent may be told of a row that another has read about, or that the question names."""
        return self._readers[0].naming(key) or self._question_reader.basis_of_key(key)

    @cached_property
    def _question_reader(self) -> "_Reader":
        return _Reader((("the question", self._question),), self._names)


class _Reader:
    """What follows from one agent's reading alone."""

    def __init__(self, passages: _Passages, names: RowNames) -> None:
        self._passages, self._names = passages, names
        self._excerpts: dict[tuple[Key, ...], list[Excerpt]] = {}
        self._values: dict[tuple[tuple[Key, ...], str], Basis | None] = {}
        self._keys: dict[str, Basis | None] = {}

    def naming(self, key: str) -> Basis | None:
        pages = (page for dated in (False, True) for page, _ in self._reading.naming(name_words((key,), dated)))
        return next((Basis(page, True) for page in pages), None)

    def basis_of_key(self, key: str) -> Basis | None:
        if key not in self._keys:
            spelled_otherwise = (Basis(page, True) for page, text in self._passages if supports(text, key))
            self._keys[key] = self.naming(key) or next(spelled_otherwise, None)
        return self._keys[key]

    def translation_of(self, key: str) -> Basis | None:
        return next((Basis(page, False) for page, _ in self._reading.in_another_script(key)), None)

    def basis_of_value(self, spellings: tuple[Key, ...], value: str) -> Basis | None:
        if (spellings, value) not in self._values:
            quoted = (Basis(own.page, True) for own in self._about(spellings) if supports(own.text, value))
            derived = (Basis(own.page, False) for own in self._about(spellings) if own.tells_more)
            self._values[spellings, value] = next(quoted, None) or next(derived, None)
        return self._values[spellings, value]

    def basis_of_mark(self, spellings: tuple[Key, ...], column: str, mark: str) -> Basis | None:
        """A dash or a slash is on most pages, so it is stated only where it is a whole field."""
        about = [own for own in self._about(spellings) if own.text]
        stated = (own for own in about if normalise(mark) in map(normalise, _FIELDS.split(own.text)))
        silent = (own for own in about if own.is_whole or ("|" in own.text and shows(own.passage.text, column)))
        return next(chain(_bases(stated, quoted=True), _bases(silent, quoted=False)), None)

    def _about(self, spellings: tuple[Key, ...]) -> Iterator[Excerpt]:
        if spellings not in self._excerpts:
            self._excerpts[spellings] = [own for row in spellings for own in self._names.excerpts(self._reading, row)]
        yield from self._excerpts[spellings]
        yield from self._names.translated(self._reading, spellings[-1])

    @cached_property
    def _reading(self) -> Reading:
        return Reading(self._passages)


def _spellings(row: Key, log: TableLog) -> tuple[Key, ...]:
    """Its key as it was added, and as it was corrected."""
    return tuple(dict.fromkeys((bare(row), bare(log.label(row)))))


def _bases(excerpts: Iterable[Excerpt], quoted: bool) -> Iterator[Basis]:
    return (Basis(own.page, quoted) for own in excerpts)
