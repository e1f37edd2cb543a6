"""A stable external sort: bands are sorted into runs, and any band of the result is merged alone.

Every run is sampled at a fixed stride, and the samples are sorted in the same way. Their order
bounds, for each band of the result, the stretch of every run that can hold its values.
"""

from __future__ import annotations

import math

import numpy as np

from ooc.algorithms.building import INDEX, apply, choice, mapped
from ooc.algorithms.rows import iota, reshaped, sliced
from ooc.algorithms.scans import accumulated
from ooc.algorithms.views import moved, selected
from ooc.graph.kinds import resident, staged
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import block, field
from ooc.runtime.readers import Chunked, Reader
from ooc.runtime.worker import Worker

_LARGEST_BAND = 16 << 20  # larger ones are no faster, unless there would be too many
_FEW_COLUMNS = 4


def _sorted(rows: np.ndarray) -> np.ndarray:
    """Along the last axis. `rows` may be changed. Records are ordered by their key alone."""
    if rows.dtype.names:
        return rows[np.argsort(rows["key"], kind="stable")]
    # The unstable sort is far faster, and differs only where equal values can be told apart.
    distinct = rows.dtype.kind == "c" or (
        rows.dtype.kind == "f" and np.signbit(rows[rows == 0]).any()
    )
    rows.sort(stable=bool(distinct))
    return rows


def _sort_memory(rows: int, dtype: np.dtype) -> int:
    return rows * (2 * dtype.itemsize + 12 if dtype.names else dtype.itemsize + 2)


class SortedRuns(Chunked):
    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        out[...] = self.inputs[0].read(start, stop, worker)
        out[...] = _sorted(out)

    def workspace(self) -> int:
        return self.inputs[0].memory(self.chunklen) + _sort_memory(self.chunklen, self.dtype)


class Tally(Chunked):
    """For each band, how many more samples of each run lie surely before it, and before its end."""

    def __init__(self, node: Node, inputs: list[Reader], per_band: int) -> None:
        super().__init__(node, inputs, 1)
        self.per_band = per_band

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        owners, runs, first = self.inputs[0], self.shape[2], start * self.per_band
        for side, low in enumerate((first - self.per_band - runs, first)):
            low, high = (min(max(at, 0), owners.shape[0]) for at in (low, low + self.per_band))
            out[0, side] = np.bincount(owners.read(low, high, worker), minlength=runs)

    def workspace(self) -> int:
        return self.inputs[0].memory(self.per_band) + self.row_bytes


