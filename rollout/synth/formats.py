"""Other ways to write a column, which a question can demand and the scorer can check."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from rowcall.rewards.scorer.values.dates import as_date
from rowcall.rewards.scorer.values.numbers import as_number

_AMOUNT = re.compile(r"-?\d{1,3}(?:,?\d{3})*(?:\.\d+)?(?: (?:million|billion))? ?(?P<unit>[^\d\s.,][^\d]*)?")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[-/.] ?\d")
_DATES = {"YYYY-MM-DD": "{0:04}-{1:02}-{2:02}", "YYYY/MM/DD": "{0:04}/{1:02}/{2:02}"}


@dataclass(frozen=True, slots=True)
class Format:
    phrase: str
    """The name of the sentence that asks for it."""
    detail: str
    values: dict[str, str]
    """From each value to its new spelling."""


def formats_for(values: Sequence[str]) -> list[Format]:
    """Those that fit every value and change at least one."""
    fitting = (*_numbers(values), *_dates(values)) if values else ()
    return [own for own in fitting if any(old != new for old, new in own.values.items())]


def _numbers(values: Sequence[str]) -> Iterator[Format]:
    spelled, units = {}, set()
    for value in values:
        if not ((amount := _AMOUNT.fullmatch(value)) and (number := as_number(value))):
            return
        spelled[value] = f"{Decimal(repr(number.value)).normalize():f}"
        units.add(amount["unit"] or "")
        if amount["unit"] and (number.unit is None or number.scale > 1):
            return  # "3rd" has no unit, and in "3万人" the unit is not all that follows the figure
    if len(units) == 1:
        unit = units.pop()
        yield Format("number in unit" if unit else "number", unit, spelled)


def _dates(values: Sequence[str]) -> Iterator[Format]:
    dates = {value: None if _DAY_OR_MONTH_FIRST.match(value) else as_date(value) for value in values}
    whole = {value: date for value, date in dates.items() if date and all(date) and (date.year or 0) >= 1000}
    if len(whole) == len(dates) and not any(map(str.isdigit, values)):
        for name, pattern in _DATES.items():
            yield Format("date", name, {value: pattern.format(*date) for value, date in whole.items()})
        yield Format("year", "", {value: str(date.year) for value, date in whole.items()})
