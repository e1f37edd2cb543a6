"""Running totals, recurrences and rolling windows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms import windows
from ooc.algorithms.once import once
from ooc.algorithms.scans import Scan, Smooth, accumulated
from ooc.api.array import Array
from ooc.api.opening import as_array, as_node
from ooc.errors import KernelError
from ooc.functions.deferring import defers
from ooc.functions.joining import pad
from ooc.functions.manipulation import broadcast_to, ravel
from ooc.functions.reductions import without_nan
from ooc.functions.user import for_numba, returned_type
from ooc.graph.kinds import all_but
from ooc.graph.node import make
from ooc.graph.rowwise import block
from ooc.kernels.snapshot import Snapshot

__all__ = [
    "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "ewm_mean", "nancumprod",
    "nancumsum", "rolling", "scan",
]  # fmt: skip


def _accumulate(rows: np.ndarray, ufunc: np.ufunc, axis: int) -> np.ndarray:
    return ufunc.accumulate(rows, axis, dtype=type(rows.dtype))


@defers
def running(
    ufunc: np.ufunc, x: Any, axis: int | None, dtype: Any, include_initial: bool = False
) -> Array:
    x = ravel(x) if axis is None else as_array(x)
    axis = normalize_axis_index(axis or 0, x.ndim)
    node = x.astype(ufunc.accumulate(np.empty(0, x.dtype), dtype=dtype).dtype)._node
    node = (
        block(
            _accumulate,
            [node],
            node.shape,
            node.dtype,
            ufunc,
            axis,
            copies=2,
            kept=all_but(x.ndim, axis),
        )
        if axis
        else accumulated(ufunc, node)
    )
    widths = [(int(include_initial and at == axis), 0) for at in range(x.ndim)]
    return (
        pad(Array(node), widths, constant_values=ufunc.identity) if include_initial else Array(node)
    )


def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return running(np.add, x, axis, dtype)


def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return running(np.multiply, x, axis, dtype)


def nancumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return cumsum(without_nan(as_array(x), 0), axis, dtype)


def nancumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Array:
    return cumprod(without_nan(as_array(x), 1), axis, dtype)


def _only_axis(x: Any, axis: int | None) -> int | None:
    if axis is None and as_node(x).ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` is required.")
    return axis


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return running(np.add, x, _only_axis(x, axis), dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return running(np.multiply, x, _only_axis(x, axis), dtype, include_initial)


def _as_floats(x: Any, what: str) -> Array:
    x = as_array(x)
    if x.dtype.kind not in "biuf":
        raise TypeError(f"{what} needs real numbers, not {x.dtype}")
    if not x.ndim:
        raise ValueError(f"{what} needs an array with at least one axis")
    return x.astype(np.float32 if x.dtype.char in "ef" else np.float64)


@defers
def ewm_mean(x: Any, /, alpha: float) -> Array:
    """The exponentially weighted mean along axis 0, as pandas' `adjust=False, ignore_na=True`."""
    if not 0 < alpha <= 1:
        raise ValueError("alpha must satisfy: 0 < alpha <= 1")
    node = _as_floats(x, "ewm_mean")._node
    return Array(make(Smooth(float(alpha)), (node,), node.shape, node.dtype))


def as_python(step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """numba calls `max` or `np.maximum`, but does not compile them on their own."""
    return (
        step if hasattr(step, "__code__") or hasattr(step, "py_func") else lambda a, b: step(a, b)
    )


@defers
def scan(step: Callable[[Any, Any], Any], x: Any, /, init: Any = 0.0) -> Array:
    """Every state of `state = step(state, x)` along axis 0. `init` is a scalar or a row.

    `step` is a scalar kernel or a plain function. The state's dtype is the one that it returns.
    """
    code, node, first = Snapshot(as_python(step)), for_numba(as_node(x)), for_numba(as_node(init))
    if not node.ndim:
        raise ValueError("scan needs an array with at least one axis")
    dtype = getattr(step, "dtype", None)
    if dtype is None:
        dtype = first.dtype
        if type(init) in (int, float, complex) and node.dtype.kind in "biufc":
            dtype = np.result_type(node.dtype, init)
        dtype = np.result_type(dtype, returned_type(code, [dtype, node.dtype]))
    if dtype == np.float16:
        raise KernelError(f"{code.location()} cannot carry a float16")
    returned_type(code, [dtype, node.dtype])
    start = broadcast_to(Array(first).astype(dtype), node.shape[1:])._node
    states = make(Scan(code), (node, start), node.shape, dtype)
    return Array(states if code.pure else once(states))


class rolling:
    """Statistics of a moving window, as pandas': the same length, and NaN values are skipped.

    A window with fewer than `min_count` values (by default, the whole window) gives NaN.
    """

    def __init__(
        self,
        x: Any,
        /,
        window: int,
        axis: int = 0,
        min_count: int | None = None,
        center: bool = False,
    ) -> None:
        self._x, length = _as_floats(x, "rolling"), operator.index(window)
        self._axis = normalize_axis_index(axis, self._x.ndim)
        needed = length if min_count is None else operator.index(min_count)
        if length < 1 or not 0 <= needed <= length:
            raise ValueError("window must be at least 1, and min_count between 0 and the window")
        self._window = length, (length - 1) // 2 * bool(center), needed

    def _statistic(self, name: str, ddof: int = 0) -> Array:
        return _rolling(self._x, windows.Window(name, *self._window, ddof), self._axis)

    def sum(self) -> Array:
        return self._statistic("sum")

    def mean(self) -> Array:
        return self._statistic("mean")

    def min(self) -> Array:
        return self._statistic("min")

    def max(self) -> Array:
        return self._statistic("max")

    def var(self, ddof: int = 0) -> Array:
        return self._statistic("var", ddof)

    def std(self, ddof: int = 0) -> Array:
        return self._statistic("std", ddof)


@defers
def _rolling(x: Array, window: windows.Window, axis: int) -> Array:
    return Array(windows.rolling(x._node, window, axis)) if x.size else x
