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
from ooc.functions.manipulation import broadcast_to, expand_dims, squeeze
from ooc.functions.operands import as_node, to_node
from ooc.graph.node import Node, Shape, make
from ooc.graph.rowwise import Pointwise, native
from ooc.kernels.casts import is_fusible

__all__ = ["amax", "amin", "average", "count_nonzero", "ptp"]  # and each that `_public` names

_COMBINING = {"min": "minimum", "max": "maximum", "nanmin": "fmin", "nanmax": "fmax"}


def reduced_axes(x: Node, axis: Any) -> tuple[int, ...]:
    return tuple(sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)))


def reduced_shape(x: Node, axes: tuple[int, ...], keepdims: bool) -> Shape:
    lengths = enumerate(x.shape)
    return tuple(1 if at in axes else n for at, n in lengths if keepdims or at not in axes)


class _Axes:
    """What is reduced: some axes, where `mask` holds. Each formula gives its result in `shape`."""

    def __init__(
        self, x: Node, axes: tuple[int, ...], keepdims: bool, mask: Node | None = None
    ) -> None:
        self.axes, self.count = axes, math.prod(x.shape[axis] for axis in axes)
        self.shape, self.mask = reduced_shape(x, axes, keepdims), mask

    def chosen(self, x: Node, otherwise: Any) -> Node:
        return x if self.mask is None else where(self.mask, x, astype(otherwise, x.dtype))

    def size(self) -> Any:
        return self.count if self.mask is None else self.reduce("sum", astype(self.mask, INDEX))

    def reduce(self, name: str, x: Node) -> Node:
        if not is_fusible(x.dtype):
            raise TypeError(f"ooc cannot take the {name} of dtype {x.dtype}")
        axes = self.axes
        if not axes:
            x, axes = expand_dims(x, -1), (x.ndim,)
        return reduced(name, native(x), axes, self.shape)

    def valid(self, x: Node) -> Node:
        return self.reduce("sum", astype(self.chosen(present(x), False), INDEX))


@defers
def _over(
    formula: Callable[..., Node], x: Any, axis: Any, keepdims: bool, out: Any, mask: Any, *more: Any
) -> Node:
    if out is not None:
        raise TypeError("a lazy result cannot be written into `out`")
    node = as_node(x)
    axes = reduced_axes(node, None if not node.ndim and axis in (0, -1) else axis)
    if mask is not True:
        mask = broadcast_to(astype(mask, bool, casting="safe"), node.shape)
        return formula(node, _Axes(node, axes, keepdims, mask), *more)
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


def _starting(initial: Any, ufunc: str, result: Node) -> Node:
    if initial is None:
        return result
    return each.apply_ufunc(ufunc, result, _initial(initial, result.dtype))


def _initial(value: Any, dtype: np.dtype) -> Node:
    if (node := to_node(value, dtype)).ndim:
        raise ValueError("`initial` must be a scalar")
    return node


def _sum(x: Node, over: _Axes, dtype: Any, skip_nan: bool, initial: Any) -> Node:
    """Floats add up in float64, whatever their own width."""
    dtype = _result_type(np.sum, x, dtype)
    x = over.chosen(without_nan(x, 0) if skip_nan else x, 0)
    x = x if x.dtype.kind == "f" and dtype == np.float64 else astype(x, dtype)
    total = astype(by_parts(functools.partial(over.reduce, "sum"), x), dtype)
    return _starting(initial, "add", total)


def _prod(x: Node, over: _Axes, dtype: Any, skip_nan: bool, initial: Any) -> Node:
    dtype = _result_type(np.prod, x, dtype)
    x = over.chosen(astype(without_nan(x, 1) if skip_nan else x, dtype), 1)
    return _starting(initial, "multiply", astype(over.reduce("prod", x), dtype))


def _mean(x: Node, over: _Axes, dtype: Any, skip_nan: bool) -> Node:
    dtype, skip_nan = _result_type(np.mean, x, dtype), skip_nan and x.dtype.kind in "fc"
    values = over.chosen(without_nan(x, 0) if skip_nan else x, 0)
    values = values if x.dtype.kind == dtype.kind == "f" else astype(values, dtype)
    count = over.valid(x) if skip_nan else over.size()
    # By parts, since dividing a complex sum would turn one part's infinity into NaN.
    return astype(by_parts(lambda part: divide(over.reduce("sum", part), count), values), dtype)


