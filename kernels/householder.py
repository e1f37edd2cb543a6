"""Householder's QR of a tall block, in slabs of rows that stay in the nearest cache.

A slab holds `HEIGHT` rows, column by column. Reflection `j` of a slab mixes it with row `j` of the
triangle, and leaves its vector in the column that it clears. The triangle's rows start as the
block's own first rows: from rows of zeros, Q would not be orthonormal where the rank is low.

LAPACK takes several times as long on such blocks, as it goes over all rows for each column.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from ooc.kernels.addressing import ByteKernel
from ooc.kernels.linking import generated
from ooc.kernels.values import LANES, Value, fma, intrinsic, where

HEIGHT = 64
_FLOAT = np.dtype(np.float64)
_COLUMN_BYTES = 8 * HEIGHT
_EXPONENT = 0x7FF << 52
Column = list[Value]


def _larger(a: Value, b: Value) -> Value:
    return where(a > b, a, b)


def _across_lanes(combine: Callable[[Value, Value], Value], x: Value) -> Value:
    while half := x.lanes // 2:
        x = combine(x.pick(range(half)), x.pick(range(half, 2 * half)))
    return x


def _dot(a: Column, b: Column) -> Value:
    total = a[0] * b[0]
    for x, y in zip(a[1:], b[1:]):
        total = fma(x, y, total)
    return _across_lanes(operator.add, total)


class _Reflections(ByteKernel):
    def column(self, address: Value) -> Column:
        return [self.load(address + 8 * at, _FLOAT, LANES) for at in range(0, HEIGHT, LANES)]

    def store_column(self, address: Value, column: Column) -> None:
        for at, part in zip(range(0, HEIGHT, LANES), column):
            self.store(address + 8 * at, part, _FLOAT)

    def count(self, slab: Value, pivots: Value) -> Value:
        """A slab's reflections: one for each row that the triangle has by its end."""
        end = (slab + 1) * HEIGHT
        return where(end < pivots, end, pivots)

    def reflection(self, pivot: Value, address: Value) -> tuple[Column, Value]:
        """The vector and the factor of the reflection that moves a column into its pivot."""
        top, column = self.load(pivot, _FLOAT), self.column(address)
        largest = _across_lanes(_larger, functools.reduce(_larger, map(abs, column)))
        # In units of a power of two, so that no square overflows or vanishes.
        unit = (_larger(largest, abs(top)).view(np.int64) & _EXPONENT).view(_FLOAT)
        unit = _larger(unit, unit.like(np.finfo(_FLOAT).tiny))
        scale = 1 / unit
        top, column = top * scale, [part * scale.splat(LANES) for part in column]
        norm = intrinsic("sqrt", fma(top, top, _dot(column, column)))
        result = where(top < 0, norm, -norm)
        self.store(pivot, result * unit, _FLOAT)
        share = where(norm == 0, 0, 1 / (top - result)).splat(LANES)
        return [part * share for part in column], where(norm == 0, 0, (result - top) / result)

    def reflect(self, vector: Column, factor: Value, pivot: Value, address: Value) -> None:
        top, column = self.load(pivot, _FLOAT), self.column(address)
        weight = -factor * (top + _dot(vector, column))
        self.store(pivot, top + weight, _FLOAT)
        weight = weight.splat(LANES)
        self.store_column(address, [fma(weight, v, x) for v, x in zip(vector, column)])


@generated
def factorise() -> list[str]:
    """Clears the first `pivots` of `width` columns into `triangle`, which starts as zeros."""
    code = _Reflections()
    (slabs, factors, triangle), (width, pivots) = code.arrays(3), code.numbers(2)
    loop, when = code.function.loop, code.function.when
    with loop(code.zero, code.rows) as slab, loop(code.zero, code.count(slab, pivots)) as j:
        columns, row = slabs + slab * width * _COLUMN_BYTES, triangle + j * width * 8
        with when((lane := j - slab * HEIGHT) >= 0), loop(j, width) as at:
            source = columns + at * _COLUMN_BYTES + lane * 8
            code.store(row + at * 8, code.load(source, _FLOAT), _FLOAT)
            code.store(source, 0, _FLOAT)
        vector, factor = code.reflection(row + j * 8, columns + j * _COLUMN_BYTES)
        code.store_column(columns + j * _COLUMN_BYTES, vector)
        code.store(factors + (slab * pivots + j) * 8, factor, _FLOAT)
        with loop(j + 1, width) as at:
            code.reflect(vector, factor, row + at * 8, columns + at * _COLUMN_BYTES)
    return code.finish()


@generated
def multiply() -> list[str]:
    """Q times `small`, which has `width` columns and is used up, into slabs that start as zeros."""
    code = _Reflections()
    (slabs, factors, small, out), (width, pivots) = code.arrays(4), code.numbers(2)
    loop, when = code.function.loop, code.function.when
    with loop(code.zero, code.rows) as done:
        slab = code.rows - 1 - done
        count, columns = code.count(slab, pivots), out + slab * width * _COLUMN_BYTES
        with loop(code.zero, count) as undone:
            j = count - 1 - undone
            row = small + j * width * 8
            vector = code.column(slabs + (slab * pivots + j) * _COLUMN_BYTES)
            factor = code.load(factors + (slab * pivots + j) * 8, _FLOAT)
            with loop(code.zero, width) as at:
                code.reflect(vector, factor, row + at * 8, columns + at * _COLUMN_BYTES)
            with when((lane := j - slab * HEIGHT) >= 0), loop(code.zero, width) as at:
                target = columns + at * _COLUMN_BYTES + lane * 8
                code.store(target, code.load(row + at * 8, _FLOAT), _FLOAT)
    return code.finish()
