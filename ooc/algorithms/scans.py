"""Ordered operations along axis 0: running totals, and exponential smoothing."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ooc.graph.kinds import Ordered, State
from ooc.graph.node import Node, make
from ooc.kernels.routine import Routine

_WIDE = 128  # from here on, a call for each row beats NumPy's walk down each column


class Accumulate(Ordered):
    """`ufunc.accumulate`, with the same sequence of roundings. The carry is the last row."""

    ufunc: np.ufunc

    def start(self) -> State:
        return []

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        out[...] = blocks[0]
        if carry:
            self.ufunc(carry.pop(), out[:1], out=out[:1])
        if out[:1].size < _WIDE:
            self.ufunc.accumulate(out, axis=0, dtype=type(out.dtype), out=out)
        else:
            for previous, row in itertools.pairwise(out):
                self.ufunc(previous, row, out=row)
        carry.append(out[-1:].copy())

    def workspace(self, node: Node, rows: int) -> int:
        return rows * node.row_bytes


def accumulated(ufunc: np.ufunc, x: Node) -> Node:
    return make(Accumulate(ufunc), (x,), x.shape, x.dtype)


@Routine
def _smooth(means: np.ndarray, alpha: float, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            x, mean = rows[i, j], means[j]
            blended = (1 - alpha) * mean + alpha * x
            means[j] = x if mean != mean else mean if x != x or x == mean else blended
            out[i, j] = means[j]


class Smooth(Ordered):
    """An exponentially weighted mean, in float64 whatever the data."""

    alpha: float

    def start(self) -> State:
        return []

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        shape = len(out), math.prod(out.shape[1:])
        if not carry:
            carry.append(np.full(shape[1], np.nan))
        _smooth(
            carry[0], self.alpha, np.ascontiguousarray(blocks[0]).reshape(shape), out.reshape(shape)
        )

    def workspace(self, node: Node, rows: int) -> int:
        return rows * node.row_bytes
