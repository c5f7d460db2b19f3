"""The cells of an xlsx workbook as text: their exact values, or what Excel shows."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal
from functools import partial
from pathlib import Path
from typing import Any

from rowcall.configs.errors import InputError

MAX_UNZIPPED_BYTES = 256 * 2**20
Spelling = Callable[[object, str], str]
"""From a cell's value and its number format."""

_LITERAL = r'"[^"]*"|\\.|\[[^\]]*\]|[_*].'
_NUMBER_PART = re.compile(rf"{_LITERAL}|(?P<digits>[#0?][#0?,]*(?:\.[#0?]*)?,*)")
_DATE_PART = re.compile(rf"{_LITERAL}|(?P<code>am/pm|y+|m+|d+|h+|s+)", re.IGNORECASE)
_DATE_CODES = {"yy": "%y", "yyyy": "%Y", "mm": "%m", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}


@contextmanager
def open_sheets(path: Path, spell: Spelling) -> Iterator[list[Callable[[], Iterator[list[str]]]]]:
    """For each visible sheet, a function that reads its rows."""
    from openpyxl import load_workbook

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some writers state a wrong size
        return ([spell(cell.value, cell.number_format or "") for cell in row] for row in sheet.iter_rows())

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNZIPPED_BYTES:
                raise InputError(f"{path} unzips to more than the limit of {MAX_UNZIPPED_BYTES // 2**20} MB")
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            yield [partial(rows, sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not an xlsx workbook that can be read: {error}") from None


def exact(value: object, number_format: str) -> str:
    match value:
        case None:
            return ""
        case datetime() if value.time() == time():
            return value.date().isoformat()[: 7 if value.day == 1 and "d" not in number_format.lower() else 10]
        case time() if "s" not in number_format.lower():
            return f"{value.hour}:{value.minute:02}"
        case bool():
            return str(value)
        case int() | float() if number_format.endswith("%"):
            return f"{value * 100:.15g}%"
        case int() if re.fullmatch("00+", number_format):
            return str(value).zfill(len(number_format))
        case float():
            return f"{value:.15g}"
    return str(value)


def shown(value: object, number_format: str) -> str:
    """Rounded, grouped and with its units, in English. Fractions and exponents stay exact."""
    sections = number_format.split(";")
    codes = re.sub(_LITERAL, "", sections[0])
    if isinstance(value, datetime | time):
        moment = value if isinstance(value, datetime) else datetime.combine(datetime.min, value)
        return _DATE_PART.sub(partial(_date_part, moment), sections[0]).strip()
    if isinstance(value, bool) or not isinstance(value, int | float) or not re.fullmatch("[^Ee/]*[#0][^Ee/]*", codes):
        return exact(value, number_format)
    own_sign = value < 0 and len(sections) > 1
    number = abs(Decimal(f"{value:.15g}")) * (100 if "%" in codes else 1)
    section = sections[own_sign]
    if sum(bool(part["digits"]) for part in _NUMBER_PART.finditer(section)) != 1 or number >= 10**15:
        return exact(value, number_format)
    text = _NUMBER_PART.sub(lambda part: _digits(number, part[0]) if part["digits"] else _literal(part[0]), section)
    return "-" * (value < 0 and not own_sign) + text.strip()


def _digits(number: Decimal, pattern: str) -> str:
    whole, _, decimals = pattern.rstrip(",").partition(".")
    number /= 1000 ** (len(pattern) - len(pattern.rstrip(",")))  # a comma at the end counts in thousands
    rounded = number.quantize(Decimal(10) ** -min(len(decimals), 12), ROUND_HALF_UP)
    left, _, right = format(rounded, ",f" if "," in whole else "f").partition(".")
    right = right.rstrip("0").ljust(decimals.count("0"), "0")
    return left.zfill(whole.count("0")) + (f".{right}" if right else "")


def _date_part(moment: datetime, part: re.Match[str]) -> str:
    code, pattern = (part["code"] or "").lower(), part.string.lower()
    if not code:
        return _literal(part[0])
    if code == "am/pm":
        return f"{moment:%p}"
    before, after = pattern[: part.start()], pattern[part.end() :]
    is_minute = code in ("m", "mm") and (re.search(r"h\W*$", before) or re.match(r"\W*s", after))
    if code in _DATE_CODES and not is_minute:
        return moment.strftime(_DATE_CODES[code])
    hour = (moment.hour % 12 or 12) if "am/pm" in pattern else moment.hour
    month = moment.minute if is_minute else moment.month
    return str({"y": moment.year, "m": month, "d": moment.day, "h": hour, "s": moment.second}[code[0]]).zfill(len(code))


def _literal(text: str) -> str:
    """Colours, locales and padding show nothing, but `[$€-407]` shows its currency."""
    if text[0] == "[":
        return text[2:-1].partition("-")[0] if text[1] == "$" else ""
    return "" if text[0] in "_*" else text[1] if text[0] == "\\" else text.strip('"')
