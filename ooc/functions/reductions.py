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
from ooc.functions import elementwise as each
from ooc.functions.creation import full_like
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype, by_parts, divide, present, where, without_nan
from ooc.functions.manipulation import expand_dims, squeeze
from ooc.functions.operands import as_node
from ooc.graph.node import Node, Shape, make
from ooc.graph.rowwise import Pointwise, native
from ooc.kernels.casts import is_fusible

__all__ = ["amax", "amin", "average", "count_nonzero", "ptp"]  # and each that `_public` names


def reduced_axes(x: Node, axis: Any) -> tuple[int, ...]:
    return tuple(sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)))


def reduced_shape(x: Node, axes: tuple[int, ...], keepdims: bool) -> Shape:
    lengths = enumerate(x.shape)
    return tuple(1 if at in axes else n for at, n in lengths if keepdims or at not in axes)


class _Axes:
    """What is reduced. Each formula below gives its result in `shape`."""

    def __init__(self, x: Node, axes: tuple[int, ...], keepdims: bool) -> None:
        self.axes, self.count = axes, math.prod(x.shape[axis] for axis in axes)
        self.shape = reduced_shape(x, axes, keepdims)

    def reduce(self, name: str, x: Node) -> Node:
        if not is_fusible(x.dtype):
            raise TypeError(f"ooc cannot take the {name} of dtype {x.dtype}")
        axes = self.axes
        if not axes:
            x, axes = expand_dims(x, -1), (x.ndim,)
        return reduced(name, native(x), axes, self.shape)

    def valid(self, x: Node) -> Node:
        return self.reduce("sum", astype(present(x), INDEX))


@defers
def _over(
    formula: Callable[..., Node], x: Any, axis: Any, keepdims: bool, out: Any, *more: Any
) -> Node:
    if out is not None:
        raise TypeError("a lazy result cannot be written into `out`")
    node = as_node(x)
    axes = reduced_axes(node, None if not node.ndim and axis in (0, -1) else axis)
    view = node.op
    by_position = formula is _position and len(axes) > 1
    if (
        isinstance(view, View)
        and view.sources[:1] != (0,)
        and not (by_position or view.broadcasts(node))
    ):
        # Transposing the result is far cheaper than transposing the data.
        inner = selected(node.args[0], view.selection(node))
        if inner_axes := tuple(
            a for at, a in enumerate(view.sources) if at in axes and a is not None
        ):
            result = formula(inner, _Axes(inner, tuple(sorted(inner_axes)), True), *more)
            whole = arranged(result, view.sources)
            return whole if keepdims else squeeze(whole, axes)
    return formula(node, _Axes(node, axes, keepdims), *more)


@functools.lru_cache(maxsize=256)
def _dtype_of(function: Callable[..., Any], element: np.dtype, dtype: Any) -> np.dtype:
    """Asking NumPy also raises its errors for what it would not reduce."""
    return function(np.ones(1, element), dtype=dtype, keepdims=True).dtype


def _result_type(function: Callable[..., Any], x: Node, dtype: Any) -> np.dtype:
    return _dtype_of(function, x.dtype, None if dtype is None else np.dtype(dtype))


def _sum(x: Node, over: _Axes, dtype: Any, skip_nan: bool) -> Node:
    """Floats add up in float64, whatever their own width."""
    dtype = _result_type(np.sum, x, dtype)
    x = without_nan(x, 0) if skip_nan else x
    x = x if x.dtype.kind == "f" and dtype == np.float64 else astype(x, dtype)
    return astype(by_parts(functools.partial(over.reduce, "sum"), x), dtype)


def _prod(x: Node, over: _Axes, dtype: Any, skip_nan: bool) -> Node:
    dtype = _result_type(np.prod, x, dtype)
    return astype(over.reduce("prod", astype(without_nan(x, 1) if skip_nan else x, dtype)), dtype)


def _mean(x: Node, over: _Axes, dtype: Any, skip_nan: bool) -> Node:
    dtype, skip_nan = _result_type(np.mean, x, dtype), skip_nan and x.dtype.kind in "fc"
    values = without_nan(x, 0) if skip_nan else x
    values = values if x.dtype.kind == dtype.kind == "f" else astype(values, dtype)
    count = over.valid(x) if skip_nan else over.count
    # By parts, since dividing a complex sum would turn one part's infinity into NaN.
    return astype(by_parts(lambda part: divide(over.reduce("sum", part), count), values), dtype)


