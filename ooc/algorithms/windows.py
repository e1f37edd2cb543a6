"""Rolling statistics. `kernels/windows.py` has the method, and the loops.

Windows that fit the budget are computed from rows in memory. For longer ones, a pass from the last
row to the first stages the ends of the blocks, and one from the first joins the starts to them.
Both ways add the same values in the same order.
"""

from __future__ import annotations

import functools
import math
import struct
from typing import NamedTuple

import numpy as np

from ooc.algorithms.building import choice, constant, mapped
from ooc.algorithms.joining import concatenated
from ooc.algorithms.rows import sliced
from ooc.graph.kinds import Ordered, State, all_but, row_cost
from ooc.graph.node import Limits, Node, make
from ooc.graph.rowwise import block
from ooc.kernels.linking import Entry, link
from ooc.kernels.values import LANES
from ooc.runtime.readers import Chunked, Reader
from ooc.runtime.worker import Worker


@functools.cache
def _kernel(name: str, statistic: str, dtype: str) -> Entry:
    from ooc.kernels import windows

    write_modules = functools.partial(getattr(windows, name), statistic, dtype)
    return link(f"{name} {statistic} {dtype}", write_modules)


class MovingWindow(NamedTuple):
    statistic: str
    length: int
    ahead: int  # rows of the window that follow the row it belongs to
    min_count: int
    ddof: int

    @property
    def fields(self) -> int:
        """Of a partial result."""
        return 3 if self.statistic in ("var", "std") else 2

    def table_shape(self, columns: int) -> tuple[int, ...]:
        """The partial results of one block, for the columns that are done together."""
        return self.length, self.fields, LANES if columns >= LANES else 1

    def call(self, name: str, arrays: State, rows: int, first: int, *more: int) -> None:
        series, *_ = arrays = [np.ascontiguousarray(array) for array in arrays]
        numbers = math.prod(series.shape[1:]), self.length, self.min_count, self.ddof, *more
        kernel = _kernel(name, self.statistic, series.dtype.char)
        kernel(tuple(arrays), struct.pack(f"2q2d{len(more)}q", *numbers), rows, first)

    def fill(self, out: np.ndarray, start: int, earlier: np.ndarray, later: np.ndarray) -> None:
        """The rows of the result from `start` on, given those of the series on both sides of it."""
        arrays = [earlier, later, out, np.empty(self.table_shape(out[0].size))]
        bounds = start - len(earlier), start, start + len(later)
        self.call("whole_windows", arrays, len(out), start + self.ahead, *bounds)


class Rolling(Chunked):
    """It reads its input twice, so that a chunk and the rows before it need not be joined."""

    def __init__(self, node: Node, inputs: list[Reader], window: MovingWindow, step: int) -> None:
        super().__init__(node, inputs, -(-window.length // step) * step)
        self.window = window

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        window, (behind, onward) = self.window, self.inputs
        earlier = behind.read(max(0, start + window.ahead - window.length + 1), start, worker)
        later = onward.read(start, min(stop + window.ahead, self.shape[0]), worker)
        window.fill(out, start, earlier, later)

    def workspace(self) -> int:
        window, (behind, onward) = self.window, self.inputs
        sizes = window.length - window.ahead, self.chunklen + window.ahead
        earlier = max(sizes[0] * self.row_bytes, behind.memory(sizes[0]))
        later = max(sizes[1] * self.row_bytes, onward.memory(sizes[1], not window.ahead))
        return earlier + later + 8 * math.prod(window.table_shape(math.prod(self.shape[1:])))

    def prefetch(self, start: int, stop: int) -> None:
        self.inputs[1].prefetch(start, stop)


class Sweep(Ordered):
    """The carry is a partial result, and how many rows into its block that is."""

    kernel: str
    window: MovingWindow

    def label(self) -> str:
        return f"rolling {self.window.statistic}"

    def start(self) -> State:
        return []

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        window = self.window
        if not carry:
            carry += np.empty((window.fields, blocks[0][0].size)), np.array(0)
        window.call(self.kernel, [*blocks, out, carry[0]], len(out), 0, int(carry[1]))
        carry[1][()] = (carry[1] + len(out)) % window.length

    def workspace(self, node: Node, rows: int) -> int:
        return (rows + 1) * sum(arg.row_bytes for arg in node.args)


def _swept(x: Node, window: MovingWindow) -> Node:
    def missing(rows: int) -> Node:
        return constant(np.nan, (rows, *x.shape[1:]), x.dtype)

    length, rows = window.length, x.rows + window.ahead
    whole_blocks = -(-rows // length) * length
    padded = concatenated([missing(length), x, missing(whole_blocks - x.rows)])
    backwards = sliced(padded, whole_blocks - 1, whole_blocks, -1)
    shape = (whole_blocks, window.fields, *x.shape[1:])
    ends = make(Sweep("block_ends", window), (backwards,), shape, np.dtype(np.float64))
    args = sliced(padded, length, rows), sliced(ends, whole_blocks - 1, rows, -1)
    windows = make(Sweep("joined_starts", window), args, args[0].shape, x.dtype)
    return sliced(windows, window.ahead, x.rows)


def _choose_rolling(node: Node, limits: Limits, window: MovingWindow) -> Node:
    (x,), step = node.args, limits.step(node)
    if window.length > step and window.length * x.row_bytes > 2 * limits.band_bytes:
        return _swept(x, window)
    return mapped(Rolling, [x, x], node.shape, node.dtype, window, step)


def _rolling(rows: np.ndarray, window: MovingWindow, axis: int) -> np.ndarray:
    rows = np.moveaxis(rows, axis, 0)
    out = np.empty(rows.shape, rows.dtype)
    window.fill(out, 0, rows[:0], rows)
    return np.moveaxis(out, 0, axis)


def rolling(x: Node, window: MovingWindow, axis: int) -> Node:
    """Of float32 or float64, and not empty."""
    length = x.shape[axis]
    behind, ahead = min(window.length - window.ahead, length), min(window.ahead, length)
    window = window._replace(length=behind + ahead, ahead=ahead)  # the rest would cover nothing
    kept = all_but(x.ndim, axis)
    if axis:
        return block(_rolling, [x], x.shape, x.dtype, window, axis, copies=8, kept=kept)
    return choice(_choose_rolling, [x], x.shape, x.dtype, window, cost=row_cost(x), kept=(kept,))
