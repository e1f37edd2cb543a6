"""`x[key] = value`, as a new lazy array."""

from __future__ import annotations

from typing import Any

import numpy as np

import ooc
from ooc.api.array import Array
from ooc.api.opening import asarray
from ooc.functions.deferring import defers
from ooc.functions.indexing import checked, parse_key, take_valid
from ooc.functions.joining import along, concat
from ooc.functions.manipulation import broadcast_to


@defers
def assigned(x: Array, key: Any, value: Any) -> Array:
    value = value.astype(x.dtype) if isinstance(value, Array) else asarray(value, x.dtype)
    target, (items, _) = x[key], parse_key(key, x.ndim)
    while value.ndim > target.ndim and value.shape[0] == 1:
        value = value[0]
    if not any(isinstance(item, Array) for item in items):
        value = broadcast_to(value, target.shape)
        value = value[
            tuple(0 if item is None else slice(None) for item in items if not isinstance(item, int))
        ]
        return _set_box(x, [item for item in items if item is not None], value, 0).astype(x.dtype)
    mask, *rest = items
    is_mask = isinstance(mask, Array) and mask.dtype == bool
    if is_mask and all(isinstance(item, slice) and item == slice(None) for item in rest):
        if value.ndim > len(rest) and value.shape[0] != 1:
            order = (mask.ravel().cumsum() - 1).clip(0).reshape(mask.shape)
            value = _spread(value, target, order)
        else:
            value = broadcast_to(value, (1, *target.shape[1:]))[0]
        return ooc.where(mask[(..., *[None] * len(rest))], value, x).astype(x.dtype)
    return _scatter(x, ooc.arange(x.size).reshape(x.shape)[key], value)


@defers
def _spread(value: Array, target: Array, order: Array) -> Array:
    """The value's rows, each where the mask has its next true element."""
    value = broadcast_to(value, target.shape)
    return take_valid(value, order, 0, in_order=True) if len(value) else ooc.zeros((), value.dtype)


def _set_box(x: Array, items: list[Any], value: Array, axis: int) -> Array:
    """Unit-step slices and integers cut `x` around the box; other steps select with a mask."""
    if axis == x.ndim or not value.size:
        return value if value.size else x
    item, length = items[axis], x.shape[axis]
    if isinstance(item, int):
        item, value = slice(item, item + 1 or None), ooc.expand_dims(value, axis)
    used = range(length)[item]
    if used.step < 0:
        used, value = used[::-1], ooc.flip(value, axis)
    inner = _set_box(along(x, axis, used.start, used.stop, used.step), items, value, axis + 1)
    if used.step == 1:
        parts = [along(x, axis, used.start), inner, along(x, axis, used.stop, None)]
        return concat([part for part in parts if part.size], axis)
    nearest = ((ooc.arange(length) - used.start) // used.step).clip(0, len(used) - 1)
    hit = ooc.arange(length) == used.start + nearest * used.step
    hit = hit[(..., *[None] * (x.ndim - axis - 1))]
    return ooc.where(hit, take_valid(inner, nearest, axis, in_order=True), x)


@defers
def _scatter(x: Array, places: Array, value: Array) -> Array:
    """Every element looks itself up among the flat places. The last one assigned wins."""
    value = broadcast_to(value, places.shape).ravel()
    if not places.size:
        return x
    order, everywhere = ooc.argsort(places.ravel()), ooc.arange(x.size)
    ordered = ooc.sort(places.ravel())
    last = checked(ooc.searchsorted(ordered, everywhere, side="right") - 1, len(order), 0)
    hit = take_valid(ordered, last, 0, in_order=True) == everywhere
    new = take_valid(value[order], last, 0, in_order=True)
    return ooc.where(hit, new, x.ravel()).reshape(x.shape).astype(np.dtype(x.dtype))