def _variance(x: Node, over: _Axes, dtype: Any, skip_nan: bool, ddof: float, root: bool) -> Node:
    if x.dtype.kind not in "biufc":
        raise TypeError(f"there is no variance of dtype {x.dtype}")
    dtype, skip_nan = _result_type(np.var, x, dtype), skip_nan and x.dtype.kind in "fc"
    name = "nansquares" if skip_nan else "squares"
    if x.dtype.kind == "c":
        parts = [where(present(x), part, np.nan) for part in (each.real(x), each.imag(x))]
        squares = each.add(*(over.reduce(name, part) for part in parts))
    else:
        squares = over.reduce(name, x)
    if skip_nan:
        freedom = Term(over.valid(x)) - ddof
        variance = where(freedom > 0, divide(squares, freedom), np.nan)
    else:
        variance = divide(squares, builtins.max(over.count - ddof, 0))
    return astype(each.sqrt(variance) if root else variance, dtype)


def _extreme(x: Node, over: _Axes, name: str) -> Node:
    if not over.count:
        raise ValueError(f"zero-size array to reduction operation {name} which has no identity")
    return over.reduce(name, x)


def _unless_all_nan(positions: np.ndarray, found: np.ndarray) -> np.ndarray:
    if not found.all():
        raise ValueError("All-NaN slice encountered")
    return positions


def _position(x: Node, over: _Axes, name: str, skip_nan: bool) -> Node:
    if not over.count:
        raise ValueError(f"attempt to get {name} of an empty sequence")
    if not (skip_nan and x.dtype.kind in "fc"):
        return over.reduce(name, x)
    positions = over.reduce(name, where(present(x), x, np.inf if name == "argmin" else -np.inf))
    args = positions, over.reduce("max", present(x))
    return make(Pointwise(_unless_all_nan, ()), args, over.shape, INDEX)


def _truth(x: Node, over: _Axes, name: str) -> Node:
    return over.reduce(name, astype(x, bool))


def _public(name: str, function: Callable[..., Node]) -> Callable[..., Node]:
    __all__.append(name)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, lazily."
    return function


def _total(name: str, formula: Callable[..., Node]) -> Callable[..., Node]:
    def function(
        x: Any, /, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
    ) -> Node:
        return _over(formula, x, axis, keepdims, out, dtype, name.startswith("nan"))

    return _public(name, function)


def _moment(name: str) -> Callable[..., Node]:
    def function(
        x: Any, /, axis: Any = None, dtype: Any = None, out: None = None, ddof: float = 0,
        keepdims: bool = False, *, correction: float | None = None,
    ) -> Node:  # fmt: skip
        if correction is not None and ddof:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        settings = name.startswith("nan"), correction or ddof, name.endswith("std")
        return _over(_variance, x, axis, keepdims, out, dtype, *settings)

    return _public(name, function)


def _plain(name: str, formula: Callable[..., Node], *settings: Any) -> Callable[..., Node]:
    def function(x: Any, /, axis: Any = None, out: None = None, keepdims: bool = False) -> Node:
        if formula is _position and isinstance(axis, tuple | list):
            raise TypeError(f"{name} takes one axis, or None")
        return _over(formula, x, axis, keepdims, out, *settings)

    return _public(name, function)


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


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Node:
    return sum(astype(x, bool), axis, keepdims=keepdims)


def ptp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Node:
    return each.subtract(max(x, axis, keepdims=keepdims), min(x, axis, keepdims=keepdims))


@defers
def average(
    x: Any, /, axis: Any = None, weights: Any = None, returned: bool = False, *,
    keepdims: bool = False,
) -> Any:  # fmt: skip
    x = as_node(x)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        count = x.size / (result.size or 1)
        return (result, full_like(result, count)) if returned else result
    weights = as_node(weights)
    if weights.shape != x.shape:
        axes = () if axis is None else normalize_axis_tuple(axis, x.ndim)
        if weights.shape != tuple(x.shape[at] for at in axes) or not axes:
            raise ValueError("weights must have the shape of the array, or of the given axes")
        sources = [axes.index(at) if at in axes else None for at in range(x.ndim)]
        weights = arranged(weights, sources, x.shape)
    at_least = 1.0 if x.dtype.kind in "fc" else float
    weights = astype(weights, np.result_type(x.dtype, weights.dtype, at_least))
    total = sum(weights, axis, keepdims=keepdims)
    result = divide(sum(each.multiply(x, weights), axis, keepdims=keepdims), total)
    return (result, total) if returned else result
