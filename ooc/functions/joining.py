"""Functions that put arrays, or copies of one array, side by side."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.building import INDEX
from ooc.algorithms.joining import concatenated
from ooc.algorithms.rows import iota
from ooc.algorithms.scans import accumulated
from ooc.algorithms.taking import searched, taken
from ooc.functions import reductions
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype, not_equal, subtract
from ooc.functions.indexing import along, take
from ooc.functions.manipulation import as_shape, broadcast_to, expand_dims, ravel, reshape
from ooc.functions.operands import as_node
from ooc.graph.kinds import deferred, known_value
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import cast

__all__ = [
    "append", "block", "column_stack", "concat", "concatenate", "diff", "dstack", "hstack",
    "repeat", "roll", "stack", "tile", "vstack",
]  # fmt: skip


@defers
def concat(arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Node:
    """Join arrays, or the rows of Tables."""
    nodes = [as_node(ravel(x) if axis is None else x) for x in arrays]
    if not nodes or not nodes[0].ndim:
        raise ValueError("need at least one array to concatenate, with at least one dimension")
    axis = normalize_axis_index(axis or 0, nodes[0].ndim)
    others = {(node.ndim, node.shape[:axis], node.shape[axis + 1 :]) for node in nodes}
    if len(others) > 1:
        shapes = " and ".join(map(str, list(dict.fromkeys(node.shape for node in nodes))[:4]))
        raise ValueError(f"shapes {shapes} must match except along axis {axis}")
    samples = [np.empty(0, kind) for kind in {node.dtype for node in nodes}]
    dtype = np.concatenate(samples, dtype=dtype).dtype
    return concatenated([cast(node, dtype) for node in nodes], axis)


concatenate = concat


@defers
def stack(arrays: Sequence[Any], /, axis: int = 0, *, dtype: Any = None) -> Node:
    if len({as_node(x).shape for x in arrays}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concat([expand_dims(x, axis) for x in arrays], axis, dtype=dtype)


def _at_least(ndim: int, x: Any) -> Node:
    return expand_dims(x, tuple(range(ndim - as_node(x).ndim)))


def vstack(arrays: Sequence[Any], /) -> Node:
    return concat([_at_least(2, x) for x in arrays])


def hstack(arrays: Sequence[Any], /) -> Node:
    return concat([_at_least(1, x) for x in arrays], int(as_node(arrays[0]).ndim > 1))


def dstack(arrays: Sequence[Any], /) -> Node:
    planes = [_at_least(2, x) for x in arrays]
    return concat([x if x.ndim > 2 else expand_dims(x, 2) for x in planes], 2)


def _blocks(nested: Any, depth: int = 0) -> list[tuple[int, Node]]:
    """Each array in nested lists, and how deep it lies."""
    if isinstance(nested, tuple):
        raise TypeError("only lists can be used to arrange blocks, not tuples")
    if not isinstance(nested, list):
        return [(depth, as_node(nested))]
    if not nested:
        raise ValueError("a list of blocks cannot be empty")
    return [found for item in nested for found in _blocks(item, depth + 1)]


def block(arrays: Any, /) -> Node:
    depths, nodes = zip(*_blocks(arrays))
    if len(set(depths)) > 1:
        raise ValueError("List depths are mismatched: all blocks must lie equally deep")
    ndim, remaining = max(depths[0], *(x.ndim for x in nodes)), iter(nodes)

    def joined(nested: Any, axis: int) -> Node:
        if not axis:
            return _at_least(ndim, next(remaining))
        return concat([joined(item, axis + 1) for item in nested], axis)

    return joined(arrays, -depths[0])


def column_stack(arrays: Sequence[Any], /) -> Node:
    return concat([x if x.ndim > 1 else reshape(x, (-1, 1)) for x in map(as_node, arrays)], 1)


def append(x: Any, /, values: Any, axis: int | None = None) -> Node:
    return concat([x, values], axis)


@defers
def roll(x: Any, /, shift: Any, axis: Any = None) -> Node:
    x = as_node(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    for by, along_axis in np.broadcast(shift, axis):
        at = normalize_axis_index(along_axis, x.ndim)
        if cut := -int(by) % max(1, x.shape[at]):
            x = concat([along(x, at, cut, None), along(x, at, cut)], at, dtype=x.dtype)
    return x


def _take_steadily(x: Node, positions: Any, axis: int) -> Node:
    return take(x, positions, axis) if axis else taken(x, as_node(positions), in_order=True)


@defers
def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Node:
    x = ravel(x) if axis is None else as_node(x)
    axis, counts = normalize_axis_index(axis or 0, x.ndim), as_node(repeats)
    if counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    known = known_value(counts)
    if known is not None and (known < 0).any():
        raise ValueError("repeats may not contain negative values")
    if known is not None and known.size == 1:
        times = int(known.item())
        return _take_steadily(x, Term(iota(x.shape[axis] * times)) // max(times, 1), axis)
    counts = broadcast_to(astype(counts, INDEX), x.shape[axis])
    if known is not None:
        return _repeat_each(x, counts, int(known.sum()), axis)
    shape = (*x.shape[:axis], None, *x.shape[axis + 1 :])
    needs = [reductions.sum(counts), reductions.any(Term(counts) < 0)]
    return deferred(_repeat_measured, needs, [x, counts], shape, x.dtype, axis)


def _repeat_measured(node: Node, limits: Limits, values: Any, axis: int) -> Node:
    x, counts = node.args[2:]
    if values and values[1]:
        raise ValueError("repeats may not contain negative values")
    return _repeat_each(x, counts, int(values[0]) if values else counts.rows, axis)


def _repeat_each(x: Node, counts: Node, total: int, axis: int) -> Node:
    owners = searched(accumulated(np.add, counts), iota(total), "right", in_order=True)
    return _take_steadily(x, owners, axis)


@defers
def tile(x: Any, repetitions: Any, /) -> Node:
    counts = as_shape(repetitions)
    result = _at_least(len(counts), x)
    for axis, times in reversed(list(enumerate(counts, result.ndim - len(counts)))):
        if times != 1:
            length = result.shape[axis]
            positions = Term(iota(length * times)) % max(length, 1)
            result = _take_steadily(result, positions, axis)
    return result


@defers
def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Node:
    x = as_node(x)
    if operator.index(n) < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if not x.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, x.ndim)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = [as_node(part) for part in (prepend, x, append) if part is not None]
    if n and len(parts) > 1:
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, 1, None), along(x, axis, -1)
        x = not_equal(later, earlier) if x.dtype == bool else subtract(later, earlier)
    return x
