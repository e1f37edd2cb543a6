"""The loops of rolling statistics. Vectors run across columns, with their state in registers.

Rows are cut into blocks as long as the window. Any window is then the end of one block joined to
the start of the next (van Herk, Gil and Werman). That takes three joins for each element and never
subtracts, so nothing drifts. A partial result is a count and a value (a total, extreme or mean),
and for a spread also a sum of squares.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ooc.kernels.addressing import ByteKernel
from ooc.kernels.values import LANES, Value, Variable, intrinsic, where

_FLOAT = np.dtype(np.float64)
Partial = list[Value]


class _Windows(ByteKernel):
    """Its numbers start with the columns, the window's length, `min_count` and `ddof`."""

    def __init__(self, statistic: str, dtype: str, more_numbers: int) -> None:
        super().__init__()
        self.statistic, self.dtype = statistic, np.dtype(dtype)
        self.columns, self.length, self.least, self.ddof, *self.more = self.numbers(
            4 + more_numbers
        )
        self.row_bytes, self.lanes = self.columns * self.dtype.itemsize, 1
        extreme = {"min": np.inf, "max": -np.inf}.get(statistic, 0.0)
        self.nothing = [0.0, extreme, 0.0][: 2 + (statistic in ("var", "std"))]

    def each_column(self) -> Iterator[Value]:
        for column, lanes in self.vectors(self.columns, LANES):
            self.lanes = lanes
            yield column

    def fetch_next(self, address: Value) -> None:
        """The processor does not foresee a walk down one vector of columns after another."""
        if self.lanes > 1:
            nbytes = self.lanes * self.dtype.itemsize
            self.prefetch(address + 2 * nbytes, nbytes)

    def empty(self) -> Partial:
        return [self.function.constant(number, _FLOAT, self.lanes) for number in self.nothing]

    def join(self, first: Partial, second: Partial) -> Partial:
        (n, a, *s), (m, b, *t) = first, second
        if self.statistic in ("min", "max"):
            return [n + m, where(b < a if self.statistic == "min" else b > a, b, a)]
        if not s:
            return [n + m, a + b]
        gap, share = b - a, m / where(n + m > 1, n + m, 1)
        return [n + m, a + gap * share, s[0] + t[0] + gap * share * n * gap]

    def add(self, state: list[Variable], address: Value, present: Value | None = None) -> None:
        x = self.load(address, self.dtype, self.lanes).convert(_FLOAT)
        self.fetch_next(address)
        valid = x == x if present is None else (x == x) & present.splat(self.lanes)
        before = [field.get() for field in state]
        after = self.join(before, [x.like(1), x, x.like(0)][: len(state)])
        for field, new, old in zip(state, after, before):
            field.set(where(valid, new, old))

    def finish_window(self, end: Partial, state: list[Variable], address: Value) -> None:
        count, value, *squares = self.join(end, [field.get() for field in state])
        least, ddof = (x.view(_FLOAT).splat(self.lanes) for x in (self.least, self.ddof))
        if squares or self.statistic == "mean":
            value = squares[0] / (count - ddof) if squares else value / count
        value = intrinsic("sqrt", value) if self.statistic == "std" else value
        enough = count >= least if self.statistic == "sum" else (count >= least) & (count > ddof)
        self.fetch_next(address)
        self.store(address, where(enough, value, np.nan), self.dtype)

    def load_partial(self, address: Value, stride: Value | int) -> Partial:
        fields = range(len(self.nothing))
        return [self.load(address + at * stride, _FLOAT, self.lanes) for at in fields]

    def store_partial(self, address: Value, stride: Value | int, state: list[Variable]) -> None:
        for at, field in enumerate(state):
            self.store(address + at * stride, field.get(), _FLOAT)

    def carried_rows(self, carry: Value) -> Iterator[tuple[list[Variable], Value, Value]]:
        """Each element's state, its offset, and that of its partial result in a row of them."""
        (phase,), stride = self.more, self.columns * 8
        for column in self.each_column():
            state = list(map(Variable, self.load_partial(carry + column * 8, stride)))
            place = Variable(phase)
            with self.function.loop(self.zero, self.rows) as row:
                with self.function.when(place.get() == 0):
                    for field, nothing in zip(state, self.empty()):
                        field.set(nothing)
                place.set(where(place.get() + 1 == self.length, 0, place.get() + 1))
                offset = row * self.row_bytes + column * self.dtype.itemsize
                yield state, offset, row * len(state) * stride + column * 8
            self.store_partial(carry + column * 8, stride, state)


def whole_windows(statistic: str, dtype: str) -> list[str]:
    """Row `i` of `out` is the window that ends at row `first_row + i` of the series.

    `earlier` has its rows from `low` to `middle`, and `later` those from there to `high`.
    """
    code = _Windows(statistic, dtype, 3)
    function, length, size = code.function, code.length, code.dtype.itemsize
    (earlier, later, out, ends), (low, middle, high) = code.arrays(4), code.more
    first, stop = code.first_row, code.first_row + code.rows

    def add(state: list[Variable], row: Value, column: Value) -> None:
        present = (row >= low) & (row < high)
        row = where(present, row, middle)
        start = where(row < middle, earlier - low * code.row_bytes, later - middle * code.row_bytes)
        code.add(state, start + row * code.row_bytes + column * size, present)

    with function.loop(first / length * length, stop, length) as block:
        unwanted = where(first > block, first - block, 0)
        for column in code.each_column():
            field_bytes = 8 * code.lanes
            state = list(map(Variable, code.empty()))
            with function.loop(code.zero, length - unwanted) as back:
                code.store_partial(ends + back * (len(state) * field_bytes), field_bytes, state)
                add(state, block - 1 - back, column)
            state = list(map(Variable, code.empty()))
            with function.loop(block, where(stop < block + length, stop, block + length)) as row:
                add(state, row, column)
                with function.when(row >= first):
                    end = ends + (block + length - 1 - row) * (len(state) * field_bytes)
                    target = out + (row - first) * code.row_bytes + column * size
                    code.finish_window(code.load_partial(end, field_bytes), state, target)
    return code.finish()


def block_ends(statistic: str, dtype: str) -> list[str]:
    """Given the series backwards: for each row, the partial result of the rest of its block."""
    code = _Windows(statistic, dtype, 1)
    rows, out, carry = code.arrays(3)
    for state, offset, partial in code.carried_rows(carry):
        code.store_partial(out + partial, code.columns * 8, state)
        code.add(state, rows + offset)
    return code.finish()


def joined_starts(statistic: str, dtype: str) -> list[str]:
    """Given the series and `block_ends` of a window earlier: the window that ends at each row."""
    code = _Windows(statistic, dtype, 1)
    rows, ends, out, carry = code.arrays(4)
    for state, offset, partial in code.carried_rows(carry):
        code.add(state, rows + offset)
        code.finish_window(code.load_partial(ends + partial, code.columns * 8), state, out + offset)
    return code.finish()
