"""Makes values mean what those mean that they are to follow, exactly, or refuses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from ooc.errors import FormatError, Message, Option
from ooc.functions.elementwise import pointwise
from ooc.functions.manipulation import transpose
from ooc.graph.node import Node
from ooc.meaning import units
from ooc.meaning.attributes import MARKERS, PACKING, ZONE, Meaning, unapplied
from ooc.meaning.decoding import meant_dtype, numbers
from ooc.meaning.described import Described
from ooc.storage import placement
from ooc.storage.conventions import VALID, representable
from ooc.storage.formats import cast_exactly
from ooc.warning import warn

_UNPACK = Message("they only go together once unpacked, with ", Option("decode", True))
_APART = "their values do not go together"


class InexactError(ValueError):
    """A value has no equal in the terms that it is to be put in."""


class Difference(NamedTuple):
    key: str  # an attribute, or "dimensions"
    kind: Literal["convertible", "doubtful", "wrong"]
    message: str


def _numbers(meaning: Meaning, *keys: str) -> tuple[float, ...]:
    """Without NaN, and without text such as "none": neither says anything of the values."""
    found = []
    for key in keys:
        with suppress(FormatError):
            found += numbers(meaning.attrs, key)
    return tuple(number for number in found if number == number)


def markers(meaning: Meaning) -> tuple[float, ...]:
    return _numbers(meaning, *MARKERS)


def _time_axes(ours: Meaning, theirs: Meaning) -> list[units.Axis | None]:
    return [
        units.time_axis(m.attrs["units"], units.calendar_of(m.attrs.get("calendar")))
        for m in (ours, theirs)
    ]


def differences(first: Described, other: Described) -> Iterator[Difference]:
    """By which the attributes of `first` would give the values of `other` the wrong meaning."""
    ours, theirs = first._meaning, other._meaning
    if first.dtype == other.dtype and ours.is_like(theirs):
        return

    def differ(key: str, kind: str, reason: str) -> Difference:
        said = [m.dims if key == "dimensions" else m.attrs.get(key) for m in (ours, theirs)]
        names = ours.origin or "the first", theirs.origin or "what follows"
        message = f"{names[0]} has {key} {said[0]!r} and {names[1]} has {said[1]!r}: "
        return Difference(key, kind, Message(message, reason))  # type: ignore[arg-type]

    pairs = zip(ours.dims, theirs.dims)
    if any(a != b and ((a and a in theirs.dims) or (b and b in ours.dims)) for a, b in pairs):
        alike = len({*ours.dims} & {*theirs.dims}) == first.ndim == other.ndim
        yield differ("dimensions", "convertible" if alike else "wrong", "their axes differ")
    if not theirs.origin or not ours.origin:
        return
    if {first.dtype.kind, other.dtype.kind} == {"M"}:
        if (ZONE in ours.attrs) != (ZONE in theirs.attrs):
            yield differ(ZONE, "wrong", "a time without a zone is no instant")
        return
    if not {first.dtype.kind, other.dtype.kind} <= set("biufc"):
        return
    # Values that say nothing of how they are stored may be a copy that lost its attributes.
    told = all(m.fill is not None or m.attrs.keys() & PACKING for m in (ours, theirs))
    certain = "wrong" if told or first.dtype.kind != other.dtype.kind else "doubtful"
    for key, neutral in (("scale_factor", (1,)), ("add_offset", (0,))):
        if (_numbers(ours, key) or neutral) != (_numbers(theirs, key) or neutral):
            yield differ(key, certain, _UNPACK)
    meant = [meant_dtype(a.dtype, a._meaning.attrs) for a in (first, other)]
    if meant != [first.dtype, other.dtype] and (first.dtype, meant[0]) != (other.dtype, meant[1]):
        yield differ("_Unsigned", certain, _UNPACK)
    for key in MARKERS:
        if any(n not in markers(ours) for n in _numbers(theirs, key)):
            has_place = markers(ours) or first.dtype.kind == "f" or certain == "wrong"
            yield differ(key, "convertible" if has_place else "doubtful", _UNPACK)
    for key in VALID:
        if key in theirs.attrs and theirs.attrs[key] != ours.attrs.get(key):
            yield differ(key, "doubtful", _UNPACK)
    said = [m.attrs.get("units") for m in (ours, theirs)]
    calendars = {units.calendar_of(m.attrs.get("calendar")) for m in (ours, theirs)}
    axes = _time_axes(ours, theirs) if all(map(units.is_time, said)) else [None]
    if len(calendars) > 1 and (
        None not in axes or all("calendar" in m.attrs for m in (ours, theirs))
    ):
        # These two count the same days, and differ only in what they call those before 1582.
        alike = calendars == {"standard", "proleptic_gregorian"} and None not in axes
        if not alike:
            yield differ("calendar", "wrong", _APART)
    if None not in axes and axes[0] != axes[1]:
        packed = {"scale_factor", "add_offset", "_Unsigned"} & {
            *unapplied(ours.attrs),
            *unapplied(theirs.attrs),
        }
        yield differ("units", "wrong" if packed else "convertible", _APART)
    elif None in axes and all(said) and not (same := units.same_units(*said)):
        yield differ("units", "doubtful" if same is None else "wrong", _APART)


def recoded(
    values: np.ndarray, dtype: np.dtype, line: tuple[int, int, int], theirs: tuple[float, ...],
    ours: tuple[float, ...], problem: str, rounds: bool = False,
) -> np.ndarray:  # fmt: skip
    """`(values * a + b) / c`, with our marker in place of theirs.

    Unless it `rounds`, each result must lead back to its value.
    """
    missing = values != values
    for marker in theirs:
        missing = missing | (values == marker)
    if line == (1, 0, 1) and values.dtype == dtype:
        result, wrong = values.copy(), np.zeros(values.shape, bool)
    else:
        a, b, c = map(np.longdouble, line)
        exact = (values * a + b) / c
        with np.errstate(invalid="ignore", over="ignore"):
            result = np.asarray(np.rint(exact) if dtype.kind in "iu" else exact).astype(dtype)
            back = (result * c - b) / a
            wrong = (back.astype(values.dtype) if values.dtype.kind == "f" else back) != values
            if rounds:  # only what is out of range is wrong
                wrong = wrong & (dtype.kind in "iu") & (abs(result - exact) > 1)
    for marker in ours:
        wrong = wrong | (result == marker)
    marker = next((n for n in ours if representable(n, dtype)), np.nan)
    if np.any(wrong & ~missing) or (np.any(missing) and not representable(marker, dtype)):
        raise InexactError(Message(problem, ", and cannot be converted exactly"))
    return np.where(missing, dtype.type(marker), result) if np.any(missing) else result


def conformed(first: Described, other: Described, found: list[Difference]) -> Described:
    """The values of `other`, in the terms of `first`."""
    ours, theirs, result = first._meaning, other._meaning, other._node
    for difference in found:
        if difference.kind == "wrong":
            raise ValueError(difference.message)
    for difference in found:
        if difference.kind == "doubtful":
            warn(difference.message)
    convert = {d.key: d.message for d in found if d.kind == "convertible"}
    if convert.pop("dimensions", None):
        result = transpose(result, [theirs.dims.index(name) for name in ours.dims])
    if not convert:
        return Described(result)
    line = units.line(*_time_axes(theirs, ours)) if "units" in convert else (1, 0, 1)
    dtype, problem = np.result_type(first.dtype, other.dtype), next(iter(convert.values()))
    parameters = dtype, line, markers(theirs), markers(ours), problem
    return Described(pointwise(recoded, result, dtype, *parameters))


def assignable(target: Described, value: Described) -> Described:
    """A value for part of `target`, in its terms. NumPy's rules decide which axes meet."""
    found = [d for d in differences(target, value) if d.key != "dimensions"]
    doubted = [d._replace(kind="doubtful") if d.kind == "wrong" else d for d in found]
    return conformed(target, value, doubted)


