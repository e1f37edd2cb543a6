"""Arrow's columns as NumPy's and back. Missing numbers are NaN, times NaT and text empty."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Sequence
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


def is_list(kind: Any) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def element_type(kind: Any) -> Any:
    """Of the values within any lists."""
    return element_type(kind.value_type) if is_list(kind) else kind


def find_row_shape(name: str, kind: Any, arrays: Iterable[Any]) -> tuple[int, ...]:
    """The lengths of a column's lists, as its type or else its first values have them."""
    kinds = [kind]
    while is_list(kinds[-1]):
        kinds.append(kinds[-1].value_type)
    shape: list[Any] = [getattr(level, "list_size", None) for level in kinds[:-1]]
    for array in arrays if None in shape else ():
        for axis in range(len(shape)):
            if len(lengths := pc.list_value_length(array).drop_null()) and shape[axis] is None:
                shape[axis] = lengths[0].as_py()
            array = pc.list_flatten(array)
        if None not in shape:
            break
    if not all(shape):
        raise FormatError(f"{name} has lists that are empty or missing: open other columns")
    return tuple(shape)


def flattened(array: Any, row_shape: Sequence[int], name: str) -> Any:
    """The values within lists of these lengths. A null list stands for as many nulls."""
    for length in row_shape:
        if pc.not_equal(pc.list_value_length(array), length).true_count:
            raise FormatError(f"{name} has lists of several lengths: open other columns")
        values = pc.list_flatten(array)
        if array.null_count:
            present = np.repeat(array.is_valid().to_numpy(zero_copy_only=False), length)
            values = values.take(pa.array(np.cumsum(present) - 1, mask=~present))
        array = values
    return array


def nested(values: Any, row_shape: Sequence[int]) -> Any:
    for length in reversed(row_shape):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return values


def decoded(array: Any) -> Any:
    if not pa.types.is_dictionary(array.type):
        return array
    words = array.dictionary
    if words.type in (pa.string_view(), pa.binary_view()):  # from which Arrow cannot take
        words = words.cast(pa.large_string() if words.type in _TEXT else pa.large_binary())
    return words.take(array.indices)


def text_kind(kind: Any) -> str | None:
    """NumPy's letter for an Arrow type of text or bytes."""
    if kind in _TEXT or isinstance(kind, pa.JsonType | pa.UuidType):
        return "U"
    return "S" if kind in _BYTES or pa.types.is_fixed_size_binary(kind) else None


def as_text(array: Any, letter: str) -> Any:
    if isinstance((array := decoded(array)).type, pa.UuidType):
        values = array.storage.to_pylist()
        array = pa.array([v and str(uuid.UUID(bytes=v)) for v in values], pa.string())
    array = getattr(array, "storage", array)
    array = array.cast(pa.large_string() if letter == "U" else pa.large_binary())
    return array.fill_null("") if array.null_count else array


def longest(array: Any, letter: str) -> int:
    """Among the values that occur, where a dictionary holds others too."""
    length = pc.utf8_length if letter == "U" else pc.binary_length
    if pa.types.is_dictionary(array.type) and len(array.dictionary) <= len(array):
        return pc.max(length(as_text(array.dictionary, letter)).take(array.indices)).as_py() or 0
    return pc.max(length(as_text(array, letter))).as_py() or 0


def to_unicode(words: Any, width: int) -> np.ndarray:
    """Of `large_string`s that are not null. Raises ValueError if one is longer than `width`."""
    out = np.zeros((len(words), width), np.uint32)
    if used := pc.max(pc.utf8_length(words)).as_py():
        padded = pc.utf8_rpad(words, used, "\0")
        _, offsets, data = padded.buffers()
        letters = np.frombuffer(data, np.uint8, np.frombuffer(offsets, int, len(words) + 1)[-1])
        if len(letters) > used * len(words):  # not all are ASCII
            letters = np.frombuffer(str(letters.data, "utf-8").encode("utf-32-le"), "<u4")
        out[:, :used] = letters.reshape(len(words), used)
    return out.view(f"U{width}")[:, 0]