class Merge(Chunked):
    def __init__(self, node: Node, inputs: list[Reader], band: int, stride: int) -> None:
        super().__init__(node, inputs, band)
        self.stride = stride

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        runs, bounds = self.inputs
        before, until = bounds.read(start // self.band, start // self.band + 1, worker)[0]
        firsts = np.arange(len(before)) * self.band
        lows = firsts + before * self.stride
        highs = np.minimum(firsts + np.minimum((until + 1) * self.stride, self.band), self.shape[0])
        rows, at = self.empty(self._most_rows(), worker), 0
        for low, high in zip(lows.tolist(), highs.tolist()):
            rows[at : at + high - low] = runs.read(low, high, worker)
            at += high - low
        skip = start - int(before.sum()) * self.stride
        out[...] = _sorted(rows[:at])[skip : skip + len(out)]

    def _most_rows(self) -> int:
        return min(self.shape[0], self.band + 2 * self.inputs[1].shape[2] * self.stride)

    def workspace(self) -> int:
        runs, bounds = self.inputs
        own = self._most_rows() * self.row_bytes + _sort_memory(self._most_rows(), self.dtype)
        return own + runs.memory(self.band) + 8 * bounds.memory(1)


def _choose_sort(node: Node, limits: Limits) -> Node:
    (x,) = node.args
    band = limits.band(x.row_bytes + 8 * bool(x.dtype.names))
    if x.rows <= max(band, 32):
        return mapped(SortedRuns, [resident(x)], x.shape, x.dtype, x.rows)
    band = max(32, min(band, max(_LARGEST_BAND // x.row_bytes, 64 * math.isqrt(x.rows))))
    stride = 1 << max(2, (band * band // (16 * x.rows)).bit_length() - 1)
    band -= band % (
        limits.step(x) if band > limits.step(x) and limits.step(x) % stride == 0 else stride
    )
    count, per_band = -(-x.rows // band), band // stride
    runs = staged(mapped(SortedRuns, [x], x.shape, x.dtype, band))
    samples = sliced(runs, stride - 1, x.rows // stride, stride)
    keys = field(samples, "key") if x.dtype.names else samples
    owners = staged(sorted_by(keys, apply("floor_divide", iota(keys.rows), per_band)))
    bounds = accumulated(np.add, mapped(Tally, [owners], (count, 2, count), INDEX, per_band))
    return mapped(Merge, [runs, staged(bounds)], x.shape, x.dtype, band, stride)


def sorted_values(x: Node) -> Node:
    """Of a 1-D array."""
    return choice(_choose_sort, [x], x.shape, x.dtype) if x.rows > 1 else x


def _pair(keys: np.ndarray, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    records = np.empty(len(keys), dtype)
    records["key"], records["value"] = keys, values
    return records


def sorted_pairs(keys: Node, values: Node) -> tuple[Node, Node]:
    """The 1-D `keys` in order, and the rows of `values` with them."""
    dtype = np.dtype([("key", keys.dtype), ("value", values.dtype, values.shape[1:])])
    records = sorted_values(block(_pair, [keys, values], keys.shape, dtype, dtype))
    return field(records, "key"), field(records, "value")


def sorted_by(keys: Node, values: Node) -> Node:
    return sorted_pairs(keys, values)[1]


def _sort(rows: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(_sorted(np.moveaxis(rows, axis, -1).copy()), -1, axis)


def _argsort(rows: np.ndarray, axis: int) -> np.ndarray:
    return np.argsort(rows, axis, kind="stable")


def _stack(*columns: np.ndarray) -> np.ndarray:
    return np.stack(columns, axis=1)


def column_fits(x: Node, limits: Limits) -> bool:
    """Whether axis 0 can become the last axis, so that each column is a row in memory."""
    return x.ndim > 1 and x.rows * max(8, x.dtype.itemsize) <= limits.band_bytes


def _choose_column_sort(node: Node, limits: Limits, positions: bool) -> Node:
    (x,) = node.args
    if column_fits(x, limits):
        return moved(sorted_along(moved(x, 0, -1), x.ndim - 1, positions), -1, 0)
    rows, width = x.rows, math.prod(x.shape[1:])
    if width <= _FEW_COLUMNS:
        table = reshaped(x, (rows, width))
        columns = [
            reshaped(selected(table, [range(rows), range(j, j + 1)]), (rows,)) for j in range(width)
        ]
        parts = [sorted_along(column, 0, positions) for column in columns]
        return reshaped(block(_stack, parts, (rows, width), node.dtype), x.shape)
    # All values in order, then stably by column, then back from column-major to row-major.
    at = iota(rows * width)
    values, origins = sorted_pairs(reshaped(x, at.shape), at)
    wanted = apply("floor_divide", origins, width) if positions else values
    by_column = sorted_by(apply("remainder", origins, width), wanted)
    row_starts = apply("multiply", apply("remainder", at, rows), width)
    places = apply("add", row_starts, apply("floor_divide", at, rows))
    return reshaped(sorted_by(places, by_column), x.shape)


def sorted_along(x: Node, axis: int, positions: bool = False) -> Node:
    """`sort`, or with `positions` `argsort`, of an array that is not empty."""
    dtype = INDEX if positions else x.dtype
    if axis:
        return block(_argsort if positions else _sort, [x], x.shape, dtype, axis, copies=2)
    if x.ndim > 1:
        return choice(_choose_column_sort, [x], x.shape, dtype, positions)
    return sorted_by(x, iota(x.rows)) if positions else sorted_values(x)
