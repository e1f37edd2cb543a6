"""Filters over a neighbourhood of any shape. SciPy computes them, a tile at a time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.calling import ScipyFilter
from ooc.functions.deferring import defers
from ooc.functions.images.arguments import (
    as_image,
    chosen_axes,
    for_each,
    pad_mode,
    result_dtype,
    scipy,
)
from ooc.functions.images.separable import over_box
from ooc.functions.overlap import overlapped, wrapped
from ooc.graph.node import Node
from ooc.warning import warn

__all__ = [
    "convolve", "correlate", "maximum_filter", "median_filter", "minimum_filter",
    "percentile_filter", "rank_filter",
]  # fmt: skip

_SHAPING = ("weights", "footprint", "structure")  # the arguments that give a neighbourhood
_SEPARABLE = {
    "minimum_filter": "minimum", "grey_erosion": "minimum",
    "maximum_filter": "maximum", "grey_dilation": "maximum",
}  # fmt: skip


def by_scipy(name: str, operands: Sequence[Node], repeats: int = 1, **options: Any) -> Node:
    """SciPy's function of that name. The options show how far it reaches, each time it repeats."""
    x, function = operands[0], getattr(scipy(), name)
    options = {
        key: np.array(v) if key in _SHAPING else v for key, v in options.items() if v is not None
    }
    if "output" in options:
        options["output"] = result_dtype(options["output"], None)
    if "footprint" in options and options.pop("size", None) is not None:
        warn("ignoring size because footprint is set")
    axes = options["axes"] = chosen_axes(options.get("axes"), x)
    # SciPy refuses what it would refuse of the whole image.
    dtype = function(np.zeros([1] * x.ndim, x.dtype), **options).dtype
    shapes = [options[key].shape for key in _SHAPING if key in options]
    sizes = [int(n) for n in for_each(shapes[0] if shapes else options["size"], len(axes))]
    origins = for_each(options.get("origin", 0), len(axes))
    depths, footprint = [0] * x.ndim, [1] * x.ndim
    for axis, size in zip(sorted(axes), sizes):
        depths[axis], footprint[axis] = size // 2, size
    for axis, size, origin in zip(axes, sizes, origins):
        turned = not size % 2 and list(axes) != sorted(axes)  # its origin may move on another axis
        depths[axis] = repeats * (depths[axis] + abs(operator.index(origin)) + turned)
    if pad_mode(options.get("mode", "constant")) == "wrap":
        for axis, depth in enumerate(depths):
            operands = [wrapped(each, axis, depth) for each in operands]
    tiles = ScipyFilter(function, options, tuple(footprint))
    return overlapped(tiles, operands, depths, x.shape, dtype)


@defers
def extreme(
    name: str, input: Any, size: Any, footprint: Any, structure: Any, **options: Any
) -> Node:
    """Over a whole box, it is separable."""
    x, box = as_image(input), size
    if footprint is not None:
        box = np.shape(footprint) if np.all(footprint) and size is None else None
    if box is None or structure is not None:
        return by_scipy(name, [x], size=size, footprint=footprint, structure=structure, **options)
    if name == "grey_dilation":  # which turns the box round
        count = len(chosen_axes(options["axes"], x))
        pairs = zip(for_each(box, count), for_each(options["origin"], count))
        options["origin"] = [side % 2 - 1 - origin for side, origin in pairs]
    return over_box(_SEPARABLE[name], x, box, **options)


def minimum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """The least value in a box of that `size`, or where `footprint` is true."""
    options = {"output": output, "mode": mode, "cval": cval, "origin": origin, "axes": axes}
    return extreme("minimum_filter", input, size, footprint, None, **options)


def maximum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """The greatest value in a box of that `size`, or where `footprint` is true."""
    options = {"output": output, "mode": mode, "cval": cval, "origin": origin, "axes": axes}
    return extreme("maximum_filter", input, size, footprint, None, **options)


@defers
def _filtered(name: str, input: Any, **options: Any) -> Node:
    return by_scipy(name, [as_image(input)], **options)


def median_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """The middle value in a box of that `size`, or where `footprint` is true."""
    return _filtered("median_filter", **locals())


def percentile_filter(
    input: Any, percentile: float, size: Any = None, footprint: Any = None, output: Any = None,
    mode: str = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """As `median_filter`, for any percentile."""
    return _filtered("percentile_filter", **locals())


def rank_filter(
    input: Any, rank: int, size: Any = None, footprint: Any = None, output: Any = None,
    mode: str = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """As `median_filter`, for the value of any rank."""
    return _filtered("rank_filter", **locals())


def correlate(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: float = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """The weighted sum of each pixel's neighbours."""
    return _filtered("correlate", **locals())


def convolve(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: float = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """As `correlate`, with the weights reversed."""
    return _filtered("convolve", **locals())
