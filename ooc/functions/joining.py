"""Functions that put arrays, or copies of one array, side by side."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import ooc
from ooc.algorithms.building import INDEX
from ooc.algorithms.joining import concatenated
from ooc.algorithms.rows import iota
from ooc.algorithms.taking import searched, taken
from ooc.api.array import Array
from ooc.api.opening import as_array, as_node
from ooc.api.table import Table
from ooc.functions.deferring import defers
from ooc.functions.manipulation import as_shape, broadcast_to, expand_dims, flip, ravel
from ooc.graph.kinds import deferred, known_value
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import cast

__all__ = [
    "concat",
    "concatenate",
    "diff",
    "hstack",
    "pad",
    "repeat",
    "roll",
    "stack",
    "tile",
    "vstack",
]

_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
_PERIODIC_MODES = ("reflect", "symmetric", "wrap")


def along(x: Array, axis: int, *bounds: int | None) -> Array:
    """A slice of one axis."""
    return x[(slice(None),) * axis + (slice(*bounds),)]


@defers
def concat(arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Any:
    """Join arrays, or the rows of Tables."""
    if len(arrays) and all(isinstance(part, Table) for part in arrays):
        if any(set(part) != set(arrays[0]) for part in arrays):
            raise ValueError("the tables must all have the same columns")
        return Table({name: concat([part[name] for part in arrays]) for name in arrays[0]})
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
    return Array(concatenated([cast(node, dtype) for node in nodes], axis))


concatenate = concat


@defers
def stack(arrays: Sequence[Any], /, axis: int = 0, *, dtype: Any = None) -> Array:
    if len({as_node(x).shape for x in arrays}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concat([expand_dims(x, axis) for x in arrays], axis, dtype=dtype)


def _at_least(ndim: int, x: Any) -> Array:
    return expand_dims(x, tuple(range(ndim - as_node(x).ndim)))


def vstack(arrays: Sequence[Any], /) -> Array:
    return concat([_at_least(2, x) for x in arrays])


def hstack(arrays: Sequence[Any], /) -> Array:
    return concat([_at_least(1, x) for x in arrays], int(as_node(arrays[0]).ndim > 1))


@defers
def roll(x: Any, /, shift: Any, axis: Any = None) -> Array:
    x = as_array(x)
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(x.shape)
    for by, along_axis in np.broadcast(shift, axis):
        at = normalize_axis_index(along_axis, x.ndim)
        if cut := -int(by) % max(1, x.shape[at]):
            x = concat([along(x, at, cut, None), along(x, at, cut)], at, dtype=x.dtype)
    return x.copy()


def _take_steadily(x: Array, positions: Array, axis: int) -> Array:
    return (
        ooc.take(x, positions, axis)
        if axis
        else Array(taken(x._node, positions._node, in_order=True))
    )


@defers
def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Array:
    x = ravel(x) if axis is None else as_array(x)
    axis, counts = normalize_axis_index(axis or 0, x.ndim), as_array(repeats)
    if counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    known = known_value(counts._node)
    if known is not None and (known < 0).any():
        raise ValueError("repeats may not contain negative values")
    if known is not None and known.size == 1:
        times = int(known.item())
        return _take_steadily(x, Array(iota(x.shape[axis] * times)) // max(times, 1), axis)
    counts = broadcast_to(counts.astype(INDEX), x.shape[axis])
    if known is not None:
        return _repeat_each(x, counts, int(known.sum()), axis)
    shape = (*x.shape[:axis], None, *x.shape[axis + 1 :])
    needs = [counts.sum()._node, (counts < 0).any()._node]
    return Array(deferred(_repeat_measured, needs, [x._node, counts._node], shape, x.dtype, axis))


def _repeat_measured(node: Node, limits: Limits, values: Any, axis: int) -> Node:
    x, counts = map(Array, node.args[2:])
    if values and values[1]:
        raise ValueError("repeats may not contain negative values")
    return _repeat_each(x, counts, int(values[0]) if values else len(counts), axis)._node


def _repeat_each(x: Array, counts: Array, total: int, axis: int) -> Array:
    owners = searched(counts.cumsum()._node, iota(total), "right", in_order=True)
    return _take_steadily(x, Array(owners), axis)


@defers
def tile(x: Any, repetitions: Any, /) -> Array:
    counts = as_shape(repetitions)
    result = _at_least(len(counts), x)
    for axis, times in reversed(list(enumerate(counts, result.ndim - len(counts)))):
        if times != 1:
            length = result.shape[axis]
            positions = Array(iota(length * times)) % max(length, 1)
            result = _take_steadily(result, positions, axis)
    return result


def _pairs(values: Any, ndim: int) -> tuple[tuple[Any, Any], ...]:
    return tuple(map(tuple, np.broadcast_to(values, (ndim, 2))))


@defers
def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Array:
    x = as_array(array)
    np.pad(np.zeros([1] * x.ndim, x.dtype), 0, mode, **options)  # type: ignore[call-overload]
    if np.asarray(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if options.pop("reflect_type", "even") != "even":
        raise TypeError('ooc pads with reflect_type="even" only')
    widths = tuple(map(as_shape, _pairs(pad_width, x.ndim)))
    if mode != "constant" and any(any(pair) and not n for pair, n in zip(widths, x.shape)):
        raise ValueError("can't extend an empty axis using modes other than 'constant'")
    settings = _pairs(next(iter(options.values()), None), x.ndim)
    for axis, (pair, setting) in enumerate(zip(widths, settings)):
        if any(pair):
            ends = [_margin(x, axis, mode, side, pair[side], setting[side]) for side in (0, 1)]
            x = concat([ends[0], x, ends[1]], axis, dtype=x.dtype)
    return x.copy()


def _margin(x: Array, axis: int, mode: str, side: int, width: int, setting: Any) -> Array:
    """What comes before (side 0) or after (side 1) the array along an axis."""
    length, shape = x.shape[axis], (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if not width or mode in ("constant", "empty"):
        return ooc.full(
            shape, np.array(0 if setting is None or not width else setting).astype(x.dtype)
        )
    edge = along(x, axis, -1, None) if side else along(x, axis, 1)
    if mode in _STATISTICS:
        near = x if setting is None else along(x, axis, *((-setting, None) if side else (setting,)))
        value = getattr(ooc, _STATISTICS[mode])(near, axis=axis, keepdims=True)
        edge = (value.round() if x.dtype.kind in "iu" else value).astype(x.dtype)
    if mode == "linear_ramp":
        end, steps = setting or 0, Array(iota(width)).reshape(width, *[1] * (x.ndim - axis - 1))
        ramp = steps * ((edge.astype(np.result_type(x.dtype, float)) - end) / width) + end
        ramp = (ramp // 1 if x.dtype.kind in "iu" else ramp).astype(x.dtype)
        return flip(ramp, axis) if side else ramp
    if mode not in _PERIODIC_MODES or length == 1:
        return broadcast_to(edge, shape)
    if mode != "wrap":
        mirrored = along(flip(x, axis), axis, *((1, -1) if mode == "reflect" else (None,)))
        x = concat([x, mirrored], axis, dtype=x.dtype)
    period = x.shape[axis]
    first = (length if side else -width) % period
    if first + width <= period:
        return along(x, axis, first, first + width)
    return ooc.take(x, (Array(iota(width)) + first) % period, axis)


@defers
def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    x = as_array(x)
    if operator.index(n) < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if not x.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, x.ndim)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = [as_array(part) for part in (prepend, x, append) if part is not None]
    if n and len(parts) > 1:
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, 1, None), along(x, axis, -1)
        x = later != earlier if x.dtype == bool else later - earlier
    return x.copy()
