"""NumPy's conveniences, each a few lines in terms of the other functions."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import ooc
from ooc.algorithms.building import INDEX
from ooc.api.array import Array
from ooc.api.opening import as_array, as_node
from ooc.functions.deferring import defers
from ooc.functions.indexing import take_valid
from ooc.functions.joining import along
from ooc.functions.manipulation import as_shape
from ooc.graph.rowwise import block

__all__ = [
    "append", "argwhere", "array_equal", "array_split", "column_stack", "convolve", "diagonal",
    "fliplr", "flipud", "gradient", "interp", "norm", "select", "sliding_window_view", "split",
    "trace", "unravel_index",
]  # fmt: skip

_LONGEST_KERNEL = 1 << 16


def flipud(x: Any, /) -> Array:
    return ooc.flip(x, 0)


def fliplr(x: Any, /) -> Array:
    return ooc.flip(x, 1)


def append(x: Any, /, values: Any, axis: int | None = None) -> Array:
    return ooc.concat([x, values], axis)


def column_stack(arrays: Sequence[Any], /) -> Array:
    return ooc.concat([x if x.ndim > 1 else x.reshape(-1, 1) for x in map(as_array, arrays)], 1)


@defers
def array_split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x, cuts = as_array(x), indices_or_sections
    axis = normalize_axis_index(axis, x.ndim)
    if not np.ndim(cuts):
        if cuts < 1:
            raise ValueError("number sections must be larger than 0.")
        each, extra = divmod(x.shape[axis], int(cuts))
        cuts = [at * each + min(at, extra) for at in range(1, int(cuts))]
    return [along(x, axis, *bounds) for bounds in itertools.pairwise([0, *cuts, None])]


@defers
def split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(x, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError("array split does not result in an equal division")
    return parts


def argwhere(x: Any, /) -> Array:
    x = as_array(x)
    return ooc.stack(ooc.nonzero(x), 1) if x.ndim else argwhere(x[None])[:, :0]


@defers
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    node, shape = as_node(indices), as_shape(shape)
    np.unravel_index(np.empty(0, node.dtype), shape)  # NumPy's checks
    return tuple(
        Array(block(_unravel, [node], node.shape, INDEX, shape, order, axis, copies=len(shape)))
        for axis in range(len(shape))
    )


def _unravel(indices: np.ndarray, shape: Any, order: Any, axis: int) -> np.ndarray:
    return np.unravel_index(indices, shape, order)[axis]


@defers
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return as_array(False)
    return ((a == b) | (a != a) & (b != b) if equal_nan else a == b).all()


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    conditions, choices = list(map(as_array, condlist)), [*choicelist, default]
    samples = [
        x if type(x) in (int, float, complex) else np.zeros(1, as_node(x).dtype) for x in choices
    ]
    dtype = np.select([np.zeros(1, x.dtype) for x in conditions], samples[:-1], samples[-1]).dtype
    result = as_array(default).astype(dtype)
    for condition, choice in zip(conditions[::-1], choices[-2::-1]):
        result = ooc.where(condition, as_array(choice).astype(dtype), result)
    return result


@defers
def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    x = as_array(x)
    first, second = normalize_axis_tuple((axis1, axis2), x.ndim)
    if first > second:
        first, second, offset = second, first, -offset
    x = along(along(x, first, max(-offset, 0), None), second, max(offset, 0), None)
    rows, columns = x.shape[first], x.shape[second]
    x = ooc.moveaxis(x, second, first + 1)
    flat = x.reshape(*x.shape[:first], rows * columns, *x.shape[first + 2 :])
    picked = along(flat, first, 0, min(rows, columns) * (columns + 1), columns + 1)
    return ooc.moveaxis(picked, first, -1)


def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return diagonal(x, offset, axis1, axis2).sum(-1, dtype)


def _inexact(x: Any) -> Array:
    x = as_array(x)
    if x.dtype.kind not in "biufc":
        raise TypeError(f"this needs numbers, not {x.dtype}")
    return x.astype(float) if x.dtype.kind in "biu" else x


def norm(x: Any, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """`numpy.linalg.norm`: any norm of vectors, and the Frobenius norm of matrices."""
    size = abs(_inexact(x))
    axes = tuple(range(size.ndim)) if axis is None else normalize_axis_tuple(axis, size.ndim)
    if (ord is None and (axis is None or len(axes) == 1)) or (
        len(axes) == 2 and ord in (None, "fro")
    ):
        ord = 2
    elif len(axes) != 1 or isinstance(ord, str):
        raise ValueError(
            f"ooc has the norms of vectors and Frobenius's, not ord={ord!r} over {len(axes)} axes"
        )
    if ord in (np.inf, -np.inf):
        return (size.max if ord > 0 else size.min)(axes, keepdims=keepdims)
    total = (size**ord if ord else size != 0).sum(axes, keepdims=keepdims).astype(size.dtype)
    return (total ** (1 / ord)).astype(size.dtype) if ord else total


@defers
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    """`x` streams. The table of `xp` and `fp` must fit the budget."""
    points, *table = map(as_node, (x, xp, fp))
    if table[0].ndim != 1 or table[0].shape != table[1].shape or not table[0].rows:
        raise ValueError("xp and fp must be 1-D, of the same length, and not empty")
    settings = left, right, period
    dtype = _interp(*(np.ones(1, node.dtype) for node in (points, *table)), *settings).dtype
    return Array(block(_interp, [points], points.shape, dtype, *settings, whole=table, copies=2))


def _interp(*arguments: Any) -> np.ndarray:
    return np.interp(*arguments)


@defers
def gradient(f: Any, /, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = _inexact(f)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(spacings) < 2 and not any(map(np.ndim, spacings)):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("give one spacing for all axes, or one for each")
    if edge_order not in (1, 2) or any(x.shape[at] <= edge_order for at in axes):
        raise ValueError("edge_order must be 1 or 2, and less than the length of each axis")
    results = [_derivative(x, h, at, edge_order) for h, at in zip(map(_inexact, spacings), axes)]
    return results[0] if len(results) == 1 else tuple(results)


def _derivative(x: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    if spacing.shape not in ((), (x.shape[axis],)):
        raise ValueError("a spacing is a scalar, or the coordinates along its axis")
    steps = ooc.diff(spacing) if spacing.ndim else ooc.broadcast_to(spacing, x.shape[axis] - 1)
    h = ooc.expand_dims(steps, [at for at in range(x.ndim) if at != axis])
    slopes = ooc.diff(x, axis=axis) / h

    def cut(values: Array, start: int, stop: int = 0) -> Array:
        return along(values, axis, start, stop or None)

    def edge(at: int, beside: int) -> Array:
        slope, other, step, following = (
            cut(v, i, i + 1) for v in (slopes, h) for i in (at, beside)
        )
        return slope if edge_order == 1 else slope + (slope - other) * step / (step + following)

    inner = (cut(x, 2) - cut(x, 0, -2)) / (2 * (steps[0] if spacing.ndim else spacing))
    if spacing.ndim:  # as in NumPy, even steps leave out the middle value, and so its NaN
        before, after = cut(h, 0, -1), cut(h, 1)
        uneven = (cut(slopes, 0, -1) * after + cut(slopes, 1) * before) / (before + after)
        inner = ooc.where((steps == steps[0]).all(), inner, uneven)
    return ooc.concat([part.astype(x.dtype) for part in (edge(0, 1), inner, edge(-1, -2))], axis)


def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    """The longer operand streams. The shorter, the kernel, is evaluated at once."""
    x, kernel = sorted(map(as_array, (a, v)), key=lambda x: -(np.inf if x.size is None else x.size))
    if max(x.ndim, kernel.ndim) > 1 or not 0 < (kernel.size or 0) <= _LONGEST_KERNEL:
        raise ValueError(f"convolve takes 1-D arrays, one of 1 to {_LONGEST_KERNEL:,} values")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    return _convolved(x.ravel(), np.array(kernel).ravel(), mode)


@defers
def _convolved(x: Array, kernel: np.ndarray, mode: str) -> Array:
    (shorter, longer), taps = sorted((len(x), len(kernel))), len(kernel)
    full = ooc.map_overlap(
        functools.partial(np.convolve, v=kernel, mode="same"),
        ooc.pad(x, ((taps - 1) // 2, taps // 2)),
        depth=taps // 2, boundary="constant", dtype=np.result_type(x.dtype, kernel.dtype),
    )  # fmt: skip
    if mode == "same":
        return full[(shorter - 1) // 2 :][:longer]
    return full[shorter - 1 : longer] if mode == "valid" else full


@defers
def sliding_window_view(x: Any, /, window_shape: Any, axis: Any = None) -> Array:
    """Only the windows of the rows in one step are ever held."""
    x, windows = as_array(x), list(map(operator.index, np.ravel(window_shape)))
    np.lib.stride_tricks.sliding_window_view(np.broadcast_to(0, x.shape), windows, axis)  # checks
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for at, length in zip(axes, windows):
        positions = ooc.arange(x.shape[at] - length + 1)[:, None] + ooc.arange(length)
        x = ooc.moveaxis(take_valid(x, positions, at, in_order=True), at + 1, -1)
    return x
