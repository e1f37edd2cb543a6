"""Sums, extremes, moments and truth tests over any axes."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ooc.algorithms.building import INDEX
from ooc.algorithms.reductions import reduced
from ooc.algorithms.views import View, arranged, selected
from ooc.api.array import Array
from ooc.api.opening import as_array, as_node
from ooc.functions.creation import full_like
from ooc.functions.deferring import defers
from ooc.functions.elementwise import apply_ufunc, from_parts, where
from ooc.functions.manipulation import squeeze
from ooc.graph.node import make
from ooc.graph.rowwise import Pointwise, native
from ooc.kernels.casts import is_fusible

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "average", "count_nonzero", "max", "mean",
    "min", "nanargmax", "nanargmin", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum",
    "nanvar", "prod", "ptp", "std", "sum", "var",
]  # fmt: skip


class _Axes:
    """What is reduced. Each formula below gives its result in `shape`."""

    def __init__(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> None:
        self.axes, self.count = axes, math.prod(x.shape[axis] for axis in axes)
        lengths = enumerate(x.shape)
        self.shape = tuple(
            1 if at in axes else n for at, n in lengths if keepdims or at not in axes
        )

    def reduce(self, name: str, x: Array) -> Array:
        if not is_fusible(x.dtype):
            raise TypeError(f"ooc cannot take the {name} of dtype {x.dtype}")
        axes = self.axes
        if not axes:
            x, axes = x[..., None], (x.ndim,)
        return Array(reduced(name, native(x._node), axes, self.shape))

    def valid(self, x: Array) -> Array:
        return self.reduce("sum", (x == x).astype(INDEX))


@defers
def _over(
    formula: Callable[..., Array], x: Any, axis: Any, keepdims: bool, out: Any, *more: Any
) -> Array:
    if out is not None:
        raise TypeError("a lazy result cannot be written into `out`")
    node = as_node(x)
    axis = None if not node.ndim and axis in (0, -1) else axis
    axes = tuple(
        sorted(range(node.ndim) if axis is None else normalize_axis_tuple(axis, node.ndim))
    )
    view = node.op
    by_position = formula is _position and len(axes) > 1
    if (
        isinstance(view, View)
        and view.sources[:1] != (0,)
        and not (by_position or view.broadcasts(node))
    ):
        # Transposing the result is far cheaper than transposing the data.
        inner = Array(selected(node.args[0], view.selection(node)))
        if inner_axes := tuple(
            a for at, a in enumerate(view.sources) if at in axes and a is not None
        ):
            result = formula(inner, _Axes(inner, tuple(sorted(inner_axes)), True), *more)
            whole = Array(arranged(result._node, view.sources))
            return whole if keepdims else squeeze(whole, axes)
    return formula(Array(node), _Axes(Array(node), axes, keepdims), *more)


@functools.lru_cache(maxsize=256)
def _dtype_of(function: Callable[..., Any], element: np.dtype, dtype: Any) -> np.dtype:
    """Asking NumPy also raises its errors for what it would not reduce."""
    return function(np.ones(1, element), dtype=dtype, keepdims=True).dtype


def _result_type(function: Callable[..., Any], x: Array, dtype: Any) -> np.dtype:
    return _dtype_of(function, x.dtype, None if dtype is None else np.dtype(dtype))


def without_nan(x: Array, value: int) -> Array:
    return where(x == x, x, x.dtype.type(value)) if x.dtype.kind in "fc" else x


def _wide_sum(x: Array, over: _Axes) -> Array:
    """Floats add up in float64, whatever their own width."""
    if x.dtype.kind == "c":
        return from_parts(over.reduce("sum", x.real), over.reduce("sum", x.imag))
    return over.reduce("sum", x)


def _sum(x: Array, over: _Axes, dtype: Any, skip_nan: bool) -> Array:
    dtype = _result_type(np.sum, x, dtype)
    x = without_nan(x, 0) if skip_nan else x
    widens = x.dtype.kind == "f" and dtype == np.float64
    return _wide_sum(x if widens else x.astype(dtype), over).astype(dtype)


def _prod(x: Array, over: _Axes, dtype: Any, skip_nan: bool) -> Array:
    dtype = _result_type(np.prod, x, dtype)
    return over.reduce("prod", (without_nan(x, 1) if skip_nan else x).astype(dtype)).astype(dtype)


def _mean(x: Array, over: _Axes, dtype: Any, skip_nan: bool) -> Array:
    dtype, skip_nan = _result_type(np.mean, x, dtype), skip_nan and x.dtype.kind in "fc"
    values = without_nan(x, 0) if skip_nan else x
    total = _wide_sum(values if x.dtype.kind == dtype.kind == "f" else values.astype(dtype), over)
    count = over.valid(x) if skip_nan else over.count
    if dtype.kind == "c":  # dividing as a whole would turn one part's infinity into NaN
        return from_parts(total.real / count, total.imag / count).astype(dtype)
    return (total / count).astype(dtype)


def _spread(x: Array, over: _Axes, dtype: Any, skip_nan: bool, ddof: float, root: bool) -> Array:
    if x.dtype.kind not in "biufc":
        raise TypeError(f"there is no variance of dtype {x.dtype}")
    dtype, skip_nan = _result_type(np.var, x, dtype), skip_nan and x.dtype.kind in "fc"
    name = "nansquares" if skip_nan else "squares"
    if x.dtype.kind == "c":
        parts = [where(x == x, part, np.nan) for part in (x.real, x.imag)]
        squares = over.reduce(name, parts[0]) + over.reduce(name, parts[1])
    else:
        squares = over.reduce(name, x)
    if skip_nan:
        freedom = over.valid(x) - ddof
        variance = where(freedom > 0, squares / freedom, np.nan)
    else:
        variance = squares / builtins.max(over.count - ddof, 0)
    return (apply_ufunc("sqrt", variance) if root else variance).astype(dtype)


def _extreme(x: Array, over: _Axes, name: str) -> Array:
    if not over.count:
        raise ValueError(f"zero-size array to reduction operation {name} which has no identity")
    return over.reduce(name, x)


def _unless_all_nan(positions: np.ndarray, found: np.ndarray) -> np.ndarray:
    if not found.all():
        raise ValueError("All-NaN slice encountered")
    return positions


def _position(x: Array, over: _Axes, name: str, skip_nan: bool) -> Array:
    if not over.count:
        raise ValueError(f"attempt to get {name} of an empty sequence")
    if not (skip_nan and x.dtype.kind in "fc"):
        return over.reduce(name, x)
    positions = over.reduce(name, where(x == x, x, np.inf if name == "argmin" else -np.inf))
    found = over.reduce("max", x == x)
    args = positions._node, found._node
    return Array(make(Pointwise(_unless_all_nan, ()), args, over.shape, INDEX))


def _truth(x: Array, over: _Axes, name: str) -> Array:
    return over.reduce(name, x.astype(bool))


def _named(name: str, function: Callable[..., Array]) -> Callable[..., Array]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, lazily."
    return function


def _total(name: str, formula: Callable[..., Array]) -> Callable[..., Array]:
    def function(
        x: Any, /, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
    ) -> Array:
        return _over(formula, x, axis, keepdims, out, dtype, name.startswith("nan"))

    return _named(name, function)


def _moment(name: str) -> Callable[..., Array]:
    def function(
        x: Any, /, axis: Any = None, dtype: Any = None, out: None = None, ddof: float = 0,
        keepdims: bool = False, *, correction: float | None = None,
    ) -> Array:  # fmt: skip
        if correction is not None and ddof:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        settings = name.startswith("nan"), correction or ddof, name.endswith("std")
        return _over(_spread, x, axis, keepdims, out, dtype, *settings)

    return _named(name, function)


def _plain(name: str, formula: Callable[..., Array], *settings: Any) -> Callable[..., Array]:
    def function(x: Any, /, axis: Any = None, out: None = None, keepdims: bool = False) -> Array:
        if formula is _position and isinstance(axis, tuple | list):
            raise TypeError(f"{name} takes one axis, or None")
        return _over(formula, x, axis, keepdims, out, *settings)

    return _named(name, function)


sum, nansum = _total("sum", _sum), _total("nansum", _sum)
prod, nanprod = _total("prod", _prod), _total("nanprod", _prod)
mean, nanmean = _total("mean", _mean), _total("nanmean", _mean)
var, nanvar, std, nanstd = _moment("var"), _moment("nanvar"), _moment("std"), _moment("nanstd")
min, nanmin = _plain("min", _extreme, "min"), _plain("nanmin", _extreme, "nanmin")
max, nanmax = _plain("max", _extreme, "max"), _plain("nanmax", _extreme, "nanmax")
amin, amax = min, max
argmin = _plain("argmin", _position, "argmin", False)
argmax = _plain("argmax", _position, "argmax", False)
nanargmin = _plain("nanargmin", _position, "argmin", True)
nanargmax = _plain("nanargmax", _position, "argmax", True)
any, all = _plain("any", _truth, "max"), _plain("all", _truth, "min")


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(as_array(x).astype(bool), axis, keepdims=keepdims)


def ptp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


@defers
def average(
    x: Any, /, axis: Any = None, weights: Any = None, returned: bool = False, *,
    keepdims: bool = False,
) -> Any:  # fmt: skip
    x = as_array(x)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        count = x.size / (result.size or 1)
        return (result, full_like(result, count)) if returned else result
    weights = as_array(weights)
    if weights.shape != x.shape:
        axes = () if axis is None else normalize_axis_tuple(axis, x.ndim)
        if weights.shape != tuple(x.shape[at] for at in axes) or not axes:
            raise ValueError("weights must have the shape of the array, or of the given axes")
        sources = [axes.index(at) if at in axes else None for at in range(x.ndim)]
        weights = Array(arranged(weights._node, sources, x.shape))
    weights = weights.astype(
        np.result_type(x.dtype, weights.dtype, 1.0 if x.dtype.kind in "fc" else float)
    )
    total = sum(weights, axis, keepdims=keepdims)
    result = sum(x * weights, axis, keepdims=keepdims) / total
    return (result, total) if returned else result
