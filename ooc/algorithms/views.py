"""Basic indexing, transposing and broadcasting, as one operation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import mapped
from ooc.algorithms.joining import Concatenation, concatenated
from ooc.algorithms.rows import sliced
from ooc.algorithms.transposing import transposed
from ooc.graph.boxes import Side, Window, whole, window
from ooc.graph.kinds import known_value, leaf, resident, row_cost, source_in
from ooc.graph.node import Limits, Link, Links, Node, Op, Shape, make, postorder
from ooc.graph.rowwise import Elementwise, block
from ooc.runtime.readers import Reader
from ooc.runtime.worker import Worker
from ooc.storage.protocols import BoxSource
from ooc.storage.stacking import StackedSource

Sources = tuple[int | None, ...]


class View(Op):
    """Axis `i` walks input axis `sources[i]` by `steps[i]`, or repeats one value if that is None.

    Each input axis begins at its entry in `starts`, and stays there if nothing walks it.
    """

    sources: Sources
    steps: tuple[int, ...]
    starts: tuple[int, ...]
    cost: int

    def selection(self, node: Node) -> list[range]:
        """The positions that are used along each input axis."""
        ranges = [range(start, start + 1) for start in self.starts]
        for axis, step, length in zip(self.sources, self.steps, node.shape):
            if axis is not None:
                ranges[axis] = range(self.starts[axis], self.starts[axis] + step * length, step)
        return ranges

    def broadcasts(self, node: Node) -> bool:
        return any(axis is None and n > 1 for axis, n in zip(self.sources, node.shape))

    def along(self, node: Node, axis: int) -> Links:
        source = self.sources[axis]
        return (None if source is None else Link(source, self.starts[source], self.steps[axis]),)

    def rewrite(self, node: Node, limits: Limits) -> Node:
        return self._applied(node) if known_value(node.args[0]) is None else self.sunk(node)

    def sunk(self, node: Node) -> Node:
        """One level further down, if it only rearranges. Arithmetic then fuses across it."""
        if (value := known_value(node.args[0])) is not None:
            key: Any = (*map(_as_slice, self.selection(node)), ...)
            return leaf(_arranged(value[key], self.sources, node.shape))
        (x,), first = node.args, self.sources[0] if self.sources else None
        if not node.ndim or node.nbytes != x.nbytes or self.broadcasts(node):
            return node
        if first is None and not (x.ndim > 1 and _is_of_stores(x)):
            return node
        if first is None and source_in(x):
            sources = [0, *[None if a is None else a + 1 for a in self.sources[1:]]]
            return view(_as_row(x), sources, self.steps, (0, *self.starts), node.shape)
        if first and math.prod(x.shape[:first]) > 1:  # transposing each operand would cost more
            return node
        if isinstance(x.op, Elementwise):
            args = tuple(self._of_operand(node, arg) for arg in x.args)
            return make(x.op, args, node.shape, x.dtype)
        if not (first and isinstance(source_in(x), BoxSource)):
            return node
        sources = [None if a is None or a < first else a - first for a in self.sources]
        rest = window(x, whole(x.shape), first)
        return view(rest, sources, self.steps, self.starts[first:], node.shape)

    def _of_operand(self, node: Node, arg: Node) -> Node:
        x = node.args[0]
        missing = x.ndim - arg.ndim
        full = [
            axis >= missing and arg.shape[axis - missing] == n for axis, n in enumerate(x.shape)
        ]
        sources = [a - missing if a is not None and full[a] else None for a in self.sources]
        skip = next((at for at, axis in enumerate(sources) if axis is not None), len(sources))
        if self.sources[0] is None and arg.shape == x.shape:
            skip = 0  # without the new axis, it would be held whole
        shape = tuple(1 if axis is None else n for axis, n in zip(sources, node.shape))
        starts = [start * whole for start, whole in zip(self.starts, full)][missing:]
        return view(arg, sources[skip:], self.steps[skip:], starts, shape[skip:])

    def _applied(self, node: Node) -> Node:
        """The view as operations that run: first what it selects, then how it arranges that."""
        ranges = self.selection(node)
        x = selected(node.args[0], ranges)
        if x is node:
            return _select(node.args[0], ranges)
        sources = self.sources
        if not sources or sources[0] is None:
            return mapped(Repeated, [resident(x)], node.shape, node.dtype, sources)
        if sources[0] != 0:
            order = _order(sources, x.ndim)
            x, sources = (
                transposed(x, order),
                tuple(None if a is None else order.index(a) for a in sources),
            )
        if sources == tuple(range(x.ndim)):
            return x
        return block(_arrange, [x], node.shape, node.dtype, sources, node.shape[1:], copies=0)


class Repeated(Reader):
    """A value in memory under a new axis 0."""

    def __init__(self, node: Node, inputs: list[Reader], sources: Sources) -> None:
        super().__init__(node, inputs)
        self.sources = sources or (None,)

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        whole = self.inputs[0].read(0, self.inputs[0].shape[0], worker)
        return _arranged(whole, self.sources, (stop - start, *self.shape[1:]))

    def memory(self, rows: int, aligned: bool = False) -> int:
        return rows * self.row_bytes


def _is_of_stores(x: Node) -> bool:
    """Whether it is arithmetic on stores that read boxes, and on nothing else that is as large."""
    nodes = postorder([x], lambda node: node.args if isinstance(node.op, Elementwise) else ())
    ends = [n for n in nodes if n.shape == x.shape and not isinstance(n.op, Elementwise)]
    return bool(ends) and all(isinstance(source_in(n), BoxSource) for n in ends)


def _as_row(x: Node) -> Node:
    """A store, or a window on one, under a new axis 0."""
    op: Any = x.op
    box, dropped = (op.box, op.dropped) if isinstance(op, Window) else (whole(x.shape), 0)
    if dropped:
        return window(leaf(op.data), box, dropped - 1)
    return window(leaf(StackedSource(op.data)), (Side(0, 1), *box))


def _as_slice(used: range) -> slice:
    return slice(used.start, used.stop if used.stop >= 0 else None, used.step)


def _order(sources: Sources, ndim: int) -> tuple[int, ...]:
    walked = [axis for axis in sources if axis is not None]
    return (*walked, *(axis for axis in range(ndim) if axis not in walked))


def _arranged(values: np.ndarray, sources: Sources, shape: Shape) -> np.ndarray:
    lengths = [1 if axis is None else length for axis, length in zip(sources, shape)]
    values = values.transpose(_order(sources, values.ndim)).reshape(lengths)
    return values if values.shape == shape else np.broadcast_to(values, shape)


def _arrange(rows: np.ndarray, sources: Sources, row_shape: Shape) -> np.ndarray:
    return _arranged(rows, sources, (len(rows), *row_shape))


def _columns(rows: np.ndarray, *columns: range) -> np.ndarray:
    return rows[(slice(None), *map(_as_slice, columns))]


def _select(x: Node, ranges: list[range]) -> Node:
    rows, *columns = ranges
    x = sliced(x, rows.start, len(rows), rows.step)
    if columns == [range(length) for length in x.shape[1:]]:
        return x
    return block(_columns, [x], tuple(map(len, ranges)), x.dtype, *columns, copies=0)


def view(
    x: Node,
    sources: Sequence[int | None],
    steps: Sequence[int],
    starts: Sequence[int],
    shape: Shape,
) -> Node:
    if 0 in shape:
        return leaf(np.empty(shape, x.dtype))
    if isinstance(inner := x.op, View):
        moved = list(inner.starts)
        for axis, step, start in zip(inner.sources, inner.steps, starts):
            if axis is not None:
                moved[axis] += step * start
        steps = [
            1 if axis is None else step * inner.steps[axis] for axis, step in zip(sources, steps)
        ]
        sources = [None if axis is None else inner.sources[axis] for axis in sources]
        x, starts = x.args[0], moved
    if shape[:1] == (1,) and sources[0] is None and x.ndim and 0 not in sources:
        sources = [0, *sources[1:]]  # `x[i][None]` is a slice of rows
    steps = [
        step if n > 1 and axis is not None else 1 for axis, step, n in zip(sources, steps, shape)
    ]
    if len(shape) == x.ndim and list(sources) == list(range(x.ndim)) and set(steps) <= {1}:
        cut = [axis for axis, n in enumerate(shape) if n != x.shape[axis]]
        if not cut:
            return x
        if isinstance(x.op, Concatenation) and cut == [at := x.op.axis]:
            # This keeps `x[i] = v` in a loop flat.
            return concatenated(list(_parts_within(x, at, starts[at], shape[at])), at)
    cost = row_cost(x) if sources and sources[0] == 0 else 0
    return make(View(tuple(sources), tuple(steps), tuple(starts), cost), (x,), shape, x.dtype)


def _parts_within(joined: Node, axis: int, start: int, length: int) -> Iterator[Node]:
    for part in joined.args:
        if start <= 0 and start + length >= part.shape[axis]:
            yield part
        elif used := range(max(start, 0), min(start + length, part.shape[axis])):
            yield selected(
                part, [used if at == axis else range(n) for at, n in enumerate(part.shape)]
            )
        start -= part.shape[axis]


def selected(x: Node, ranges: Sequence[range]) -> Node:
    steps, starts = [used.step for used in ranges], [used.start for used in ranges]
    return view(x, range(x.ndim), steps, starts, tuple(map(len, ranges)))


def arranged(x: Node, sources: Sequence[int | None], shape: Shape | None = None) -> Node:
    """Axes reordered, added, or dropped where they have length 1."""
    if shape is None:
        shape = tuple(1 if axis is None else x.shape[axis] for axis in sources)
    return view(x, sources, [1] * len(sources), [0] * x.ndim, shape)


def moved(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return arranged(x, order)
