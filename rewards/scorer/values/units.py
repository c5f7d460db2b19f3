"""The words and signs that stand beside numbers, in English and Chinese. All are in folded form."""

from typing import NamedTuple


class Unit(NamedTuple):
    kind: str
    size: float = 1.0


SCALES = {
    name: scale
    for scale, names in {
        1e2: "hundred|百",
        1e3: "thousand|k|千",
        1e4: "万|萬",
        1e5: "lakh|十万",
        1e6: "million|millions|mn|mln|mil|百万|百萬",
        1e7: "crore|千万|千萬",
        1e8: "亿|億",
        1e9: "billion|billions|bn|b|十亿",
        1e10: "百亿",
        1e11: "千亿",
        1e12: "trillion|tn|万亿|萬億",
    }.items()
    for name in names.split("|")
}
MONEY_SCALES = {"m": 1e6, "mm": 1e6, "t": 1e12}
"""After a currency, these are not metres or tonnes."""

_MONEY = {
    "$": "$|dollar|dollars",
    "¥": "¥",
    "元": "元",
    "usd": "usd|us$|us $|us dollars|u.s. dollars|美元|美金",
    "hkd": "hkd|hk$|港元|港币",
    "cad": "cad|c$|ca$|加元",
    "aud": "aud|a$|au$|澳元",
    "twd": "twd|nt$|新台币",
    "cny": "cny|rmb|yuan|人民币|元人民币",
    "jpy": "jpy|yen|日元|円",
    "eur": "eur|€|euro|euros|欧元",
    "gbp": "gbp|£|英镑",
    "inr": "inr|₹|rupees|卢比",
    "krw": "krw|₩|韩元",
    "chf": "chf|瑞士法郎",
}
_MEASURES: dict[str, dict[float, str]] = {
    "share": {0.01: "%|percent|per cent|pct", 0.001: "‰"},
    "length": {
        1e-9: "nm|纳米",
        1e-6: "μm|微米",
        1e-3: "mm|millimetres|millimeters|毫米",
        0.01: "cm|centimetres|centimeters|厘米|公分",
        1: "m|metre|metres|meter|meters|米",
        1e3: "km|kilometre|kilometres|kilometer|kilometers|千米|公里",
        0.0254: 'inch|inches|"|英寸',
        0.3048: "ft|foot|feet|'|英尺",
        1609.344: "mi|mile|miles|英里",
    },
    "area": {
        1e-6: "mm2",
        1: "m2|sq m|square metres|square meters|平方米",
        1e4: "ha|hectare|hectares|公顷",
        1e6: "km2|km^2|sq km|sq. km|square kilometres|square kilometers|平方公里|平方千米",
        0.09290304: "sq ft|square feet",
        4046.8564224: "acre|acres|英亩",
        2589988.110336: "mi2|sq mi|square miles|平方英里",
    },
    "volume": {1e-6: "ml|cc|毫升", 1e-3: "l|litre|litres|liter|liters|升", 1: "m3|立方米"},
    "mass": {
        1e-3: "mg|毫克",
        1: "g|gram|grams|克",
        1e3: "kg|kilogram|kilograms|千克|公斤",
        1e6: "t|tonne|tonnes|吨",
        28.349523125: "oz|ounces",
        453.59237: "lb|lbs|磅",
    },
    "time": {
        1e-3: "ms|毫秒",
        1: "s|sec|second|seconds|秒",
        60: "min|mins|minute|minutes|分钟|分",
        3600: "h|hr|hrs|hour|hours|小时",
        86400: "day|days|天",
        604800: "week|weeks",
        2629800: "month|months|个月",
        31557600: "yr|yrs|year|years|年|岁|周岁",
    },
    "speed": {1: "km/h|kph|公里/小时", 1.609344: "mph", 3.6: "m/s|米/秒"},
    "frequency": {1: "hz", 1e3: "khz", 1e6: "mhz", 1e9: "ghz"},
    "power": {1: "w|瓦", 1e3: "kw|千瓦", 1e6: "mw|兆瓦", 1e9: "gw", 745.7: "hp"},
    "data": {2**10: "kb", 2**20: "mb", 2**30: "gb", 2**40: "tb"},
    "celsius": {1: "°c|摄氏度"},
    "fahrenheit": {1: "°f"},
}
CURRENCIES = {name: Unit(kind) for kind, names in _MONEY.items() for name in names.split("|")}
UNITS = CURRENCIES | {
    name: Unit(kind, size)
    for kind, sizes in _MEASURES.items()
    for size, names in sizes.items()
    for name in names.split("|")
}
_MAY_MEAN = {"$": ("usd", "hkd", "cad", "aud", "twd"), "¥": ("cny", "jpy", "元"), "元": ("cny", "hkd", "twd")}


def same_kind(one: Unit, other: Unit) -> bool:
    return (
        one.kind == other.kind or one.kind in _MAY_MEAN.get(other.kind, ()) or other.kind in _MAY_MEAN.get(one.kind, ())
    )
