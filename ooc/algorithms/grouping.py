"""Rows combined by an integer code, and the distinct values that such codes stand for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, choice, constant, mapped
from ooc.algorithms.filtering import positions
from ooc.algorithms.joining import concatenated
from ooc.algorithms.rows import iota, sliced
from ooc.algorithms.sorting import sorted_pairs, sorted_values
from ooc.algorithms.taking import searched, taken
from ooc.graph.kinds import Fold, State, all_but, deferred, staged
from ooc.graph.node import Limits, Node, Shape, make
from ooc.graph.rowwise import block
from ooc.kernels.reducers import reducer
from ooc.kernels.routine import Routine
from ooc.runtime.readers import WIDE_ROW, Chunked, Reader, spans
from ooc.runtime.worker import Worker


@Routine
def _add_floats(
    codes: np.ndarray, rows: np.ndarray, totals: np.ndarray, errors: np.ndarray
) -> None:
    for i in range(len(codes)):
        row, total, error = rows[i], totals[codes[i]], errors[codes[i]]
        for j in range(len(row)):
            before, x = total[j], np.float64(row[j])
            total[j] = after = before + x
            error[j] += (before - (after - (after - before))) + (x - (after - before))


@Routine
def _add_integers(codes: np.ndarray, rows: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(codes)):
        row, total = rows[i], totals[codes[i]]
        for j in range(len(row)):
            total[j] += row[j]


@Routine
def _keep_extremes(
    codes: np.ndarray, rows: np.ndarray, extremes: np.ndarray, largest: bool
) -> None:
    for i in range(len(codes)):
        row, extreme = rows[i], extremes[codes[i]]
        for j in range(len(row)):
            x, best = row[j], extreme[j]
            extreme[j] = x if (x != x) | (x > best if largest else x < best) else best


@Routine
def _keep_valid(codes: np.ndarray, rows: np.ndarray, ends: np.ndarray, last: bool) -> None:
    for i in range(len(codes)):
        row, end = rows[i], ends[codes[i]]
        for j in range(len(row)):
            x, held = row[j], end[j]
            end[j] = x if (x == x if last else held != held) else held


class Scatter(Fold):
    """The sum, min or max of the rows with each code, or the first or last float that is not NaN.

    Floats add in float64, with compensation.

    A small state is a true fold. A large one is kept once and updated in row order, which gives
    the bits that the groups also get when they are sorted, because they do not fit the budget.
    """

    name: str
    shape: Shape
    dtype: np.dtype
    in_order: bool

    def label(self) -> str:
        return f"group {self.name}"

    @property
    def _compensated(self) -> bool:
        return self.name == "sum" and self.dtype.kind == "f"

    def start(self) -> State:
        shape = self.shape[0], math.prod(self.shape[1:])
        if self.name in ("first", "last"):
            return [np.full(shape, np.nan, self.dtype)]
        return [np.full(shape, field) for field in reducer(self.name, self.dtype).start]

    def state_bytes(self, node: Node) -> int:
        return node.nbytes * 17 // 8 if self._compensated else node.nbytes

    def update(self, state: State, *blocks: np.ndarray) -> None:
        codes, rows = map(np.ascontiguousarray, blocks)
        rows = rows.reshape(len(rows), state[0].shape[1])
        if self.name == "sum":
            (_add_floats if self._compensated else _add_integers)(codes, rows, *state)
        elif self.name in ("first", "last"):
            _keep_valid(codes, rows, state[0], self.name == "last")
        else:
            _keep_extremes(codes, rows, state[0], self.name == "max")

    def workspace(self, node: Node, rows: int) -> int:
        return rows * sum(arg.row_bytes for arg in node.args)

    def merge(self, first: State, second: State) -> State:
        self.update(first, np.arange(self.shape[0]), second[0])
        for ours, theirs in zip(first[1:], second[1:]):
            ours += theirs
        return first

    def finish(self, state: State) -> np.ndarray:
        if self._compensated:
            np.add(state[0], state[1], out=state[0], where=np.isfinite(state[1]))
        return state[0]


class SortedGroups(Chunked):
    """Some groups at a time, from rows that are in the order of their codes."""

    def __init__(self, node: Node, inputs: list[Reader], name: str, band: int, step: int) -> None:
        super().__init__(node, inputs, band)
        self.name, self.step = name, step

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        codes, rows, firsts = self.inputs
        scatter = Scatter(self.name, out.shape, self.dtype, True)
        state = scatter.start()
        first, end = (int(firsts.read(at, at + 1, worker)[0]) for at in (start, stop))
        for span in spans(first, end, self.step):
            worker.check()
            scatter.update(state, codes.read(*span, worker) - start, rows.read(*span, worker))
        out[...] = scatter.finish(state).reshape(out.shape)

    def workspace(self) -> int:
        inputs = sum(r.memory(self.step) + self.step * r.row_bytes for r in self.inputs[:2])
        return 3 * self.chunklen * self.row_bytes + inputs


def _choose_scatter(node: Node, limits: Limits, name: str) -> Node:
    codes, x = node.args
    small = node.nbytes <= limits.chunk_bytes
    if small or limits.fits(node):
        return make(
            Scatter(name, node.shape, node.dtype, not small), node.args, node.shape, node.dtype
        )
    wide = x.row_bytes >= WIDE_ROW
    codes, rows = sorted_pairs(codes, iota(x.rows) if wide else x)
    codes, rows = staged(codes), taken(x, staged(rows)) if wide else staged(rows)
    firsts = staged(searched(codes, iota(node.rows + 1), "left", in_order=True))
    band, step = limits.band(4 * node.row_bytes), min(limits.step(x), limits.step(codes))
    return mapped(SortedGroups, [codes, rows, firsts], node.shape, node.dtype, name, band, step)


def scattered(name: str, codes: Node, x: Node, groups: int) -> Node:
    """`codes` are int64 in range(groups). `x` is float32, float64 or an integer type."""
    dtype = np.dtype(np.float64) if name == "sum" and x.dtype.kind == "f" else x.dtype
    shape, kept = (groups, *x.shape[1:]), ((), all_but(x.ndim, 0))
    return choice(_choose_scatter, [codes, x], shape, dtype, name, kept=kept)


def counted(codes: Node, groups: int) -> Node:
    return scattered("sum", codes, constant(1, codes.shape, INDEX), groups)


def _differ(later: np.ndarray, earlier: np.ndarray, equal_nan: bool) -> Any:
    differ = later != earlier
    if equal_nan and later.dtype.kind in "fcmM":
        differ &= ~(np.isnan(later) & np.isnan(earlier))
    return differ


def distinct_by_sorting(x: Node, equal_nan: bool) -> Node:
    """The sorted distinct values of a 1-D array whose bytes do not tell which are equal."""
    if x.rows < 2:
        return x
    ordered, rest = staged(sorted_values(x)), x.rows - 1
    changes = block(
        _differ, [sliced(ordered, 1, rest), sliced(ordered, 0, rest)], (rest,), bool, equal_nan
    )
    firsts = positions(concatenated([constant(True, (1,), bool), changes]))
    return deferred(_take_firsts, [], [ordered, firsts], (None,), x.dtype)


def _take_firsts(node: Node, limits: Limits, values: object) -> Node:
    return taken(node.args[0], node.args[1], in_order=True)
