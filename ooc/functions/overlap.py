"""What `map_overlap` and the filters of images share: depths, and what lies beyond the edges."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ooc.algorithms.calling import UserFunction
from ooc.algorithms.joining import concatenated
from ooc.algorithms.overlap import Depths, Overlap, TileFunction
from ooc.functions.indexing import along
from ooc.functions.padding import pad
from ooc.graph.kinds import leaf, staged
from ooc.graph.node import Node, Shape, make

_NEAR_MODES = ("constant", "edge", "reflect", "symmetric")  # a tile has all that these need


def overlapped(
    function: TileFunction, images: Sequence[Node], depths: Sequence[int | None], shape: Shape,
    dtype: np.dtype,
) -> Node:  # fmt: skip
    """Along each axis, the images are as long as the result, or have its depth on both sides."""
    if 0 in shape:
        return leaf(np.empty(shape, dtype))
    sides = enumerate(zip(depths, shape))
    skips = [(images[0].shape[axis] - n) // 2 if depth else 0 for axis, (depth, n) in sides]
    return make(Overlap(function, tuple(depths), tuple(skips)), tuple(images), shape, dtype)


def wrapped(x: Node, axis: int, depth: int) -> Node:
    """With each end beside the other. The ends are staged, or every panel would reach for both."""
    if not (depth and x.size):
        return x
    if depth > x.shape[axis]:
        return pad(x, [(depth, depth) if at == axis else (0, 0) for at in range(x.ndim)], "wrap")
    ends = along(x, axis, -depth, None), along(x, axis, depth)
    return concatenated([staged(ends[0]), x, staged(ends[1])], axis)


def _depths(depth: Any, ndim: int) -> Depths:
    if not isinstance(depth, Mapping):
        if np.ndim(depth) and len(depth) != ndim:
            raise ValueError(f"depth must have a number for each of the {ndim} axes, not {depth}")
        depth = dict(enumerate(depth)) if np.ndim(depth) else {0: depth}
    named = dict(zip(normalize_axis_tuple([*depth], ndim), map(operator.index, depth.values())))
    if min(named.values(), default=0) < 0:
        raise ValueError("a depth cannot be negative")
    return tuple(map(named.get, range(ndim)))


def over_tiles(
    function: Callable[..., Any], images: list[Node], shape: Shape, dtype: np.dtype, depth: Any,
    boundary: Any, options: dict[str, Any],
) -> Node:  # fmt: skip
    """A user's function."""
    given = _depths(depth, images[0].ndim)
    for axis, length in enumerate(images[0].shape):
        others = {each[axis : axis + 1] for each in (shape, *[x.shape for x in images])}
        if given[axis] is not None and others != {(length,)}:
            raise ValueError(
                f"axis {axis} has a depth, so all arrays and the result need its length"
            )
    depths = (*given, *[None] * len(shape))[: len(shape)]
    np.pad(np.zeros([1] * images[0].ndim, images[0].dtype), 0, boundary, **options)
    is_simple = all(key == "constant_values" and np.isscalar(v) for key, v in options.items())
    if boundary == "wrap" and any(given[1:]):
        for axis, reach in enumerate(given):
            images = [wrapped(x, axis, reach or 0) for x in images]
    elif not (boundary in _NEAR_MODES and is_simple) and shape[0]:
        widths = [(reach or 0,) * 2 for reach in given]
        images = [
            pad(x, (widths + [(0, 0)] * x.ndim)[: x.ndim], boundary, **options) for x in images
        ]
        options = {}
    tiles = UserFunction(function, len(images), depths, boundary, tuple(options.items()))
    return overlapped(tiles, images, depths, shape, dtype)
