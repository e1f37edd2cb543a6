"""A stable external sort: bands are sorted into runs, and any band of the result is merged alone.

Every run is sampled at a fixed stride, and the samples are sorted in the same way. Their order
bounds, for each band of the result, the part of every run that can hold its values. Where runs
are too many for that, groups of them are first merged into longer ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, apply, choice, mapped
from ooc.algorithms.ordering import combined_dtype, combined_key, sort_in_place, sort_memory
from ooc.algorithms.rows import iota, reshaped, sliced
from ooc.algorithms.scans import accumulated
from ooc.algorithms.views import moved, selected
from ooc.graph.kinds import all_but, row_cost, staged
from ooc.graph.node import Limits, Node, fan_in, power_of_two
from ooc.graph.rowwise import block, field
from ooc.runtime.readers import Chunked, Reader, spans
from ooc.runtime.worker import Worker

_SAMPLES = 16  # in the piece that a band reads of a run; up to two more strides are read in vain
_FEW_COLUMNS = 4


class SortedBands(Chunked):
    def __init__(self, node: Node, inputs: list[Reader], band: int, step: int) -> None:
        super().__init__(node, inputs, band)
        self.step = min(step, self.chunklen)

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        for first, end in spans(start, stop, self.step):
            out[first - start : end - start] = self.inputs[0].read(first, end, worker)
        sort_in_place(out)

    def workspace(self) -> int:
        return self.inputs[0].memory(self.step, True) + sort_memory(self.chunklen, self.dtype)

    def prefetch(self, start: int, stop: int) -> None:
        self.inputs[0].prefetch(start, stop)


class Strides(Reader):
    """A 1-D array cut into rows. The last row is filled up with zeros."""

    def __init__(self, node: Node, inputs: list[Reader]) -> None:
        super().__init__(node, inputs)
        self.band = max(1, inputs[0].band // node.shape[1])

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        (flat,), stride = self.inputs, self.shape[1]
        rows = flat.read(start * stride, min(stop * stride, flat.shape[0]), worker)
        if missing := -len(rows) % stride:
            rows = np.concatenate([rows, np.zeros(missing, self.dtype)])
        return rows.reshape(-1, stride)

    def memory(self, rows: int, aligned: bool = False) -> int:
        return rows * self.row_bytes + self.inputs[0].memory(rows * self.shape[1], aligned)

    def prefetch(self, start: int, stop: int) -> None:
        (flat,), stride = self.inputs, self.shape[1]
        flat.prefetch(start * stride, min(stop * stride, flat.shape[0]))


class Tally(Reader):
    """For each band, how many more samples of each run lie surely before it, and before its end."""

    def __init__(self, node: Node, inputs: list[Reader], per_band: int, per_group: int) -> None:
        super().__init__(node, inputs, 1)
        self.per_band, self.per_group = per_band, per_group

    def _edges(self, band: int) -> np.ndarray:
        first = band * self.per_band
        before = max(first - self.shape[2], first - first % self.per_group)
        return np.clip([before, first + self.per_band], 0, self.inputs[0].shape[0])

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        owners, out = self.inputs[0], self.empty(stop - start, worker)
        for band, counts in zip(range(start, stop), out):
            for side, low, high in zip(counts, self._edges(band - 1), self._edges(band)):
                side[:] = np.bincount(owners.read(int(low), int(high), worker), minlength=len(side))
        return out

    def memory(self, rows: int, aligned: bool = False) -> int:
        return (rows + 1) * self.row_bytes + self.inputs[0].memory(self.per_band + self.shape[2])


class Merge(Chunked):
    """Each group of runs, which are `run` strides long, in order."""

    def __init__(self, node: Node, inputs: list[Reader], band: int, run: int) -> None:
        super().__init__(node, inputs, band)
        self.run, self.stride, self.runs = run, inputs[0].shape[1], inputs[1].shape[2]

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        (strides, bounds), run, stride = self.inputs, self.run, self.stride
        band, group = start // self.band, start // (self.runs * run * stride)
        before, until = bounds.read(band, band + 1, worker)[0] - group * run
        firsts = (group * self.runs + np.arange(self.runs)) * run
        lows = np.minimum(firsts + before, strides.shape[0])
        highs = np.minimum(firsts + np.minimum(until + 1, run), strides.shape[0])
        rows = strides.empty(self._most_strides(), worker)[: (highs - lows).sum()]
        strides.read_ranges(lows, highs - lows, rows, worker)
        padded = ((lows < highs) & (highs == strides.shape[0])).any()
        rows = rows.reshape(-1)[: rows.size - padded * (-self.shape[0] % stride)]
        sort_in_place(rows)
        out[...] = rows[start - (firsts[0] + before.sum()) * stride :][: len(out)]

    def _most_strides(self) -> int:
        return self.band // self.stride + 2 * self.runs

    def workspace(self) -> int:
        rows = self._most_strides() * self.stride
        return rows * self.row_bytes + sort_memory(rows, self.dtype) + 8 * self.inputs[1].row_bytes


def _last_keys(strides: np.ndarray) -> np.ndarray:
    return strides["key"][:, -1] if strides.dtype.names else strides[:, -1]


def _sorted_groups(x: Node, length: int, limits: Limits) -> Node:
    """Each `length` rows in order. That is all of them, or a power of two."""
    weight = x.row_bytes + sort_memory(1, x.dtype) // 2
    band = max(128, power_of_two(limits.shuffle_bytes(x) // weight))
    if length <= band:
        step = limits.rows_per_step(row_cost(x))
        return mapped(SortedBands, [x], x.shape, x.dtype, length, step)
    run, most = band, fan_in(band * min(x.row_bytes, 32))
    while run * most < length:
        run *= most
    runs = -(-length // run)
    stride = max(4, power_of_two(band // (_SAMPLES * runs)))
    shape = (-(-x.rows // stride), stride)
    strides = mapped(Strides, [_sorted_groups(x, run, limits)], shape, x.dtype)
    keys = block(_last_keys, [strides], shape[:1], x.dtype["key"] if x.dtype.names else x.dtype)
    keys = sliced(staged(keys), 0, x.rows // stride)
    owners = apply("remainder", apply("floor_divide", iota(keys.rows), run // stride), runs)
    per_group = runs * run // stride
    samples = _sorted_groups(_paired(keys, owners), min(per_group, keys.rows), limits)
    table = (-(-x.rows // band), 2, runs)
    tally = mapped(
        Tally, [staged(field(samples, "value"))], table, INDEX, band // stride, per_group
    )
    bounds = staged(accumulated(np.add, tally))
    return mapped(Merge, [staged(strides), bounds], x.shape, x.dtype, band, run // stride)


def _choose_sort(node: Node, limits: Limits) -> Node:
    return _sorted_groups(node.args[0], node.rows, limits)


def sorted_values(x: Node) -> Node:
    """Of a 1-D array."""
    return choice(_choose_sort, [x], x.shape, x.dtype) if x.rows > 1 else x


def _pair(keys: np.ndarray, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    records = np.empty(len(keys), dtype)
    records["key"], records["value"] = keys, values
    return records


def _paired(keys: Node, values: Node) -> Node:
    dtype = np.dtype([("key", keys.dtype), ("value", values.dtype, values.shape[1:])])
    return block(_pair, [keys, values], keys.shape, dtype, dtype)


def sorted_pairs(keys: Node, values: Node) -> tuple[Node, Node]:
    """The 1-D `keys` in order, and the rows of `values` with them."""
    records = sorted_values(_paired(keys, values))
    return field(records, "key"), field(records, "value")


def sorted_by(keys: Node, values: Node) -> Node:
    return sorted_pairs(keys, values)[1]


def _sort_key(*arguments: Any) -> np.ndarray:
    return combined_key(arguments[:-1], arguments[-1])


def sortable(keys: Sequence[Node], descending: Sequence[bool] = ()) -> Node:
    """One key for these 1-D ones, as `combined_key`. It is equal where all of them are."""
    dtype = combined_dtype([key.dtype for key in keys])
    return block(_sort_key, keys, keys[0].shape, dtype, tuple(descending), copies=4)


def _sort(rows: np.ndarray, axis: int) -> np.ndarray:
    rows = np.moveaxis(rows, axis, -1).copy()
    sort_in_place(rows)
    return np.moveaxis(rows, -1, axis)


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
    dtype, kept = INDEX if positions else x.dtype, all_but(x.ndim, axis)
    if axis:
        return block(
            _argsort if positions else _sort, [x], x.shape, dtype, axis, copies=2, kept=kept
        )
    if x.ndim > 1:
        return choice(_choose_column_sort, [x], x.shape, dtype, positions, kept=(kept,))
    return sorted_by(x, iota(x.rows)) if positions else sorted_values(x)
