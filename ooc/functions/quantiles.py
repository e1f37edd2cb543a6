"""Exact medians, quantiles and percentiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.algorithms.quantiles import Quantiles, along_last_axis, down_columns
from ooc.functions.creation import full
from ooc.functions.deferring import defers
from ooc.functions.indexing import index
from ooc.functions.manipulation import moveaxis, reshape, transpose
from ooc.functions.reductions import reduced_axes, reduced_shape
from ooc.functions.searching import orderable
from ooc.graph.node import Node

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]


@defers
def _order_statistics(
    x: Any, q: Any, axis: Any, method: Any, keepdims: bool, skip_nan: bool
) -> Node:
    x = orderable(x)
    # NumPy checks the arguments and chooses the dtype. A scalar would lose the width of text.
    sample = np.zeros((1, 1), x.dtype)
    like = np.median(sample, 0) if method == "median" else np.quantile(sample, q, 0, method=method)
    dtype, q, axes = like.dtype, np.asarray(q, float), reduced_axes(x, axis)
    kept = [at for at in range(x.ndim) if at not in axes]
    lengths, count = [x.shape[at] for at in kept], math.prod(x.shape[at] for at in axes)
    wanted = Quantiles(tuple(q.ravel().tolist()), method, skip_nan, dtype)
    shape = (*q.shape, *reduced_shape(x, axes, keepdims))
    if not (x.size and q.size):
        return full(shape, np.array(np.nan).astype(dtype) if dtype.kind != "i" else 0, dtype)
    if kept[:1] == [0]:
        node = along_last_axis(reshape(transpose(x, (*kept, *axes)), (*lengths, count)), wanted)
    else:
        table = reshape(transpose(x, (*axes, *kept)), (count, *(lengths or [1])))
        node = down_columns(table, wanted)
    return reshape(moveaxis(node, -1, 0) if q.ndim else index(node, (..., 0)), shape)


def median(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Node:
    return _order_statistics(x, 0.5, axis, "median", keepdims, False)


def nanmedian(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Node:
    return _order_statistics(x, 0.5, axis, "median", keepdims, True)


def _quantile_function(name: str, whole: int) -> Callable[..., Node]:
    def function(
        x: Any, /, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Node:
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
