"""CF's times, which are counted from an epoch: as datetime64, or counted from another."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ooc.errors import FormatError, Message, Option
from ooc.functions.elementwise import pointwise
from ooc.functions.joining import concat
from ooc.jobs.streaming import blocks
from ooc.meaning import units
from ooc.meaning.agreeing import InexactError, markers, recoded
from ooc.meaning.attributes import MARKERS, PACKING, unapplied
from ooc.meaning.decoding import decoded
from ooc.meaning.described import Described
from ooc.storage.conventions import VALID, default_fill

_NAT = -(2**63)  # which xarray also writes, with no attribute to say so
_EPOCH, _INT64, _FLOAT64 = "since 1970-01-01", np.dtype(np.int64), np.dtype(np.float64)
_FIRST_GREGORIAN = np.datetime64("1582-10-15")
_FINER = ("hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds")
_SAID = ("units", "calendar")


def _calendar(times: Described) -> str:
    return units.calendar_of(times._meaning.attrs.get("calendar"))


def _is_time(array: Described) -> bool:
    return array.dtype.kind in "iuf" and units.is_time(array._meaning.attrs.get("units"))


def _axis(times: Described) -> units.Axis | None:
    """None unless these are numbers that count from an epoch."""
    return units.time_axis(times.attrs["units"], _calendar(times)) if _is_time(times) else None


def bounds_of(times: Described) -> str | None:
    """The name of the variable that holds the ends of each interval."""
    attrs = times._meaning.attrs
    name = attrs.get("bounds", attrs.get("climatology"))
    return name if isinstance(name, str) and units.is_time(attrs.get("units")) else None


def inheriting(bounds: Described, times: Described) -> Described:
    """Bounds need not repeat the units and the calendar of their times."""
    said = {key: value for key, value in times._meaning.attrs.items() if key in _SAID}
    return bounds._meaning_as(bounds._meaning._replace(attrs=said | bounds.attrs))


def _counts(times: Described) -> Described:
    return decoded(times) if set(unapplied(times._meaning.attrs)) - set(MARKERS) else times


def _missing(times: Described) -> tuple[float, ...]:
    fill = default_fill(times.dtype)
    unwritten = (fill,) if fill is not None and fill == times._meaning.fill else ()
    return (*markers(times._meaning), *unwritten, *[_NAT] * (times.dtype == _INT64))


def _dates(counts: np.ndarray, dtype: np.dtype, is_mixed: bool, name: str, *how: Any) -> np.ndarray:
    dates = recoded(counts, _INT64, *how).view(dtype)
    if is_mixed and (dates.astype("M8[D]") < _FIRST_GREGORIAN).any():
        raise FormatError(f"{name} has Julian dates, before 1582-10-15, which datetime64 has not")
    return dates


def as_datetimes(times: Described) -> Described:
    """Any other values stay as they are. Floats are rounded to the microsecond."""
    name, said, calendar = times._meaning.origin, times.attrs.get("units"), _calendar(times)
    if not _is_time(times):
        return times
    remedy = Message(": open it without ", Option("decode_times"))
    if calendar not in ("standard", "proleptic_gregorian"):
        raise FormatError(
            Message(f"datetime64 cannot hold the {calendar} calendar of {name}", remedy)
        )
    if (axis := _axis(times)) is None:
        raise FormatError(Message(f"{name} has units {said!r}, of no fixed length or date", remedy))
    times = _counts(times)
    for unit in ("us", "ns") if times.dtype.kind == "f" else ("s", "ms", "us", "ns"):
        line = units.line(axis, units.time_axis(f"{unit} {_EPOCH}", "proleptic_gregorian"))
        if line[2] == 1:
            break
    dtype = np.dtype(f"M8[{unit}]")
    problem = f"{name} has a time beyond the range of {dtype}"
    how = line, _missing(times), (_NAT,), problem, True  # rounding is allowed
    meaning = times._meaning.without(*_SAID, *PACKING, *VALID, "actual_range")
    node = pointwise(_dates, times._node, dtype, dtype, calendar == "standard", name, *how)
    return Described(node, meaning._replace(fill=None))


def _rebased(
    times: Described, lead: Described, said: str, dtype: np.dtype, rounds: bool
) -> Described:
    """In the units `said`, with the marker that `lead` has for missing times."""
    meaning, ours = times._meaning, lead._meaning
    line = units.line(_axis(times), units.time_axis(said, _calendar(lead)))
    problem = f"{meaning.origin} has units {meaning.attrs['units']!r} and {ours.origin} {said!r}"
    marks = _missing(times), (*markers(ours), *[_NAT] * (dtype == _INT64))
    node = pointwise(recoded, times._node, dtype, dtype, line, *marks, problem, rounds)
    meaning = meaning.without(*MARKERS, *VALID, *["actual_range"] * (line != (1, 0, 1)))
    attrs = {**meaning.attrs, "units": said} | {k: v for k, v in ours.attrs.items() if k in MARKERS}
    return Described(node, meaning._replace(attrs=attrs, fill=None))


def _choices(lead: Described, dtype: np.dtype) -> Iterator[tuple[str, np.dtype, bool]]:
    """Units, a type, and whether to round. Each is further from what `lead` has."""
    said, axis = str(lead.attrs["units"]).strip(), _axis(lead)
    yield said, dtype, False
    yield said, _FLOAT64 if dtype.kind == "f" else _INT64, False
    for unit in _FINER:
        finer = re.sub(r"^\w+", unit, said)
        if units.time_axis(finer, _calendar(lead)) < axis:  # type: ignore[operator]
            yield finer, _INT64, False
    yield said, _FLOAT64, True


def on_one_axis(
    series: Sequence[Sequence[Described]], stored: Sequence[Described] = ()
) -> Sequence[Sequence[Described]]:
    """The parts of some times and of their bounds, all counted as the first part is.

    Where that is inexact they get a wider type or a finer unit, unless they follow `stored` times.
    """
    leads = stored or [parts[0] for parts in series]
    axes = {_axis(part) for parts in (*series, leads) for part in parts}
    if len(axes) < 2 or None in axes:
        return series
    series = [list(map(_counts, parts)) for parts in series]
    if stored:
        ways = [[(old.attrs["units"], old.dtype, old.dtype == _FLOAT64) for old in stored]]
    else:
        leads = [parts[0] for parts in series]
        dtype = np.result_type(*{part.dtype for parts in series for part in parts})
        ways = [[choice] * len(series) for choice in dict.fromkeys(_choices(leads[0], dtype))]
    for way in ways:
        tried = [
            [_rebased(part, lead, *choice) for part in parts]
            for parts, lead, choice in zip(series, leads, way)
        ]
        if way is ways[-1] or all(map(_is_exact, tried)):
            break
    return tried


def _is_exact(parts: Sequence[Described]) -> bool:
    try:
        for _ in blocks([concat([part._node for part in parts], None)]):
            pass
    except InexactError:
        return False
    return True