def of_one_type(parts: Sequence[tuple[str, Described]]) -> list[Node]:
    """For a join of these named arrays, in which no value may change."""
    kinds = {re.sub("[biufc]", "n", a.dtype.kind): (name, a.dtype) for name, a in parts}
    if len(kinds) > 1:  # NumPy would turn the numbers of one part into text, to go with another's
        held = " and ".join(f"{name} holds {dtype}" for name, dtype in kinds.values())
        raise ValueError(f"{held}, so they cannot be joined. For CSV files, give dtypes")
    dtype = np.result_type(*{a.dtype for _, a in parts})
    return [
        pointwise(cast_exactly, a._node, dtype, dtype)
        if a.dtype != dtype and a.dtype.kind in "iuMm" and a.dtype.itemsize == 8
        else a._node
        for _, a in parts
    ]


def merged(meanings: list[Meaning]) -> Meaning:
    """The first, with the notes by which Parquet's types are restored made true of them all."""
    first = meanings[0]
    if first.place:
        first = first.placed(placement.shared([meaning.place for meaning in meanings]))
    notes = {k: m.attrs[k] for m in meanings for k in ("ooc_nulls", "ooc_type") if k in m.attrs}
    if any(m.attrs.get("ooc_width") != first.attrs.get("ooc_width") for m in meanings):
        first = first.without("ooc_width")
    return first._replace(attrs={**notes, **first.attrs}) if notes else first


def unextended(meaning: Meaning, first: Described, joined: Node) -> Meaning:
    """Parts that lay in one place cannot all be there once they are put side by side."""
    alike = [name for name, old, new in zip(meaning.dims, first.shape, joined.shape) if old == new]
    return meaning.placed(placement.along(meaning.place, alike))