def find_dtype(name: str, kind: Any, arrays: Iterable[Any], nulls: bool) -> np.dtype:
    """The type that holds a column exactly. `arrays` is read only if the answer depends on it."""
    kind, types = value_type(kind), pa.types
    if isinstance(kind, pa.UuidType):
        return np.dtype("U36")
    if letter := text_kind(kind):
        widths = (longest(array, letter) or 1 for array in arrays)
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
            inexact = inexact or _first_inexact(decoded(array).drop_null().to_numpy(False))
        if missing and inexact:
            raise FormatError(
                f"{name} has missing values, which need float64, but {inexact} would lose digits"
            )
        return np.dtype(float if missing else str(kind))
    if types.is_decimal(kind):
        for array in arrays if kind.precision > 15 else ():  # float64 holds any 15 digits
            for value in pc.unique(decoded(array).drop_null()).to_pylist():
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
    kind = (array := decoded(array)).type
    if dtype.kind == "U":
        return to_unicode(as_text(array, "U"), dtype.itemsize // 4)
    if dtype.kind == "S":
        array = as_text(array, "S")
    elif pa.types.is_time(kind):
        array = array.cast(f"int{kind.bit_width}").cast("int64").cast(pa.duration(kind.unit))
    elif pa.types.is_decimal(kind):  # by way of text, since Arrow's own cast rounds twice
        array = array.cast("string").cast("float64")
    elif dtype.kind == "f" and not pa.types.is_floating(kind):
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
    if values.dtype.kind in "SU":
        kind = pa.string() if values.dtype.kind == "U" else pa.binary()
        letters = np.ascontiguousarray(values).view(f"u{values.dtype.alignment}")
        is_plain = letters.max(initial=0) < 128  # then it is its own UTF-8
        if is_plain and np.count_nonzero(letters) == np.strings.str_len(values).sum():
            narrow = letters.astype(np.uint8).view(f"S{values.itemsize // letters.itemsize}")
            if isinstance(array := pa.array(narrow, pa.binary()), pa.Array):
                return array.view(kind)
        return pa.array(values.tolist(), kind)  # Arrow would end each of NumPy's at its first NUL
    if values.dtype == "M8[D]":
        missing = np.isnat(values)
        days = pa.array(np.where(missing, 0, values.view(np.int64)), mask=missing)
        return days.cast("int32").cast("date32")  # which refuses what Arrow would wrap around
    return pa.array(values)


def to_arrow_rows(values: np.ndarray) -> Any:
    """Further axes become lists of fixed size."""
    return nested(to_arrow(values.reshape(-1)), values.shape[1:])


def series_array(series: Any, name: str) -> Any:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise FormatError(f"{name} is not of one type: {error}") from None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def series_values(series: Any, name: str) -> np.ndarray:
    """Of a pandas Series or Index, or of the Arrow array that one gave."""
    if not isinstance(array := series, pa.Array):
        if isinstance(series.dtype, np.dtype) and not series.dtype.hasobject:
            return np.asarray(series)
        array = series_array(series, name)
    row_shape = find_row_shape(name, array.type, [array])
    values = flattened(array, row_shape, name)
    dtype = find_dtype(name, values.type, [values], True)
    return to_numpy(values, dtype).reshape(len(array), *row_shape)


def dataframe_columns(
    frame: Any, convert: Callable[[Any, str], Any] = series_values
) -> dict[str, Any]:
    """A pandas DataFrame's named index levels and columns. Plain NumPy columns are not copied."""
    levels = [(name, frame.index.get_level_values(at)) for at, name in enumerate(frame.index.names)]
    index = [(name, level) for name, level in levels if name is not None and name not in frame]
    columns = {}
    for label, series in [*index, *frame.items()]:
        if (name := str(label)) in columns:
            raise ValueError(f"the DataFrame has two columns named {name!r}")
        columns[name] = convert(series, f"column {name!r}")
    return columns


def size_of(array: Any) -> int:
    """In bytes. pyarrow 21 cannot measure a slice of views, so all their buffers count."""
    return array.get_total_buffer_size() if "_view" in str(array.type) else array.nbytes