def _variance(x: Node, over: _Axes, dtype: Any, skip_nan: bool, ddof: float, root: bool) -> Node:
    if x.dtype.kind not in "biufc":
        raise TypeError(f"there is no variance of dtype {x.dtype}")
    dtype, skip_nan = _result_type(np.var, x, dtype), skip_nan and x.dtype.kind in "fc"
    name = "nansquares" if skip_nan or over.mask else "squares"
    values = over.chosen(each.inexact(x), np.nan) if over.mask else x
    if x.dtype.kind == "c":
        parts = [where(present(values), part, np.nan) for part in (each.real(x), each.imag(x))]
        squares = each.add(*(over.reduce(name, part) for part in parts))
    else:
        squares = over.reduce(name, values)
    if skip_nan:
        freedom = Term(over.valid(x)) - ddof
        variance = where(freedom > 0, divide(squares, freedom), np.nan)
    elif over.mask:  # a NaN of the data's own still spreads
        squares = where(each.equal(over.valid(x), over.size()), squares, np.nan)
        variance = divide(squares, each.clip(Term(over.size()) - ddof, 0))
    else:
        variance = divide(squares, builtins.max(over.count - ddof, 0))
    return astype(each.sqrt(variance) if root else variance, dtype)


def _extreme(x: Node, over: _Axes, name: str, initial: Any) -> Node:
    if initial is None:
        if over.mask:
            raise ValueError(f"{name} has no identity, so to use `where` one has to give `initial`")
        if not over.count:
            raise ValueError(f"zero-size array to reduction operation {name} which has no identity")
        return over.reduce(name, x)
    result = over.reduce(name, over.chosen(x, _initial(initial, x.dtype)))
    return _starting(initial, _COMBINING[name], result)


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
    return over.reduce(name, over.chosen(astype(x, bool), name == "min"))


def _public(name: str, function: Callable[..., Node]) -> Callable[..., Node]:
    __all__.append(name)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, lazily."
    return function


def _total(name: str, formula: Callable[..., Node]) -> Callable[..., Node]:
    def function(
        x: Any, /, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False,
        initial: Any = None, where: Any = True,
    ) -> Node:  # fmt: skip
        return _over(formula, x, axis, keepdims, out, where, dtype, name.startswith("nan"), initial)

    return _public(name, function)


def _average(name: str) -> Callable[..., Node]:
    def function(
        x: Any, /, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False,
        *, where: Any = True,
    ) -> Node:  # fmt: skip
        return _over(_mean, x, axis, keepdims, out, where, dtype, name.startswith("nan"))

    return _public(name, function)


def _moment(name: str) -> Callable[..., Node]:
    def function(
        x: Any, /, axis: Any = None, dtype: Any = None, out: None = None, ddof: float = 0,
        keepdims: bool = False, *, where: Any = True, correction: float | None = None,
    ) -> Node:  # fmt: skip
        if correction is not None and ddof:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        settings = name.startswith("nan"), correction or ddof, name.endswith("std")
        return _over(_variance, x, axis, keepdims, out, where, dtype, *settings)

    return _public(name, function)


def _bound(name: str) -> Callable[..., Node]:
    def function(
        x: Any, /, axis: Any = None, out: None = None, keepdims: bool = False, initial: Any = None,
        where: Any = True,
    ) -> Node:  # fmt: skip
        return _over(_extreme, x, axis, keepdims, out, where, name, initial)

    return _public(name, function)


def _place(name: str) -> Callable[..., Node]:
    def function(x: Any, /, axis: Any = None, out: None = None, keepdims: bool = False) -> Node:
        if isinstance(axis, tuple | list):
            raise TypeError(f"{name} takes one axis, or None")
        settings = name.removeprefix("nan"), name.startswith("nan")
        return _over(_position, x, axis, keepdims, out, True, *settings)

    return _public(name, function)


def _test(name: str, extreme: str) -> Callable[..., Node]:
    def function(
        x: Any, /, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
    ) -> Node:
        return _over(_truth, x, axis, keepdims, out, where, extreme)

    return _public(name, function)


sum, nansum = _total("sum", _sum), _total("nansum", _sum)
prod, nanprod = _total("prod", _prod), _total("nanprod", _prod)
mean, nanmean = _average("mean"), _average("nanmean")
var, nanvar, std, nanstd = _moment("var"), _moment("nanvar"), _moment("std"), _moment("nanstd")
min, nanmin, max, nanmax = map(_bound, ("min", "nanmin", "max", "nanmax"))
amin, amax = min, max
argmin, nanargmin, argmax, nanargmax = map(_place, ("argmin", "nanargmin", "argmax", "nanargmax"))
any, all = _test("any", "max"), _test("all", "min")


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
