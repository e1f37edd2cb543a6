"""Arrow's columns as NumPy's and back. Missing numbers are NaN, times NaT and text empty."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ooc.errors import FormatError, require

pa: Any = require("pyarrow", "tables")
pc: Any = require("pyarrow.compute", "tables")
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def distinct(names: Sequence[str]) -> list[str]:
    """Names for the nameless and the repeated, as pandas gives them."""
    taken: dict[str, None] = {}
    given = set(names)
    for at, name in enumerate(names):
        stem, count = name or f"Unnamed: {at}", 0
        name = stem
        while name in taken or (count and name in given):
            count += 1
            name = f"{stem}.{count}"
        taken[name] = None
    return list(taken)


def value_type(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def text_kind(kind: Any) -> str | None:
    """NumPy's letter for an Arrow type of text or bytes."""
    if kind in _TEXT or isinstance(kind, pa.JsonType | pa.UuidType):
        return "U"
    return "S" if kind in _BYTES or pa.types.is_fixed_size_binary(kind) else None


def as_text(array: Any, letter: str) -> Any:
    if isinstance(array.type, pa.UuidType):
        values = array.storage.to_pylist()
        array = pa.array([v and str(uuid.UUID(bytes=v)) for v in values], pa.string())
    array = getattr(array, "storage", array)
    return array.cast(pa.large_string() if letter == "U" else pa.large_binary()).fill_null("")


def find_dtype(name: str, kind: Any, arrays: Iterable[Any], nulls: bool) -> np.dtype:
    """The type that holds a column exactly. `arrays` is read only if the answer depends on it."""
    kind, types = value_type(kind), pa.types
    if isinstance(kind, pa.UuidType):
        return np.dtype("U36")
    if letter := text_kind(kind):
        length = pc.utf8_length if letter == "U" else pc.binary_length
        widths = (pc.max(length(as_text(array, letter))).as_py() or 1 for array in arrays)
        return np.dtype(f"{letter}{max(widths, default=1)}")
    if types.is_timestamp(kind) or types.is_date(kind):
        return np.dtype(f"M8[{getattr(kind, 'unit', 'D')}]")
    if types.is_duration(kind) or types.is_time(kind):
        return np.dtype(f"m8[{kind.unit}]")
    if types.is_floating(kind):
        return np.dtype(f"f{kind.bit_width // 8}")
    if types.is_integer(kind) or types.is_boolean(kind):
        missing, inexact = False, None
        for array in arrays if nulls else ():
            missing = missing or array.null_count > 0
            inexact = inexact or _first_inexact(array.cast(kind).drop_null().to_numpy(False))
        if missing and inexact:
            raise FormatError(
                f"{name} has missing values, which need float64, but {inexact} would lose digits"
            )
        return np.dtype(float if missing else str(kind))
    if types.is_decimal(kind):
        for array in arrays if kind.precision > 15 else ():  # float64 holds any 15 digits
            for value in pc.unique(array.drop_null()).to_pylist():
                if type(value)(repr(float(value))) != value:
                    raise FormatError(f"{name} holds {value}, which would lose digits as float64")
    elif not types.is_null(kind):
        raise FormatError(f"{name} has the type {kind}, which NumPy lacks: open other columns")
    return np.dtype(float)


def _first_inexact(integers: np.ndarray) -> int | None:
    """An integer that float64 does not hold, if there is one."""
    large = integers[np.abs(integers.astype(float)) >= 2**53].tolist()
    return next((value for value in large if float(value) != value), None)


def to_numpy(array: Any, dtype: np.dtype) -> np.ndarray:
    kind = value_type(array.type)
    array = array.cast(kind)
    if dtype.kind in "SU":
        array = as_text(array, dtype.kind)
    elif pa.types.is_time(kind):
        array = array.cast(f"int{kind.bit_width}").cast("int64").cast(pa.duration(kind.unit))
    elif pa.types.is_decimal(kind):  # by way of text, since Arrow's own cast rounds twice
        array = array.cast("string").cast("float64")
    elif dtype.kind == "f":
        array = array.cast(pa.from_numpy_dtype(dtype), safe=False)
    values: np.ndarray = array.to_numpy(zero_copy_only=False).astype(dtype, copy=False)
    return values


def writable_dtype(dtype: np.dtype) -> np.dtype | None:
    """The nearest type that Arrow has, or None."""
    if dtype.kind in "Mm":
        units = ["D"] * (dtype.kind == "M") + ["s", "ms", "us", "ns"]
        targets = (np.dtype(f"{dtype.kind}8[{unit}]") for unit in units)
        return next((target for target in targets if np.can_cast(dtype, target)), None)
    return dtype.newbyteorder("=") if dtype.kind in "biuSU" or dtype.char in "efd" else None


def to_arrow(values: np.ndarray) -> Any:
    if values.dtype.kind in "SU":  # Arrow would end each at its first NUL
        return pa.array(values.tolist(), pa.string() if values.dtype.kind == "U" else pa.binary())
    if values.dtype == "M8[D]":
        missing = np.isnat(values)
        days = pa.array(np.where(missing, 0, values.view(np.int64)), mask=missing)
        return days.cast("int32").cast("date32")  # which refuses what Arrow would wrap around
    return pa.array(values)


def dataframe_columns(frame: Any) -> dict[str, np.ndarray]:
    """A pandas DataFrame's named index levels and columns. Plain NumPy columns are not copied."""
    levels = [(name, frame.index.get_level_values(at)) for at, name in enumerate(frame.index.names)]
    index = [(name, level) for name, level in levels if name is not None and name not in frame]
    columns = {}
    for label, series in [*index, *frame.items()]:
        if (name := str(label)) in columns:
            raise ValueError(f"the DataFrame has two columns named {name!r}")
        columns[name] = series_values(series, f"column {name!r}")
    return columns


def series_values(series: Any, name: str) -> np.ndarray:
    if isinstance(series.dtype, np.dtype) and not series.dtype.hasobject:
        return np.asarray(series)
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise FormatError(f"{name} is not of one type: {error}") from None
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return to_numpy(array, find_dtype(name, array.type, [array], True))
