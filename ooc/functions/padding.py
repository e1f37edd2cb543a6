"""`pad`, in each of NumPy's modes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.algorithms.rows import iota
from ooc.functions import elementwise, reductions
from ooc.functions.creation import full
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype
from ooc.functions.indexing import along, take
from ooc.functions.joining import concat
from ooc.functions.manipulation import as_shape, broadcast_to, flip, reshape
from ooc.functions.operands import as_node
from ooc.functions.quantiles import median
from ooc.graph.node import Node

__all__ = ["pad"]

_STATISTICS: dict[str, Callable[..., Node]] = {
    "maximum": reductions.max, "minimum": reductions.min, "mean": reductions.mean, "median": median,
}  # fmt: skip
_PERIODIC_MODES = ("reflect", "symmetric", "wrap")


def _pairs(values: Any, ndim: int) -> tuple[tuple[Any, Any], ...]:
    return tuple(map(tuple, np.broadcast_to(values, (ndim, 2))))


@defers
def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Node:
    x = as_node(array)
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
    return x


def _margin(x: Node, axis: int, mode: str, side: int, width: int, setting: Any) -> Node:
    """What comes before (side 0) or after (side 1) the array along an axis."""
    length, shape = x.shape[axis], (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if not width or mode in ("constant", "empty"):
        value = 0 if setting is None or not width else setting
        return full(shape, np.array(value).astype(x.dtype))
    edge = along(x, axis, -1, None) if side else along(x, axis, 1)
    if mode in _STATISTICS:
        near = x if setting is None else along(x, axis, *((-setting, None) if side else (setting,)))
        edge = _STATISTICS[mode](near, axis=axis, keepdims=True)
        edge = astype(elementwise.round(edge) if x.dtype.kind in "iu" else edge, x.dtype)
    if mode == "linear_ramp":
        end, steps = setting or 0, reshape(iota(width), (width, *[1] * (x.ndim - axis - 1)))
        line = steps * ((Term(astype(edge, np.result_type(x.dtype, float))) - end) / width) + end
        ramp = astype(line // 1 if x.dtype.kind in "iu" else line, x.dtype)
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
    return take(x, (Term(iota(width)) + first) % period, axis)
