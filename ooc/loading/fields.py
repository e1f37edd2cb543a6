"""Between one sample, which is a dict of values, and columns, which hold many.

A variable-length field is a column padded with zeros, and beside it a column of lengths.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import suggestion

LENGTH = "__length"  # ends the name of a column of lengths; it is stored, so it cannot change
Columns = dict[Any, np.ndarray]


class RowType(NamedTuple):
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Fields = dict[Any, RowType]


def row_bytes(fields: Fields) -> int:
    return sum(field.nbytes for field in fields.values())


def value_names(columns: Mapping[str, Any]) -> list[str]:
    """The names of all but the columns of lengths."""
    return [n for n in columns if not (n.endswith(LENGTH) and n.removesuffix(LENGTH) in columns)]


def trimmed(column: Any, length: int) -> Any:
    """The start of a column's memory, seen as rows whose axis 0 has this length."""
    shape = (len(column), length, *column.shape[2:])
    return column.reshape(-1)[: math.prod(shape)].reshape(shape)


def pack(columns: Columns) -> dict[str, int]:
    """Move each variable-length field to where `trimmed` finds it, and give its longest length."""
    longest = {}
    for name, column in columns.items():
        if name + LENGTH in columns:
            length = longest[name] = min(
                int(columns[name + LENGTH].max(initial=0)), column.shape[1]
            )
            trimmed(column, length)[...] = column[:, :length]
    return longest


def check_names(option: str, names: Any, known: Any) -> None:
    for name in names:
        if name not in known:
            hint = suggestion(str(name), known)
            raise ValueError(f"{option} names {name!r}, which is not a field{hint}")


def fields_of(sample: Any, max_lengths: Mapping[str, int]) -> Fields:
    """The columns that hold samples like this one."""
    if not isinstance(sample, Mapping) or not sample:
        raise TypeError(f"a sample must be a dict of fields, not {sample!r:.50}")
    check_names("max_lengths", max_lengths, sample)
    fields = {}
    for name, given in sample.items():
        value = np.asarray(given)
        if not isinstance(name, str):
            raise TypeError(f"a field's name must be text, not {name!r}")
        if value.dtype.hasobject:
            raise TypeError(f"{name!r} must be an array or a scalar, not {type(given).__name__}")
        fields[name] = RowType(value.shape, value.dtype)
        if name in max_lengths:
            if not value.ndim or operator.index(max_lengths[name]) < 1:
                raise ValueError(f"{name!r} needs an axis 0 and a maximum length of at least 1")
            fields[name] = RowType((max_lengths[name], *value.shape[1:]), value.dtype)
            fields[name + LENGTH] = RowType((), np.dtype(np.int64))
    return fields


class Samples:
    """Columns, seen as a sequence of samples."""

    def __init__(self, columns: Columns) -> None:
        self._columns = {n: (columns[n], columns.get(n + LENGTH)) for n in value_names(columns)}

    def get(self, at: int) -> dict[str, Any]:
        """A copy, without padding."""
        return {
            name: (column[at] if lengths is None else column[at, : lengths[at]]).copy()
            for name, (column, lengths) in self._columns.items()
        }

    def put(self, at: int, sample: Any, row: int) -> None:
        if not isinstance(sample, Mapping) or sample.keys() != self._columns.keys():
            found = list(sample) if isinstance(sample, Mapping) else type(sample).__name__
            raise ValueError(f"row {row} gave {found}, not the fields {list(self._columns)}")
        for name, (column, lengths) in self._columns.items():
            try:
                _put(sample[name], column, lengths, at)
            except (TypeError, ValueError, OverflowError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{name!r} of row {row}: {error}") from None


def _put(given: Any, column: np.ndarray, lengths: np.ndarray | None, at: int) -> None:
    value, shape, dtype = np.asarray(given), column.shape[1:], column.dtype
    if lengths is not None and value.shape[:1] == (0,):  # a plain [] has no shape or type to check
        value = given = column[at, :0]
    if value.dtype != dtype:
        if dtype.kind in "SU":
            fits = value.dtype.kind == dtype.kind and value.itemsize <= dtype.itemsize
        else:  # Python's own numbers have no width
            kinds = np.can_cast(value.dtype, np.int64 if dtype.kind == "u" else dtype, "same_kind")
            fits = kinds and not hasattr(given, "dtype")
        if not fits:
            raise TypeError(f"its dtype is {value.dtype}, not {dtype}")
        value = np.asarray(given, dtype)
    if lengths is None:
        if value.shape != shape:
            varies = value.ndim == len(shape) and value.shape[1:] == shape[1:]
            hint = " (a field whose length varies needs max_lengths)" if varies else ""
            raise ValueError(f"its shape is {value.shape}, not {shape}{hint}")
        column[at] = value
    elif not value.ndim or value.shape[1:] != shape[1:] or len(value) > shape[0]:
        raise ValueError(f"its shape is {value.shape}, which cannot be padded to {shape}")
    else:
        lengths[at] = len(value)
        column[at, : len(value)] = value
        column[at, len(value) :] = np.zeros((), dtype)
