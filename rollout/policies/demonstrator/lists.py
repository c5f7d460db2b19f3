"""Which of a task's rows a list page shows, and on which lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rewards.write_log import Key, bare, identity
from rowcall.rollout.agents.reading import NameIndex, Words, is_dated, key_words, passage_of
from rowcall.rollout.search.corpus import terms


class ListReader:
    def __init__(self, rows: dict[Key, dict[str, str]], given: str) -> None:
        """A part of a key need not be on its row's line if the page's title shows it, or the text that is `given`."""
        self._rows, self._given = rows, given
        self._places = {row: at for at, row in enumerate(rows)}
        self._named = defaultdict[Words, list[Key]](list)
        for row in rows:
            for name in {key_words(row), key_words(row, dated=True)}:
                self._named[name].append(row)
        self._names = NameIndex(self._named)
        self._widest = next(filter(is_dated, self._named), frozenset())
        self._read: dict[str, dict[Key, str]] = {}

    def lines_by_row(self, text: str) -> dict[Key, str]:
        if text not in self._read:
            self._read[text] = self._lines_by_row(text)
        return self._read[text]

    def _lines_by_row(self, text: str) -> dict[Key, str]:
        passage, found, last = passage_of(text), dict[Key, str](), 0
        around = f"{passage.lines[0]}\n{self._given}"
        known = frozenset(terms(around))
        for line, words in zip(passage.lines[1:], passage.line_index(self._widest).sets[1:], strict=True):
            fields = fields_of(line)
            named = {row for name in self._names.within(words | known | fields) for row in self._named[name]}
            for copies in _by_key(self._on(line, fields, around, sorted(named, key=self._places.__getitem__))):
                # Of rows that share a key, the line is about the one whose values it has, or else the next in order.
                row = copies[0] if len(copies) == 1 else min(
                    copies, key=lambda own: (own in found, -self._shown(own, fields), abs(self._places[own] - last))
                )  # fmt: skip
                found[row], last = f"{found[row]}\n{line}" if row in found else line, self._places[row]
        return found

    def _on(self, line: str, fields: frozenset[str], around: str, rows: list[Key]) -> list[Key]:
        """A key that fills cells of the line is preferred to one that is only mentioned in it."""
        exact, mentioned = list[tuple[int, Key]](), list[tuple[int, Key]]()
        for row in rows:
            elsewhere = [part for part in bare(row) if normalise(part) not in fields]
            absent = [part for part in elsewhere if not supports(line, part)]
            if len(absent) < len(row) and all(supports(around, part) for part in absent):
                (mentioned if len(absent) < len(elsewhere) else exact).append((len(absent), row))
        fewest = min((absent for absent, _ in exact or mentioned), default=0)
        return [row for absent, row in exact or mentioned if absent == fewest]

    def _shown(self, row: Key, fields: frozenset[str]) -> int:
        return sum(normalise(value) in fields for value in self._rows[row].values())


def fields_of(line: str) -> frozenset[str]:
    return frozenset(filter(None, map(normalise, line.split("|"))))


def _by_key(rows: Iterable[Key]) -> Iterator[list[Key]]:
    copies = defaultdict(list)
    for row in rows:
        copies[identity(bare(row))].append(row)
    return iter(copies.values())
