"""Products of a streamed array with a sparse matrix, which is held in memory as SciPy's CSR."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, choice, mapped
from ooc.algorithms.taking import taken
from ooc.graph.kinds import all_but, leaf
from ooc.graph.node import Limits, Node, Shape
from ooc.graph.rowwise import block, cast
from ooc.runtime.readers import Chunked, Reader, spans
from ooc.runtime.worker import Worker


def csr(parts: tuple[Any, ...], shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array  # only those who have such a matrix need SciPy

    return csr_array(parts, shape)


def _sparse_product(
    rows: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    bounds: np.ndarray,
    summed: int,
    shape: Shape,
) -> np.ndarray:
    kept = rows.shape[: rows.ndim - summed]
    vectors = rows.reshape(math.prod(kept), -1)
    matrix = csr((weights, columns, bounds), (len(bounds) - 1, vectors.shape[1]))
    return np.ascontiguousarray((matrix @ vectors.T).T).reshape(*kept, *shape)


def within_rows(matrix: Any, x: Node, summed: int, shape: Shape) -> Node:
    """The matrix applied to the last `summed` axes of `x`, which become `shape`."""
    kept = x.ndim - summed
    return block(
        _sparse_product, [x], x.shape[:kept] + shape, x.dtype, summed, shape,
        whole=[leaf(part) for part in (matrix.data, matrix.indices, matrix.indptr)],
        copies=3, kept=(*range(kept), *[None] * len(shape)),
    )  # fmt: skip


class WeightedSums(Chunked):
    """Row `i` sums the weighted terms from `bounds[i]` to the next bound, `depth` at a time."""

    def __init__(self, node: Node, inputs: list[Reader], rows: int, depth: int) -> None:
        super().__init__(node, inputs, rows)
        self.depth = min(depth, inputs[0].shape[0])

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        terms, weights = self.inputs[:2]
        bounds = self.inputs[2].read(start, stop + 1, worker)
        out[...] = 0
        for first, end in spans(int(bounds[0]), int(bounds[-1]), self.depth):
            worker.check()
            count, within = end - first, bounds.clip(first, end) - first
            parts = weights.read(first, end, worker), np.arange(count), within
            rows = terms.read(first, end, worker).reshape(count, -1)
            out += (csr(parts, (len(out), count)) @ rows).reshape(out.shape)
            del rows

    def workspace(self) -> int:
        held = (self.depth + self.chunklen) * (self.row_bytes + 4 * INDEX.itemsize)
        return self.inputs[0].memory(self.depth) + held

    def label(self) -> str:
        return "sparse_product"


def _choose_sums(node: Node, limits: Limits) -> Node:
    depth = limits.rows_per_step(max(node.row_bytes, 4 * INDEX.itemsize))  # decides the rounding
    rows = min(depth, depth * node.rows // node.args[0].rows)
    return mapped(WeightedSums, node.args, node.shape, node.dtype, rows, depth)


def across_rows(matrix: Any, x: Node) -> Node:
    """`matrix @ x` along axis 0. `taken` finds the way to the rows that the weights name."""
    terms = cast(taken(x, leaf(matrix.indices.astype(INDEX, copy=False))), matrix.dtype)
    args, shape = [terms, leaf(matrix.data), leaf(matrix.indptr)], (matrix.shape[0], *x.shape[1:])
    return choice(_choose_sums, args, shape, matrix.dtype, kept=(all_but(x.ndim, 0),))
