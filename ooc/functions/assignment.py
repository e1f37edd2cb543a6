"""`x[key] = value`, as a new lazy array."""

from __future__ import annotations

from typing import Any

from ooc.functions.creation import arange, zeros
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype, clip, equal, subtract, where
from ooc.functions.indexing import along, checked, index, parse_key, take_valid
from ooc.functions.joining import concat
from ooc.functions.manipulation import broadcast_to, expand_dims, flip, ravel, reshape
from ooc.functions.operands import to_node
from ooc.functions.scans import cumsum
from ooc.functions.searching import argsort, searchsorted, sort
from ooc.graph.node import Node


@defers
def assigned(x: Node, key: Any, value: Any) -> Node:
    value = to_node(value, x.dtype)
    target, (items, _) = index(x, key), parse_key(key, x.ndim)
    while value.ndim > target.ndim and value.shape[0] == 1:
        value = index(value, 0)
    if not any(isinstance(item, Node) for item in items):
        kept = [0 if item is None else slice(None) for item in items if not isinstance(item, int)]
        value = index(broadcast_to(value, target.shape), tuple(kept))
        return astype(_set_box(x, [item for item in items if item is not None], value, 0), x.dtype)
    mask, *rest = items
    is_mask = isinstance(mask, Node) and mask.dtype == bool
    if is_mask and all(isinstance(item, slice) and item == slice(None) for item in rest):
        if value.ndim > len(rest) and value.shape[0] != 1:
            order = reshape(clip(subtract(cumsum(mask), 1), 0), mask.shape)
            value = _spread(value, target, order)
        else:
            value = index(broadcast_to(value, (1, *target.shape[1:])), 0)
        return astype(where(index(mask, (..., *[None] * len(rest))), value, x), x.dtype)
    return _scatter(x, index(reshape(arange(x.size), x.shape), key), value)


@defers
def _spread(value: Node, target: Node, order: Node) -> Node:
    """The value's rows, each where the mask has its next true element."""
    value = broadcast_to(value, target.shape)
    return take_valid(value, order, 0, in_order=True) if value.rows else zeros((), value.dtype)


def _set_box(x: Node, items: list[Any], value: Node, axis: int) -> Node:
    """Unit-step slices and integers cut `x` around the box; other steps select with a mask."""
    if axis == x.ndim or not value.size:
        return value if value.size else x
    item, length = items[axis], x.shape[axis]
    if isinstance(item, int):
        item, value = slice(item, item + 1 or None), expand_dims(value, axis)
    used = range(length)[item]
    if used.step < 0:
        used, value = used[::-1], flip(value, axis)
    inner = _set_box(along(x, axis, used.start, used.stop, used.step), items, value, axis + 1)
    if used.step == 1:
        parts = [along(x, axis, used.start), inner, along(x, axis, used.stop, None)]
        return concat([part for part in parts if part.size], axis)
    offsets = Term(arange(length)) - used.start
    nearest = clip(offsets // used.step, 0, len(used) - 1)
    hit = reshape(offsets == Term(nearest) * used.step, (length, *[1] * (x.ndim - axis - 1)))
    return where(hit, take_valid(inner, nearest, axis, in_order=True), x)


@defers
def _scatter(x: Node, places: Node, value: Node) -> Node:
    """Every element looks itself up among the flat places. The last one assigned wins."""
    value = ravel(broadcast_to(value, places.shape))
    if not places.size:
        return x
    order, ordered, everywhere = argsort(places, None), sort(places, None), arange(x.size)
    last = checked(subtract(searchsorted(ordered, everywhere, "right"), 1), order.rows, 0)
    hit = equal(take_valid(ordered, last, 0, in_order=True), everywhere)
    new = take_valid(index(value, order), last, 0, in_order=True)
    return astype(reshape(where(hit, new, ravel(x)), x.shape), x.dtype)
