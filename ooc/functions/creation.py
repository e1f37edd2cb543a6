"""Arrays that take no memory until they are streamed."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ooc.algorithms.building import constant
from ooc.algorithms.rows import iota
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype, equal, where
from ooc.functions.handles import Lazy
from ooc.functions.manipulation import (
    as_shape,
    broadcast_arrays,
    broadcast_to,
    expand_dims,
    reshape,
)
from ooc.functions.operands import as_node, computed, to_node
from ooc.graph.node import Node

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "linspace",
    "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'the only device is "cpu", not {device!r}')


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Node:
    check_device(device)
    value = to_node(fill_value, dtype)
    if isinstance(fill_value, Lazy):
        return broadcast_to(value, shape)
    return constant(np.asarray(fill_value, dtype), as_shape(shape), value.dtype)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Node:
    return full(shape, np.zeros((), dtype), device=device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Node:
    return full(shape, np.ones((), dtype), device=device)


@defers
def full_like(
    x: Any, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Node:
    x = as_node(x)
    dtype = x.dtype if dtype is None else dtype
    lazy = isinstance(fill_value, Lazy)
    value = astype(fill_value, dtype) if lazy else np.asarray(fill_value).astype(dtype)
    return full(x.shape if shape is None else shape, value, device=device)


def zeros_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Node:
    dtype = as_node(x).dtype if dtype is None else dtype
    return full_like(x, np.zeros((), dtype), dtype, shape=shape, device=device)


def ones_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Node:
    return full_like(x, 1, dtype, shape=shape, device=device)


empty, empty_like = zeros, zeros_like


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Node:
    check_device(device)
    start, stop = (0, start) if stop is None else (start, stop)
    kinds = [np.asarray(bound).dtype for bound in (start, stop, step)]
    if any(kind.kind in "mMU" for kind in kinds):
        return _time_range(start, stop, step, dtype)
    dtype = np.result_type(*kinds, int) if dtype is None else np.dtype(dtype)
    whole = all(isinstance(bound, int | np.integer) for bound in (start, stop, step))
    length = -((int(start) - int(stop)) // int(step)) if whole else math.ceil((stop - start) / step)
    first = np.array([start, start + step][: max(0, length)], dtype)  # NumPy continues from these
    if length <= 2:
        return to_node(first)
    first = first.astype(np.float32) if dtype == np.float16 else first
    return astype(first[0] + Term(astype(iota(length), first.dtype)) * np.diff(first)[0], dtype)


def _time_range(start: Any, stop: Any, step: Any, dtype: Any) -> Node:
    if dtype is None:
        dtype = np.result_type(start + step, stop)
    else:
        start, stop = (np.array(x, dtype)[()] if isinstance(x, str) else x for x in (start, stop))
        dtype = np.arange(start, start, step, dtype=dtype).dtype
    first, last = (int(np.array(bound).astype(dtype).view(np.int64)) for bound in (start, stop))
    ticks = int(np.array(step).astype(f"m{dtype.str[2:]}").view(np.int64))
    return astype(arange(first, last, ticks), dtype)


def linspace(
    start: Any, stop: Any, /, num: int = 50, endpoint: bool = True, *, dtype: Any = None,
    device: Any = None,
) -> Node:  # fmt: skip
    check_device(device)
    if operator.index(num) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    start, stop = computed(start), computed(stop)
    if num < 2:
        return to_node(np.linspace(start, stop, num, endpoint, dtype=dtype))
    first, last = np.linspace(start, stop, 2)
    at = reshape(iota(num), (num, *[1] * first.ndim))
    values = Term(astype(at, first.dtype)) * ((last - first) / (num - endpoint)) + first
    values = Term(where(equal(at, num - 1), last, values)) if endpoint else values
    if dtype is None:
        return as_node(values)
    return astype(np.floor(values) if np.dtype(dtype).kind in "iu" else values, dtype)


def _diagonals(rows: int, columns: int) -> Term:
    return Term(iota(columns)) - expand_dims(iota(rows), 1)


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Node:
    check_device(device)
    rows, columns = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    return astype(_diagonals(rows, columns) == k, np.dtype(dtype))


@defers
def tril(x: Any, /, k: int = 0) -> Node:
    x = as_node(x)
    return where(_diagonals(*(x.shape * 2)[-2:]) <= k, x, np.zeros((), x.dtype))


@defers
def triu(x: Any, /, k: int = 0) -> Node:
    x = as_node(x)
    return where(_diagonals(*(x.shape * 2)[-2:]) >= k, x, np.zeros((), x.dtype))


@defers
def meshgrid(*arrays: Any, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(arrays)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    shapes = [[-1 if at == axis else 1 for at in range(len(axes))] for axis in axes]
    return broadcast_arrays(*(reshape(x, shape) for x, shape in zip(arrays, shapes)))
