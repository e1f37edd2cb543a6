"""The largest or smallest few values, and partitions."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.building import INDEX
from ooc.algorithms.cores import of_series
from ooc.algorithms.ordinals import ordinals
from ooc.algorithms.ranking import best
from ooc.algorithms.taking import taken
from ooc.functions.creation import zeros
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype, pointwise
from ooc.functions.indexing import along, others_than, take_along_axis, unstack
from ooc.functions.joining import concat, stack
from ooc.functions.linalg import outermost_axis
from ooc.functions.manipulation import flip, moveaxis, ravel
from ooc.functions.operands import as_node
from ooc.functions.searching import argsort, orderable, sort
from ooc.graph.kinds import staged
from ooc.graph.node import Node
from ooc.graph.rowwise import field

__all__ = ["argpartition", "partition", "top_k"]

_FEW = 1 << 16  # values at one end, which a partition finds as `top_k` does
_LONG, _FEW_ROWS = 1 << 20, 64  # such series stream one by one, instead of being held


class TopKResult(NamedTuple):
    values: Node
    indices: Node


def _best(x: Node, k: int, axis: int, largest: bool) -> TopKResult:
    kind = x.dtype.kind
    if axis and axis == outermost_axis(x):  # which undoes a transposition
        found = _best(moveaxis(x, axis, 0), k, 0, largest)
        return TopKResult(*(moveaxis(part, 0, axis) for part in found))
    if axis and x.shape[axis] > _LONG and x.rows <= _FEW_ROWS:
        each = [_best(row, k, axis - 1, largest) for row in unstack(x)]
        return TopKResult(*map(stack, zip(*each)))
    if kind in "mM":  # NaT is the lowest integer: one less wraps around to the highest
        ticks, positions = _best((Term(astype(x, INDEX)) - (not largest)).node, k, axis, largest)
        return TopKResult((Term(ticks) + (not largest)).node, positions)
    if kind in "SU" and largest:
        positions = along(argsort(x, axis, descending=True), axis, k)
        return TopKResult(take_along_axis(x, positions, axis), positions)
    if x.dtype.char == "e" or np.can_cast(x.dtype, INDEX):  # each dtype is compiled on its own
        x = astype(x, np.float32 if kind == "f" else INDEX)
    records = best(x, axis, k, largest)
    return TopKResult(field(records, "value"), field(records, "position"))


@defers
def top_k(
    a: Any, k: int, /, axis: int | None = -1, mode: str = "largest", *, sorted: bool = True
) -> TopKResult:
    """The `k` largest or smallest values along an axis, and their positions.

    They are always in order. Ties go to the lowest position, and NaN comes last in both modes.
    """
    x = ravel(a) if axis is None else as_node(a)
    axis, k = normalize_axis_index(axis or 0, x.ndim), operator.index(k)
    if mode not in ("largest", "smallest"):
        raise ValueError(f"mode must be 'largest' or 'smallest', not {mode!r}")
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k={k} is out of bounds for axis {axis} with size {x.shape[axis]}")
    if not (k and x.size):
        shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
        return TopKResult(zeros(shape, x.dtype), zeros(shape, INDEX))
    values, positions = _best(orderable(x), k, axis, mode == "largest")
    return TopKResult(astype(values, x.dtype), positions)


def _partition_block(rows: np.ndarray, axis: int, ranks: tuple[int, ...], name: str) -> np.ndarray:
    return getattr(np, name)(rows, ranks, axis)


def _with_an_end_in_order(x: Node, ranks: tuple[int, ...], positions: bool) -> Node:
    """The values from the nearer end to the last rank. The others keep the order that they have."""
    if is_low := ranks[-1] < x.rows - ranks[0]:
        values, picked = top_k(x, ranks[-1] + 1, mode="smallest")
    else:  # where NaN is the largest, unlike in `top_k`
        keys = pointwise(ordinals, x, f"u{x.dtype.itemsize}")
        picked = flip(top_k(keys, x.rows - ranks[0]).indices)
        values = taken(x, staged(picked))
    rest = others_than(sort(picked), x.rows)
    parts = [picked, rest] if positions else [values, taken(x, rest, in_order=True)]
    return concat(parts if is_low else parts[::-1])


@defers
def _partitioned(a: Any, kth: Any, axis: int | None, name: str) -> Node:
    original, positions = as_node(a).dtype, name == "argpartition"
    x = orderable(ravel(a) if axis is None else a)
    axis, wanted = normalize_axis_index(axis or 0, x.ndim), np.asarray(kth)
    length, dtype = x.shape[axis], INDEX if positions else original
    if wanted.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    if wanted.ndim > 1 or (x.size and ((wanted < -length) | (wanted >= length)).any()):
        raise ValueError(f"kth(={kth}) out of bounds ({length})")
    if not x.size:
        return astype(x, dtype)
    ranks = tuple(sorted(rank % length for rank in wanted.ravel().tolist())) or (0,)
    is_real = x.dtype.kind in "biumM" or x.dtype.char in "efd"
    if axis and x.dtype != np.float16:  # which NumPy's AVX-512 code misorders
        found = INDEX if positions else x.dtype
        result = of_series(name, _partition_block, x, axis, length, found, ranks, name)
    elif x.ndim == 1 and is_real and min(ranks[-1], length - ranks[0]) < min(_FEW, length - 1):
        result = _with_an_end_in_order(x, ranks, positions)
    else:
        result = argsort(x, axis) if positions else sort(x, axis)
    return astype(result, dtype)


def partition(a: Any, /, kth: Any, axis: int | None = -1, kind: Any = None) -> Node:
    """As in NumPy, the order on each side of a rank is unspecified."""
    return _partitioned(a, kth, axis, "partition")


def argpartition(a: Any, /, kth: Any, axis: int | None = -1, kind: Any = None) -> Node:
    """As in NumPy, the order on each side of a rank is unspecified."""
    return _partitioned(a, kth, axis, "argpartition")
