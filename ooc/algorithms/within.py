"""Recurrences within groups, with a value for each row in the rows' order.

Each group has a slot of state, if those fit the budget. If not, the rows are sorted by group, the
groups take turns in one slot, and the results are sorted back. A group sees the same rows in the
same order either way.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, Same, mapped
from ooc.algorithms.records import fields_of, packed, unpacked
from ooc.algorithms.rows import iota
from ooc.algorithms.sorting import sorted_by, sorted_pairs
from ooc.errors import MemoryBudgetError, Message, Option
from ooc.graph.kinds import Ordered, State, row_cost
from ooc.graph.node import Limits, Link, Links, Node, make, power_of_two
from ooc.kernels.routine import Routine

RUNNING = ("cumsum", "cumprod", "cummin", "cummax", "ewm_mean")
_WINDOWS = ("sum", "mean", "min", "max", "var", "std")
_UNORDERED, _TOO_LONG = 1, 2
_NAT = -(2**63)


class InTurn(Ordered):
    """Changes nothing, but its pass has the runs of an ordered one, and so a fold's rounding."""

    def start(self) -> State:
        return []

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        out[...] = blocks[0]


class Keyed(Ordered):
    """Its arguments are the values, their codes, and perhaps more columns."""

    slots: int

    def shapes(self, node_like: Any) -> list[tuple[tuple[int, ...], Any]]:
        """The shape and dtype of each array of a slot's state, for such values."""
        raise NotImplementedError

    def step(self, state: State, rows: np.ndarray, out: np.ndarray, *others: np.ndarray) -> None:
        """`rows` and `out` are 2-D."""
        raise NotImplementedError

    def along(self, node: Node, axis: int) -> Links | None:
        return (Link(axis), *[None] * (len(node.args) - 1)) if axis else None

    def start(self) -> State:
        return []

    def state_bytes(self, node: Node) -> int:
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.shapes(node)]
        return self.slots * (16 + sum(sizes))

    def workspace(self, node: Node, rows: int) -> int:
        return rows * sum([arg.row_bytes for arg in node.args])

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        if not carry:
            shapes = [((2,), INDEX), *self.shapes(out)]
            carry += [np.zeros((self.slots, *shape), dtype) for shape, dtype in shapes]
        rows, *others = map(np.ascontiguousarray, blocks)
        self.step(carry, rows.reshape(len(out), -1), out.reshape(len(out), -1), *others)

    def rewrite(self, node: Node, limits: Limits) -> Node:
        fits = self.slots == 1 or self.state_bytes(node) <= 4 * limits.band_bytes
        return node if fits else self.by_sorting(node)

    def by_sorting(self, node: Node) -> Node:
        x, codes, *others = node.args
        columns = [x, iota(x.rows), *others]
        codes, records = sorted_pairs(codes, packed(columns))
        x, origins, *others = unpacked(records, fields_of(columns))
        in_groups = make(dataclasses.replace(self, slots=1), (x, codes, *others), x.shape, x.dtype)
        result = sorted_by(origins, in_groups)
        result = mapped(Same, [result], x.shape, x.dtype, cost=row_cost(node))
        return make(InTurn(), (result,), x.shape, x.dtype)


def _width(like: Any) -> int:
    return math.prod(like.shape[1:])


def _enter(code: int, seen: np.ndarray) -> tuple[int, int]:
    """The slot of a row, and how many rows of its group came before. `seen` has code and count."""
    slot = code if len(seen) > 1 else 0
    before = seen[slot, 1] if seen[slot, 0] == code else 0
    seen[slot, 0], seen[slot, 1] = code, before + 1
    return slot, before


@Routine
def _run(
    codes: np.ndarray, seen: np.ndarray, totals: np.ndarray, begun: np.ndarray, rows: np.ndarray,
    out: np.ndarray, op: int, skip: bool, alpha: Any,
) -> None:  # fmt: skip
    for i in range(len(codes)):
        slot, before = _enter(codes[i], seen)
        if before and op == 0 and not skip:  # the common case, as a vector loop for wide rows
            row, running, result = rows[i], totals[slot], out[i]
            for j in range(len(row)):
                running[j] = result[j] = running[j] + row[j]
            continue
        for j in range(rows.shape[1]):
            x, total = rows[i, j], totals[slot, j]
            has_begun = before > 0 and begun[slot, j]
            if skip and x != x:
                begun[slot, j], out[i, j] = has_begun, total if op == 4 and has_begun else x
                continue
            if not has_begun:
                total = x
            elif op == 0:
                total += x
            elif op == 1:
                total *= x
            elif op < 4:
                total = x if x != x or (x < total if op == 2 else x > total) else total
            elif x != total:
                total = x if total != total else (rows.dtype.type(1) - alpha) * total + alpha * x
            begun[slot, j], totals[slot, j], out[i, j] = True, total, total


class Running(Keyed):
    """One of `RUNNING`, over 64-bit numbers. A NaN that is skipped stays, except in a mean."""

    name: str
    skip_nan: bool
    alpha: float = 0.0

    def label(self) -> str:
        return f"group {self.name}"

    def shapes(self, node_like: Any) -> list[tuple[tuple[int, ...], Any]]:
        return [((_width(node_like),), node_like.dtype), ((_width(node_like),), bool)]

    def step(self, state: State, rows: np.ndarray, out: np.ndarray, *others: np.ndarray) -> None:
        op, alpha = RUNNING.index(self.name), rows.dtype.type(self.alpha)
        _run(others[0], *state, rows, out, op, self.skip_nan, alpha)


