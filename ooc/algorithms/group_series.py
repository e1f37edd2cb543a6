"""Quantiles and running sums within groups of rows, whose codes are known beforehand."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ooc.algorithms.building import INDEX, choice, constant, mapped
from ooc.algorithms.joining import concatenated
from ooc.algorithms.quantiles import Quantiles, down_columns, quantiles_down
from ooc.algorithms.rows import reshaped, sliced
from ooc.algorithms.taking import taken
from ooc.algorithms.views import moved
from ooc.graph.kinds import Ordered, State, leaf
from ooc.graph.node import Limits, Link, Links, Node, make
from ooc.kernels.routine import Routine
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


@Routine
def _add_running(slots: np.ndarray, rows: np.ndarray, totals: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(slots)):
        is_first, row, result = slots[i] < 0, rows[i], out[i]
        total = totals[~slots[i] if is_first else slots[i]]
        for j in range(len(row)):
            total[j] = result[j] = row[j] if is_first else total[j] + row[j]


class RunningSums(Ordered):
    """Each row adds to the total in its slot. The first row of a group has `~slot`."""

    slots: int

    def label(self) -> str:
        return "group cumsum"

    def along(self, node: Node, axis: int) -> Links | None:
        return (None, Link(axis)) if axis else None

    def start(self) -> State:
        return []

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        slots, rows = map(np.ascontiguousarray, blocks)
        shape = len(out), math.prod(out.shape[1:])
        if not carry:
            carry.append(np.zeros((self.slots, shape[1]), out.dtype))
        _add_running(slots, rows.reshape(shape), carry[0], out.reshape(shape))

    def workspace(self, node: Node, rows: int) -> int:
        return (rows + self.slots) * node.row_bytes


def group_running_sums(codes: np.ndarray, x: Node) -> Node:
    """Groups that follow one another share a slot, so that their number costs nothing."""
    found, firsts, slots = np.unique(codes, return_index=True, return_inverse=True)
    in_turn = np.count_nonzero(codes[1:] != codes[:-1]) < len(found)
    slots = np.zeros_like(slots) if in_turn else slots
    slots[firsts] = ~slots[firsts]
    return make(RunningSums(1 if in_turn else len(found)), (leaf(slots), x), x.shape, x.dtype)
