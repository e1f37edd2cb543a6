"""Matrix products through BLAS, one thread for each block."""

from __future__ import annotations

import numpy as np

from ooc.algorithms.building import choice, mapped
from ooc.graph.kinds import Fold, State, row_cost, staged
from ooc.graph.node import Limits, Node, Shape, make
from ooc.runtime.readers import Chunked, Reader, spans
from ooc.runtime.worker import Worker


def _wide(dtype: np.dtype) -> np.dtype:
    """What the products of blocks are added in."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


class Gram(Fold):
    """`a.T @ b` of two tall arrays, without transposing either."""

    shape: Shape
    dtype: np.dtype
    uses_blas = True

    def label(self) -> str:
        return "a.T @ b"

    def start(self) -> State:
        return [np.zeros(self.shape, _wide(self.dtype))]

    def state_bytes(self, node: Node) -> int:
        return node.nbytes // self.dtype.itemsize * _wide(self.dtype).itemsize

    def update(self, state: State, *blocks: np.ndarray) -> None:
        state[0] += blocks[0].T @ blocks[1]

    def workspace(self, node: Node, rows: int) -> int:
        return 2 * node.nbytes + 2 * rows * sum(arg.row_bytes for arg in node.args)

    def merge(self, first: State, second: State) -> State:
        first[0] += second[0]
        return first


def gram(a: Node, b: Node) -> Node:
    shape = a.shape[1], b.shape[1]
    return make(Gram(shape, a.dtype), (a, b), shape, a.dtype)


class Product(Chunked):
    """A block of rows of `a` against all of `b`, which is read `depth` rows at a time."""

    uses_blas = True

    def __init__(self, node: Node, inputs: list[Reader], rows: int, depth: int) -> None:
        super().__init__(node, inputs, rows)
        self.depth = min(depth, inputs[1].shape[0])

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        a, b = worker.contiguous(self.inputs[0].read(start, stop, worker)), self.inputs[1]
        if self.depth == b.shape[0]:
            np.matmul(a, worker.contiguous(b.read(0, self.depth, worker)), out=out)
            return
        total = np.zeros(out.shape, _wide(self.dtype))
        for first, end in spans(0, b.shape[0], self.depth):
            worker.check()
            total += np.matmul(
                a[:, first:end], worker.contiguous(b.read(first, end, worker)), out=out
            )
        out[...] = total

    def workspace(self) -> int:
        a, b = self.inputs
        packed = 2 * (self.chunklen * a.row_bytes + self.depth * b.row_bytes)  # by BLAS, too
        return (
            a.memory(self.chunklen)
            + b.memory(self.depth)
            + packed
            + 4 * self.chunklen * self.row_bytes
        )

    def prefetch(self, start: int, stop: int) -> None:
        self.inputs[0].prefetch(start, stop)


def _choose_product(node: Node, limits: Limits) -> Node:
    a, b = node.args
    rows, depth = limits.step(node), 2 * limits.step(b)  # these decide the rounding
    rows = rows if b.rows <= depth else 2 * rows
    return mapped(Product, [a, staged(b)], node.shape, node.dtype, rows, depth)


def product(a: Node, b: Node) -> Node:
    """Of two 2-D arrays with one dtype, neither of them empty."""
    return choice(_choose_product, [a, b], (a.rows, b.shape[1]), a.dtype, cost=row_cost(a))
