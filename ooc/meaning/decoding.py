"""The CF conventions' packing and missing values, undone by fused operations."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.functions.elementwise import Term, add, astype, multiply, pointwise, where
from ooc.jobs.evaluation import value_of
from ooc.meaning.attributes import MARKERS, PACKING, Meaning
from ooc.meaning.described import Described
from ooc.storage.conventions import VALID, default_fill
from ooc.warning import warn

_PEEK_BYTES = 1 << 20


def numbers(attrs: Mapping[str, Any], key: str, count: int | None = None) -> list[float]:
    """Some writers give them as text."""
    given = [] if attrs.get(key) is None else attrs[key]
    try:
        found = [v if type(v) is int else float(v) for v in np.ravel(given).tolist()]
    except (TypeError, ValueError):
        raise FormatError(f"cannot decode: {key} is {given!r}, not a number") from None
    if found and count not in (None, len(found)):
        raise FormatError(f"cannot decode: {key} is {given!r}, and should have length {count}")
    return found


def meant_dtype(dtype: np.dtype, attrs: Mapping[str, Any]) -> np.dtype:
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def _as_meant(number: float, stored: np.dtype, meant: np.dtype) -> float:
    """A marker or bound may be given with either sign."""
    if stored.kind == meant.kind or not np.iinfo(stored).min <= number <= np.iinfo(stored).max:
        return number
    return int(np.array(int(number), stored).astype(meant))


def _bounds(meaning: Meaning, integers_packed: bool) -> list[list[float]]:
    """The lowest and the highest valid value, where there is one."""
    attrs = meaning.attrs
    both = numbers(attrs, "valid_range", 2)
    bounds = [
        both[:1] or numbers(attrs, "valid_min", 1),
        both[1:] or numbers(attrs, "valid_max", 1),
    ]
    if integers_packed and any(type(n) is float for side in bounds for n in side):
        warn(
            f"{meaning.origin}: its valid range is not applied, since it is not of the packed "
            "values' type and so may mean them or the unpacked ones"
        )
        return [[], []]
    return bounds


def _unmarked(values: np.ndarray, fill: int, name: str) -> np.ndarray:
    if (values == fill).any():
        raise FormatError(
            f"{name} has unwritten values, which its integers cannot mark as missing: "
            f"open it without decode, and use ooc.where(a == {fill}, np.nan, a)"
        )
    return values


def _exact_floats(values: np.ndarray, name: str) -> np.ndarray:
    floats = values.astype(np.float64)
    if (floats.astype(values.dtype) != values).any():
        raise FormatError(f"{name} would lose digits as floats: open it without decode")
    return floats


def unpacked(array: Described) -> Described:
    """As `decoded`, but in the floats that xarray gives, and with no fill value assumed."""
    meaning, size = array._meaning, array.dtype.itemsize
    types = [meaning.types.get(k) for k in ("scale_factor", "add_offset") if k in meaning.attrs]
    is_float = array.dtype.kind == "f"
    narrow = set(types) == {"float32"} if types else size <= (4 if is_float else 2)
    narrow = narrow and (is_float or size < 4) and size <= 4
    return decoded(Described(array._node, meaning._replace(fill=None)), narrow)


def decoded(array: Described, narrow: bool = False) -> Described:
    """With `narrow`, small integers become float32 too."""
    meaning, raw = array._meaning, array._node
    if raw.dtype.kind not in "iuf":
        return array
    attrs, meant = meaning.attrs, meant_dtype(raw.dtype, meaning.attrs)
    scale, offset = numbers(attrs, "scale_factor", 1), numbers(attrs, "add_offset", 1)
    markers = [number for key in MARKERS for number in numbers(attrs, key)]
    low, high = _bounds(meaning, bool(scale or offset) and meant.kind != "f")
    fill = default_fill(raw.dtype)
    if fill is not None and fill == meaning.fill and "_FillValue" not in attrs:
        # Plain integers stay integers, unless a look at a small variable finds one unwritten.
        if meant.kind == "f" or scale or offset or markers or low or high:
            markers.append(fill)
        elif raw.nbytes > _PEEK_BYTES:
            raw = pointwise(_unmarked, raw, raw.dtype, fill, meaning.origin)
        elif (value_of(raw) == fill).any():
            markers.append(fill)

    values = astype(raw, meant)
    markers, low, high = (
        [_as_meant(number, raw.dtype, meant) for number in dict.fromkeys(found) if number == number]
        for found in (markers, low, high)
    )
    whole = Term(values)  # a Python number is compared in the precision of stored floats
    tests = [whole == n for n in markers] + [whole < n for n in low] + [whole > n for n in high]
    missing = functools.reduce(operator.or_, tests) if tests else None
    if missing is not None or scale or offset or any(key in attrs for key in MARKERS):
        narrow |= meant.kind == "f" and all(
            meaning.types.get(key) == "float32" for key in meaning.packing if key not in MARKERS
        )
        if meant.kind != "f" and meant.itemsize == 8 and not (scale or offset):
            values = values if missing is None else where(missing, 0, values)
            values = pointwise(_exact_floats, values, float, meaning.origin)
        values = astype(values, np.result_type(meant, "f4" if narrow else "f8"))
    values = multiply(values, scale[0]) if scale else values
    values = add(values, offset[0]) if offset else values
    values = values if missing is None else where(missing, np.nan, values)

    stale = [*PACKING, *(VALID if scale or offset or meant != raw.dtype else ())]
    if (scale or offset) and np.asarray(attrs.get("actual_range", 0.0)).dtype.kind != "f":
        stale.append("actual_range")  # CF gives it unpacked, but these are the stored integers
    return Described(values, meaning.without(*stale)._replace(fill=None))
