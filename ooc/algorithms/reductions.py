"""Reductions that fuse into kernels: row-wise over trailing axes, and a fold with axis 0."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ooc.algorithms.building import mapped
from ooc.graph.kinds import Fold, Input, RowWise, State, Streaming
from ooc.graph.node import Limits, Node, Shape, make
from ooc.kernels.kernel import finish_state, merge_states
from ooc.kernels.reducers import reducer
from ooc.runtime.readers import Cursor, Reader, Stored
from ooc.runtime.worker import Worker
from ooc.storage.protocols import Source

_EXTREMES = {"min": np.minimum, "max": np.maximum, "nanmin": np.fmin, "nanmax": np.fmax}


class Reduction(Streaming):
    """Its node's shape is that of the kept axes, with any axes of length 1 added or dropped."""

    name: str
    axes: tuple[int, ...]
    element: np.dtype
    size: int  # of a fold's result

    def label(self) -> str:
        return self.name

    def instruction(self, node: Node) -> tuple[str, Any]:
        return "reduce", (self.name, self.axes)

    def of(self, x: Node, shape: Shape) -> Node:
        return reduced(self.name, x, self.axes, shape)


class RowReduction(Reduction, RowWise):
    pass


class FoldReduction(Reduction, Fold):
    def start(self) -> State:
        return [np.full(self.size, field) for field in reducer(self.name, self.element).start]

    def state_bytes(self, node: Node) -> int:
        return self.size * sum([field.nbytes for field in reducer(self.name, self.element).start])

    def merge(self, first: State, second: State) -> State:
        return merge_states(self.name, self.element, first, second)

    def finish(self, state: State) -> np.ndarray:
        return finish_state(self.name, self.element, state)

    def rewrite(self, node: Node, limits: Limits) -> Node:
        (x,) = node.args
        if self.name in _EXTREMES and len(self.axes) == x.ndim and type(x.op) is Input:
            source = x.op.data
            if isinstance(source, Source) and x.nbytes and _has_statistics(source):
                chunks = -(-x.rows // source.chunklen)
                extremes = mapped(Statistics, [], (chunks,), x.dtype, source, self.name, cost=256)
                return reduced(self.name, extremes, (0,), node.shape)
        return node


def _has_statistics(source: Source) -> bool:
    first = source.statistics(0, 1)
    return first is not None and bool(first.known[0])


class Statistics(Reader):
    """The minimum or maximum of each chunk. Only chunks that have none recorded are decoded."""

    coverage = 0.0

    def __init__(self, node: Node, inputs: list[Reader], source: Source, name: str) -> None:
        super().__init__(node, [Cursor(Stored(source))])
        self.source, self.name = source, name

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        recorded, size = self.source.statistics(start, stop), self.source.chunklen
        assert recorded is not None
        values = (recorded.low if "min" in self.name else recorded.high).astype(self.dtype)
        if self.dtype.kind in "fmM" and not self.name.startswith("nan"):
            values[recorded.nans > 0] = np.nan if self.dtype.kind == "f" else "NaT"
        for at in np.flatnonzero(~recorded.known):
            worker.check()
            first = (start + int(at)) * size
            rows = self.inputs[0].read(first, min(first + size, self.source.shape[0]), worker)
            values[at] = _EXTREMES[self.name].reduce(rows, axis=None)
        return values

    def memory(self, rows: int, aligned: bool = False) -> int:
        return 256 * rows + self.inputs[0].memory(self.source.chunklen, aligned=True)


def reduced(name: str, x: Node, axes: tuple[int, ...], shape: Shape) -> Node:
    """`axes` are sorted, and the dtype of `x` is native."""
    op = (
        FoldReduction(name, axes, x.dtype, math.prod(shape))
        if 0 in axes
        else RowReduction(name, axes, x.dtype, 0)
    )
    return make(op, (x,), shape, reducer(name, x.dtype).dtype)
