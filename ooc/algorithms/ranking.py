"""The largest or smallest few values of each series. NaN comes last, and ties keep their order.

Down axis 0, each column has a heap with the worst of its best values on top. So most values cost
one comparison.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, choice
from ooc.algorithms.sorting import sorted_along
from ooc.algorithms.views import selected
from ooc.graph.kinds import Fold, State, all_but
from ooc.graph.node import Limits, Node, Shape, make
from ooc.graph.rowwise import block
from ooc.kernels.routine import Routine

_NOWHERE = 2**62  # the position of a heap's first values, which lose every tie
_PIECE = 1 << 13  # values; the allocator recycles arrays of that size
_SAMPLE = 32  # times `k` rows fill a new heap, which then turns most of the others away


def _before(a: Any, b: Any, largest: bool) -> Any:
    return (a > b if largest else a < b) | ((b != b) & (a == a))


def _beats(a: float, at: int, b: float, other: int, largest: bool) -> bool:
    return _before(a, b, largest) | ((at < other) & (not _before(b, a, largest)))


def _replace_top(
    values: np.ndarray, places: np.ndarray, x: float, place: int, largest: bool
) -> None:
    at, last = 0, len(values) - 1
    while 2 * at < last:
        left, right = 2 * at + 1, min(2 * at + 2, last)
        worse = left + _beats(values[left], places[left], values[right], places[right], largest)
        if not _beats(x, place, values[worse], places[worse], largest):
            break
        values[at], places[at] = values[worse], places[worse]
        at = worse
    values[at], places[at] = x, place


@Routine
def _offer(
    offered: np.ndarray, columns: np.ndarray, rows: np.ndarray, values: np.ndarray,
    places: np.ndarray, largest: bool,
) -> None:  # fmt: skip
    """The latest come first, or a trend in the data would push every value through the heap."""
    for at in range(len(offered) - 1, -1, -1):
        x, j = offered[at], columns[at]
        if _beats(x, rows[at], values[j, 0], places[j, 0], largest):
            _replace_top(values[j], places[j], x, rows[at], largest)


def _rising(values: np.ndarray, largest: bool) -> np.ndarray:
    """Such that the best come first in NumPy's order. Doing it twice changes nothing."""
    if not largest:
        return values
    return -values if values.dtype.kind in "fc" else ~values


def _record(dtype: np.dtype) -> np.dtype:
    return np.dtype([("value", dtype), ("position", INDEX)])


def _records(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    records = np.empty(values.shape, _record(values.dtype))
    records["value"], records["position"] = values, places
    return records


def _in_order(values: np.ndarray, places: np.ndarray, largest: bool, axis: int) -> np.ndarray:
    """Along their last axis, which becomes `axis`."""
    order = np.lexsort((places, _rising(values, largest)))
    parts = [np.take_along_axis(part, order, -1) for part in (values, places)]
    return _records(*(np.moveaxis(part, -1, axis) for part in parts))


def _top_k(rows: np.ndarray, axis: int, k: int, largest: bool) -> np.ndarray:
    """All that come before the last of the best, and as many of its equals as there is room for."""
    series = np.moveaxis(rows, axis, -1)
    last = _rising(np.partition(_rising(series, largest), k - 1)[..., k - 1, None], largest)
    chosen = ~_before(last, series, largest)
    if np.count_nonzero(chosen) > k * last.size:
        better = _before(series, last, largest)
        chosen &= better | (np.cumsum(chosen & ~better, -1) <= k - better.sum(-1, keepdims=True))
    places = np.flatnonzero(chosen).reshape(*series.shape[:-1], k) % series.shape[-1]
    return _in_order(np.take_along_axis(series, places, -1), places, largest, axis)


class Best(Fold):
    """Its state is the values and the positions in the heaps, and the number of rows seen.

    Every run would have to fill its own heaps, so large ones are kept once and updated in turn.
    """

    shape: Shape
    dtype: np.dtype
    largest: bool
    in_order: bool

    def label(self) -> str:
        return "top_k"

    def start(self) -> State:
        last: Any = np.nan
        if self.dtype.kind != "f":
            last = np.iinfo(self.dtype).min if self.largest else np.iinfo(self.dtype).max
        shape = math.prod(self.shape[1:]), self.shape[0]
        return [np.full(shape, last, self.dtype), np.full(shape, _NOWHERE), np.zeros(1, INDEX)]

    def state_bytes(self, node: Node) -> int:
        return 4 * node.nbytes  # with what merging or sorting it takes

    def update(self, state: State, *blocks: np.ndarray) -> None:
        (values, places, seen), k = state, self.shape[0]
        table = np.ascontiguousarray(blocks[0]).reshape(-1, len(values))
        for rows in np.split(table, [_SAMPLE * k]) if seen[0] < k else [table]:
            if seen[0] < k:
                hopeful = np.arange(rows.size)
            else:  # a tie loses to the earlier row
                tops = values[:, 0].copy()
                hopeful = np.flatnonzero(~(rows <= tops if self.largest else rows >= tops))
            for start in reversed(range(0, len(hopeful), _PIECE)):
                piece = hopeful[start : start + _PIECE]
                at = piece // len(values)
                columns = piece - at * len(values)
                _offer(rows.take(piece), columns, at + seen, values, places, self.largest)
            seen += len(rows)

    def workspace(self, node: Node, rows: int) -> int:
        size = rows * math.prod(node.shape[1:])
        return 26 * size + 40 * min(size, _PIECE)

    def merge(self, first: State, second: State) -> State:
        (values, places, seen), columns = first, np.arange(len(first[0])).repeat(self.shape[0])
        _offer(second[0].ravel(), columns, second[1].ravel() + seen, values, places, self.largest)
        seen += second[2]
        return first

    def finish(self, state: State) -> np.ndarray:
        return _in_order(state[0], state[1], self.largest, 0)


def _by_sorting(x: Node, axis: int, shape: Shape, largest: bool) -> Node:
    first, kept = [range(length) for length in shape], all_but(x.ndim)
    keys = block(_rising, [x], x.shape, x.dtype, largest, kept=kept)
    keys, places = (selected(sorted_along(keys, axis, at), first) for at in (False, True))
    values = block(_rising, [keys], shape, x.dtype, largest, kept=kept)
    return block(_records, [values, places], shape, _record(x.dtype), kept=kept)


def _choose_best(node: Node, limits: Limits, largest: bool) -> Node:
    (x,) = node.args
    if node.nbytes > limits.band_bytes:
        return _by_sorting(x, 0, node.shape, largest)
    op = Best(node.shape, x.dtype, largest, 256 * node.nbytes > limits.chunk_bytes)
    return make(op, node.args, node.shape, node.dtype)


def best(x: Node, axis: int, k: int, largest: bool) -> Node:
    """Records of a value and a position, not empty. `x` has native numbers, or text if smallest."""
    shape, kept = (*x.shape[:axis], k, *x.shape[axis + 1 :]), all_but(x.ndim, axis)
    if x.dtype.kind not in "iu" and x.dtype.char not in "fd":
        return _by_sorting(x, axis, shape, largest)
    if axis:
        copies = 3 + 16 // x.dtype.itemsize
        return block(
            _top_k, [x], shape, _record(x.dtype), axis, k, largest, copies=copies, kept=kept
        )
    return choice(_choose_best, [x], shape, _record(x.dtype), largest, kept=(kept,))
