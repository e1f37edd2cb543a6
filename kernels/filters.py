"""The loop of a filter along one axis. Vectors run along memory, whichever axis that is.

Sums are of float64, and add in the order that SciPy's do. An integer result is cut off and not
rounded, so the last bit of the sum can decide it.
"""

from __future__ import annotations

import numpy as np

from ooc.kernels.addressing import BYTE, INT32, ByteKernel
from ooc.kernels.casts import cast
from ooc.kernels.values import Value, Variable, where

_FLOAT = np.dtype(np.float64)
_WIDTHS = (32, 8, 1)  # lanes. Several vectors at once hide the time that each addition takes


class _LineFilter(ByteKernel):
    """`gap` bytes lie between one neighbour and the next."""

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.dtype = np.dtype(dtype)
        self.values, self.weights, self.out = self.arrays(3)
        self.run, self.pitch, self.offset, self.gap, self.length = self.numbers(5)

    def neighbour(self, first: Value, at: Value, lanes: int) -> Value:
        return self.load(first + at * self.gap, self.dtype, lanes)

    def weighted(self, x: Value, at: Value) -> Value:
        return x.convert(_FLOAT) * self.load(self.weights + at * 8, _FLOAT).splat(x.lanes)

    def weighted_sum(self, first: Value, lanes: int) -> Value:
        last = self.length - 1
        total = Variable(self.weighted(self.neighbour(first, last, lanes), last))
        with self.function.loop(self.zero, last) as at:
            total.set(total.get() + self.weighted(self.neighbour(first, at, lanes), at))
        return total.get()

    def paired_sum(self, first: Value, lanes: int, subtracts: bool) -> Value:
        """Of weights that mirror each other."""
        middle, exact = self.length >> 1, INT32 if self.dtype.itemsize <= 2 else _FLOAT
        total = Variable(self.weighted(self.neighbour(first, middle, lanes), middle))
        with self.function.loop(self.zero, middle) as at:
            a, b = (self.neighbour(first, k, lanes).convert(exact) for k in (at, 2 * middle - at))
            total.set(total.get() + self.weighted(a - b if subtracts else a + b, at))
        return total.get()

    def mean(self, first: Value, lanes: int) -> Value:
        total = Variable(self.function.constant(0, _FLOAT, lanes))
        with self.function.loop(self.zero, self.length) as at:
            total.set(total.get() + self.neighbour(first, at, lanes).convert(_FLOAT))
        return total.get() / self.length.convert(_FLOAT).splat(lanes)

    def extreme(self, first: Value, lanes: int, largest: bool) -> Value:
        best = Variable(self.neighbour(first, self.zero, lanes))
        with self.function.loop(self.zero + 1, self.length) as at:
            x, old = self.neighbour(first, at, lanes), best.get()
            best.set(where((x > old if largest else x < old) | (x != x), x, old))
        return best.get()

    def result(self, kind: str, first: Value, lanes: int) -> Value:
        if kind in ("minimum", "maximum"):
            return self.extreme(first, lanes, kind == "maximum")
        if kind in ("symmetric", "antisymmetric"):
            return self.paired_sum(first, lanes, kind == "antisymmetric")
        return self.mean(first, lanes) if kind == "mean" else self.weighted_sum(first, lanes)


def line_filter(kind: str, dtype: str, result: str) -> list[str]:
    """A row of `out` has `run` elements. Its input begins `offset` into a row of `pitch` bytes."""
    code, wanted = _LineFilter(dtype), np.dtype(result)
    function, run = code.function, code.run
    with function.loop(code.zero, code.rows) as row:
        values = code.values + row * code.pitch + code.offset
        out = code.out + row * run * wanted.itemsize
        for wider, lanes in zip((1 << 62, *_WIDTHS), _WIDTHS):
            suits = (run >= lanes) & (run < wider)
            with function.when(suits), function.loop(code.zero, run, lanes) as at:
                at = where(at > run - lanes, run - lanes, at)  # the last vector repeats some
                x = code.result(kind, values + at * code.dtype.itemsize, lanes)
                if x.dtype != wanted:
                    x = cast(x.convert(_FLOAT), BYTE if wanted.kind == "b" else wanted)
                code.store(out + at * wanted.itemsize, x, wanted)
    return code.finish()
