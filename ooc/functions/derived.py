"""NumPy's conveniences, each a few lines in terms of the other functions."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ooc.algorithms.building import INDEX
from ooc.functions import reductions
from ooc.functions.creation import arange
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, add, astype, divide, inexact, isclose, where
from ooc.functions.indexing import (
    along,
    as_positions,
    checked,
    compress,
    index,
    others_than,
    take_valid,
)
from ooc.functions.joining import concat, diff, stack
from ooc.functions.manipulation import (
    as_shape,
    broadcast_to,
    expand_dims,
    flip,
    moveaxis,
    ravel,
    reshape,
    swapaxes,
)
from ooc.functions.operands import as_node
from ooc.functions.padding import pad
from ooc.functions.searching import nonzero, unique
from ooc.functions.user import map_overlap
from ooc.graph.kinds import known_value
from ooc.graph.node import Node
from ooc.graph.rowwise import block

__all__ = [
    "allclose", "argwhere", "array_equal", "array_split", "convolve", "delete", "diagonal",
    "fliplr", "flipud", "gradient", "interp", "rot90", "select", "sliding_window_view", "split",
    "trace", "unravel_index",
]  # fmt: skip

_LONGEST_KERNEL = 1 << 16


def flipud(x: Any, /) -> Node:
    return flip(x, 0)


def fliplr(x: Any, /) -> Node:
    return flip(x, 1)


def rot90(x: Any, /, k: int = 1, axes: Any = (0, 1)) -> Node:
    if len(axes := normalize_axis_tuple(axes, as_node(x).ndim)) != 2:
        raise ValueError("len(axes) must be 2.")
    if not (turns := operator.index(k) % 4) % 2:
        return flip(x, axes if turns else ())
    return swapaxes(flip(x, axes[1] if turns == 1 else axes[0]), *axes)


@defers
def delete(x: Any, /, obj: Any, axis: int | None = None) -> Node:
    x = ravel(x) if axis is None else as_node(x)
    axis = normalize_axis_index(axis or 0, x.ndim)
    length = x.shape[axis]
    if isinstance(obj, slice):
        if len(gone := range(length)[obj]) < 2 or abs(gone.step) == 1:
            first = min(gone[0], gone[-1]) if gone else 0
            parts = [along(x, axis, first), along(x, axis, first + len(gone), None)]
            return concat(parts, axis, dtype=x.dtype)
        gone = gone[:: 1 if gone.step > 0 else -1]
        return _without(x, arange(gone.start, gone.stop, gone.step), axis)
    at = as_positions(obj)
    if at.dtype == bool:
        if at.shape != (length,):
            raise ValueError(f"a mask for delete must have shape ({length},), not {at.shape}")
        known = known_value(at)
        return compress(~Term(at) if known is None else ~known, x, axis)
    if at.dtype.kind not in "iu":
        raise IndexError(f"positions must be integers, not {at.dtype}")
    known = known_value(at := checked(at, length, axis))
    return _without(x, unique(at) if known is None else as_node(np.unique(known)), axis)


@defers
def _without(x: Node, positions: Node, axis: int) -> Node:
    return take_valid(x, others_than(positions, x.shape[axis]), axis, in_order=True)


@defers
def array_split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    x, cuts = as_node(x), indices_or_sections
    axis = normalize_axis_index(axis, x.ndim)
    if not np.ndim(cuts):
        if cuts < 1:
            raise ValueError("number sections must be larger than 0.")
        each, extra = divmod(x.shape[axis], int(cuts))
        cuts = [at * each + min(at, extra) for at in range(1, int(cuts))]
    return [along(x, axis, *bounds) for bounds in itertools.pairwise([0, *cuts, None])]


@defers
def split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    parts = array_split(x, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError("array split does not result in an equal division")
    return parts


def argwhere(x: Any, /) -> Node:
    x = as_node(x)
    return stack(nonzero(x), 1) if x.ndim else along(argwhere(expand_dims(x)), 1, 0)


@defers
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Node, ...]:
    node, shape = as_node(indices), as_shape(shape)
    np.unravel_index(np.empty(0, node.dtype), shape)  # NumPy's checks
    return tuple(
        block(_unravel, [node], node.shape, INDEX, shape, order, axis, copies=len(shape))
        for axis in range(len(shape))
    )


def _unravel(indices: np.ndarray, shape: Any, order: Any, axis: int) -> np.ndarray:
    return np.unravel_index(indices, shape, order)[axis]


@defers
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Node:
    a, b = as_node(a1), as_node(a2)
    if a.shape != b.shape:
        return as_node(False)
    x, y = Term(a), Term(b)
    return reductions.all((x == y) | (x != x) & (y != y) if equal_nan else x == y)


def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Node:
    conditions, choices = list(map(as_node, condlist)), [*choicelist, default]
    samples = [
        x if type(x) in (int, float, complex) else np.zeros(1, as_node(x).dtype) for x in choices
    ]
    dtype = np.select([np.zeros(1, x.dtype) for x in conditions], samples[:-1], samples[-1]).dtype
    result = astype(default, dtype)
    for condition, choice in zip(conditions[::-1], choices[-2::-1]):
        result = where(condition, astype(choice, dtype), result)
    return result


@defers
def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    x = as_node(x)
    first, second = normalize_axis_tuple((axis1, axis2), x.ndim)
    if first > second:
        first, second, offset = second, first, -offset
    x = along(along(x, first, max(-offset, 0), None), second, max(offset, 0), None)
    rows, columns = x.shape[first], x.shape[second]
    x = moveaxis(x, second, first + 1)
    flat = reshape(x, (*x.shape[:first], rows * columns, *x.shape[first + 2 :]))
    picked = along(flat, first, 0, min(rows, columns) * (columns + 1), columns + 1)
    return moveaxis(picked, first, -1)


def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Node:
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1, dtype)


@defers
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Node:
    """`x` streams. The table of `xp` and `fp` must fit the budget."""
    points, *table = map(as_node, (x, xp, fp))
    if table[0].ndim != 1 or table[0].shape != table[1].shape or not table[0].rows:
        raise ValueError("xp and fp must be 1-D, of the same length, and not empty")
    settings = left, right, period
    dtype = _interp(*(np.ones(1, node.dtype) for node in (points, *table)), *settings).dtype
    return block(_interp, [points], points.shape, dtype, *settings, whole=table, copies=2)


def _interp(*arguments: Any) -> np.ndarray:
    return np.interp(*arguments)


@defers
def gradient(f: Any, /, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = inexact(f)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(spacings) < 2 and not any(map(np.ndim, spacings)):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("give one spacing for all axes, or one for each")
    if edge_order not in (1, 2) or any(x.shape[at] <= edge_order for at in axes):
        raise ValueError("edge_order must be 1 or 2, and less than the length of each axis")
    results = [_derivative(x, h, at, edge_order) for h, at in zip(map(inexact, spacings), axes)]
    return results[0] if len(results) == 1 else tuple(results)


def _derivative(x: Node, spacing: Node, axis: int, edge_order: int) -> Node:
    if spacing.shape not in ((), (x.shape[axis],)):
        raise ValueError("a spacing is a scalar, or the coordinates along its axis")
    steps = diff(spacing) if spacing.ndim else broadcast_to(spacing, x.shape[axis] - 1)
    h = expand_dims(steps, [at for at in range(x.ndim) if at != axis])
    slopes = divide(diff(x, axis=axis), h)

    def cut(values: Node, start: int, stop: int = 0) -> Term:
        return Term(along(values, axis, start, stop or None))

    def edge(at: int, beside: int) -> Term:
        slope, other, step, following = (
            cut(v, i, i + 1) for v in (slopes, h) for i in (at, beside)
        )
        return slope if edge_order == 1 else slope + (slope - other) * step / (step + following)

    first_step = Term(index(steps, 0) if spacing.ndim else spacing)
    inner = (cut(x, 2) - cut(x, 0, -2)) / (2 * first_step)
    if spacing.ndim:  # as in NumPy, even steps leave out the middle value, and so its NaN
        before, after = cut(h, 0, -1), cut(h, 1)
        uneven = (cut(slopes, 0, -1) * after + cut(slopes, 1) * before) / (before + after)
        inner = where(reductions.all(first_step == steps), inner, uneven)
    return concat([astype(part, x.dtype) for part in (edge(0, 1), inner, edge(-1, -2))], axis)


def convolve(a: Any, v: Any, mode: str = "full") -> Node:
    """The longer operand streams. The shorter, the kernel, is evaluated at once."""
    first, second = as_node(a), as_node(v)
    sizes = [np.inf if None in node.shape else node.size for node in (first, second)]
    x, kernel = (first, v) if sizes[0] >= sizes[1] else (second, a)
    if max(first.ndim, second.ndim) > 1 or not 0 < min(sizes) <= _LONGEST_KERNEL:
        raise ValueError(f"convolve takes 1-D arrays, one of 1 to {_LONGEST_KERNEL:,} values")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    return _convolved(ravel(x), np.array(kernel).ravel(), mode)


@defers
def _convolved(x: Node, kernel: np.ndarray, mode: str) -> Node:
    (shorter, longer), taps = sorted((x.rows, len(kernel))), len(kernel)
    full = map_overlap(
        functools.partial(np.convolve, v=kernel, mode="same"),
        pad(x, ((taps - 1) // 2, taps // 2)),
        depth=taps // 2, boundary="constant", dtype=np.result_type(x.dtype, kernel.dtype),
    )  # fmt: skip
    if mode == "same":
        return along(full, 0, (shorter - 1) // 2, (shorter - 1) // 2 + longer)
    return along(full, 0, shorter - 1, longer) if mode == "valid" else full


@defers
def sliding_window_view(x: Any, /, window_shape: Any, axis: Any = None) -> Node:
    """Only the windows of the rows in one step are ever held."""
    x, windows = as_node(x), list(map(operator.index, np.ravel(window_shape)))
    np.lib.stride_tricks.sliding_window_view(np.broadcast_to(0, x.shape), windows, axis)  # checks
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for at, length in zip(axes, windows):
        positions = add(expand_dims(arange(x.shape[at] - length + 1), 1), arange(length))
        x = moveaxis(take_valid(x, positions, at, in_order=True), at + 1, -1)
    return x
