"""Images at other coordinates, by the nearest value or linearly."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc.algorithms.building import constant
from ooc.algorithms.resampling import Affine, Image, Resampled, Sampling, Stretch
from ooc.functions.deferring import defers
from ooc.functions.elementwise import astype
from ooc.functions.images.arguments import as_image, for_each, pad_mode, result_dtype, scipy
from ooc.functions.manipulation import as_shape
from ooc.graph.boxes import Window, whole
from ooc.graph.kinds import deferred, known_value, leaf, source_in
from ooc.graph.node import Limits, Node, Shape
from ooc.planning.narrowing import Narrowing
from ooc.runtime.windows import Origin, Part

__all__ = ["affine_transform", "shift", "zoom"]

_MOST_REDECODES = 16  # beyond that, an uncompressed copy is quicker


def _floats(values: Any) -> Any:
    array = np.asarray(values, np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"a transform must be finite, not {array.tolist()}")
    return tuple(map(tuple, array.tolist())) if array.ndim > 1 else tuple(array.tolist())


def _resampled(
    x: Node,
    transform: Stretch | Affine,
    shape: Shape,
    output: Any,
    order: int,
    mode: str,
    cval: Any,
) -> Node:
    if order not in (0, 1):
        raise ValueError(
            f"give order=0 or order=1: a spline of order {order} needs the whole image"
        )
    scipy(), pad_mode(mode)
    sampling, dtype = Sampling(transform, order, mode, float(cval)), result_dtype(output, x.dtype)
    if 0 in shape:
        return constant(0, shape, dtype)
    if not x.size:
        raise ValueError("an empty image has no values to sample")
    return deferred(_from_store_if_possible, [], [x], shape, dtype, sampling)


def _readable(x: Node) -> Image | None:
    """What gives any box of a value without computing it."""
    (x,) = Narrowing([(x, whole(x.shape))], {}).results
    if (source := source_in(x)) is None:
        return known_value(x)
    return Part(x, source, Origin()) if isinstance(x.op, Window) else source


def _from_store_if_possible(node: Node, limits: Limits, values: Any, sampling: Sampling) -> Node:
    (x,) = node.args
    if (image := _readable(x)) is not None:
        samples = Resampled(image, x, node, sampling, limits.chunk_bytes)
        if samples.redecodes <= _MOST_REDECODES or getattr(image, "flat", True):
            return leaf(samples)
    return deferred(_from_staged, [x], [], node.shape, node.dtype, sampling, borrows=True)


def _from_staged(node: Node, limits: Limits, values: Any, sampling: Sampling) -> Node:
    return leaf(Resampled(values and values[0], node.args[0], node, sampling, limits.chunk_bytes))


@defers
def shift(
    input: Any, shift: Any, output: Any = None, order: int = 3, mode: str = "constant",
    cval: float = 0.0, prefilter: bool = True,
) -> Node:  # fmt: skip
    """The image moved by `shift` pixels. Give `order` as 0 or 1."""
    x = as_image(input)
    transform = Stretch(_floats(np.negative(for_each(shift, x.ndim), dtype=float)), (1.0,) * x.ndim)
    return _resampled(x, transform, x.shape, output, order, mode, cval)


@defers
def zoom(
    input: Any, zoom: Any, output: Any = None, order: int = 3, mode: str = "constant",
    cval: float = 0.0, prefilter: bool = True, *, grid_mode: bool = False,
) -> Node:  # fmt: skip
    """The image with `zoom` times as many pixels along each axis. Give `order` as 0 or 1."""
    x = as_image(input)
    factors = _floats(for_each(zoom, x.ndim))
    shape = as_shape([round(length * factor) for length, factor in zip(x.shape, factors)])
    if {*factors} == {1} and prefilter:
        return astype(x, result_dtype(output, x.dtype))
    # The outer edges of the outermost pixels stay in place with `grid_mode`; else their centres.
    ends, half = (0, 0.5) if grid_mode else (1, 0.0)
    zooms = [(old - ends) / (new - ends) if new != ends else 1 for old, new in zip(x.shape, shape)]
    transform = Stretch((half,) * x.ndim, _floats(zooms), -half)
    return _resampled(x, transform, shape, output, order, mode, cval)


@defers
def affine_transform(
    input: Any, matrix: Any, offset: Any = 0.0, output_shape: Any = None, output: Any = None,
    order: int = 3, mode: str = "constant", cval: float = 0.0, prefilter: bool = True,
) -> Node:  # fmt: skip
    """Position `p` of the result is the image at `matrix @ p + offset`. Give `order` as 0 or 1.

    The matrix may be its diagonal alone, or have the offset as one more column.
    """
    x, matrix = as_image(input), np.asarray(matrix, np.float64)
    shape, ndim = x.shape if output_shape is None else as_shape(output_shape), x.ndim
    if matrix.shape in ((ndim, ndim + 1), (ndim + 1, ndim + 1)):
        if (matrix[ndim:] != np.eye(ndim + 1)[ndim]).any():
            raise ValueError("the last row of a homogeneous matrix must be zeros and then 1")
        matrix, offset = matrix[:ndim, :ndim], matrix[:ndim, ndim]
    if not shape or matrix.shape not in [(ndim, len(shape)), *[(ndim,)] * (ndim == len(shape))]:
        raise RuntimeError(f"a matrix of shape {matrix.shape} cannot map {shape} into {x.shape}")
    offsets = _floats(for_each(offset, ndim))
    transform: Stretch | Affine
    if matrix.ndim == 1 and matrix.all():
        transform = Stretch(_floats(np.divide(offsets, matrix)), _floats(matrix))
    else:
        transform = Affine(_floats(np.diag(matrix) if matrix.ndim == 1 else matrix), offsets)
    return _resampled(x, transform, shape, output, order, mode, cval)
