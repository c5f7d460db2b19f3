"""Matching an answer against a gold table: align the columns, pair the rows one to one, and compare the cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from rowcall.configs.errors import suggest
from rowcall.rewards.scorer.cells import Rule
from rowcall.rewards.scorer.table import Row, Table
from rowcall.rewards.scorer.values.text import hedges, name_of, normalise
from rowcall.rewards.scorer.verdicts import Question, Subject, Verdicts

MAX_KEY_REPEATS = 200
"""Rows that share a key are compared each with each."""
_YEAR = re.compile(r"(1\d|20)\d\d(\.0|年.*|[-/]\d.*)?")
_ABOUT_YEARS = re.compile(r"year(?!ly)|date|founded|established|built|年份|年度$|年代|时间|日期")


class Pair(NamedTuple):
    gold: int
    answer: int
    right: tuple[bool, ...]
    """For each of gold's columns."""


@dataclass(frozen=True, slots=True)
class Matching:
    gold_rows: int
    answer_rows: int
    columns: tuple[int, ...] = ()
    """Where the answer has each of gold's columns. Empty if its columns are not the same."""
    pairs: Sequence[Pair] = ()
    keys: Sequence[Hashable] = field(default=(), compare=False)
    """Gold's key for each of the answer's rows, or None. Only rows with the same one affect each other's pairing."""


class _Column:
    def __init__(self, name: str, rule: Rule, values: Sequence[str]) -> None:
        self.name, self.values = name, values
        self.rule = replace(rule, criterion=0.0) if "number_near" in rule.metric and self._holds_years() else rule
        self._guideline = f"The column is {name}. {rule.criterion if isinstance(rule.criterion, str) else ''}".strip()

    def is_right(self, answer: str | None, gold: str, verdicts: Verdicts) -> bool:
        if answer is None:
            return False
        decided = self.rule.decide(answer, gold)
        return self._ask("cell", answer, frozenset((gold,)), verdicts) is not None if decided is None else decided

    def gold_key(self, answer: str | None, verdicts: Verdicts) -> str | None:
        """The gold value that an answer's key stands for, normalised."""
        if answer is None or answer in self.spellings:
            return None if answer is None else self.spellings[answer]
        if (plain := normalise(answer)) in self._normalised:
            return plain
        identity = self.rule.identity(answer)
        if not plain or hedges(answer, ""):
            return self._identities.get(identity) if identity == name_of(answer) else None  # "Trick or Treat!"
        if identity in self._identities or not isinstance(identity, str):
            return self._identities.get(identity)
        chosen = self._ask("key", answer, self._references, verdicts)
        return None if chosen is None else self.spellings[chosen]

    @cached_property
    def spellings(self) -> dict[str, str]:
        return {value: normalise(value) for value in self.values}

    @cached_property
    def _normalised(self) -> frozenset[str]:
        return frozenset(self.spellings.values())

    @cached_property
    def _references(self) -> frozenset[str]:
        return frozenset(self.values)

    @cached_property
    def _identities(self) -> dict[Hashable, str | None]:
        """Where gold tells two spellings apart, as with versions 1.1 and 1.10, only the very spelling will do."""
        found: dict[Hashable, str | None] = {}
        for value, plain in self.spellings.items():
            identity = self.rule.identity(value)
            found[identity] = plain if found.get(identity, plain) == plain else None
        return found

    def _ask(self, subject: Subject, answer: str, references: frozenset[str], verdicts: Verdicts) -> str | None:
        return verdicts.choose(Question(subject, self._guideline, answer, references))

    def _holds_years(self) -> bool:
        """Five percent of a year is a century."""
        numbers = [value.strip() for value in self.values if any(map(str.isdigit, value))]
        years = sum(bool(_YEAR.fullmatch(value)) for value in numbers)
        named = _ABOUT_YEARS.search(normalise(self.name)) or any(value.endswith("年") for value in numbers)
        return bool(named) and years > len(numbers) / 2


