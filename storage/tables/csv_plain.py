"""Blocks of cells that are all numbers or all times, in a form that can be read in only one way.

Arrow converts these at once. It also takes forms that ooc does not, such as 007 and 0x1F, and those
show in a cell's first bytes or its length.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from ooc.storage.tables.columns import pa, pc

_ZERO, _MINUS, _POINT = b"0-."
_MINUTE_LENGTH = len("2024-01-31 12:00")


class Plain(NamedTuple):
    array: Any
    width: int
    telling: list[Any]  # the rows of the cells that could decide the column's type


def _layout(cells: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes of `string`s, and where each that is not null starts, and its length."""
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    starts, lengths = edges[:-1], np.diff(edges)
    if cells.null_count:
        valid = cells.is_valid().to_numpy(zero_copy_only=False)
        starts, lengths = starts[valid], lengths[valid]
    return np.frombuffer(data or b"\0", np.uint8), starts, lengths


def first_bytes(cells: Any) -> np.ndarray:
    """Of the cells that are not null. An empty one gives any byte."""
    if not len(cells):
        return np.empty(0, np.uint8)
    data, starts, _ = _layout(cells)
    return data.take(starts, mode="clip")


def _cast(cells: Any, kind: Any) -> Any:
    try:
        cells[:16].cast(kind)  # as each cell that fails takes Arrow long
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def plain_numbers(cells: Any, kind: Any) -> Plain | None:
    """Of int64, or of float64 where no integer among them could lose digits."""
    data, starts, lengths = _layout(cells)
    digits = data.take(starts, mode="clip")
    if len(odd := np.flatnonzero(digits - (_ZERO + 1) > 8)):  # signed, or from zero on
        signed = digits[odd] == _MINUS
        first, second = (data.take(starts[odd] + signed + at, mode="clip") for at in (0, 1))
        is_zero = (lengths[odd] == 1) | ((second == _POINT) & (lengths[odd] > signed + 1))
        if not np.where(first == _ZERO, is_zero, first - _ZERO < 10).all():
            return None
    if (array := _cast(cells, kind)) is None:
        return None
    values, telling = (array.fill_null(0) if array.null_count else array).to_numpy(), []
    most = max(-values.min().item(), values.max().item())
    if most < 2**31 and kind == pa.int64():  # which then take less room while they are staged
        array = array.cast(pa.from_numpy_dtype(np.min_scalar_type(-most - 1)), safe=False)
    elif most >= 2**53:
        if kind == pa.float64():
            return None
        with np.errstate(invalid="ignore"):
            inexact = values.astype(float).astype(np.int64) != values
        telling = [inexact.argmax(), values.argmin(), values.argmax()]
    return Plain(array, int(lengths.max()), telling)


def plain_times(cells: Any, kind: str) -> Plain | None:
    """Of the kind "day", "time" or "zoned", in ISO 8601."""
    data, starts, lengths = _layout(cells)
    width = int(lengths.max())
    if kind != "day" and lengths.min() < _MINUTE_LENGTH:
        return None
    row = pc.index(pc.binary_length(cells), width).as_py() if cells.null_count else lengths.argmax()
    fraction = re.search(r"\.(\d{1,9})", cells[int(row)].as_py())
    unit = ("s", "ms", "us", "ns")[-(-len(fraction[1]) // 3) if fraction else 0]
    if unit == "ns":  # some versions of Arrow wrap around beyond its years
        tens, ones = (data[at:].take(starts, mode="clip") - _ZERO for at in (0, 1))
        if (10 * tens + ones - 17 > 4).any():  # the years 1700 to 2199 are safe
            return None
    zone = "UTC" if kind == "zoned" else None
    array = _cast(cells, pa.date32() if kind == "day" else pa.timestamp(unit, zone))
    return None if array is None else Plain(array, width, [row])
