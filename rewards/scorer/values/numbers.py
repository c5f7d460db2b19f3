"""Numbers as people write them: "1,200", "$1.2M", "1 234,5 km", "3万", "三万五千", "1 h 35 min"."""

import re
from collections.abc import Iterable, Iterator
from math import isfinite
from typing import NamedTuple

from rowcall.rewards.scorer.values.text import spaced
from rowcall.rewards.scorer.values.units import CURRENCIES, MONEY_SCALES, SCALES, UNITS, Unit, same_kind

_HAN_DIGITS = dict(zip("零〇一二两三四五六七八九", (0, 0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9), strict=True))
_HAN_STEPS = {"十": 10, "百": 100, "千": 1000}
_UNDER_TWENTY = """zero one two three four five six seven eight nine ten
    eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"""
_FROM_TWENTY = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_UNDER_TWENTY.split())}
_TENS = {word: 10 * tens for tens, word in enumerate(_FROM_TWENTY.split(), start=2)}


def _any_of(names: Iterable[str]) -> str:
    """Longest first, and no Latin name as the start of a longer word."""
    ordered = sorted(names, key=len, reverse=True)
    return "|".join(
        re.escape(name) + ("(?![a-z])" if name[-1].isalpha() and name.isascii() else "") for name in ordered
    )


_FIGURES = r"""
    (?P<grouped>[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3}|(?:[ ']\d{3})+)(?!\d)(?:\.\d+)?(?!,\d))
  | (?P<continental>[1-9]\d{0,2}(?:\.\d{3}){2,}(?![\d,]) | (?:[1-9]\d{0,2}(?:[. ]\d{3})+|\d+),\d+(?![.,]?\d))
  | (?P<plain>\d+(?:\.\d+)? | (?<![a-z\d.])\.\d+)
"""
_AFTER = rf"""
    (?:\ ?(?P<scale>(?!千[米克瓦])(?:{_any_of(SCALES)})))? [多余]?
    (?:[ -]?(?P<unit>{_any_of(UNITS)}))?
"""
_IN_FIGURES = re.compile(
    rf"""
    (?=[-+负百\d.$¥€£₹₩人新港美]|\b[acehijknrtug])
    (?P<sign>(?<![a-z\d%])(?<!\d\ )-|负|\+)? (?P<share>百分之)?
    (?:(?<![a-z])(?P<currency>{_any_of(CURRENCIES)})\ ?(?P<late_sign>-)?)?
    (?:{_FIGURES}) (?:(?:e|\ ?[x×]\ ?10\^)(?P<power>[-+]?\d{{1,3}})(?!\d))? (?:(?:st|nd|rd|th)\b)? {_AFTER}
    """,
    re.VERBOSE,
)
_HAN = "".join(_HAN_DIGITS)
_IN_HAN = re.compile(rf"(?<![\d百千万亿])[{_HAN}十](?:(?!千[米克瓦])[{_HAN}十百千万亿]){{0,30}}(?:点[{_HAN}]+)?")
_IN_ENGLISH = re.compile(rf"\b(?:({'|'.join(_TENS)})(?:[ -]({'|'.join(list(_WORDS)[1:10])}))?|({'|'.join(_WORDS)}))\b")
_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?")
_CODE = re.compile(r"0\d|\d{16}")
_MAY_OPEN = re.compile(rf"[-+.\d负百十{_HAN}]|{_any_of([*CURRENCIES, *_WORDS, *_TENS])}")
_SUPERSCRIPT_POWER = re.compile(r"(?<=10)(?=[⁻⁰¹²³⁴⁵⁶⁷⁸⁹])")
_CAPITAL_MILLION = re.compile(r"(?<=\d) ?M(?![A-Za-z²³2/])")
_NOTE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|,? (?:in|as of) (?:[a-z]+ )?\d{4}\b")


class Quantity(NamedTuple):
    value: float
    unit: Unit | None = None
    scale: float = 1.0
    """What a word such as "million" has multiplied the value by."""

    @property
    def amount(self) -> float:
        return _tidy(self.value * self.unit.size) if self.unit else self.value

    def near(self, gold: "Quantity", tolerance: float = 0.0) -> bool:
        """Units are converted. Where only one side has a unit, the other is taken to be in it too."""
        if self.unit and gold.unit:
            return same_kind(self.unit, gold.unit) and _within(self.amount, gold.amount, tolerance)
        if gold.unit and gold.scale > self.scale == 1:
            return self.value == gold.value  # with neither gold's unit nor its scale, only equality shows what is meant
        if (self.unit or gold.unit or Unit("")).kind == "share" and _within(self.amount, gold.amount, tolerance):
            return True
        return _within(self.value, gold.value, tolerance)


