"""Whether two spellings of CF's units and calendars agree, and what lies between two of time."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from fractions import Fraction
from typing import Any

Axis = tuple[Fraction, Fraction]  # of time: its step and its origin, in seconds

_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_SECONDS = {
    "d": Fraction(86400), "h": Fraction(3600), "min": Fraction(60), "s": Fraction(1),
    "ms": Fraction(1, 10**3), "us": Fraction(1, 10**6), "ns": Fraction(1, 10**9),
}  # fmt: skip
_SPELLINGS = {
    "d": "day", "h": "hour hr", "min": "minute", "s": "second sec", "ms": "millisecond msec",
    "us": "microsecond usec", "ns": "nanosecond", "m": "meter metre", "km": "kilometer kilometre",
    "cm": "centimeter centimetre", "mm": "millimeter millimetre", "ft": "foot feet",
    "K": "kelvin degk deg_k degree_k degrees_k degree_kelvin degrees_kelvin",
    "degC": "celsius °c degc deg_c degree_c degrees_c degree_celsius degrees_celsius",
    "degF": "fahrenheit °f degf deg_f degree_f degrees_f degree_fahrenheit degrees_fahrenheit",
    "Pa": "pascal", "hPa": "hectopascal mb mbar millibar", "kPa": "kilopascal", "kg": "kilogram",
    "g": "gram", "W": "watt", "J": "joule", "%": "percent", "knot": "kt",
    "degrees_north": "degree_north degree_n degrees_n degreen degreesn",
    "degrees_east": "degree_east degree_e degrees_e degreee degreese",
}  # fmt: skip
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_SINCE = re.compile(
    r"(\w+) +since +(-?\d+)-(\d\d?)-(\d\d?)(?:[T ]+(\d\d?)(?::(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?)?"
    r" *(?:Z|UTC|GMT)? *(?:([+-])(\d\d?):?(\d\d)?)?",
    re.IGNORECASE,
)


def calendar_of(name: Any) -> str:
    name = str(name or "standard").strip().lower()
    return _CALENDARS.get(name, name)


def _symbol(word: str) -> str | None:
    if word in _SPELLINGS:
        return word
    word = word.lower()
    singular = word.removesuffix("s") if len(word) > 2 else word
    return _SYMBOLS.get(word) or _SYMBOLS.get(singular) or (singular if singular == "min" else None)


def _powers(units: str) -> dict[str | None, int]:
    """ "W/m^2" and "W m-2" give the same. What is not understood is under None."""
    powers = Counter[str | None]()
    for slash, factor in re.findall(r"(/?)\s*([^\s/.*]+)", re.sub(r"\^|\*\*", "", units)):
        word, power = re.fullmatch(r"(.*?)(-?\d{1,3})?", factor).groups()  # type: ignore[union-attr]
        if symbol := _symbol(word):
            powers[symbol] += int(power or 1) * (-1 if slash else 1)
        elif factor != "1":
            return {None: 1}
    return {symbol: power for symbol, power in powers.items() if power}


def same_units(ours: Any, theirs: Any) -> bool | None:
    """None if they are spelt differently, and that is all that can be told."""
    if ours == theirs:
        return True
    first, second = _powers(str(ours)), _powers(str(theirs))
    return None if None in first or None in second else first == second


def _day(year: int, month: int, day: int, calendar: str) -> int | None:
    """Counted from some fixed day, in years that begin in March and so end with the leap day."""
    if calendar == "360_day":
        return 360 * year + 30 * month + day
    if calendar == "standard":
        calendar = "julian" if (year, month, day) < (1582, 10, 15) else "proleptic_gregorian"
    if year < 1 and calendar == "julian":  # whether there is a year 0 is not agreed
        return None
    year, month = divmod(12 * year + month - 3, 12)
    leaps = {
        "noleap": 0,
        "all_leap": year,
        "julian": year // 4 - 2,
        "proleptic_gregorian": year // 4 - year // 100 + year // 400,
    }.get(calendar)
    return None if leaps is None else 365 * year + leaps + (153 * month + 2) // 5 + day


def is_time(units: Any) -> bool:
    return " since " in str(units).lower()


def time_axis(units: Any, calendar: str) -> Axis | None:
    """That of units such as "hours since 2000-1-1", if it can be told."""
    return _parsed_axis(str(units).strip(), calendar)


@functools.lru_cache(64)  # thousands of files repeat theirs
def _parsed_axis(units: str, calendar: str) -> Axis | None:
    if not (found := _SINCE.fullmatch(units)):
        return None
    unit, year, month, day, hour, minute, second, sign, hours, minutes = found.groups("0")
    step, days = _SECONDS.get(_symbol(unit) or ""), _day(int(year), int(month), int(day), calendar)
    if step is None or days is None:
        return None
    zone = (60 * int(hours) + int(minutes)) * (-1 if sign == "-" else 1)
    return step, 60 * (60 * (24 * days + int(hour)) + int(minute) - zone) + Fraction(second)


def line(source: Axis | None, target: Axis | None) -> tuple[int, int, int]:
    """The integers by which `(time * a + b) / c` goes from one axis to another."""
    assert source and target
    a, b = source[0] / target[0], (source[1] - target[1]) / target[0]
    c = math.lcm(a.denominator, b.denominator)
    return int(a * c), int(b * c), c
