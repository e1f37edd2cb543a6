"""Filters that work along one axis after another, each rounding to the result's dtype."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.separable import LineFilter, symmetry
from ooc.functions.deferring import defers
from ooc.functions.elementwise import UFUNCS, add, astype, multiply
from ooc.functions.images.arguments import (
    as_image,
    chosen_axes,
    for_each,
    pad_mode,
    result_dtype,
    scipy,
)
from ooc.functions.overlap import overlapped, wrapped
from ooc.graph.node import Node

__all__ = [
    "convolve1d", "correlate1d", "gaussian_filter", "gaussian_filter1d",
    "gaussian_gradient_magnitude", "gaussian_laplace", "laplace", "maximum_filter1d",
    "minimum_filter1d", "prewitt", "sobel", "uniform_filter", "uniform_filter1d",
]  # fmt: skip


def _line(
    kind: str, axis: int, size: Any, mode: Any, cval: Any, origin: Any, *weights: bytes
) -> LineFilter:
    if (size := operator.index(size)) < 1:
        raise RuntimeError(f"a filter's size must be at least 1, not {size}")
    if not 0 <= (before := size // 2 + operator.index(origin)) < size:
        raise ValueError(f"invalid origin: {origin} lies outside a filter of size {size}")
    return LineFilter(kind, axis, before, size - 1 - before, pad_mode(mode), float(cval), *weights)


def _weighted(weights: Any, axis: int, mode: Any, cval: Any, origin: Any = 0) -> LineFilter:
    weights = np.asarray(weights).astype(np.float64, casting="same_kind")
    if weights.ndim != 1:
        raise RuntimeError("the weights must have one axis")
    return _line(symmetry(weights), axis, len(weights), mode, cval, origin, weights.tobytes())


def _holds(dtype: np.dtype, value: float) -> bool:
    with np.errstate(all="ignore"):
        kept = float(np.array(value).astype(dtype))
    return kept == value or (math.isnan(kept) and math.isnan(value))


def _filtered(x: Node, lines: Sequence[LineFilter], output: Any) -> Node:
    """Each is along another axis."""
    dtype, shape = result_dtype(output, x.dtype), x.shape
    for line in lines:  # before any filter, which the margins would otherwise go through again
        x = wrapped(x, line.axis, line.depth) if line.mode == "wrap" else x
    for line in lines:
        if line.mode == "constant" and not _holds(x.dtype, line.cval):
            x = astype(x, np.float64)
        depths = [line.depth * (axis == line.axis) for axis in range(x.ndim)]
        smaller = (*x.shape[: line.axis], shape[line.axis], *x.shape[line.axis + 1 :])
        x = overlapped(line, [x], depths, smaller, dtype)
    return astype(x, dtype)


def over_box(
    kind: str, x: Node, size: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Node:
    """The "mean", "minimum" or "maximum" of a box round each pixel."""
    axes = chosen_axes(axes, x)
    settings = zip(axes, *[for_each(value, len(axes)) for value in (size, mode, origin)])
    lines = [_line(kind, axis, int(n), edge, cval, at) for axis, n, edge, at in settings if n > 1]
    return _filtered(x, lines, output)


def _along_one(kind: str, name: str, summary: str) -> Callable[..., Node]:
    def function(
        input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect",
        cval: float = 0.0, origin: int = 0,
    ) -> Node:  # fmt: skip
        x = as_image(input)
        line = _line(kind, normalize_axis_index(axis, x.ndim), size, mode, cval, origin)
        return _filtered(x, [line], output)

    function.__name__, function.__qualname__, function.__doc__ = name, name, summary
    return defers(function)


uniform_filter1d = _along_one("mean", "uniform_filter1d", "The mean of `size` neighbours.")
minimum_filter1d = _along_one("minimum", "minimum_filter1d", "The least of `size` neighbours.")
maximum_filter1d = _along_one("maximum", "maximum_filter1d", "The greatest of `size` neighbours.")


@defers
def uniform_filter(
    input: Any, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """The mean of a box round each pixel."""
    return over_box("mean", as_image(input), size, output, mode, cval, origin, axes)


@defers
def correlate1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, origin: int = 0,
) -> Node:  # fmt: skip
    """The weighted sum of the neighbours along one axis."""
    x = as_image(input)
    line = _weighted(weights, normalize_axis_index(axis, x.ndim), mode, cval, origin)
    return _filtered(x, [line], output)


def convolve1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, origin: int = 0,
) -> Node:  # fmt: skip
    """As `correlate1d`, with the weights reversed."""
    weights = np.flip(weights)
    return correlate1d(input, weights, axis, output, mode, cval, weights.size % 2 - 1 - origin)


def _gaussian(sigma: float, order: int, truncate: float, radius: int | None) -> np.ndarray:
    """SciPy's own weights, to the bit: they are its response to an impulse."""
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    impulse = np.zeros(2 * max(0, int(radius)) + 1)
    impulse[len(impulse) // 2] = 1
    return scipy().gaussian_filter1d(impulse, sigma, 0, order, mode="constant", radius=radius)[::-1]


def gaussian_filter1d(
    input: Any, sigma: float, axis: int = -1, order: int = 0, output: Any = None,
    mode: str = "reflect", cval: float = 0.0, truncate: float = 4.0, *, radius: int | None = None,
) -> Node:  # fmt: skip
    """A Gaussian along one axis, or its derivative of that `order`."""
    return correlate1d(input, _gaussian(sigma, order, truncate, radius), axis, output, mode, cval)


@defers
def gaussian_filter(
    input: Any, sigma: Any, order: Any = 0, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, truncate: float = 4.0, *, radius: Any = None, axes: Any = None,
) -> Node:  # fmt: skip
    """A Gaussian blur, or its derivatives. An axis whose `sigma` is 0 is left alone."""
    x = as_image(input)
    axes = chosen_axes(axes, x)
    settings = zip(axes, *[for_each(value, len(axes)) for value in (sigma, order, mode, radius)])
    lines = [
        _weighted(_gaussian(width, derivative, truncate, reach), axis, edge, cval)
        for axis, width, derivative, edge, reach in settings
        if width > 1e-15
    ]
    return _filtered(x, lines, output)


@defers
def _edges(input: Any, smoothing: Any, axis: int, output: Any, mode: Any, cval: float) -> Node:
    x = as_image(input)
    axis, modes = normalize_axis_index(axis, x.ndim), for_each(mode, x.ndim)
    others = [_weighted(smoothing, at, modes[at], cval) for at in range(x.ndim) if at != axis]
    return _filtered(x, [_weighted([-1, 0, 1], axis, modes[axis], cval), *others], output)


def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0
) -> Node:
    """The difference along `axis`, smoothed by (1, 2, 1) along the others."""
    return _edges(input, (1, 2, 1), axis, output, mode, cval)


