"""Concatenation along any axis."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import mapped
from ooc.graph.kinds import row_cost
from ooc.graph.node import Limits, Link, Links, Node, Op, Shape, make
from ooc.graph.rowwise import block
from ooc.runtime.readers import Reader
from ooc.runtime.worker import Worker

_MOST_PARTS = 32  # of one node


class Concatenation(Op):
    """Many parts form a balanced tree of these, so that replacing one costs little.

    `pieces` counts the leaves of that tree.
    """

    axis: int
    pieces: int
    cost: int

    def along(self, node: Node, axis: int) -> Links:
        if axis != self.axis:
            return (Link(axis),) * len(node.args)
        starts = itertools.accumulate([part.shape[axis] for part in node.args[:-1]], initial=0)
        return tuple([Link(axis, -start) for start in starts])

    def resized(self, node: Node, args: Sequence[Node], shape: Shape) -> Node:
        return concatenated(args, self.axis)

    def leaves(self, node: Node) -> Iterator[Node]:
        for part in node.args:
            if _joins(part, self.axis):
                yield from self.leaves(part)
            else:
                yield part

    def rewrite(self, node: Node, limits: Limits) -> Node:
        return side_by_side(list(self.leaves(node)), self.axis)


def _joins(node: Node, axis: int) -> bool:
    return isinstance(node.op, Concatenation) and node.op.axis == axis


def _pieces(node: Node, axis: int) -> int:
    return node.op.pieces if _joins(node, axis) else 1  # type: ignore[attr-defined]


def _joined_shape(parts: Sequence[Node], axis: int) -> Shape:
    shape = parts[0].shape
    return (*shape[:axis], sum([part.shape[axis] for part in parts]), *shape[axis + 1 :])


def concatenated(parts: Sequence[Node], axis: int = 0) -> Node:
    """Of parts with one dtype, whose other axes agree."""
    filled = [part for part in parts if part.shape[axis]]
    if len(filled) < 2:
        return filled[0] if filled else parts[0]
    total = sum([_pieces(part, axis) for part in filled])
    heavy = total // 2 if total > _MOST_PARTS else 1  # opening lighter ones would rebuild the tree
    flat = [
        piece for part in filled for piece in (part.args if _pieces(part, axis) > heavy else [part])
    ]
    if len(flat) > _MOST_PARTS:
        groups: list[list[Node]] = []
        room = 0
        for part in flat:
            if (count := _pieces(part, axis)) > room:
                groups.append([])
                room = 4 * total // _MOST_PARTS
            groups[-1].append(part)
            room -= count
        flat = [concatenated(group, axis) for group in groups]
    op = Concatenation(axis, total, max(map(row_cost, flat)))
    return make(op, tuple(flat), _joined_shape(flat, axis), flat[0].dtype)


def side_by_side(parts: Sequence[Node], axis: int) -> Node:
    """The operation that runs."""
    shape, dtype = _joined_shape(parts, axis), parts[0].dtype
    if len(parts) == 1:
        return parts[0]
    if axis:
        return block(_concatenate, parts, shape, dtype, axis)
    return mapped(Concat, parts, shape, dtype, cost=max(map(row_cost, parts)))


def _concatenate(*arguments: Any) -> np.ndarray:
    return np.concatenate(arguments[:-1], arguments[-1])


class Concat(Reader):
    def __init__(self, node: Node, inputs: list[Reader]) -> None:
        super().__init__(node, inputs, max(part.read_rows for part in inputs))
        self.starts = [0, *itertools.accumulate(part.shape[0] for part in inputs)]
        self.band = max(part.band for part in inputs)

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[Reader, int, int]]:
        at = bisect.bisect_right(self.starts, start) - 1
        while start < stop:
            offset, end = self.starts[at], min(stop, self.starts[at + 1])
            yield self.inputs[at], start - offset, end - offset
            start, at = end, at + 1

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        out, at = None, 0
        for part, first, end in self._pieces(start, stop):
            rows = part.read(first, end, worker)
            if end == part.shape[0]:  # or every part of a long read would stay pinned
                worker.release(reader for reader, _ in part.walk())
            if len(rows) == stop - start:
                return worker.contiguous(rows)
            out = self.empty(stop - start, worker) if out is None else out
            out[at : at + len(rows)] = rows
            at += len(rows)
        return self.empty(0, worker) if out is None else out

    def gather(self, rows: np.ndarray, worker: Worker) -> np.ndarray:
        if not self.gathers:
            return super().gather(rows, worker)
        out, parts = self.empty(len(rows), worker), np.searchsorted(self.starts, rows, "right") - 1
        for at in np.unique(parts):
            out[parts == at] = self.inputs[at].gather(rows[parts == at] - self.starts[at], worker)
            if self.picks or at < parts.max():  # the next rows may go on in the last
                worker.release(reader for reader, _ in self.inputs[at].walk())
        return out

    def gather_memory(self, rows: int) -> int:
        if not self.gathers:
            return super().gather_memory(rows)
        return rows * self.row_bytes + max(part.gather_memory(rows) for part in self.inputs)

    def memory(self, rows: int, aligned: bool = False) -> int:
        largest = sorted(part.memory(min(rows, part.shape[0])) for part in self.inputs)[-2:]
        return rows * self.row_bytes + sum(largest)

    def prefetch(self, start: int, stop: int) -> None:
        for part, first, end in self._pieces(start, stop):
            part.prefetch(first, end)
