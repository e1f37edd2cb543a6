"""Functions that change an array's shape or the order of its axes."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ooc.algorithms.rows import reshaped
from ooc.algorithms.views import arranged, selected
from ooc.functions.deferring import defers
from ooc.functions.operands import as_node
from ooc.graph.kinds import all_but
from ooc.graph.node import Node, make
from ooc.graph.rowwise import Pointwise, block, broadcast_shapes

__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "expand_dims", "flip",
    "matrix_transpose", "moveaxis", "permute_dims", "ravel", "reshape", "squeeze", "swapaxes",
    "transpose",
]  # fmt: skip


def not_none(value: Any) -> Any:
    if value is None:
        raise TypeError(
            "None is not a number. A length that depends on the data, as after a filter, is None "
            "in `size` and `shape`: np.size(x) and np.size(x, axis) count it lazily"
        )
    return value


def _integers(values: Any) -> tuple[int, ...]:
    items = values if np.iterable(values) else [values]
    return tuple(operator.index(not_none(item)) for item in items)


def as_shape(shape: Any) -> tuple[int, ...]:
    lengths = _integers(shape)
    if any(length < 0 for length in lengths):
        raise ValueError("negative dimensions are not allowed")
    return lengths


@defers
def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Node:
    node, lengths = as_node(x), _integers(shape)
    if order != "C":
        raise ValueError('ooc reshapes in order "C" only')
    size, known = math.prod(node.shape), math.prod(n for n in lengths if n >= 0)
    unknown = sum(n < 0 for n in lengths)
    if unknown > 1 or (not known or size % known if unknown else size != known):
        raise ValueError(f"cannot reshape array of size {size} into shape {lengths}")
    new = tuple(size // known if n < 0 else n for n in lengths)
    long_axes = [axis for axis, n in enumerate(node.shape) if n != 1]
    same_axes = [node.shape[axis] for axis in long_axes] == [n for n in new if n != 1]
    if not same_axes or new[:1] != node.shape[:1]:
        return reshaped(node, new)
    sources = [None if n == 1 else long_axes.pop(0) for n in new]
    return arranged(node, [0, *sources[1:]] if new else sources)


def ravel(x: Any, order: str = "C") -> Node:
    return reshape(x, -1, order)


@defers
def transpose(x: Any, /, axes: Any = None) -> Node:
    node = as_node(x)
    order = range(node.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, node.ndim)
    if len(order) != node.ndim:
        raise ValueError("axes don't match array")
    return arranged(node, order)


permute_dims = transpose


def swapaxes(x: Any, axis1: int, axis2: int) -> Node:
    order = list(range(as_node(x).ndim))
    first, second = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(x, order)


def matrix_transpose(x: Any, /) -> Node:
    if as_node(x).ndim < 2:
        raise ValueError("Input array must be at least 2-dimensional")
    return swapaxes(x, -1, -2)


def moveaxis(x: Any, source: Any, destination: Any) -> Node:
    labelled = np.broadcast_to(0, range(1, as_node(x).ndim + 1))  # each length names its axis
    return transpose(x, [n - 1 for n in np.moveaxis(labelled, source, destination).shape])


@defers
def expand_dims(x: Any, /, axis: Any = 0) -> Node:
    node = as_node(x)
    ndim = node.ndim + len(_integers(axis))
    new, old = normalize_axis_tuple(axis, ndim), iter(range(node.ndim))
    return arranged(node, [None if at in new else next(old) for at in range(ndim)])


def squeeze(x: Any, /, axis: Any = None) -> Node:
    if axis is None and None in (shape := as_node(x).shape):
        raise ValueError(
            f"which axes of shape {shape} have length 1 depends on the data: give `axis`"
        )
    return _squeeze(x, axis)


@defers
def _squeeze(x: Any, axis: Any) -> Node:
    node = as_node(x)
    ones = [at for at, length in enumerate(node.shape) if length == 1]
    dropped = ones if axis is None else normalize_axis_tuple(axis, node.ndim)
    if not set(dropped) <= set(ones):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return arranged(node, [at for at in range(node.ndim) if at not in dropped])


@defers
def flip(x: Any, /, axis: Any = None) -> Node:
    node = as_node(x)
    axes = range(node.ndim) if axis is None else normalize_axis_tuple(axis, node.ndim)
    return selected(node, [range(n)[:: -1 if at in axes else 1] for at, n in enumerate(node.shape)])


@defers
def broadcast_to(x: Any, /, shape: Any) -> Node:
    node, shape = as_node(x), as_shape(shape)
    added = len(shape) - node.ndim
    if added < 0 or broadcast_shapes(node.shape, shape) != shape:
        raise ValueError(f"cannot broadcast shape {node.shape} to {shape}")
    sources = [axis if n == shape[added + axis] else None for axis, n in enumerate(node.shape)]
    return arranged(node, [None] * added + sources, shape)


@defers
def broadcast_arrays(*arrays: Any) -> Any:
    shape = broadcast_shapes(*(as_node(x).shape for x in arrays))
    return tuple(broadcast_to(x, shape) for x in arrays)


def _view(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(rows).view(dtype)


@defers
def reinterpreted(x: Any, dtype: Any) -> Node:
    """`ndarray.view`. The last axis takes up any change in the size of an element."""
    x, dtype = as_node(x), np.dtype(dtype)
    old, new = x.dtype.itemsize, dtype.itemsize
    if dtype.hasobject or dtype.shape or not new:
        raise TypeError(f"an array cannot be viewed as {dtype}")
    if old == new:
        return x if dtype == x.dtype else make(Pointwise(_view, (dtype,)), (x,), x.shape, dtype)
    if not x.ndim or (old > new and old % new) or x.shape[-1] * old % new:
        raise ValueError(f"shape {x.shape} of {x.dtype} does not divide into elements of {dtype}")
    shape = (*x.shape[:-1], x.shape[-1] * old // new)
    if x.ndim > 1:
        return block(_view, [x], shape, dtype, dtype, kept=all_but(x.ndim, x.ndim - 1))
    per_row = math.lcm(old, new) // old
    return reshape(reinterpreted(reshape(x, (x.rows // per_row, per_row)), dtype), shape)
