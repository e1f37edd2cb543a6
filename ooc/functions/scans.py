"""Running totals, recurrences and rolling windows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms import windows
from ooc.algorithms.scans import Smooth, accumulated
from ooc.functions.creation import full
from ooc.functions.deferring import defers
from ooc.functions.elementwise import astype, without_nan
from ooc.functions.joining import concat
from ooc.functions.manipulation import ravel
from ooc.functions.operands import as_node
from ooc.graph.kinds import all_but
from ooc.graph.node import Node, make
from ooc.graph.rowwise import block

__all__ = [
    "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "ewm_mean", "nancumprod",
    "nancumsum",
]  # fmt: skip


def _accumulate(rows: np.ndarray, ufunc: np.ufunc, axis: int) -> np.ndarray:
    return ufunc.accumulate(rows, axis, dtype=type(rows.dtype))


@defers
def running(
    ufunc: np.ufunc, x: Any, axis: int | None, dtype: Any, include_initial: bool = False
) -> Node:
    x = ravel(x) if axis is None else as_node(x)
    axis = normalize_axis_index(axis or 0, x.ndim)
    node = astype(x, ufunc.accumulate(np.empty(0, x.dtype), dtype=dtype).dtype)
    if axis:
        kept = all_but(x.ndim, axis)
        node = block(_accumulate, [node], x.shape, node.dtype, ufunc, axis, copies=2, kept=kept)
    else:
        node = accumulated(ufunc, node)
    if not include_initial:
        return node
    first = full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), ufunc.identity, node.dtype)
    return concat([first, node], axis)


def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Node:
    return running(np.add, x, axis, dtype)


def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Node:
    return running(np.multiply, x, axis, dtype)


def nancumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Node:
    return cumsum(without_nan(as_node(x), 0), axis, dtype)


def nancumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Node:
    return cumprod(without_nan(as_node(x), 1), axis, dtype)


def _only_axis(x: Any, axis: int | None) -> int | None:
    if axis is None and as_node(x).ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` is required.")
    return axis


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Node:
    return running(np.add, x, _only_axis(x, axis), dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Node:
    return running(np.multiply, x, _only_axis(x, axis), dtype, include_initial)


def as_floats(x: Any, what: str) -> Node:
    x = as_node(x)
    if x.dtype.kind not in "biuf":
        raise TypeError(f"{what} needs real numbers, not {x.dtype}")
    if not x.ndim:
        raise ValueError(f"{what} needs an array with at least one axis")
    return astype(x, np.float32 if x.dtype.char in "ef" else np.float64)


@defers
def ewm_mean(x: Any, /, alpha: float) -> Node:
    """The exponentially weighted mean along axis 0, as pandas' `adjust=False, ignore_na=True`."""
    if not 0 < alpha <= 1:
        raise ValueError("alpha must satisfy: 0 < alpha <= 1")
    node = as_floats(x, "ewm_mean")
    return make(Smooth(float(alpha)), (node,), node.shape, node.dtype)


@defers
def windowed(x: Node, window: windows.MovingWindow, axis: int) -> Node:
    return windows.rolling(x, window, axis) if x.size else x
