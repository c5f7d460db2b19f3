"""Whether one cell is right, under each of WideSearch's metrics."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeVar

from rowcall.rewards.scorer.values.dates import Date, as_date, dates_in
from rowcall.rewards.scorer.values.numbers import Quantity, as_number, numbers_in
from rowcall.rewards.scorer.values.text import MAX_READ_CHARS, fold, hedges, name_of, normalise, shows

Metric = Literal["same", "exact_match", "in_match", "url_match", "number_near", "date_near", "llm_judge"]
Preprocess = Literal["norm_str", "extract_number", "norm_date"]
T = TypeVar("T")

NEAR_DAYS = 31
_NOTHING = frozenset({"", "nan"})  # what pandas makes of every way to say so
_NOT_AVAILABLE = _NOTHING | {"na", "n/a", "n.a.", "none", "null", "-", "--", "/"}
_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))(?:(\.\d*[1-9])0*|\.0+)?")
_HOST = re.compile(r"(?:https?://(?:[^\s/@]*@)?|^|\b(?=www\.))(?:www\.)?((?:[a-z\d-]+\.)+[a-z]{2,})(?![a-z\d-])")


@dataclass(frozen=True, slots=True)
class Rule:
    """How a column is compared, in the form of WideSearch's `eval_pipeline`. With several metrics, all must hold."""

    metric: tuple[Metric, ...] = ("same",)
    preprocess: tuple[Preprocess, ...] = ()
    criterion: float | str | None = None
    """A relative tolerance for `number_near`, and a guideline for the judge."""

    def __post_init__(self) -> None:
        tolerance = self.criterion or 0
        if not self.metric or ("number_near" in self.metric and (isinstance(tolerance, str) or not tolerance >= 0)):
            raise ValueError("a rule needs a metric, and the criterion of number_near is a tolerance such as 0.05")

    def decide(self, answer: str, gold: str) -> bool | None:
        """None where only a judge could tell."""
        plain, wanted = normalise(answer), normalise(gold)
        if plain == wanted or {plain, wanted} == {"na", "n/a"} or (wanted in _NOTHING and plain in _NOT_AVAILABLE):
            return True
        if not plain or wanted in _NOTHING or max(len(answer), len(gold)) > MAX_READ_CHARS or hedges(answer, gold):
            return False
        verdicts = [self._holds(metric, answer, gold) for metric in self.metric]
        return False if False in verdicts else None if None in verdicts else True

    def identity(self, key: str) -> Hashable:
        """What all spellings of a key have in common. Tolerances never apply to keys."""
        if len(key) > MAX_READ_CHARS:
            return normalise(key)
        if self._reads_numbers and (numbers := numbers_in(key)):
            return tuple(number.value for number in numbers)
        if self._reads_dates and (dates := dates_in(key)):
            return tuple(value._replace(day=value.day or 1) for value in dates)
        value = read_value(key.strip().removesuffix("年"))  # the year 2020, and not 2,020 years
        return (value.amount, value.unit and value.unit.kind) if isinstance(value, Quantity) else value

    def _holds(self, metric: Metric, answer: str, gold: str) -> bool | None:
        match metric:
            case "url_match":
                return bool(hosts := _hosts(gold)) and _hosts(answer) == hosts
            case "in_match":
                return shows(gold, answer) and any(map(str.isalnum, answer))
            case "date_near":
                return _each_near(dates_in(answer), dates_in(gold), lambda own, other: own.near(other, NEAR_DAYS))
            case "number_near":
                tolerance = float(self.criterion or 0)
                return _each_near(numbers_in(answer), numbers_in(gold), lambda own, other: own.near(other, tolerance))
        if (self._reads_numbers or self._reads_dates) and self.identity(answer) == self.identity(gold):
            return True
        if metric == "exact_match":
            own, wanted = (_DECIMAL.fullmatch(normalise(text)) for text in (answer, gold))
            return bool(own and wanted and own.groups() == wanted.groups())
        # A guideline may allow what is plainly not the same, such as a number within 10%.
        same = same_value(answer, gold)
        return None if metric == "llm_judge" and not same else same

    @property
    def _reads_numbers(self) -> bool:
        return "extract_number" in self.preprocess or "number_near" in self.metric

    @property
    def _reads_dates(self) -> bool:
        return "norm_date" in self.preprocess or "date_near" in self.metric


@lru_cache(maxsize=2**16)
def read_value(text: str) -> Quantity | Date | str:
    """A cell as the number, date or name that it is."""
    if len(text) > 60:
        return name_of(text)
    return as_number(text) or as_date(text) or name_of(text)


def same_value(answer: str, gold: str) -> bool | None:
    """Two numbers or two dates settle the matter. Names that differ may still be one thing."""
    own, wanted = read_value(answer), read_value(gold)
    if isinstance(own, Quantity) and isinstance(wanted, Quantity):
        return own.near(wanted)
    if isinstance(own, Date) and isinstance(wanted, Date):
        return own == wanted
    either_a_date = isinstance(own, Date) or isinstance(wanted, Date)  # 20200305 and 2020.3 are numbers too
    if either_a_date and as_date(answer) == as_date(gold):
        return True
    names = (value if isinstance(value, str) else name_of(text) for value, text in ((own, answer), (wanted, gold)))
    return True if next(names) == next(names) else None


def supports(passage: str, value: str) -> bool:
    """Whether a passage shows a value, in the same or another spelling."""
    if shows(passage, value):
        return True
    wanted = read_value(value)
    if isinstance(wanted, Quantity):
        return any(number.near(wanted) for number in _numbers_of(passage))
    return isinstance(wanted, Date) and wanted in _dates_of(passage)


@lru_cache(maxsize=2**8)  # one passage is asked about many cells
def _numbers_of(passage: str) -> Sequence[Quantity]:
    return numbers_in(passage.replace("(", " ").replace(")", " "))


_dates_of = lru_cache(maxsize=2**8)(dates_in)


def _each_near(answer: Sequence[T], gold: Sequence[T], near: Callable[[T, T], bool]) -> bool:
    """Gold's first value is the one asked for. An answer that gives more has to be right about each."""
    return 0 < len(answer) <= len(gold) and all(map(near, answer, gold))


def _hosts(text: str) -> set[str]:
    return set(_HOST.findall(fold(text).strip()))
