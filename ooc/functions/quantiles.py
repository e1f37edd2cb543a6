"""Exact medians, quantiles and percentiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ooc.algorithms.quantiles import Quantiles, along_last_axis, down_columns
from ooc.api.array import Array
from ooc.functions.creation import full
from ooc.functions.deferring import defers
from ooc.functions.manipulation import moveaxis, transpose
from ooc.functions.searching import orderable

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]


@defers
def _order_statistics(
    x: Any, q: Any, axis: Any, method: Any, keepdims: bool, skip_nan: bool
) -> Array:
    x = orderable(x)
    # NumPy checks the arguments and chooses the dtype. A scalar would lose the width of text.
    sample = np.zeros((1, 1), x.dtype)
    dtype = (
        np.median(sample, 0) if method == "median" else np.quantile(sample, q, 0, method=method)
    ).dtype
    q = np.asarray(q, float)
    axes = sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim))
    kept = [at for at in range(x.ndim) if at not in axes]
    lengths, count = [x.shape[at] for at in kept], math.prod(x.shape[at] for at in axes)
    wanted = Quantiles(tuple(q.ravel().tolist()), method, skip_nan, dtype)
    shape = (
        *q.shape,
        *(1 if at in axes else n for at, n in enumerate(x.shape) if keepdims or at in kept),
    )
    if not (x.size and q.size):
        return full(shape, np.array(np.nan).astype(dtype) if dtype.kind != "i" else 0, dtype)
    if kept[:1] == [0]:
        node = along_last_axis(transpose(x, kept + axes).reshape((*lengths, count))._node, wanted)
    else:
        table = transpose(x, axes + kept).reshape((count, *(lengths or [1])))
        node = down_columns(table._node, wanted)
    result = moveaxis(Array(node), -1, 0) if q.ndim else Array(node)[..., 0]
    return result.reshape(shape)


def median(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _order_statistics(x, 0.5, axis, "median", keepdims, False)


def nanmedian(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _order_statistics(x, 0.5, axis, "median", keepdims, True)


def _quantile_function(name: str, whole: int) -> Callable[..., Array]:
    def function(
        x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Array:
        q = q if type(q) in (int, float) else np.asarray(q)
        if not np.all((q >= 0) & (q <= whole)):
            raise ValueError(f"{name} needs q in the range [0, {whole}]")
        return _order_statistics(
            x, q / whole if whole > 1 else q, axis, method, keepdims, name.startswith("nan")
        )

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, exactly and lazily."
    return function


quantile, nanquantile = _quantile_function("quantile", 1), _quantile_function("nanquantile", 1)
percentile = _quantile_function("percentile", 100)
nanpercentile = _quantile_function("nanpercentile", 100)
