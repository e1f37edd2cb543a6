"""`tensordot` where one operand is a sparse array, of SciPy's or of the package `sparse`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.sparse import across_rows, csr, within_rows
from ooc.functions.creation import zeros
from ooc.functions.elementwise import astype
from ooc.functions.manipulation import reshape, transpose
from ooc.graph.node import Node


def _matrix(array: Any, kept: Sequence[int], summed: Sequence[int], dtype: np.dtype) -> Any:
    """A copy, with the `kept` axes as its rows and the `summed` ones as its columns."""
    entries, places, shape = array.asformat("coo"), [], []
    for axes in kept, summed:
        place = np.zeros(len(entries.data), np.int64)
        for axis in axes:
            place *= array.shape[axis]
            place += entries.coords[axis].astype(np.int64, copy=False)
        places.append(place)
        shape.append(math.prod(array.shape[axis] for axis in axes))
    return csr((entries.data.astype(dtype, copy=False), tuple(places)), (shape[0], shape[1]))


def sparse_tensordot(
    x: Node, array: Any, pairs: list[tuple[int, int]], outermost: int, sparse_first: bool
) -> Node:
    """Sums over `pairs` of an axis of `x` and one of `array`. `x` streams along `outermost`."""
    if getattr(array, "fill_value", 0) != 0:
        raise ValueError(f"a sparse array's fill_value must be 0, not {array.fill_value}")
    dtype = np.matmul.resolve_dtypes((x.dtype, array.dtype, None))[2]
    working = np.dtype(np.float32) if dtype == np.float16 else dtype  # which SciPy lacks
    pairs = sorted(pairs, key=lambda pair: (pair[0] != outermost, pair[0]))
    summed, theirs = ([pair[side] for pair in pairs] for side in (0, 1))
    kept = sorted(set(range(x.ndim)) - set(summed), key=lambda axis: (axis != outermost, axis))
    new = [axis for axis in range(array.ndim) if axis not in theirs]
    kept_shape = tuple(x.shape[axis] for axis in kept)
    new_shape = tuple(array.shape[axis] for axis in new)
    # The axes of the result are computed in one order of these, and wanted in another.
    ours, others = [("x", axis) for axis in kept], [("sparse", axis) for axis in new]
    wanted = others + sorted(ours) if sparse_first else sorted(ours) + others
    matrix = _matrix(array, new, theirs, working)
    if not (matrix.nnz and x.size):
        result, order = zeros(kept_shape + new_shape, dtype), ours + others
    elif outermost in kept:
        rows = astype(transpose(x, kept + summed), working)
        result, order = within_rows(matrix, rows, len(summed), new_shape), ours + others
    else:
        rows = reshape(transpose(x, summed + kept), (-1, *kept_shape))
        result = reshape(across_rows(matrix, rows), new_shape + kept_shape)
        order = others + ours
    return transpose(astype(result, dtype), [order.index(axis) for axis in wanted])
