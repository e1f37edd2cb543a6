"""x**y as exp(y log x), with enough spare bits that a representable result comes out exactly."""

import math

import numpy as np

from ooc.kernels.values import Value, Variable, fma, intrinsic, where
from ooc.kernels.vmath import coefficients as c
from ooc.kernels.vmath.exponential import reduce_by_ln2, saturate
from ooc.kernels.vmath.logarithm import reduce_by_table
from ooc.kernels.vmath.primitives import (
    clamp,
    copysign,
    lookup,
    polynomial,
    scale,
    shifter,
    signbit,
    split,
)


def _single(x: Value, y: Value) -> Value:
    """float64 has the spare bits, and short polynomials will do."""
    m, e = (part.convert(np.float64) for part in split(x))
    r, centre = reduce_by_table(m, "2")
    t = y.convert(np.float64) * fma(r, polynomial(r, c.SHORT_LOG2), centre + e)
    t = clamp(t, -200, 200)
    k = t + shifter(t) - shifter(t)
    return scale(polynomial(t - k, [1, *c.EXP2[4]]), k).convert(np.float32)


def _long_log(x: Value) -> tuple[Value, Value]:
    """log(x) as a sum, to about 64 bits: log(m / centre) = 2 atanh(s / 2)."""
    m, e = split(x)
    shifted = m + shifter(x, 4)
    centre = shifted - shifter(x, 4)
    distance, reciprocal = m - centre, 2 / (m + centre)
    s = distance * reciprocal
    remainder = fma(s, distance * -0.5, fma(-s, centre, distance))
    square = s * s
    cube, series = square * s, polynomial(square, c.ATANH)
    near = fma(cube, series, s)
    far = fma(e, c.COARSE_LN2[0], lookup(c.COARSE_LOGS, shifted))
    high = far + near
    low = fma(remainder, reciprocal, fma(e, c.COARSE_LN2[1], lookup(c.LOG_TAILS, shifted)))
    return high, low + fma(cube, series, s - near) + (far - high + near)


def _double(x: Value, y: Value) -> Value:
    high, low = _long_log(x)
    t = y * high
    clamped, vanishes = saturate(t, math.log(2))
    shifted, k, r = reduce_by_ln2(clamped, shifter(x, 4))
    tail = where(clamped == t, fma(y, low, fma(y, high, -t)), 0)
    r += tail + lookup(c.POWER_TAILS, shifted)
    step = lookup(c.POWERS, shifted)
    mantissa = fma(step, fma(r * r, polynomial(r, c.SHORT_EXPM1), r), step)
    return where(vanishes, 0, scale(mantissa, k, 4))


def power(x: Value, y: Value) -> Value:
    size = abs(x)
    magnitude = (_single if x.dtype.itemsize == 4 else _double)(size, y)
    result = Variable(magnitude)
    with x.function.when((signbit(x) | (magnitude != magnitude)).any()):
        magnitude = where((size == 1) | (y == 0), 1, magnitude)  # even if the other one is NaN
        whole, half = intrinsic("rint", y) == y, y * 0.5
        odd = whole & (intrinsic("rint", half) != half)
        signed = where(odd, copysign(magnitude, x), magnitude)
        result.set(where(~whole & (x < 0) & (x > -np.inf), np.nan, signed))
    return result.get()