def numbers_in(text: str) -> list[Quantity]:
    """Every number of a cell, apart from those in brackets and "as of" notes, unless it has no others."""
    if _PLAIN.fullmatch(text):
        return [Quantity(float(text))]
    prepared = _prepare(text)
    return [number for number, _ in _scan(_NOTE.sub(" ", prepared))] or [number for number, _ in _scan(prepared)]


def as_number(text: str) -> Quantity | None:
    """The number that a cell is, if it is nothing else. A code with leading zeros, or with many digits, is not one."""
    if _PLAIN.fullmatch(text):
        return Quantity(float(text))
    if not _MAY_OPEN.match(spaced(text)) or _CODE.match(prepared := _prepare(text)):
        return None
    return next((number for number, span in _scan(prepared) if span == (0, len(prepared))), None)


def with_han_in_figures(text: str) -> str:
    return _IN_HAN.sub(lambda match: _han_value(match[0]), text)


def _prepare(text: str) -> str:
    if "10" in text:
        text = _SUPERSCRIPT_POWER.sub("^", text).replace("*10^", "x10^")
    text = spaced(_CAPITAL_MILLION.sub(" million", text) if "M" in text else text)
    if re.search(r"\d", text):
        return text  # words beside figures are seldom numbers: "一共5个", "one of 12"
    in_english = _IN_ENGLISH.sub(lambda m: str(_TENS.get(m[1], 0) + _WORDS.get(m[2] or m[3], 0)), text)
    return with_han_in_figures(in_english)


def _scan(text: str) -> Iterator[tuple[Quantity, tuple[int, int]]]:
    """Parts that continue a number, as in "1亿2000万" and "5 ft 11 inches", are added to it."""
    total: Quantity | None = None
    start = end = 0
    step = 0.0
    for match in _IN_FIGURES.finditer(text):
        part = _quantity(match)
        if total and not text[end : match.start()].strip(" 零") and (joined := _join(total, step, part)):
            total = joined
        else:
            if total:
                yield total, (start, end)
            total, start = (part if isfinite(part.value) else None), match.start()
        end, step = match.end(), part.scale if part.unit is None else part.unit.size
    if total:
        yield total, (start, end)


def _quantity(match: re.Match[str]) -> Quantity:
    figures = match["plain"] or re.sub(r"[, ']", "", match["grouped"] or "")
    figures = figures or re.sub(r"[. ]", "", match["continental"]).replace(",", ".")
    scale, unit = SCALES.get(match["scale"], 1.0), UNITS.get("%" if match["share"] else match["unit"])
    if match["currency"]:
        scale *= MONEY_SCALES.get(match["unit"], 1.0)
        unit = CURRENCIES.get(match["unit"]) or CURRENCIES[match["currency"]]
    sign = -1 if match["late_sign"] or match["sign"] in ("-", "负") else 1
    value = sign * float(f"{figures}e{match['power'] or 0}")
    return Quantity(value if scale == 1 else _tidy(value * scale), unit, scale)


def _join(total: Quantity, step: float, part: Quantity) -> Quantity | None:
    if total.unit is None:
        return (
            Quantity(total.value + part.value, part.unit, total.scale)
            if step > 1 and 100 <= part.value < step
            else None
        )
    if part.unit and part.unit.kind == total.unit.kind and part.unit.size < step and 0 <= part.amount < step:
        return Quantity(_tidy((total.amount + part.amount) / part.unit.size), part.unit)
    return None


def _han_value(numeral: str) -> str:
    whole, _, decimals = numeral.partition("点")
    if all(character in _HAN_DIGITS for character in whole):  # digit by digit, as years are written
        value = "".join(str(_HAN_DIGITS[character]) for character in whole)
    else:
        value = str(_han_integer(whole))
    return f"{value}.{_han_value(decimals)}" if decimals else value


def _han_integer(numeral: str) -> int:
    for mark, size in (("亿", 10**8), ("万", 10**4), *reversed(_HAN_STEPS.items())):
        high, found, low = numeral.rpartition(mark)
        if found:
            # A last digit takes the next place down: 三万五 is 35,000.
            rest = _HAN_DIGITS[low] * size // 10 if low in _HAN_DIGITS else _han_integer(low)
            return (_han_integer(high) if high else 1) * size + rest
    return _HAN_DIGITS[numeral[-1]] if numeral else 0


def _within(value: float, gold: float, tolerance: float) -> bool:
    return abs(value - gold) <= tolerance * abs(gold) * (1 + 1e-9)


def _tidy(product: float) -> float:
    """1.13 times 10^8 is not quite 113,000,000 in binary."""
    return float(f"{product:.15g}")
