"""Boxes of a value's positions: windows on stored data, and the panels that a job is cut into."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from ooc.graph.kinds import Input, source_in
from ooc.graph.node import Node, Op, Shape, make


class Side(NamedTuple):
    """Rising positions along one axis.

    A panel's side follows one of the job's cuts: it moves by `pace` when that moves by one.
    """

    start: int
    length: int
    step: int = 1
    cut: int | None = None
    pace: int = 0

    @property
    def stop(self) -> int:
        return self.start + (self.length - 1) * self.step + 1

    def between(self, start: int, stop: int) -> Side:
        """Every position in that range, moving as this side does."""
        return Side(start, stop - start, 1, self.cut, self.pace)


Box = tuple[Side, ...]


def whole(shape: Shape) -> Box:
    return tuple([Side(0, length) for length in shape])


def lengths(box: Box) -> Shape:
    return tuple([side.length for side in box])


def extent(box: Box) -> int:
    """How many positions lie within its corners."""
    return math.prod([side.stop - side.start for side in box])


def hull(boxes: Iterable[Box]) -> Box:
    """The smallest around boxes that move alike."""
    return tuple(
        sides[0]
        if len(set(sides)) == 1
        else sides[0].between(min([s.start for s in sides]), max([s.stop for s in sides]))
        for sides in zip(*boxes)
    )


class Window(Input):
    """A box of unit steps in the data, without its first `dropped` axes, which have length 1."""

    box: Box
    dropped: int
    cost: int

    def key(self) -> Any:
        return super().key(), self.box, self.dropped


def window(x: Node, box: Box, dropped: int = 0) -> Node:
    """Of an input, which may itself be a window."""
    op = x.op
    assert isinstance(op, Input)
    if isinstance(op, Window):
        moved = [
            side._replace(start=side.start + outer.start)
            if side.cut is not None or outer.cut is None
            else outer.between(outer.start + side.start, outer.start + side.stop)
            for side, outer in zip(box, op.box[op.dropped :])
        ]
        box, dropped = (*op.box[: op.dropped], *moved), op.dropped + dropped
    elif not dropped and box == whole(x.shape):
        return x
    cost, source = 0, source_in(x)
    if source and not source.flat:  # a thin window takes long to read, so its steps must be short
        sides = zip(box[dropped + 1 :], source.chunk_shape[dropped + 1 :])
        cost = math.prod([max(side.length, size) for side, size in sides]) * x.dtype.itemsize // 8
    return make(Window(op.data, box, dropped, cost), (), lengths(box[dropped:]), x.dtype)


def chunking(x: Node) -> list[tuple[int, int]]:
    """Along each axis of a stored input: the chunks' length, and where in one the input starts."""
    op: Any = x.op
    if not isinstance(op, Window):
        return [(max(1, size), 0) for size in op.data.chunk_shape]
    pairs = zip(op.data.chunk_shape, op.box)
    return [(size, side.start % size) for size, side in pairs][op.dropped :]


class Cut(NamedTuple):
    """An axis divided into panels of `size`, of which the first lacks `phase`."""

    length: int
    size: int
    phase: int = 0

    @property
    def panels(self) -> int:
        return -(-(self.length + self.phase) // self.size)

    def span(self, index: int) -> range:
        start = index * self.size - self.phase
        return range(max(0, start), min(self.length, start + self.size))


class Paneled(Op):
    """`root`, computed one panel at a time. The arguments hold the values of its `barriers`.

    Each cut runs along an axis of the result. If `root` is a reduction, each also runs along one
    of `inner`, the axes of its argument, and the last cuts may have no other: their panels merge.
    """

    root: Node
    barriers: tuple[Node, ...]
    cuts: tuple[Cut, ...]
    axes: tuple[int, ...]
    inner: tuple[int, ...]
    direct: bool  # whether the cuts suit the target of a request, which it is then written to