@Routine
def _delay(
    codes: np.ndarray, seen: np.ndarray, rings: np.ndarray, rows: np.ndarray, out: np.ndarray,
    fill: np.ndarray,
) -> None:  # fmt: skip
    periods = rings.shape[1]
    for i in range(len(codes)):
        slot, before = _enter(codes[i], seen)
        at = before % periods if periods > 1 else 0
        for j in range(rows.shape[1]):
            out[i, j] = rings[slot, at, j] if before >= periods else fill[j]
            rings[slot, at, j] = rows[i, j]


class Delayed(Keyed):
    """The value `periods` rows earlier in the group, of any dtype. `fill` is one element."""

    periods: int
    fill: bytes

    def label(self) -> str:
        return "group shift"

    def shapes(self, node_like: Any) -> list[tuple[tuple[int, ...], Any]]:
        return [((self.periods, _width(node_like)), node_like.dtype)]

    def step(self, state: State, rows: np.ndarray, out: np.ndarray, *others: np.ndarray) -> None:
        unit = np.dtype(f"u{math.gcd(rows.itemsize, 8)}")
        fill = np.frombuffer(self.fill * rows.shape[1], unit)
        _delay(others[0], state[0], state[1].view(unit), rows.view(unit), out.view(unit), fill)


def _join(first: Any, second: Any, op: int) -> tuple[float, float, float]:
    """Of partial results: a count, a total or extreme or mean, and a sum of squares."""
    n, a, s, m, b, t = first[0], first[1], first[2], second[0], second[1], second[2]
    if n == 0 or m == 0:
        return n + m, b if n == 0 else a, s + t
    if op < 4:
        return n + m, a + b if op < 2 else min(a, b) if op == 2 else max(a, b), 0.0
    gap, share = b - a, m / (n + m)
    return n + m, a + gap * share, s + t + gap * share * n * gap


def _put(target: np.ndarray, partial: tuple[float, float, float]) -> None:
    target[0], target[1], target[2] = partial


def _statistic(partial: Any, op: int, least: float, ddof: float) -> float:
    count, value, squares = partial
    if count < least or (op > 0 and count <= ddof):
        return np.nan
    if op < 4:
        return value / count if op == 1 else value
    return squares / (count - ddof) if op == 4 else math.sqrt(squares / (count - ddof))


@Routine
def _slide(
    codes: np.ndarray, times: np.ndarray, seen: np.ndarray, marks: np.ndarray, stamps: np.ndarray,
    rings: np.ndarray, recent: np.ndarray, rows: np.ndarray, out: np.ndarray, span: int, op: int,
    least: float, ddof: float, problem: np.ndarray,
) -> None:  # fmt: skip
    """A window is a queue in two parts, so that nothing is ever subtracted.

    Each row before `split` has the partial result from itself up to there. `recent` has the rest's.
    """
    mask = stamps.shape[1] - 1
    for i in range(len(codes)):
        slot, row = _enter(codes[i], seen)
        head, split = (marks[slot, 0], marks[slot, 1]) if row else (0, 0)
        time = times[i] if len(times) else row
        if time == _NAT or (row and time < stamps[slot, (row - 1) & mask]):
            problem[0] = _UNORDERED
            return
        while head < row and not 0 <= time - stamps[slot, head & mask] < span:
            head += 1
        if row - head > mask:
            problem[0] = _TOO_LONG
            return
        stamps[slot, row & mask] = time
        marks[slot, 0], marks[slot, 1] = head, split if head < split else row + 1
        for j in range(rows.shape[1]):
            ring, rest, x = rings[slot, j], recent[slot, j], rows[i, j]
            _put(ring[row & mask], (1.0, x, x - x) if x == x else (0.0, 0.0, 0.0))
            if head < split:
                _put(rest, _join(rest, ring[row & mask], op))
            else:
                for at in range(row - 1, head - 1, -1):
                    _put(ring[at & mask], _join(ring[at & mask], ring[(at + 1) & mask], op))
                _put(rest, (0.0, 0.0, 0.0))
            out[i, j] = _statistic(_join(ring[head & mask], rest, op), op, least, ddof)


class Sliding(Keyed):
    """A statistic of float64 over the last `span` rows, or ticks of a third argument of int64.

    A slot has room for `rows`, a power of two. For ticks, that follows the budget.
    """

    name: str
    span: int
    min_count: int
    ddof: int
    rows: int = 1

    def label(self) -> str:
        return f"rolling {self.name}"

    def shapes(self, node_like: Any) -> list[tuple[tuple[int, ...], Any]]:
        width, rows = _width(node_like), self.rows
        return [((2,), INDEX), ((rows,), INDEX), ((width, rows, 3), float), ((width, 3), float)]

    def rewrite(self, node: Node, limits: Limits) -> Node:
        by_time = len(node.args) > 2
        if by_time and self.slots > 1:  # one group's window may be far longer than another's
            return self.by_sorting(node)
        wanted = power_of_two(4 * limits.band(8 + 24 * _width(node))) if by_time else self.span
        if (rows := power_of_two(2 * min(wanted, node.rows) - 1)) != self.rows:
            return make(dataclasses.replace(self, rows=rows), node.args, node.shape, node.dtype)
        return super().rewrite(node, limits)

    def step(self, state: State, rows: np.ndarray, out: np.ndarray, *others: np.ndarray) -> None:
        codes, times, *_ = *others, np.empty(0, INDEX)
        numbers = self.span, _WINDOWS.index(self.name), float(self.min_count), float(self.ddof)
        _slide(codes, times, *state, rows, out, *numbers, problem := np.zeros(1, INDEX))
        if problem[0] == _UNORDERED:
            raise ValueError("the times of a window must be in rising order, and none missing")
        if problem[0] == _TOO_LONG:
            reason = f"a window has more than {self.rows:,} rows, and so needs more "
            raise MemoryBudgetError(Message(reason, Option("memory")))