class Matcher:
    """A gold table, ready to be matched with any number of answers."""

    def __init__(self, gold: Table, key: Sequence[str], rules: Mapping[str, Rule]) -> None:
        _require_sound(gold, key, rules)
        self._rows = gold.rows
        by_column = zip(gold.columns, zip(*self._rows, strict=True), strict=True)
        self._columns = [_Column(name, rules.get(name, Rule()), values) for name, values in by_column]
        self._key_at = [gold.columns.index(name) for name in key]
        self._by_key: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
        keys = (map(self._columns[at].spellings.get, self._columns[at].values) for at in self._key_at)
        for number, name in enumerate(zip(*keys, strict=True)):
            self._by_key[name].append(number)
        name, rows = max(self._by_key.items(), key=lambda entry: len(entry[1]))
        if len(rows) > MAX_KEY_REPEATS:
            raise ValueError(f"{len(rows)} gold rows have the key {name}, and the limit is {MAX_KEY_REPEATS}")

    def match(self, answer: Table, verdicts: Verdicts) -> Matching:
        order = self._align(answer.columns, verdicts)
        if not (order and answer.rows):
            return Matching(len(self._rows), len(answer.rows), order)
        own = list(zip(*answer.rows, strict=True))
        rows: list[Row] = list(zip(*(own[at] for at in order), strict=True))
        keys = ([self._columns[at].gold_key(cell, verdicts) for cell in own[order[at]]] for at in self._key_at)
        by_key = defaultdict(list)
        names = [name if name in self._by_key else None for name in zip(*keys, strict=True)]
        for number, name in enumerate(names):
            if name:
                by_key[name].append(number)
        pairs = [pair for name, numbers in by_key.items() for pair in self._pair(name, numbers, rows, verdicts)]
        return Matching(len(self._rows), len(rows), order, pairs, names)

    def is_right(self, row: int, column: int, answer: str) -> bool:
        """By rule alone."""
        return self._columns[column].is_right(answer, self._columns[column].values[row], Verdicts())

    def _align(self, names: Sequence[str], verdicts: Verdicts) -> tuple[int, ...]:
        """By name, then by name without a note such as "(km)", and then by a judge."""
        if len(names) != len(self._columns):
            return ()
        found: dict[str, int] = {}
        for spelling in (normalise, name_of, _without_note, None):
            wanted = [column.name for column in self._columns if column.name not in found]
            spelled = {spelling(name): name for name in wanted} if spelling else {}
            for at in (at for at in range(len(names)) if at not in found.values()):
                if spelling is None:
                    name = verdicts.choose(Question("column", "", names[at], frozenset(wanted)))
                else:
                    name = spelled.get(spelling(names[at])) if len(spelled) == len(wanted) else None
                if name in found:
                    return ()
                if name is not None:
                    found[name] = at
            if len(found) == len(names):
                return tuple(found[column.name] for column in self._columns)
        return ()

    def _pair(self, key: tuple[str | None, ...], answers: list[int], rows: list[Row], verdicts: Verdicts) -> list[Pair]:
        """The rows of one key. Surplus answers are matched at their worst, so guessing twice never pays."""
        golds = self._by_key[key]
        if len(golds) == 1:
            options = [Pair(golds[0], at, self._compare(rows[at], golds[0], verdicts)) for at in answers]
            return options if len(options) == 1 else [min(options, key=lambda pair: (sum(pair.right), pair.right))]
        from scipy.optimize import linear_sum_assignment  # slow to import, and gold seldom repeats a key

        # Copying a row must not claim a second gold row, unless gold holds that very row twice.
        allowed, taken = Counter(self._content(self._rows[at]) for at in golds), Counter[Hashable]()
        distinct = []
        for at in sorted(answers, key=lambda at: repr(rows[at])):
            content = self._content(rows[at])
            taken[content] += 1
            if taken[content] <= (allowed[content] or 1):
                distinct.append(at)
        grid = [[Pair(gold, at, self._compare(rows[at], gold, verdicts)) for at in distinct] for gold in golds]
        # Whole rows break ties, so that the order of rows never matters.
        weights = [[sum(pair.right) + all(pair.right) / (len(golds) + 1) for pair in pairs] for pairs in grid]
        chosen = linear_sum_assignment(weights, maximize=len(distinct) <= len(golds))
        return [grid[gold][at] for gold, at in zip(*chosen, strict=True)]

    def _compare(self, answer: Row, row: int, verdicts: Verdicts) -> tuple[bool, ...]:
        gold = self._rows[row]
        if answer == gold:
            return (True,) * len(gold)
        return tuple(
            own == wanted or at in self._key_at or self._columns[at].is_right(own, wanted or "", verdicts)
            for at, (own, wanted) in enumerate(zip(answer, gold, strict=True))
        )

    def _content(self, row: Row) -> Hashable:
        cells = enumerate(zip(self._columns, row, strict=True))
        return tuple(cell and column.rule.identity(cell) for at, (column, cell) in cells if at not in self._key_at)


def _without_note(name: str) -> str:
    return name_of(re.sub(r"[(（\[].*", "", name) or name)


def _require_sound(gold: Table, key: Sequence[str], rules: Mapping[str, Rule]) -> None:
    columns = gold.columns
    if not (key and gold.rows):
        raise ValueError("a task needs a key and at least one gold row")
    if len(set(map(normalise, columns))) < len(columns):
        raise ValueError("gold has two columns of the same name")
    for kind, name in (*(("key", name) for name in key), *(("rule", name) for name in rules)):
        if name not in columns:
            raise ValueError(f"the {kind} {name} is not a gold column. {suggest(name, columns)}")
    for number, row in enumerate(gold.rows, start=1):
        if len(row) != len(columns) or None in row:
            raise ValueError(f"gold row {number} needs a string for each of the {len(columns)} columns")
