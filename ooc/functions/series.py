"""Functions of each series along an axis: a user's own, and the trapezoidal rule."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.cores import of_series
from ooc.algorithms.once import once
from ooc.functions import reductions
from ooc.functions.creation import zeros
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term
from ooc.functions.indexing import along
from ooc.functions.joining import diff
from ooc.functions.manipulation import as_shape, expand_dims, reshape
from ooc.functions.operands import as_node
from ooc.graph.node import Node, Shape
from ooc.kernels.purity import is_pure

__all__ = ["apply_along_axis", "trapezoid"]

_LONGEST_TRIAL = 1 << 24
_DECLARE = "give apply_along_axis the `dtype` and the `shape` of the result for one series"


def _call(function: Callable[..., Any], args: Any, options: Any, series: np.ndarray) -> np.ndarray:
    return np.asarray(function(series, *args, **options))


def _each_series(
    rows: np.ndarray, axis: int, call: Callable[..., np.ndarray], shape: Shape, dtype: np.dtype
) -> np.ndarray:
    series = np.moveaxis(rows, axis, -1).copy()  # which the function may change
    out = np.empty((*series.shape[:-1], math.prod(shape)), dtype)
    for one, target in zip(series.reshape(-1, series.shape[-1]), out.reshape(-1, out.shape[-1])):
        result = call(one)
        if result.shape != shape:
            raise ValueError(f"the function returned shape {result.shape}, not {shape}: {_DECLARE}")
        casting: Any = "safe" if dtype.kind in "SU" else "same_kind"
        if result.dtype != dtype and not np.can_cast(result.dtype, dtype, casting):
            raise TypeError(f"the function returned {result.dtype}, not {dtype}: {_DECLARE}")
        target[:] = result.reshape(-1)
    return np.moveaxis(out, -1, axis)


def _trial(call: Callable[..., np.ndarray], length: int | None, dtype: np.dtype) -> np.ndarray:
    if length is None or length > _LONGEST_TRIAL:
        raise ValueError(f"a series of length {length} cannot be tried beforehand: {_DECLARE}")
    try:
        with warnings.catch_warnings(action="ignore"):
            return call(np.ones(length, dtype))
    except Exception as error:
        error.add_note(f"The function was tried on a series of ones. To avoid that, {_DECLARE}.")
        raise


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, dtype: Any = None,
    shape: Any = None, **kwargs: Any,
) -> Node:  # fmt: skip
    """Without the `dtype` and `shape` of one result, `func1d` is first tried on some ones."""
    x, call = as_node(arr), functools.partial(_call, func1d, args, kwargs)
    axis = normalize_axis_index(axis, x.ndim)
    if dtype is None or shape is None:
        like = _trial(call, x.shape[axis], x.dtype)
        dtype = like.dtype if dtype is None else dtype
        shape = like.shape if shape is None else shape
    if (dtype := np.dtype(dtype)).hasobject:
        raise TypeError("ooc cannot compute with Python objects, which the function returns")
    return _applied(call, x, axis, as_shape(shape), dtype)


@defers
def _applied(call: Any, x: Node, axis: int, shape: Shape, dtype: np.dtype) -> Node:
    final = (*x.shape[:axis], *shape, *x.shape[axis + 1 :])
    if 0 in final:
        return zeros(final, dtype)
    if not x.size:
        raise ValueError("apply_along_axis needs series that are not empty")
    length, name = math.prod(shape), "apply_along_axis"
    result = of_series(name, _each_series, x, axis, length, dtype, call, shape, dtype)
    return reshape(result if is_pure(call) else once(result), final)


@defers
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Node:
    y = as_node(y)
    at = normalize_axis_index(axis, y.ndim)
    if x is not None and as_node(x).ndim == 1:
        dx = expand_dims(diff(x), [other for other in range(y.ndim) if other != at])
    elif x is not None:
        dx = diff(x, axis=axis)
    return reductions.sum((Term(along(y, at, 1, None)) + along(y, at, -1)) * dx / 2.0, axis)
