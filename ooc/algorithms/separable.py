"""Filters along one axis, which make up the separable ones. `kernels/filters.py` has the loop."""

from __future__ import annotations

import dataclasses
import functools
import math
import struct
from typing import Any

import numpy as np

from ooc.algorithms.overlap import Margin, TileFunction
from ooc.graph.node import Shape
from ooc.kernels.linking import Entry, link


@functools.cache
def _kernel(kind: str, dtype: str, result: str) -> Entry:
    from ooc.kernels.filters import line_filter

    write_modules = functools.partial(line_filter, kind, dtype, result)
    return link(f"line filter {kind} {dtype} {result}", write_modules)


def symmetry(weights: np.ndarray) -> str:
    """The kind of their sum. Like SciPy, it overlooks a difference in the last bit of 1."""
    half = len(weights) // 2
    for kind, sign in (("symmetric", -1), ("antisymmetric", 1)) if len(weights) % 2 else ():
        if not (abs(weights[:half] + sign * weights[:half:-1]) > np.finfo(float).eps).any():
            return kind
    return "weighted"


@dataclasses.dataclass(frozen=True)
class LineFilter(TileFunction):
    """Of `before` neighbours, the place itself, and `after` more. `mode` is `numpy.pad`'s."""

    kind: str  # a `symmetry`, "mean", "minimum" or "maximum"
    axis: int
    before: int
    after: int
    mode: Any
    cval: float
    weights: bytes = b""

    @property
    def depth(self) -> int:
        """Equal on both sides, since an edge reflects the one into the other."""
        return max(self.before, self.after)

    def label(self) -> str:
        return f"{'correlate' if self.weights else self.kind} along axis {self.axis}"

    def workspace(self, tile: Shape, itemsize: int) -> int:
        return math.prod(tile) * itemsize

    def __call__(self, tiles: list[np.ndarray], margins: list[Margin], out: np.ndarray) -> None:
        (x,), axis, (before, after) = tiles, self.axis, margins[self.axis]
        lacking = max(0, self.before - before), max(0, self.after - after)
        if any(lacking):
            widths = [lacking if at == axis else (0, 0) for at in range(x.ndim)]
            value = {"constant_values": self.cval} if self.mode == "constant" else {}
            x = np.pad(x, widths, self.mode, **value)
        x, inner = np.ascontiguousarray(x), math.prod(x.shape[axis + 1 :])
        gap, unused = inner * x.itemsize, max(0, before - self.before)
        numbers = out.shape[axis] * inner, x.shape[axis] * gap, unused * gap, gap
        assert out.flags.c_contiguous
        _kernel(self.kind, x.dtype.str, out.dtype.str)(
            (x, np.frombuffer(self.weights), out),
            struct.pack("5q", *numbers, self.before + 1 + self.after),
            math.prod(x.shape[:axis]),
            0,
        )
