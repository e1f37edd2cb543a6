"""Rows from elsewhere in an array: slices, concatenation, reshaping, and row numbers themselves."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ooc.algorithms.building import INDEX, mapped, row_cost
from ooc.graph.kinds import RowMapped, known_value, leaf
from ooc.graph.node import Node, Shape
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
        super().__init__(node, inputs, max(1, self.rows.grain // abs(step)))
        self.band = max(1, self.rows.band // abs(step))
        self.coverage = self.shape[0] * min(abs(step), self.rows.grain) / self.rows.shape[0]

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
        if abs(self.step) <= self.rows.grain:
            self.rows.prefetch(*self._range(start, stop))


def sliced(x: Node, first: int, length: int, step: int = 1) -> Node:
    if (first, length, step) == (0, x.rows, 1):
        return x
    return mapped(Slice, [x], (length, *x.shape[1:]), x.dtype, first, step, cost=row_cost(x))


class Concat(Reader):
    def __init__(self, node: Node, inputs: list[Reader]) -> None:
        super().__init__(node, inputs, max(part.grain for part in inputs))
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

    def memory(self, rows: int, aligned: bool = False) -> int:
        largest = sorted(part.memory(min(rows, part.shape[0])) for part in self.inputs)[-2:]
        return rows * self.row_bytes + sum(largest)

    def prefetch(self, start: int, stop: int) -> None:
        for part, first, end in self._pieces(start, stop):
            part.prefetch(first, end)


def concatenated(parts: Sequence[Node], cost: int | None = None) -> Node:
    """Along axis 0, of parts with one dtype and row shape."""
    flat = [
        piece
        for part in parts
        if part.rows
        for piece in (part.args if is_read_by(part, Concat) else [part])
    ]
    if len(flat) < 2:
        return flat[0] if flat else parts[0]
    shape = (sum(part.rows for part in flat), *flat[0].shape[1:])
    return mapped(Concat, flat, shape, flat[0].dtype, cost=cost or max(map(row_cost, parts)))


def is_read_by(node: Node, reader: type[Reader]) -> bool:
    return isinstance(node.op, RowMapped) and node.op.reader is reader


class Reshape(Reader):
    def __init__(self, node: Node, inputs: list[Reader]) -> None:
        (self.rows,) = inputs
        self.size, self.old_size = math.prod(node.shape[1:]), math.prod(self.rows.shape[1:])
        super().__init__(node, inputs, max(1, self.rows.grain * self.old_size // self.size))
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


def reshaped(x: Node, shape: Shape) -> Node:
    x = x.args[0] if is_read_by(x, Reshape) else x
    if shape == x.shape:
        return x
    if 0 in shape:
        return leaf(np.empty(shape, x.dtype))
    if (value := known_value(x)) is not None and (
        value.flags.c_contiguous or not any(value.strides)
    ):
        return leaf(value.reshape(shape))
    rows = shape[0] if shape else 1
    if rows == x.rows:
        return block(_reshape, [x], shape, x.dtype, shape[1:])
    cost = row_cost(x) * x.rows // rows
    if rows > x.rows and x.row_bytes > 1 << 18:
        x = mapped(Remembered, [x], x.shape, x.dtype)
    return mapped(Reshape, [x], shape, x.dtype, cost=cost)
