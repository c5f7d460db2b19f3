"""How spreadsheets save values: 03/04/2020 with the day first, 1.234 with a decimal comma, and 43905 for a date.

One cell cannot tell which is meant, but its column often can.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.dates import as_date
from rowcall.rewards.scorer.values.text import normalise

_DATE = re.compile(r"(\d\d?)([/-])(\d\d?)\2(\d{4}|\d\d)((?: [\d:]+)?)")
_DAY_COUNT, _DAY_ZERO = re.compile(r"(\d{3,5})(?:[.,]\d+)?"), date(1899, 12, 30)
_SIGNS = r"[^\d.,]{0,4}"
_COMMA_DECIMAL = re.compile(rf"({_SIGNS})((?:[1-9]\d{{0,2}}(?:[. \xa0\u202f]\d{{3}})+|\d+)(?:,\d+)?)([^\d.,]{{0,12}})")
_POINT_DECIMAL = re.compile(rf"{_SIGNS}(?:[1-9]\d{{0,2}}(?:[, \xa0\u202f]\d{{3}})+|\d+)(?:\.\d+)?[^\d.,]{{0,12}}")


@dataclass(frozen=True, slots=True)
class Conventions:
    """For columns that do not show which they follow."""

    day_first: bool = False
    decimal_comma: bool = False


def respell(table: Table, other: Table, conventions: Conventions) -> Table:
    """The table with dates, the month first, and a decimal point. A cell that the other has too stays as it is."""
    shared = {cell for row in other.rows for cell in row}
    columns = []
    others = dict(zip(map(normalise, other.columns), zip(*other.rows, strict=True), strict=False))
    for name, cells in zip(table.columns, zip(*table.rows, strict=True), strict=False):
        values = [cell for cell in set(cells) - shared if cell and len(cell) < 40]
        evidence = [cell for cell in set(cells) if cell and len(cell) < 40] if values else []
        changes: dict[str | None, str] = {}
        if _follows(evidence, _day_is_first, conventions.day_first):
            changes |= {value: _DATE.sub(r"\3/\1/\4\5", value) for value in values if _DATE.fullmatch(value)}
        if _follows(evidence, _comma_is_decimal, conventions.decimal_comma):
            changes |= {value: _with_point(match) for value in values if (match := _COMMA_DECIMAL.fullmatch(value))}
        changes |= _as_dates(values, others.get(normalise(name), ()))
        columns.append([changes.get(cell, cell) for cell in cells])
    return Table(table.columns, tuple(zip(*columns, strict=True)))


def _as_dates(values: Sequence[str], others: Sequence[str | None]) -> dict[str | None, str]:
    """Counts of days, where the other table has whole dates. Without a count of five digits they may be years."""
    days = {value: int(match[1]) for value in values if (match := _DAY_COUNT.fullmatch(value))}
    if max(days.values(), default=0) < 10_000:
        return {}
    dates = [as_date(cell) for cell in others if cell and not cell.isdigit()]
    if 2 * sum(bool(own and own.year and own.month) for own in dates) <= sum(map(bool, others)):
        return {}
    return {value: str(_DAY_ZERO + timedelta(days=count)) for value, count in days.items()}


def _follows(values: Sequence[str], sign: Callable[[str], int], default: bool) -> bool:
    balance = sum(map(sign, values))
    return balance > 0 if balance else default


def _day_is_first(value: str) -> int:
    match = _DATE.fullmatch(value)
    return (12 < int(match[1]) <= 31) - (12 < int(match[3]) <= 31) if match else 0


def _comma_is_decimal(value: str) -> int:
    return (
        bool(_COMMA_DECIMAL.fullmatch(value)) - bool(_POINT_DECIMAL.fullmatch(value))
        if "," in value or "." in value
        else 0
    )


def _with_point(match: re.Match[str]) -> str:
    return match[1] + re.sub(r"[.\s]", "", match[2]).replace(",", ".") + match[3]
