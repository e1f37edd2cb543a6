"""Arrays that take no memory until they are streamed."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ooc.algorithms.building import constant
from ooc.algorithms.rows import iota
from ooc.api.array import Array
from ooc.api.opening import as_array, asarray
from ooc.functions.deferring import defers
from ooc.functions.elementwise import where
from ooc.functions.manipulation import as_shape, broadcast_arrays, broadcast_to

__all__ = [
    "arange", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "linspace",
    "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    value = asarray(fill_value, dtype, device=device)
    if isinstance(fill_value, Array):
        return broadcast_to(value, shape)
    return Array(constant(np.asarray(fill_value, dtype), as_shape(shape), value.dtype))


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full(shape, np.zeros((), dtype), device=device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return full(shape, np.ones((), dtype), device=device)


@defers
def full_like(
    x: Any, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Array:
    x = as_array(x)
    value = fill_value if isinstance(fill_value, Array) else np.asarray(fill_value)
    value = value.astype(x.dtype if dtype is None else dtype)
    return full(x.shape if shape is None else shape, value, device=device)


def zeros_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    dtype = as_array(x).dtype if dtype is None else dtype
    return full_like(x, np.zeros((), dtype), dtype, shape=shape, device=device)


def ones_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    return full_like(x, 1, dtype, shape=shape, device=device)


empty, empty_like = zeros, zeros_like


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    if any(np.asarray(bound).dtype.kind in "mMU" for bound in (start, stop, step)):
        return _time_range(start, stop, step, dtype)
    dtype = (
        np.result_type(*(np.asarray(x).dtype for x in (start, stop, step)), int)
        if dtype is None
        else np.dtype(dtype)
    )
    whole = all(isinstance(bound, int | np.integer) for bound in (start, stop, step))
    length = max(
        0, -((int(start) - int(stop)) // int(step)) if whole else math.ceil((stop - start) / step)
    )
    first = np.array(
        [start, start + step][: min(length, 2)], dtype
    )  # NumPy continues from these two
    if length <= 2:
        return asarray(first, device=device)
    first = first.astype(np.float32) if dtype == np.float16 else first
    return (first[0] + Array(iota(length)).astype(first.dtype) * np.diff(first)[0]).astype(dtype)


def _time_range(start: Any, stop: Any, step: Any, dtype: Any) -> Array:
    if dtype is not None:
        start, stop = (np.array(x, dtype)[()] if isinstance(x, str) else x for x in (start, stop))
    dtype = (
        np.arange(start, start, step, dtype=dtype).dtype
        if dtype
        else np.result_type(start + step, stop)
    )
    first, last = (int(np.array(bound).astype(dtype).view(np.int64)) for bound in (start, stop))
    ticks = int(np.array(step).astype(f"m{dtype.str[2:]}").view(np.int64))
    return arange(first, last, ticks).astype(dtype)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    if operator.index(num) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    start, stop = (x.compute() if isinstance(x, Array) else x for x in (start, stop))
    if num < 2:
        return asarray(np.linspace(start, stop, num, endpoint, dtype=dtype), device=device)
    first, last = np.linspace(start, stop, 2)
    at = Array(iota(num)).reshape(num, *[1] * first.ndim)
    values = at.astype(first.dtype) * ((last - first) / (num - endpoint)) + first
    values = where(at == num - 1, last, values) if endpoint else values
    if dtype is None:
        return values
    return (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)


def _diagonals(rows: int, columns: int) -> Array:
    return Array(iota(columns)) - Array(iota(rows))[:, None]


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Array:
    rows, columns = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    return asarray(_diagonals(rows, columns) == k, np.dtype(dtype), device=device)


@defers
def tril(x: Any, /, k: int = 0) -> Array:
    x = as_array(x)
    return where(_diagonals(*(x.shape * 2)[-2:]) <= k, x, np.zeros((), x.dtype))


@defers
def triu(x: Any, /, k: int = 0) -> Array:
    x = as_array(x)
    return where(_diagonals(*(x.shape * 2)[-2:]) >= k, x, np.zeros((), x.dtype))


@defers
def meshgrid(*arrays: Any, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(arrays)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    shapes = [[-1 if at == axis else 1 for at in range(len(axes))] for axis in axes]
    return broadcast_arrays(*(as_array(x).reshape(shape) for x, shape in zip(arrays, shapes)))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    return asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)
