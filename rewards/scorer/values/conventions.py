"""Files saved in other countries: 03/04/2020 with the day first, and 1.234 with a decimal comma.

One cell cannot tell which is meant, but its column often can.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rowcall.rewards.scorer.table import Table

_DATE = re.compile(r"(\d\d?)([/-])(\d\d?)\2(\d{4}|\d\d)((?: [\d:]+)?)")
_SIGNS = r"[^\d.,]{0,4}"
_COMMA_DECIMAL = re.compile(rf"({_SIGNS})((?:[1-9]\d{{0,2}}(?:[. \xa0\u202f]\d{{3}})+|\d+)(?:,\d+)?)([^\d.,]{{0,12}})")
_POINT_DECIMAL = re.compile(rf"{_SIGNS}(?:[1-9]\d{{0,2}}(?:[, \xa0\u202f]\d{{3}})+|\d+)(?:\.\d+)?[^\d.,]{{0,12}}")


@dataclass(frozen=True, slots=True)
class Conventions:
    """For columns that do not show which they follow."""

    day_first: bool = False
    decimal_comma: bool = False


def respell(table: Table, other: Table, conventions: Conventions) -> Table:
    """The table with the month first and a decimal point. A cell that the other table has too stays as it is."""
    shared = {cell for row in other.rows for cell in row}
    columns = []
    for cells in zip(*table.rows, strict=True):
        values = [cell for cell in set(cells) - shared if cell and len(cell) < 40]
        evidence = [cell for cell in set(cells) if cell and len(cell) < 40] if values else []
        changes: dict[str | None, str] = {}
        if _follows(evidence, _day_is_first, conventions.day_first):
            changes |= {value: _DATE.sub(r"\3/\1/\4\5", value) for value in values if _DATE.fullmatch(value)}
        if _follows(evidence, _comma_is_decimal, conventions.decimal_comma):
            changes |= {value: _with_point(match) for value in values if (match := _COMMA_DECIMAL.fullmatch(value))}
        columns.append([changes.get(cell, cell) for cell in cells])
    return Table(table.columns, tuple(zip(*columns, strict=True)))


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
