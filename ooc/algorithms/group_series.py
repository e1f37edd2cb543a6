"""Quantiles within groups of rows: from codes that are known beforehand, or from a tally."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, apply, choice, constant, mapped
from ooc.algorithms.joining import concatenated
from ooc.algorithms.quantiles import Quantiles, down_columns, quantiles_down
from ooc.algorithms.rows import reshaped, sliced
from ooc.algorithms.scans import accumulated
from ooc.algorithms.taking import searched, taken
from ooc.algorithms.views import moved
from ooc.graph.kinds import leaf, staged
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import block
from ooc.runtime.readers import Chunked, Reader
from ooc.runtime.worker import Worker


class GroupQuantiles(Chunked):
    """Some whole groups at a time, from rows that are in the order of their codes."""

    def __init__(
        self, node: Node, inputs: list[Reader], wanted: Quantiles, edges: bytes, groups: int
    ) -> None:
        super().__init__(node, inputs, groups)
        self.wanted, self.edges = wanted, np.frombuffer(edges, INDEX)
        self.most_rows = max(1, self.chunklen * int(np.diff(self.edges).max()))

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        edges = self.edges[start : stop + 1]
        sizes, width = np.diff(edges), math.prod(self.shape[2:])
        out = out.reshape(len(out), -1, width)
        out[sizes == 0] = 0
        if edges[0] == edges[-1]:
            return
        rows = self.inputs[0].read(int(edges[0]), int(edges[-1]), worker).reshape(-1, width)
        for size in np.unique(sizes[sizes > 0]):  # groups of one size lie side by side in a table
            worker.check()
            (alike,) = np.nonzero(sizes == size)
            members = edges[alike] - edges[0] + np.arange(size)[:, None]
            table = rows if len(sizes) == 1 else rows[members].reshape(size, -1)
            found = quantiles_down(table, self.wanted)
            out[alike] = found.reshape(len(alike), width, -1).swapaxes(1, 2)

    def workspace(self) -> int:
        (rows,) = self.inputs
        own = 3 * self.most_rows * (rows.row_bytes + 8) + 3 * self.chunklen * self.row_bytes
        return rows.memory(self.most_rows) + own


def _choose_quantiles(node: Node, limits: Limits, wanted: Quantiles, edges: bytes) -> Node:
    (rows,), bounds = node.args, np.frombuffer(edges, INDEX)
    largest = int(np.diff(bounds).max()) * rows.row_bytes
    if largest <= limits.band_bytes:
        groups = max(1, min(limits.chunk_bytes, limits.band_bytes) // max(1, largest))
        return mapped(GroupQuantiles, [rows], node.shape, node.dtype, wanted, edges, groups)
    width, parts = math.prod(rows.shape[1:]), []
    for start, stop in itertools.pairwise(bounds.tolist()):
        part = constant(0, (width, len(wanted.q)), node.dtype)
        if start < stop:
            members = reshaped(sliced(rows, start, stop - start), (stop - start, width))
            part = down_columns(members, wanted)
        parts.append(reshaped(moved(part, 1, 0), (1, *node.shape[1:])))
    return concatenated(parts)


def group_quantiles(codes: np.ndarray, x: Node, groups: int, wanted: Quantiles) -> Node:
    """Its axes are the groups, the quantiles, and the others of `x`. Empty groups give 0."""
    order = np.argsort(codes, stable=True)
    edges = codes[order].searchsorted(np.arange(groups + 1)).astype(INDEX)
    rows = taken(x, leaf(order)) if (codes[1:] < codes[:-1]).any() else x
    shape, kept = (groups, len(wanted.q), *x.shape[1:]), ((None, None, *range(1, x.ndim)),)
    return choice(
        _choose_quantiles, [rows], shape, wanted.dtype, wanted, edges.tobytes(), kept=kept
    )


def _rank_below(valid: np.ndarray, wanted: Quantiles) -> np.ndarray:
    return np.floor(wanted.ranks(valid)).astype(INDEX)


def _interpolate(*arguments: Any) -> np.ndarray:
    *columns, wanted = arguments
    low, high, below, valid, sizes = (column[:, None] for column in columns)
    return wanted.of(lambda ranks: np.where(ranks == below, low, high), valid, sizes)


def counted_quantile(
    wanted: Quantiles, values: Node, counts: Node, sizes: Node, valid: Node
) -> Node:
    """One quantile of each group, from its distinct `values` in order, and their `counts`.

    A group has `sizes` rows, of which `valid` are not NaN.
    """
    if not sizes.rows:
        return constant(np.zeros((), wanted.dtype), sizes.shape, wanted.dtype)
    ends = staged(accumulated(np.add, counts))
    starts = staged(apply("subtract", accumulated(np.add, sizes), sizes))
    below = block(_rank_below, [valid], valid.shape, INDEX, wanted, copies=4)
    above = apply(
        "minimum", apply("add", below, 1), apply("maximum", apply("subtract", valid, 1), 0)
    )
    pair = [
        taken(values, searched(ends, apply("add", starts, rank), "right", True), in_order=True)
        for rank in (below, above)
    ]
    args = [*pair, below, valid, sizes]
    return block(_interpolate, args, sizes.shape, wanted.dtype, wanted, copies=12)