def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0
) -> Node:
    """The difference along `axis`, smoothed by (1, 1, 1) along the others."""
    return _edges(input, (1, 1, 1), axis, output, mode, cval)


def _total(terms: list[Node], x: Node, output: Any) -> Node:
    return functools.reduce(add, terms) if terms else _filtered(x, [], output)


@defers
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *, axes: Any = None
) -> Node:
    """The sum of the second differences."""
    x = as_image(input)
    axes = chosen_axes(axes, x)
    settings = zip(axes, for_each(mode, len(axes)))
    return _total(
        [correlate1d(x, (1, -2, 1), at, output, edge, cval) for at, edge in settings], x, output
    )


def _derivatives(
    x: Node, order: int, sigma: Any, output: Any, mode: Any, cval: float, axes: Any, options: Any
) -> list[Node]:
    """Along each axis in turn. As in SciPy, the mode of that axis then holds for all."""
    axes = chosen_axes(axes, x)
    sigmas = dict(zip(axes, for_each(sigma, len(axes))))
    widths = [sigmas.get(axis, 0) for axis in range(x.ndim)]
    return [
        gaussian_filter(
            x, widths, order * (np.arange(x.ndim) == axis), output, edge, cval, **options
        )
        for axis, edge in zip(axes, for_each(mode, len(axes)))
    ]


@defers
def gaussian_laplace(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *,
    axes: Any = None, **options: Any,
) -> Node:  # fmt: skip
    """The sum of a Gaussian's second derivatives. The `options` are `gaussian_filter`'s."""
    x = as_image(input)
    return _total(_derivatives(x, 2, sigma, output, mode, cval, axes, options), x, output)


@defers
def gaussian_gradient_magnitude(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *,
    axes: Any = None, **options: Any,
) -> Node:  # fmt: skip
    """The length of a Gaussian's gradient. The `options` are `gaussian_filter`'s."""
    x = as_image(input)
    slopes = _derivatives(x, 1, sigma, output, mode, cval, axes, options)
    total = _total([multiply(slope, slope) for slope in slopes], x, output)
    return astype(UFUNCS["sqrt"](total), total.dtype) if slopes else total
