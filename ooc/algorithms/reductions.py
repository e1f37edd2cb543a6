"""Reductions that fuse into kernels: row-wise over trailing axes, and a fold with axis 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import mapped
from ooc.graph.kinds import Fold, Input, RowWise, State, Streaming
from ooc.graph.node import Limits, Link, Links, Node, Shape, make
from ooc.graph.rowwise import field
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

    def along(self, node: Node, axis: int) -> Links:
        kept = [a for a, n in enumerate(node.args[0].shape) if a not in self.axes and n != 1]
        return (Link(kept[sum([n != 1 for n in node.shape[:axis]])]),)

    def resized(self, node: Node, args: Sequence[Node], shape: Shape) -> Node:
        return reduced(self.name, args[0], self.axes, shape)

    @property
    def field_bytes(self) -> int:
        """Of the state for one element of the result."""
        return sum([field.nbytes for field in reducer(self.name, self.element).start])

    def fields(self, x: Node, shape: Shape) -> list[Node]:
        """The state after reducing `x`, which merges with those of other boxes."""
        raise NotImplementedError

    def placed(self, state: State, corner: Shape, box: Shape, whole: Shape) -> State:
        """The state of a box at `corner`, with any positions counted within the whole argument."""
        if not self.name.startswith("arg"):
            return state
        at, inner, outer = ([lengths[a] for a in self.axes] for lengths in (corner, box, whole))
        place = np.unravel_index(state[1], inner)
        return [state[0], np.ravel_multi_index([p + low for p, low in zip(place, at)], outer)]

    def merge(self, first: State, second: State) -> State:
        return merge_states(self.name, self.element, first, second)

    def finish(self, state: State) -> np.ndarray:
        return finish_state(self.name, self.element, state)


class RowReduction(Reduction, RowWise):
    def fields(self, x: Node, shape: Shape) -> list[Node]:
        count = len(reducer(self.name, self.element).start)
        return [reduced(f"{self.name}.{at}", x, self.axes, shape) for at in range(count)]


class FoldReduction(Reduction, Fold):
    def start(self) -> State:
        return [np.full(self.size, field) for field in reducer(self.name, self.element).start]

    def state_bytes(self, node: Node) -> int:
        return self.size * self.field_bytes

    def fields(self, x: Node, shape: Shape) -> list[Node]:
        record = np.dtype([("", field.dtype) for field in reducer(self.name, self.element).start])
        op = _Unfinished(self.name, self.axes, self.element, math.prod(shape))
        return [field(make(op, (x,), shape, record), name) for name in record.names or ()]

    def rewrite(self, node: Node, limits: Limits) -> Node:
        (x,) = node.args
        if self.name in _EXTREMES and len(self.axes) == x.ndim and type(x.op) is Input:
            source = x.op.data
            if isinstance(source, Source) and x.nbytes and _has_statistics(source):
                chunks = -(-x.rows // source.chunklen)
                extremes = mapped(
                    ChunkExtremes, [], (chunks,), x.dtype, source, self.name, cost=256
                )
                return reduced(self.name, extremes, (0,), node.shape)
        return node


class _Unfinished(FoldReduction):
    """Gives its state, as records."""

    def finish(self, state: State) -> np.ndarray:
        return np.rec.fromarrays(state).view(np.ndarray)

    def rewrite(self, node: Node, limits: Limits) -> Node:
        return node


def _has_statistics(source: Source) -> bool:
    first = source.statistics(0, 1)
    return first is not None and bool(first.known[0])


class ChunkExtremes(Reader):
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
