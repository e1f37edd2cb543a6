"""Labelling the objects of an image, and measuring them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, constant
from ooc.algorithms.labelling import joined_axes, labelled
from ooc.algorithms.measuring import measured, row_dtype
from ooc.functions.deferring import defers
from ooc.functions.elementwise import astype, divide
from ooc.functions.grouped import Groups
from ooc.functions.handles import Columns
from ooc.functions.images.arguments import as_image, result_dtype
from ooc.functions.joining import stack
from ooc.functions.manipulation import expand_dims
from ooc.graph.kinds import deferred
from ooc.graph.node import Limits, Node, Shape
from ooc.graph.rowwise import field
from ooc.planning.planner import Planner

__all__ = ["label", "measure"]

_MOST_PIXELS = 1 << 24  # to aim for in a tile, whose positions are int32
_THIN = 16  # a tile with a shorter side cuts most objects


def _tile(x: Node, joined: Sequence[int], limits: Limits) -> Shape:
    """About `chunk_bytes` pixels, with sides that are multiples or parts of the stored chunks'."""
    pixels = min(limits.chunk_bytes, _MOST_PIXELS)
    tile = list(Planner().grid(x, limits.chunk_bytes) or (1, *x.shape[1:]))
    while short := [axis for axis, length in enumerate(x.shape) if tile[axis] < length]:
        axis = min(reversed(short), key=lambda axis: (axis not in joined, tile[axis]))
        if math.prod(tile) >= pixels * (4 if axis in joined and tile[axis] < _THIN else 1):
            break
        tile[axis] = min(2 * tile[axis], x.shape[axis])
    while (excess := math.prod(tile) / pixels) > 2:
        axes = [
            a for a, side in enumerate(tile) if side == x.shape[a] or not side % 2 or excess > 64
        ]
        if not (axes := [axis for axis in axes if tile[axis] > 1]):
            break
        axis = max(axes, key=tile.__getitem__)
        tile[axis] = -(-tile[axis] // 2)
    return tuple(tile)


def label(input: Any, structure: Any = None, output: Any = None) -> tuple[Node, Node]:
    """Numbers the connected objects that are not zero, from 1. Gives the labels and their count.

    `structure` has 3 places along each axis, and marks the neighbours that touch. By default
    those are the ones that share a face. Evaluate both results together to read the image once.
    """
    x = as_image(input)
    if structure is None:
        structure = abs(np.indices((3,) * x.ndim) - 1).sum(0) <= 1
    structure = np.array(structure, bool)
    if structure.ndim != x.ndim:
        raise RuntimeError(f"the structure must have {x.ndim} axes, like the image")
    if {*structure.shape} != {3} or (structure != np.flip(structure)).any():
        raise ValueError("the structure must have sides of 3, and be symmetric about its centre")
    is_large = None in x.shape or x.size >= 2**31 - 2
    dtype = result_dtype(output, np.int64 if is_large else np.int32)
    if dtype.kind not in "iu":
        raise TypeError(f"labels are integers, not {dtype}")
    mask, parameters = astype(x, bool), (structure.tobytes(), dtype)
    return (
        deferred(_labelled, [], [mask], x.shape, dtype, *parameters, 0),
        deferred(_labelled, [], [mask], (), INDEX, *parameters, 1),
    )


def _labelled(
    node: Node, limits: Limits, values: Any, structure: bytes, dtype: np.dtype, item: int
) -> Node:
    (mask,) = node.args
    if not mask.size:
        return constant(0, () if item else mask.shape, node.dtype)
    near = np.frombuffer(structure, bool).reshape((3,) * mask.ndim)
    return labelled(mask, near, _tile(mask, joined_axes(near), limits), dtype)[item]


def measure(labels: Any, image: Any = None) -> Columns:
    """A table with a row for each label that occurs, except 0, in order.

    It has `label` and `size`, and `centroid`, `start` and `stop` with a column for each axis.
    With an `image` of the same shape it also has `sum`, `mean`, `min` and `max`.
    """
    images = [as_image(x) for x in (labels, image) if x is not None]
    if images[0].dtype.kind not in "iu":
        raise TypeError(f"labels are integers, not {images[0].dtype}: label a mask first")
    _check_shapes(images)
    ndim = images[0].ndim
    row = row_dtype(ndim, images[0].dtype, None if image is None else images[1].dtype)
    parts = deferred(_measured, [], images, (None,), row)
    objects = Groups([_field(parts, "label")])

    def whole(how: str, name: str) -> Node:
        return objects.combined(how, _field(parts, name))

    def by_axis(how: str, name: str) -> Node:
        return stack([whole(how, f"{name} {axis}") for axis in range(ndim)], axis=1)

    size = whole("sum", "size")
    columns = {
        "label": objects.keys[0],
        "size": size,
        "centroid": divide(by_axis("sum", "moment"), expand_dims(size, 1)),
        "start": by_axis("min", "start"),
        "stop": by_axis("max", "stop"),
    }
    if image is not None:
        total = whole("sum", "sum")
        columns |= {"sum": total, "mean": divide(total, size)}
        columns |= {name: whole(name, name) for name in ("min", "max")}
    return Columns(columns, {})


@defers
def _field(rows: Node, name: str) -> Node:
    return field(rows, name)


def _check_shapes(images: list[Node]) -> None:
    shapes = [x.shape for x in images]
    if len({*map(len, shapes)}) > 1 or any(len({*sides} - {None}) > 1 for sides in zip(*shapes)):
        raise ValueError(f"the labels have shape {shapes[0]}, and the image {shapes[1]}")


def _measured(node: Node, limits: Limits, values: Any) -> Node:
    _check_shapes(images := list(node.args))
    if not images[0].size:
        return constant(np.zeros((), node.dtype), (0,), node.dtype)
    return measured(images, _tile(images[0], (), limits), node.dtype)
