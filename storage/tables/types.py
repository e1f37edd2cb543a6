"""What an Arrow column has and NumPy's lacks, kept in attributes so that a copy can restore it.

timezone    of times, which are held in UTC
ooc_nulls   true if the missing values (NaN, or empty text) are nulls
ooc_type    the Arrow type, where the dtype does not imply it
ooc_width   the length of all binary values, where NumPy would drop zeros at their ends
"""

from __future__ import annotations

import json
import re
import zoneinfo
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ooc.storage.tables.columns import decoded, pa, pc, text_kind, value_type
from ooc.warning import warn

ZONE, NULLS, TYPE, WIDTH = KEYS = "timezone", "ooc_nulls", "ooc_type", "ooc_width"
ATTRS = b"PANDAS_ATTRS"  # where pandas keeps `DataFrame.attrs`, in a schema's metadata
COLUMN_ATTRS = b"ooc_attrs"  # as JSON, since a field's metadata holds only text
RESERVED = (b"ARROW:", b"PARQUET:")  # keys of a field's metadata that are not attributes
_EXTENSIONS = {"uuid": pa.uuid(), "json": pa.json_()}


def json_object(text: bytes | str) -> dict[str, Any]:
    if not isinstance(found := json.loads(text) or {}, dict):
        raise ValueError(f"attributes are {found!r}, not an object")
    return found


def as_attrs(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    """Of a field."""
    return json_object(metadata.get(COLUMN_ATTRS, "{}")) | {
        key.decode(errors="replace"): value.decode(errors="replace")
        for key, value in metadata.items()
        if not key.startswith((COLUMN_ATTRS, *RESERVED))
    }


def attrs_of(
    name: str, kind: Any, dtype: np.dtype, nulls: bool, arrays: Iterable[Any]
) -> dict[str, Any]:
    """`arrays` is read only if they hold bytes."""
    kind, types = value_type(kind), pa.types
    nulls = nulls or (dtype.kind == "f" and not types.is_floating(kind))
    attrs: dict[str, Any] = {NULLS: True} if nulls and dtype.kind in "fSU" else {}
    if types.is_timestamp(kind) and kind.tz:
        attrs[ZONE] = kind.tz
    elif isinstance(kind, pa.BaseExtensionType):
        attrs[TYPE] = kind.extension_name.removeprefix("arrow.")
    elif types.is_time(kind) or (dtype.kind == "f" and not types.is_floating(kind)):
        attrs[TYPE] = str(kind)
    elif types.is_fixed_size_binary(kind):
        attrs |= {TYPE: str(kind), WIDTH: kind.byte_width}
    elif dtype.kind == "S" and len(lengths := _padded_lengths(arrays)) == 1:
        attrs[WIDTH] = lengths.pop()
    elif dtype.kind == "S" and lengths:
        problem = "NumPy drops the zero bytes that end some of its values"
        warn(f"{name}: {problem}; only a copy to Parquet keeps them")
    return attrs


def _padded_lengths(arrays: Iterable[Any]) -> set[int]:
    """The least and greatest length of binary values, if any of them ends in a zero byte."""
    lengths, padded = set[int](), False
    for array in arrays:
        array = decoded(array).cast(pa.large_binary()).drop_null()
        if len(array):
            lengths.update(pc.min_max(pc.binary_length(array)).as_py().values())
            padded = padded or pc.any(pc.ends_with(array, "\0")).as_py()
    return {min(lengths), max(lengths)} if padded else set()


def named_type(attrs: Mapping[str, Any], plain: Any) -> Any:
    """The type that the attributes ask for, of values that would have the type `plain`."""
    zone, name = attrs.get(ZONE), str(attrs.get(TYPE))
    if pa.types.is_timestamp(plain):
        return pa.timestamp(plain.unit, zone) if _is_zone(zone) else plain
    kind = _EXTENSIONS.get(name, plain)
    with suppress(ValueError):
        if found := re.fullmatch(r"decimal(32|64|128|256)\((\d+), (-?\d+)\)", name):
            kind = getattr(pa, f"decimal{found[1]}")(int(found[2]), int(found[3]))
        elif found := re.fullmatch(r"fixed_size_binary\[(\d+)\]", name):
            kind = pa.binary(int(found[1]))
        else:
            kind = pa.type_for_alias(name)
    return kind if _family(kind) == _family(plain) else plain


def _family(kind: Any) -> str:
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return "m"
    return text_kind(kind) or ("M" if pa.types.is_temporal(kind) else "number")


def _is_zone(zone: Any) -> bool:
    with suppress(LookupError, ValueError, TypeError, OSError):
        return bool(re.fullmatch(r"UTC|[-+]\d\d:\d\d", zone) or zoneinfo.ZoneInfo(zone))
    return False


def with_nulls(array: Any, attrs: Mapping[str, Any]) -> Any:
    """Values that came through NumPy, with the nulls and the zero bytes that they lost there."""
    if attrs.get(NULLS) and pa.types.is_floating(array.type):
        array = pa.array(array.to_numpy(zero_copy_only=False), from_pandas=True)
    elif attrs.get(NULLS) and text_kind(array.type):
        array = pc.if_else(pc.equal(pc.binary_length(array), 0), None, array)
    if text_kind(array.type) == "S" and type(width := attrs.get(WIDTH)) is int:
        values = [None if v is None else v.ljust(width, b"\0") for v in array.to_pylist()]
        array = pa.array(values, array.type)
    return array


def as_type(array: Any, kind: Any) -> Any:
    """Raises ValueError, or one of Arrow's errors, if that type would change a value."""
    types = pa.types
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if kind == _EXTENSIONS["uuid"]:
        values = [v and bytes.fromhex(v.replace("-", "")) for v in array.to_pylist()]
        return pa.array(values, kind.storage_type).cast(kind)
    if types.is_dictionary(kind):
        return array.cast(kind.value_type).dictionary_encode().cast(kind)
    if types.is_time(kind):
        count = array.cast(pa.duration(kind.unit)).cast("int64")
        times = count.cast(f"int{kind.bit_width}").cast(kind)
        times.validate(full=True)
        return times
    if types.is_decimal(kind):  # the shortest text that gives this float is the number meant
        return array.cast("string").cast(kind)
    if types.is_boolean(kind) and not array.cast(kind).cast(array.type).equals(array):
        raise ValueError("not all are 0 or 1")
    return array.cast(getattr(kind, "storage_type", kind)).cast(kind)
