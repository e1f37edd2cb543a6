"""Rows from elsewhere in an array: slices, reshaping, and row numbers themselves."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from ooc.algorithms.building import INDEX, mapped
from ooc.graph.kinds import Staged, known_value, leaf, row_cost
from ooc.graph.node import Limits, Link, Links, Node, Op, Shape, make
from ooc.graph.rowwise import block
from ooc.runtime.readers import Chunked, Reader
from ooc.runtime.worker import Worker


class Iota(Reader):
    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        return np.arange(start, stop, dtype=INDEX)

    def gather(self, rows: np.ndarray, worker: Worker) -> np.ndarray:
        return rows

    def memory(self, rows: int, aligned: bool = False) -> int:
        return rows * self.row_bytes


def iota(length: int) -> Node:
    return mapped(Iota, [], (length,), INDEX)


class Slice(Reader):
    def __init__(self, node: Node, inputs: list[Reader], first: int, step: int) -> None:
        (self.rows,), self.first, self.step = inputs, first, step
        super().__init__(node, inputs, max(1, self.rows.read_rows // abs(step)))
        self.band = max(1, self.rows.band // abs(step))
        self.coverage = self.shape[0] * min(abs(step), self.rows.read_rows) / self.rows.shape[0]

    def _range(self, start: int, stop: int) -> tuple[int, int]:
        ends = self.first + start * self.step, self.first + (stop - 1) * self.step
        return min(ends), max(ends) + 1

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        if abs(self.step) > 1:
            return self.gather(np.arange(start, stop), worker)
        rows = self.rows.read(*self._range(start, stop), worker)
        return rows if self.step == 1 else worker.copy(rows[::-1])

    def gather(self, rows: np.ndarray, worker: Worker) -> np.ndarray:
        return self.rows.gather(self.first + rows * self.step, worker)

    def memory(self, rows: int, aligned: bool = False) -> int:
        if abs(self.step) > 1:
            return self.gather_memory(rows)
        return self.rows.memory(rows) + (self.step < 0) * rows * self.row_bytes

    def gather_memory(self, rows: int) -> int:
        return self.rows.gather_memory(rows) + 24 * rows

    def prefetch(self, start: int, stop: int) -> None:
        if abs(self.step) <= self.rows.read_rows:
            self.rows.prefetch(*self._range(start, stop))


def sliced(x: Node, first: int, length: int, step: int = 1) -> Node:
    if (first, length, step) == (0, x.rows, 1):
        return x
    return mapped(Slice, [x], (length, *x.shape[1:]), x.dtype, first, step, cost=row_cost(x))


class Reshape(Reader):
    def __init__(self, node: Node, inputs: list[Reader]) -> None:
        self.rows = inputs[0].flattened()
        self.size, self.old_size = math.prod(node.shape[1:]), math.prod(self.rows.shape[1:])
        super().__init__(node, inputs, max(1, self.rows.read_rows * self.old_size // self.size))
        self.band = max(1, self.rows.band * self.old_size // self.size)

    def _range(self, start: int, stop: int) -> tuple[int, int]:
        return start * self.size // self.old_size, -(-stop * self.size // self.old_size)

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        first, end = self._range(start, stop)
        flat = worker.contiguous(self.rows.read(first, end, worker)).reshape(-1)
        skip = start * self.size - first * self.old_size
        return flat[skip : skip + (stop - start) * self.size].reshape(stop - start, *self.shape[1:])

    def memory(self, rows: int, aligned: bool = False) -> int:
        aligned &= rows * self.size % self.old_size == 0
        needed = min(self._range(0, rows)[1] + (not aligned), self.rows.shape[0])
        return max(needed * self.rows.row_bytes, self.rows.memory(needed, aligned))

    def prefetch(self, start: int, stop: int) -> None:
        self.rows.prefetch(*self._range(start, stop))


class Remembered(Chunked):
    """Keeps a wide computed row while the narrower rows that are cut from it are read."""

    def __init__(self, node: Node, inputs: list[Reader]) -> None:
        super().__init__(node, inputs, 1)

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        out[...] = self.inputs[0].read(start, stop, worker)

    def workspace(self) -> int:
        return self.inputs[0].memory(1)


def _reshape(rows: np.ndarray, row_shape: Shape) -> np.ndarray:
    return rows.reshape(len(rows), *row_shape)


class Reshaping(Op):
    """It mixes all axes but those that keep their length and their stride."""

    cost: int

    def along(self, node: Node, axis: int) -> Links | None:
        old, place = node.args[0].shape, (math.prod(node.shape[:axis]), node.shape[axis])
        places = list(zip(itertools.accumulate(old, operator.mul, initial=1), old))
        return (Link(places.index(place)),) if place in places else None

    def resized(self, node: Node, args: Sequence[Node], shape: Shape) -> Node:
        return reshaped(args[0], shape)

    def rewrite(self, node: Node, limits: Limits) -> Node:
        (x,) = node.args
        if node.rows == x.rows:
            return block(_reshape, [x], node.shape, x.dtype, node.shape[1:])
        if node.rows > x.rows and x.row_bytes > 1 << 18 and not isinstance(x.op, Staged):
            x = mapped(Remembered, [x], x.shape, x.dtype)
        return mapped(Reshape, [x], node.shape, x.dtype, cost=self.cost)


def reshaped(x: Node, shape: Shape) -> Node:
    x = x.args[0] if isinstance(x.op, Reshaping) else x
    if shape == x.shape:
        return x
    if 0 in shape:
        return leaf(np.empty(shape, x.dtype))
    if (value := known_value(x)) is not None and (
        value.flags.c_contiguous or not any(value.strides)
    ):
        return leaf(value.reshape(shape))
    return make(Reshaping(row_cost(x) * x.rows // (shape[0] if shape else 1)), (x,), shape, x.dtype)
