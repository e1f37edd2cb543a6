"""Look-ups at positions that data decides: `take` along axis 0, and `searchsorted`.

A table that fits the budget is held in memory. For a larger one the questions are sorted, answered
in one sweep, and sorted back, so that no chunk is decoded over and over.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ooc.algorithms.building import INDEX, choice, mapped
from ooc.algorithms.rows import iota, reshaped, sliced
from ooc.algorithms.sorting import sorted_by, sorted_pairs
from ooc.graph.kinds import Axes, all_but, in_memory, known_value, resident, row_cost, staged
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import block
from ooc.runtime.readers import WIDE_ROW, Reader
from ooc.runtime.worker import Worker


class Take(Reader):
    def __init__(self, node: Node, inputs: list[Reader]) -> None:
        super().__init__(node, inputs)
        self.rows, self.index = inputs
        self.per_row = math.prod(self.index.shape[1:])
        share = min(1.0, node.rows / max(1, self.rows.shape[0])) * self.index.ascends
        self.band = max(self.index.band, math.ceil(share * self.rows.band))
        self._below: dict[int, int] = {}  # or each filter of a chain would double the questions

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        if start < stop and (first := self.index.counts_from(start, stop)) is not None:
            return self.rows.read(first, first + stop - start, worker)
        wanted = self.index.read(start, stop, worker).reshape(-1)
        if self.index.ascends and len(wanted) and wanted[-1] - wanted[0] == len(wanted) - 1:
            return self.rows.read(int(wanted[0]), int(wanted[-1]) + 1, worker)
        return self.rows.gather(wanted, worker).reshape(stop - start, *self.shape[1:])

    def memory(self, rows: int, aligned: bool = False) -> int:
        if rows not in self._below:
            gathered = self.rows.gather_memory(rows * self.per_row)
            self._below[rows] = max(gathered, self.rows.memory(rows))
        return self.index.memory(rows, aligned) + self._below[rows]


def _columns(x: Node, index: Node) -> tuple[Axes]:
    return ((*[None] * index.ndim, *range(1, x.ndim)),)


def _direct(x: Node, index: Node, cost: int = 0) -> Node:
    shape = index.shape + x.shape[1:]
    return mapped(Take, [x, index], shape, x.dtype, cost=cost, kept=_columns(x, index))


def in_sorted_order(answer: Callable[[Node], Node], questions: Node) -> Node:
    flat = reshaped(questions, (math.prod(questions.shape),))
    ordered, origins = sorted_pairs(flat, iota(flat.rows))
    answers = sorted_by(origins, answer(ordered))
    return reshaped(answers, questions.shape + answers.shape[1:])


def _is_local(index: Node, read_rows: int) -> bool:
    """Whether the positions are known, and come back to a chunk only rarely."""
    values = known_value(index)
    if values is None or values.ndim != 1:
        return False
    visits, seen = 0, np.empty(0, INDEX)
    for start in range(0, len(values), 1 << 16):
        chunks = values[start : start + (1 << 16)] // read_rows
        visits += 1 + int(np.count_nonzero(chunks[1:] != chunks[:-1]))
        seen = np.union1d(seen, chunks)
    return visits <= 2 * len(seen)


def _choose_take(node: Node, limits: Limits) -> Node:
    x, index = node.args
    one_step = node.rows <= limits.step(node)
    if in_memory(x) or one_step or (not limits.fits(x) and _is_local(index, limits.step(x))):
        return _direct(x, index)
    if limits.fits(x) or x.row_bytes >= WIDE_ROW:
        return _direct(staged(x), index)
    return in_sorted_order(lambda ordered: _direct(x, ordered), index)


def taken(x: Node, index: Node, in_order: bool = False) -> Node:
    """The rows at valid int64 positions. `in_order` promises that they advance steadily."""
    cost = max(row_cost(x) * math.prod(index.shape[1:]), row_cost(index))
    if in_order:
        return _direct(x, index, cost)
    shape = index.shape + x.shape[1:]
    return choice(_choose_take, [x, index], shape, x.dtype, cost=cost, kept=_columns(x, index))


def is_take(node: Node) -> bool:
    return getattr(node.op, "reader", None) is Take or is_shuffled_take(node)


def is_shuffled_take(node: Node) -> bool:
    return getattr(node.op, "function", None) is _choose_take


class Search(Reader):
    """`searchsorted` of ascending values. `fences` is every `stride`-th element of the haystack."""

    def __init__(self, node: Node, inputs: list[Reader], side: str, stride: int) -> None:
        super().__init__(node, inputs)
        self.side, self.stride, self.band = side, stride, inputs[2].band

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        haystack, fences, needles = self.inputs
        values, out = needles.read(start, stop, worker), self.empty(stop - start, worker)
        pieces = np.searchsorted(fences.read(0, fences.shape[0], worker)[1:], values, self.side)  # type: ignore[call-overload]
        at = 0
        while at < len(values):
            worker.check()
            end, first = pieces.searchsorted(pieces[at], "right"), int(pieces[at]) * self.stride
            piece = haystack.read(first, min(first + self.stride, haystack.shape[0]), worker)
            out[at:end] = first + np.searchsorted(piece, values[at:end], self.side)  # type: ignore[call-overload]
            at = end
        return out

    def memory(self, rows: int, aligned: bool = False) -> int:
        return 32 * rows + self.inputs[0].memory(self.stride) + self.inputs[2].memory(rows, aligned)


def _searchsorted(values: np.ndarray, haystack: np.ndarray, side: str) -> np.ndarray:
    return np.searchsorted(haystack, values, side)  # type: ignore[call-overload]


def _choose_search(node: Node, limits: Limits, side: str, in_order: bool) -> Node:
    haystack, needles = node.args
    if limits.fits(haystack) or in_memory(haystack):
        return block(_searchsorted, [needles], node.shape, INDEX, side, whole=[haystack], copies=2)
    stride = max(limits.step(haystack), math.isqrt(haystack.rows))
    fences = resident(sliced(staged(haystack), 0, -(-haystack.rows // stride), stride))

    def search(ordered: Node) -> Node:
        return mapped(
            Search, [staged(haystack), fences, ordered], ordered.shape, INDEX, side, stride
        )

    return search(needles) if in_order else in_sorted_order(search, needles)


def searched(haystack: Node, needles: Node, side: str, in_order: bool = False) -> Node:
    """Both have one dtype. `in_order` promises that the needles are 1-D and ascend."""
    return choice(
        _choose_search,
        [haystack, needles],
        needles.shape,
        INDEX,
        side,
        in_order,
        cost=row_cost(needles),
        kept=((), all_but(needles.ndim)),
    )
