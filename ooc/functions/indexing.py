"""`x[key]`, `take` and their relatives."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.building import INDEX
from ooc.algorithms.filtering import positions
from ooc.algorithms.rows import iota
from ooc.algorithms.taking import searched, taken
from ooc.algorithms.views import view
from ooc.functions.deferring import defers
from ooc.functions.elementwise import add, apply_ufunc, astype, clip, multiply, pointwise, subtract
from ooc.functions.handles import Columns
from ooc.functions.manipulation import broadcast_to, moveaxis, ravel, reshape
from ooc.functions.operands import as_node, to_node
from ooc.graph.kinds import all_but, known_value
from ooc.graph.node import Node
from ooc.graph.rowwise import block, broadcast_shapes, field

__all__ = ["compress", "take", "take_along_axis", "unstack"]

_INVALID = "only integers, slices, `...`, None and integer or boolean arrays are valid indices"


def _parse(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, Columns) or (array := as_positions(item)).dtype.kind not in "biu":
        raise IndexError(_INVALID)
    return array


def as_positions(given: Any) -> Node:
    """An empty list holds integers here."""
    return to_node(np.empty(0, int) if isinstance(given, list | tuple) and not given else given)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Node) and item.dtype.kind == "b"


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def parse_key(key: Any, ndim: int) -> tuple[list[Any], bool]:
    """An item for every axis, and whether the arrays among them were next to each other."""
    items = [_parse(item) for item in (key if isinstance(key, tuple) else (key,))]
    gaps = [at for at, item in enumerate(items) if item is Ellipsis]
    used = sum(map(_axes_used, items))
    if len(gaps) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed"
        )
    picks = [at for at, item in enumerate(items) if isinstance(item, Node | int)]
    gap = gaps[0] if gaps else len(items)
    items[gap : gap + 1] = [slice(None)] * (ndim - used)
    return items, not picks or picks[-1] - picks[0] < len(picks)


@defers
def index(x: Node, key: Any) -> Node:
    if isinstance(key, str) and x.dtype.names:
        if key not in x.dtype.names:
            raise ValueError(f"no field of name {key}")
        return field(x, key)
    items, adjacent = parse_key(key, x.ndim)
    if not any(isinstance(item, Node) for item in items):
        return _basic(x, items)
    basic, picks, axis = list[Any](), list[tuple[int, Node]](), 0
    for item in items:
        if _is_mask(item) and item.shape != x.shape[axis : axis + item.ndim]:
            raise IndexError(
                f"a mask of shape {item.shape} does not match axis {axis} of shape {x.shape}"
            )
        if isinstance(item, Node) or (isinstance(item, int) and not adjacent):
            picks.append((sum(not isinstance(done, int) for done in basic), as_node(item)))
            basic += [slice(None)] * _axes_used(item) or [None]
        else:
            basic.append(item)
        axis += _axes_used(item)
    return _advanced(_basic(x, basic), picks, picks[0][0] if adjacent else 0)


def along(x: Node, axis: int, *bounds: int | None) -> Node:
    """A slice of one axis."""
    return index(x, (slice(None),) * axis + (slice(*bounds),))


@defers
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Node, ...]:
    first = moveaxis(x, axis, 0)
    if first.rows > 1 << 20:
        raise ValueError("there are too many parts to make an Array of each: iterate instead")
    return tuple(index(first, at) for at in range(first.rows))


def _basic(x: Node, items: list[Any]) -> Node:
    sources, steps, starts, shape = list[int | None](), list[int](), list[int](), list[int]()
    for item in items:
        axis = len(starts)
        if isinstance(item, int):
            if not -x.shape[axis] <= item < x.shape[axis]:
                raise IndexError(
                    f"index {item} is out of bounds for axis {axis} with size {x.shape[axis]}"
                )
            starts.append(item % x.shape[axis])
            continue
        used = range(1) if item is None else range(x.shape[axis])[item]
        sources.append(None if item is None else axis)
        steps.append(used.step)
        shape.append(len(used))
        starts += [] if item is None else [used.start]
    return view(x, sources, steps, starts, tuple(shape))


def _advanced(x: Node, picks: list[tuple[int, Node]], destination: int) -> Node:
    """Joins the indexed axes into one, and takes along that."""
    first, axes, flat = picks[0][0], list[int](), None
    for axis, item in picks:
        own = range(axis, axis + (max(1, item.ndim) if _is_mask(item) else 1))
        length = math.prod(x.shape[at] for at in own)
        at = flat_positions(item) if _is_mask(item) else checked(item, length, axis)
        try:
            flat = at if flat is None else add(multiply(flat, length), at)
        except ValueError as error:
            raise IndexError(f"shape mismatch: indexing {error}") from None
        axes += own
    assert flat is not None
    x = moveaxis(x, axes, range(first, first + len(axes)))
    inner = x.shape[first : first + len(axes)]
    x = reshape(x, (*x.shape[:first], math.prod(inner), *x.shape[first + len(axes) :]))
    result = take_valid(x, flat, first, in_order=len(picks) == 1 and _is_mask(picks[0][1]))
    return moveaxis(
        result, range(first, first + flat.ndim), range(destination, destination + flat.ndim)
    )


@defers
def flat_positions(mask: Node) -> Node:
    flat = astype(ravel(mask), bool)
    value = known_value(flat)
    if value is not None and value.size <= 1 << 20:  # then the length is known at once
        return to_node(np.flatnonzero(value))
    return positions(flat) if flat.size else iota(0)


def _wrap(values: np.ndarray, length: int, axis: int) -> np.ndarray:
    low, high = (values.min(), values.max()) if values.size else (0, -1)
    if low < -length or high >= length:
        wrong = low if low < -length else high
        raise IndexError(f"index {wrong} is out of bounds for axis {axis} with size {length}")
    values = values.astype(INDEX, copy=False)
    return np.where(values < 0, values + length, values) if low < 0 else values


@defers
def checked(indices: Node, length: int, axis: int) -> Node:
    """Positions counted from the start. Those of a lazy array are checked as they stream."""
    if (values := known_value(indices)) is not None:
        return to_node(_wrap(values, length, axis))
    return pointwise(_wrap, indices, INDEX, length, axis)


def others_than(left_out: Node, length: int) -> Node:
    """The positions below `length`, without some that are distinct and in order."""
    at = iota(length - left_out.rows)
    if not (at.rows and left_out.rows):
        return at
    kept_before = subtract(left_out, iota(left_out.rows))
    return add(at, searched(kept_before, at, "right", in_order=True))


def _take(rows: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    return rows.take(indices, axis)


@defers
def take_valid(x: Node, indices: Node, axis: int, in_order: bool = False) -> Node:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if 0 in shape:
        return to_node(np.empty(shape, x.dtype))
    if axis:
        kept = (*range(axis), *[None] * indices.ndim, *range(axis + 1, x.ndim))
        return block(_take, [x], shape, x.dtype, axis, whole=[indices], copies=2, kept=kept)
    if not indices.ndim:
        return index(take_valid(x, index(indices, None), 0), 0)
    return taken(x, indices, in_order)


@defers
def take(x: Any, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Node:
    x = ravel(x) if axis is None else as_node(x)
    axis = normalize_axis_index(axis or 0, x.ndim)
    at, length = as_positions(indices), x.shape[axis]
    if at.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers, not {at.dtype}")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise" and length:
        at = astype(at, INDEX)
        at = apply_ufunc("remainder", at, length) if mode == "wrap" else clip(at, 0, length - 1)
    return take_valid(x, checked(at, length, axis), axis)


@defers
def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Node:
    x, at = ravel(x) if axis is None else as_node(x), as_node(indices)
    axis = normalize_axis_index(axis or 0, x.ndim)
    if at.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if at.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    shape = broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), at.shape)
    if axis:
        nodes = [broadcast_to(part, (shape[0], *part.shape[1:])) for part in (x, at)]
        kept = all_but(x.ndim, axis)
        return block(np.take_along_axis, nodes, shape, x.dtype, axis, copies=2, kept=kept)
    width = math.prod(x.shape[1:])
    starts = multiply(checked(at, x.rows, 0), width)
    return take_valid(ravel(x), add(starts, reshape(iota(width), x.shape[1:])), 0)


@defers
def compress(condition: Any, a: Any, axis: int | None = None) -> Node:
    x, mask = ravel(a) if axis is None else as_node(a), as_node(condition)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    axis, at = normalize_axis_index(operator.index(axis or 0), x.ndim), flat_positions(mask)
    return take_valid(
        x, checked(at, x.shape[axis], axis) if mask.rows > x.shape[axis] else at, axis, True
    )
