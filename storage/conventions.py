"""What netCDF, CF and xarray agree on, whichever format holds it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.warning import warn

# An Output takes these among the attributes, and puts them where its format has a place for them.
DIMENSIONS = "_ARRAY_DIMENSIONS"  # a name, or None, for each axis
TYPES = "ooc_types"  # see Source.attr_types
FILL = "ooc_fill"  # see Source.fill_value
UNLIMITED = "ooc_unlimited"  # of a group: the dimensions along which netCDF may extend it
NOTES = (DIMENSIONS, TYPES, FILL, UNLIMITED)

VALID = ("valid_range", "valid_min", "valid_max")
RANGES = (*VALID, "actual_range", "flag_values", "flag_masks")  # of the data's own type
_NUMBERS = [np.dtype(code).name for code in np.typecodes["AllInteger"] + np.typecodes["Float"]]
_DEFAULT_FILLS = {  # bytes have none, as their range is too small to spare a value
    "int16": -32767, "uint16": 65535, "int32": -2147483647, "uint32": 4294967295,
    "int64": -9223372036854775806, "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36, "float64": 9.969209968386869e36,
}  # fmt: skip


class Member(NamedTuple):
    """An array of a group."""

    dimensions: Sequence[str]  # empty if it does not name them
    shape: tuple[int, ...]


class Group(NamedTuple):
    """The arrays that lie directly in a group, which xarray calls a Dataset."""

    members: dict[str, Member]
    attrs: dict[str, Any]
    attr_types: Mapping[str, str]
    unlimited: set[str]


def check_notes(attrs: Mapping[str, Any]) -> None:
    """Refuse an attribute that only shares a note's name, which no reader would give back."""
    types, names = attrs.get(TYPES, {}), attrs.get(UNLIMITED, [])
    is_note = {
        TYPES: isinstance(types, dict) and all(name in _NUMBERS for name in types.values()),
        FILL: isinstance(attrs.get(FILL, 0), int | float),
        UNLIMITED: isinstance(names, list) and all(isinstance(name, str) for name in names),
    }
    if reserved := [key for key, fits in is_note.items() if not fits]:
        raise ValueError(f"ooc reserves the attribute names {reserved}: choose others")


def default_fill(dtype: np.dtype) -> float | None:
    """What netCDF puts where nothing was written, unless the variable has a `_FillValue`."""
    return _DEFAULT_FILLS.get(dtype.name)


def representable(number: Any, dtype: np.dtype) -> bool:
    """Whether a fill value or a bound fits. Floats round it, as they did the values."""
    if type(number) not in (int, float) or dtype.kind not in "iuf":
        return False
    if dtype.kind == "f":
        return True
    return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number == int(number)


def stored_fill(attrs: Mapping[str, Any], dtype: np.dtype) -> Any:
    """What a new array's unwritten parts should read as, or None."""
    fill = attrs.get("_FillValue", attrs.get(FILL))
    return fill if representable(fill, dtype) else None


def named(given: Any, others: Sequence[str], member: str, ndim: int) -> list[str]:
    """A name for every axis: the one given, else that in `others`, else one of the member's own."""
    given = [None] * ndim if given is None else given
    valid = isinstance(given, list) and all(isinstance(name, str | None) for name in given)
    if not valid or len(given) != ndim:
        raise ValueError(f"{DIMENSIONS} must name each of {ndim} axes, not {given!r}")
    spare = [name if name not in given else None for name in others] or [None] * ndim
    return [
        name or other or f"{member}_dim{at}" for at, (name, other) in enumerate(zip(given, spare))
    ]


def check_dims(dims: Sequence[str] | None, shape: tuple[int, ...]) -> None:
    """The option, for a new array."""
    if dims is not None and len(dims) != len(shape):
        raise ValueError(f"dims must name each of {len(shape)} axes, not {dims!r}")
    if dims is not None and len(set(zip(dims, shape))) > len(set(dims)):
        raise ValueError(f"dims {dims!r} gives one name to axes of different lengths, in {shape}")


def wanted(dimension: str) -> str:
    """Without the length that `settle` may have added."""
    return re.sub(r"__len\d+$", "", dimension)


def settle(members: Mapping[str, Member], written: str, exclusive: bool) -> dict[str, list[str]]:
    """The members' new dimensions, by which each name has one length after a write.

    A name belongs to its coordinate, else to the members that had it. An axis of another length is
    called `name__len5` until the lengths agree again, as they do once every member of a group has
    been appended to. With `exclusive`, only a coordinate may be called like a dimension.
    """
    names = {name: list(member.dimensions) for name, member in members.items()}
    for dimension in {written, *map(wanted, names[written])}:
        axes = [
            (name, axis, members[name].shape[axis])
            for name in names
            for axis, called in enumerate(names[name])
            if wanted(called) == dimension
        ]
        holders = [n for name, at, n in axes if name != written and names[name][at] == dimension]
        owner = next(iter(holders + [n for name, _, n in axes if name == written]), None)
        claimed = False
        if namesake := members.get(dimension):
            if list(map(wanted, namesake.dimensions)) == [dimension]:
                owner, claimed = namesake.shape[0], dimension == written
            elif exclusive or not namesake.shape:
                owner, claimed = None, dimension == written
        for name, axis, length in axes:
            if length == owner:
                names[name][axis] = dimension
            elif name == written or claimed:
                names[name][axis] = f"{dimension}__len{length}"
    changed = {n: new for n, new in names.items() if new != list(members[n].dimensions)}
    for name, new in changed.items():
        for called in set(new) - set(members[name].dimensions):
            if called != wanted(called):
                warn(
                    f"a dimension has one length in a group, so {name!r} calls its "
                    f"{wanted(called)!r} {called!r} until the lengths agree"
                )
    return {written: names[written]} | changed
