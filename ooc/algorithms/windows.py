"""Operations on a row and its neighbours: rolling statistics and users' functions with overlap.

A rolling statistic cuts the rows into blocks as long as the window. Any window is then the end of
one block joined to the start of the next (van Herk, Gil and Werman). That takes three joins for
each element and never subtracts, so nothing drifts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ooc.algorithms.building import choice, mapped, row_cost
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import block
from ooc.kernels.routine import Routine
from ooc.runtime.readers import Chunked, Reader
from ooc.runtime.worker import Worker

_COLUMNS = 128  # done together, so that a block's partial results stay in cache
_KINDS = ("sum", "mean", "min", "max", "var", "std")


class Window(NamedTuple):
    statistic: str
    length: int
    ahead: int  # rows of the window that follow the row it belongs to
    min_count: int
    ddof: int


@functools.cache
def _rolling_routine(statistic: str) -> Routine:
    """A partial result is a count, a value (a total, extreme or mean) and a sum of squares."""
    is_sum, is_mean, is_min, is_max, is_var, is_std = (statistic == kind for kind in _KINDS)
    spread = is_var or is_std
    nothing = np.inf if is_min else -np.inf if is_max else 0.0

    def join(n: Any, a: Any, s: Any, m: Any, b: Any, t: Any) -> Any:
        if is_min or is_max:
            return n + m, min(a, b) if is_min else max(a, b), 0.0
        if not spread:
            return n + m, a + b, 0.0
        gap, share = b - a, m / max(n + m, 1.0)
        return n + m, a + gap * share, s + t + gap * n * (gap * share)

    def add(n: Any, a: Any, s: Any, x: Any) -> Any:
        return join(n, a, s, 1.0 if x == x else 0.0, np.float64(x) if x == x else nothing, 0.0)

    def finish(n: Any, a: Any, s: Any, min_count: Any, ddof: Any) -> Any:
        value = a / n if is_mean else s / (n - ddof) if spread else a
        enough = (n >= min_count) & (is_sum | (n > ddof))
        return (np.sqrt(value) if is_std else value) if enough else np.nan

    def roll(
        rows: Any, out: Any, ends: Any, skip: Any, first: Any, min_count: Any, ddof: Any
    ) -> None:
        """Window `i` of `out` ends at row `i + skip`, which is row `first + i` of the array."""
        length = ends.shape[1] - 1
        for left in range(0, out.shape[1], ends.shape[2]):
            right = min(left + ends.shape[2], out.shape[1])
            n, a, s = ends[0, 0], ends[1, 0], ends[2, 0]  # the start of the current block
            for begin in range(-(first % length), len(out), length):
                ends[0, length], ends[1, length], ends[2, length] = 0.0, nothing, 0.0
                for k in range(length - 1, max(0, -begin), -1):  # the ends of the block before
                    at = begin + skip - length + k
                    present = 0 <= at < len(rows)
                    row = rows[at if present else 0, left:right]
                    for j in range(len(row)):
                        x = row[j] if present else np.nan
                        end = add(ends[0, k + 1, j], ends[1, k + 1, j], ends[2, k + 1, j], x)
                        ends[0, k, j], ends[1, k, j] = end[0], end[1]
                        if spread:
                            ends[2, k, j] = end[2]
                n[:], a[:], s[:] = 0.0, nothing, 0.0
                for k in range(min(length, len(out) - begin)):
                    at = begin + skip + k
                    if 0 <= at < len(rows):
                        row = rows[at, left:right]
                        for j in range(len(row)):
                            n[j], a[j], squares = add(n[j], a[j], s[j], row[j])
                            if spread:
                                s[j] = squares
                    if begin + k >= 0:
                        result = out[begin + k, left:right]
                        for j in range(len(result)):
                            end = ends[0, k + 1, j], ends[1, k + 1, j], ends[2, k + 1, j]
                            count, value, squares = join(*end, n[j], a[j], s[j])
                            result[j] = finish(count, value, squares, min_count, ddof)

    return Routine(roll)


def _roll(rows: np.ndarray, out: np.ndarray, window: Window, offset: int, start: int) -> None:
    """Fill `out` from row `start` on, given `rows` from row `offset` on."""
    columns, first = math.prod(out.shape[1:]), start + window.ahead
    if out.size:
        ends = np.empty((3, window.length + 1, min(columns, _COLUMNS)))
        _rolling_routine(window.statistic)(
            rows.reshape(-1, columns), out.reshape(-1, columns), ends, first - offset, first,
            float(window.min_count), float(window.ddof),
        )  # fmt: skip


class Rolling(Chunked):
    def __init__(self, node: Node, inputs: list[Reader], window: Window, step: int) -> None:
        super().__init__(node, inputs, -(-window.length // step) * step)
        self.window = window

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        window = self.window
        first = max(0, start + window.ahead - window.length + 1)
        rows = self.inputs[0].read(first, min(stop + window.ahead, self.shape[0]), worker)
        _roll(worker.contiguous(rows), out, window, first, start)

    def workspace(self) -> int:
        rows, columns = self.inputs[0], min(math.prod(self.shape[1:]), _COLUMNS)
        needed = min(self.chunklen + self.window.length, self.shape[0])
        return max(needed * rows.row_bytes, rows.memory(needed)) + 24 * columns * self.window.length

    def prefetch(self, start: int, stop: int) -> None:
        self.inputs[0].prefetch(start, stop)


def _in_steps(node: Node, limits: Limits, reader: type[Chunked], *parameters: Any) -> Node:
    return mapped(reader, node.args, node.shape, node.dtype, *parameters, limits.step(node))


def _rolling(rows: np.ndarray, window: Window, axis: int) -> np.ndarray:
    rows = np.ascontiguousarray(np.moveaxis(rows, axis, 0))
    out = np.empty_like(rows)
    _roll(rows, out, window, 0, 0)
    return np.moveaxis(out, 0, axis)


def rolling(x: Node, window: Window, axis: int) -> Node:
    """Of float32 or float64."""
    length = max(1, x.shape[axis])
    behind, ahead = min(window.length - window.ahead, length), min(window.ahead, length)
    window = window._replace(length=behind + ahead, ahead=ahead)  # the rest would cover nothing
    if axis:
        return block(_rolling, [x], x.shape, x.dtype, window, axis, copies=8)
    return choice(_in_steps, [x], x.shape, x.dtype, Rolling, window, cost=row_cost(x))


class Overlap(Chunked):
    """`function` of blocks of a padded input, with `depth` rows trimmed from both ends."""

    def __init__(
        self, node: Node, inputs: list[Reader], function: Callable[..., Any], depth: int, step: int
    ) -> None:
        super().__init__(node, inputs, max(1, -(-2 * depth // step)) * step)
        self.function, self.depth = function, depth

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        blocks = [rows.read(start, stop + 2 * self.depth, worker) for rows in self.inputs]
        result = call_on_blocks(*blocks, self.function, self.shape[1:], self.dtype)
        out[...] = result[self.depth : self.depth + len(out)]

    def workspace(self) -> int:
        rows = self.chunklen + 2 * self.depth
        return rows * self.row_bytes + sum(r.memory(rows) + rows * r.row_bytes for r in self.inputs)


def overlapped(like: Node, padded: list[Node], function: Callable[..., Any], depth: int) -> Node:
    cost = max(map(row_cost, padded))
    return choice(_in_steps, padded, like.shape, like.dtype, Overlap, function, depth, cost=cost)


def call_on_blocks(*arguments: Any) -> np.ndarray:
    """A user's function, on copies that it may change, held to the shape and dtype it declared."""
    *blocks, function, row_shape, dtype = arguments
    result = np.asarray(function(*(rows.copy() for rows in blocks)))
    name, shape = getattr(function, "__name__", "the function"), (len(blocks[0]), *row_shape)
    if result.shape != shape:
        raise ValueError(
            f"{name} returned shape {result.shape}, not {shape}: keep the rows, and set row_shape"
        )
    if not np.can_cast(result.dtype, dtype, "same_kind") or (
        dtype.kind in "SU" and result.itemsize > dtype.itemsize
    ):
        raise TypeError(f"{name} returned {result.dtype}, which {dtype} cannot hold: set dtype")
    return result
