"""Random values, as an elementwise function of each element's position.

The positions are an input. So slices, panels and transpositions treat a draw like stored data, and
cannot change which value an element gets.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, constant
from ooc.graph.kinds import leaf, scalar
from ooc.graph.node import Node, Shape
from ooc.graph.rowwise import Elementwise
from ooc.kernels import memory
from ooc.kernels.addressing import ByteKernel
from ooc.kernels.linking import generated
from ooc.kernels.values import LANES, ramp
from ooc.storage.protocols import BoxSource, Corner


class Sample(Elementwise):
    """A sampler of `kernels/sampling.py`. It takes positions, a key, a salt and its parameters."""

    name: str

    def label(self) -> str:
        return f"random_{self.name}"

    def instruction(self, node: Node) -> tuple[str, Any]:
        return "sample", self.name


@generated
def _count_up() -> list[str]:
    """Fill each line of the second array with integers that begin at its entry in the first."""
    kernel = ByteKernel()
    (starts, out), lines, length = kernel.arrays(2), kernel.rows, kernel.first_row
    with kernel.function.loop(kernel.zero, lines) as line:
        start = kernel.load(starts + line * 8, INDEX)
        for at, lanes in kernel.vectors(length, LANES):
            values = (start + at).splat(lanes) + ramp(kernel.function, lanes)
            memory.store(values, kernel.pointer(out + (line * length + at) * 8))
    return kernel.finish()


class FlatPositions(BoxSource):
    """`arange(size).reshape(shape)`, of which any box costs only its own elements."""

    name, dtype, flat = "positions", INDEX, True

    def __init__(self, shape: Shape) -> None:
        self.shape, self.attrs = shape, {}
        self.set_grid((1,) * len(shape))

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        cut = max([0, *(axis for axis, n in enumerate(out.shape) if n != self.shape[axis])])
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(out.ndim)]
        starts = np.array(sum(at * stride for at, stride in zip(corner, strides)), INDEX)
        for length, stride in zip(out.shape[:cut], strides):
            starts = np.add.outer(starts, np.arange(length) * stride)
        _count_up()((starts, out), b"", starts.size, out.size // starts.size)

    def fingerprint(self) -> str:
        return f"positions{self.shape}"


@functools.lru_cache(maxsize=64)  # so that draws of one shape share them
def element_positions(shape: Shape) -> Node:
    if 0 in shape:
        return constant(0, shape, INDEX)
    return leaf(FlatPositions(shape)) if shape else scalar(np.zeros((), INDEX))


def is_positions(source: Any) -> bool:
    """Whether a source, or the one that it is a part of, has nothing to read."""
    return isinstance(getattr(source, "store", source), FlatPositions)
