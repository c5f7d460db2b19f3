"""Dates as people write them, in English and Chinese. What a date leaves out stays unknown, and is never today's."""

import re
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from rowcall.rewards.scorer.values.numbers import with_han_in_figures
from rowcall.rewards.scorer.values.text import spaced

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LEAP_YEAR = 2000
_PARTS = {
    "Y": r"(?P<year>\d{4})(?!\d)",
    "y": r"(?P<year>\d{4}|\d\d)(?![\d:])",
    "N": r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])\.?",
    "M": r"(?P<month>\d\d?)(?!\d)",
    "D": r"(?P<day>\d\d?)(?!\d|:\d)(?:st|nd|rd|th)?",
}
# At each place the first form that makes a real date is taken, so 03/04/2020 is in March and 25/03/2020 can be read.
_FORMS = [
    re.compile(form.format_map(_PARTS))
    for form in (
        r"(?P<before>(?:公元)?前)?(?:公元)?(?P<year>\d{{1,4}}) ?年(?: ?{M} ?月份?(?: ?{D} ?[日号]?)?)?",
        r"{M} ?月份?(?: ?{D} ?[日号]?)?",
        r"{Y} ?[-/.] ?{M} ?[-/.] ?(?P<day>\d\d?)(?!\d)",
        r"(?P<year>[12]\d{{3}})(?P<month>\d\d)(?P<day>\d\d)(?!\d)",
        r"{D}\. ?{M}\. ?{Y}",
        r"{M}/{D}/{y}",
        r"{D}/{M}/{y}",
        r"{M}-{D}-{Y}",
        r"{D}-{M}-{Y}",
        r"{D}-{N}-{y}",
        r"{D}(?: of|\.)? ?{N}(?:,? ?{Y})?",
        r"{N}[ -]?(?:the )?{D}(?:[,-]? ?{Y})?",
        r"{N}(?: of|[,-])? ?{Y}",
        r"{Y},?[ -]{N}(?:[ -]{D})?",
        r"{Y}[-/.]{M}(?![-/.]\d)",
        r"{M}[-/.]{Y}",
        r"(?P<year>\d{{1,4}}) ?(?P<before>b\.?c\.?(?:e\.?)?)(?![a-z])",
        r"{Y}(?![-/.]\d\d?[-/.]\d|'?s\b)",
    )
]
_PART_OF_ANY = re.compile(r"[\d年月]")
_SAME_MONTH = re.compile(r"(\d\d?月)(\d\d?日[-~至到]{1,2})(?=\d\d?日)")
_START = re.compile(r"(?<![\d:])(?<!\d[./])\d|(?<![a-z])[adfjmnos][a-z]{2}|公元|前")
_TIME = re.compile(r"[t ,]{1,3}(?:at )?\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?:z|[-+]\d\d:?\d\d)?")
_MIDNIGHT = re.compile(r"[t ]0?0:00(?::00)?z?$")
_WEEKDAY = re.compile(r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b[.,]* ")


class Date(NamedTuple):
    year: int | None
    month: int | None
    day: int | None

    def near(self, gold: "Date", days: int) -> bool:
        """An answer may be more exact than gold, but needs a year and a month where gold has them."""
        if gold.month is None or (gold.year or 1) < 0:
            return self.year == gold.year and gold.month in (None, self.month)
        if self.month is None or (gold.year and (self.year or -1) < 0):
            return False
        own = self if gold.year else self._replace(year=None)
        return abs(own._ordinal() - gold._ordinal()) <= days

    def _ordinal(self) -> int:
        return date(abs(self.year or _LEAP_YEAR), self.month or 1, self.day or 1).toordinal()


def dates_in(text: str) -> list[Date]:
    """Every date of a cell. In a range, an end without a year takes the other end's."""
    found = list(_scan(_TIME.sub(" ", _prepare(text))))
    year = next((value.year for value in found if value.year), None)
    return [value if value.year or value[1:] == (2, 29) else value._replace(year=year) for value in found]


def as_date(text: str) -> Date | None:
    """The date that a cell is, if it is nothing else. Spreadsheets add midnight to a date."""
    if not _PART_OF_ANY.search(text):
        return None
    prepared = _MIDNIGHT.sub("", _WEEKDAY.sub("", _prepare(text)))
    value, end = _read_at(prepared, 0) if _START.match(prepared) else (None, 0)
    return value if end == len(prepared) else None


def _prepare(text: str) -> str:
    if "年" not in text and "月" not in text:
        return spaced(text)
    return _SAME_MONTH.sub(r"\1\2\1", with_han_in_figures(spaced(text)))


def _scan(text: str) -> Iterator[Date]:
    at = 0
    while start := _START.search(text, at):
        value, end = _read_at(text, start.start())
        at = max(end, start.end())
        if value:
            yield value


def _read_at(text: str, start: int) -> tuple[Date | None, int]:
    for form in _FORMS:
        if (match := form.match(text, start)) and (value := _date(match.groupdict())):
            return value, match.end()
    return None, start


def _date(parts: dict[str, str | None]) -> Date | None:
    year, month, day = (parts.get(name) for name in Date._fields)
    if year and len(year) == 2 and "before" not in parts:
        year = ("19" if year >= "69" else "20") + year  # as strptime has it
    value = Date(
        int(year) * (-1 if parts.get("before") else 1) if year else None,
        (int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1) if month else None,
        int(day) if day else None,
    )
    try:
        value._ordinal()
    except ValueError:
        return None
    return None if 0 in value else value
