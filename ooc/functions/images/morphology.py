"""Erosion and dilation, of masks and of grey values, and what is made of them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.algorithms.labelling import joined_axes
from ooc.functions.deferring import defers
from ooc.functions.elementwise import astype, equal, not_equal, subtract
from ooc.functions.images.arguments import as_image, chosen_axes, for_each, result_dtype, scipy
from ooc.functions.images.neighbourhoods import by_scipy, extreme
from ooc.functions.images.objects import label
from ooc.functions.indexing import along
from ooc.functions.joining import concat
from ooc.functions.searching import unique_values
from ooc.graph.kinds import all_but
from ooc.graph.node import Node
from ooc.graph.rowwise import block

__all__ = [
    "binary_closing", "binary_dilation", "binary_erosion", "binary_fill_holes", "binary_opening",
    "black_tophat", "generate_binary_structure", "grey_closing", "grey_dilation", "grey_erosion",
    "grey_opening", "morphological_gradient", "white_tophat",
]  # fmt: skip


def generate_binary_structure(rank: int, connectivity: int) -> np.ndarray:
    """The neighbours that differ from the centre along up to `connectivity` axes, in NumPy."""
    return scipy().generate_binary_structure(rank, connectivity)


def _as_mask(input: Any, output: Any = None) -> Node:
    if result_dtype(output, bool).kind != "b":
        raise TypeError(f"the result is bool, and not {np.dtype(output)}: use astype")
    return astype(as_image(input), bool)


@defers
def _binary(
    *names: str, input: Any, structure: Any, iterations: int, mask: Any, output: Any, **options: Any
) -> Node:
    x, masks = _as_mask(input, output), [] if mask is None else [_as_mask(mask)]
    if any(each.shape != x.shape for each in masks):
        raise RuntimeError("mask and input must have the same shape")
    if operator.index(iterations) < 1:
        raise ValueError("iterations must be at least 1: ooc cannot repeat until nothing changes")
    if structure is None:
        structure = generate_binary_structure(len(chosen_axes(options["axes"], x)), 1)
    for name in names:
        x = by_scipy(
            name, [x, *masks], iterations, structure=structure, iterations=iterations, **options
        )
    return x


def binary_erosion(
    input: Any, structure: Any = None, iterations: int = 1, mask: Any = None, output: Any = None,
    border_value: int = 0, origin: Any = 0, brute_force: bool = False, *, axes: Any = None,
) -> Node:  # fmt: skip
    """True where all the neighbours that `structure` marks are."""
    return _binary("binary_erosion", **locals())


def binary_dilation(
    input: Any, structure: Any = None, iterations: int = 1, mask: Any = None, output: Any = None,
    border_value: int = 0, origin: Any = 0, brute_force: bool = False, *, axes: Any = None,
) -> Node:  # fmt: skip
    """True where any of the neighbours that `structure` marks is."""
    return _binary("binary_dilation", **locals())


def binary_opening(
    input: Any, structure: Any = None, iterations: int = 1, output: Any = None, origin: Any = 0,
    mask: Any = None, border_value: int = 0, brute_force: bool = False, *, axes: Any = None,
) -> Node:  # fmt: skip
    """An erosion and then a dilation, which removes specks."""
    return _binary("binary_erosion", "binary_dilation", **locals())


def binary_closing(
    input: Any, structure: Any = None, iterations: int = 1, output: Any = None, origin: Any = 0,
    mask: Any = None, border_value: int = 0, brute_force: bool = False, *, axes: Any = None,
) -> Node:  # fmt: skip
    """A dilation and then an erosion, which closes gaps."""
    return _binary("binary_dilation", "binary_erosion", **locals())


@defers
def binary_fill_holes(
    input: Any, structure: Any = None, output: Any = None, origin: Any = 0, *, axes: Any = None
) -> Node:
    """True but for the background that `structure` connects to an edge of the image."""
    x = _as_mask(input, output)
    axes = chosen_axes(axes, x)
    near = np.array(
        generate_binary_structure(len(axes), 1) if structure is None else structure, bool
    )
    if near.ndim != len(axes):
        raise RuntimeError(f"the structure must have {len(axes)} axes")
    near = np.expand_dims(near, [axis for axis in range(x.ndim) if axis not in axes])
    if {*near.shape} - {1, 3} or not near.flat[near.size // 2] or any(for_each(origin, len(axes))):
        raise ValueError("the structure needs sides of 1 or 3, a true centre, and an origin of 0")
    near = np.pad(near, [(1, 1) if side == 1 else (0, 0) for side in near.shape])
    background, _ = label(equal(x, False), near)
    edges = [
        along(background, axis, *end) for axis in joined_axes(near) for end in ((1,), (-1, None))
    ]
    if not (edges and x.size):
        return equal(x, x)
    return _all_but(background, unique_values(concat([unique_values(edge) for edge in edges])))


def _is_kept(labels: np.ndarray, removed: np.ndarray) -> np.ndarray:
    return np.isin(labels, removed[removed != 0], invert=True)


@defers
def _all_but(labels: Node, removed: Node) -> Node:
    """True except in those objects. `ooc.isin` would need whole rows."""
    axes = all_but(labels.ndim)
    return block(_is_kept, [labels], labels.shape, bool, whole=[removed], copies=6, kept=axes)


def _difference(larger: Node, smaller: Node, dtype: np.dtype) -> Node:
    if larger.dtype == smaller.dtype == bool:
        return not_equal(larger, smaller)
    return astype(subtract(larger, smaller), dtype, casting="same_kind")


_Step = Callable[[Node, Any], Node]  # of an image and a dtype


def _grey(name: str, summary: str, formula: Callable[[Node, _Step, _Step, Any], Node]) -> Any:
    def function(
        input: Any, size: Any = None, footprint: Any = None, structure: Any = None,
        output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *,
        axes: Any = None,
    ) -> Node:  # fmt: skip
        def step(name: str) -> _Step:
            options = {"mode": mode, "cval": cval, "origin": origin, "axes": axes}
            return lambda x, to: extreme(name, x, size, footprint, structure, output=to, **options)

        x = as_image(input)
        return formula(
            x, step("grey_erosion"), step("grey_dilation"), result_dtype(output, x.dtype)
        )

    function.__name__, function.__qualname__, function.__doc__ = name, name, summary
    return defers(function)


grey_erosion = _grey(
    "grey_erosion",
    "The least neighbour, after `structure` is subtracted.",
    lambda x, erode, dilate, dtype: erode(x, dtype),
)
grey_dilation = _grey(
    "grey_dilation",
    "The greatest neighbour, after `structure` is added.",
    lambda x, erode, dilate, dtype: dilate(x, dtype),
)
grey_opening = _grey(
    "grey_opening",
    "An erosion and then a dilation, which removes small peaks.",
    lambda x, erode, dilate, dtype: dilate(erode(x, None), dtype),
)
grey_closing = _grey(
    "grey_closing",
    "A dilation and then an erosion, which fills small pits.",
    lambda x, erode, dilate, dtype: erode(dilate(x, None), dtype),
)
white_tophat = _grey(
    "white_tophat",
    "The image less its opening: small bright things, without their background.",
    lambda x, erode, dilate, dtype: _difference(x, dilate(erode(x, None), dtype), dtype),
)
black_tophat = _grey(
    "black_tophat",
    "The closing less the image: small dark things, without their background.",
    lambda x, erode, dilate, dtype: _difference(erode(dilate(x, None), dtype), x, dtype),
)
morphological_gradient = _grey(
    "morphological_gradient",
    "The dilation less the erosion.",
    lambda x, erode, dilate, dtype: _difference(dilate(x, None), erode(x, None), dtype),
)
