"""Circular functions and their inverses."""

import math

import numpy as np

from ooc.kernels.values import Value, fma, where
from ooc.kernels.vmath import coefficients as c
from ooc.kernels.vmath.primitives import (
    bits,
    clamp,
    copysign,
    even_series,
    lookup,
    odd_series,
    patch,
    shifter,
    signbit,
)

REDUCIBLE = {4: 2.0**17, 8: 2.0**40}  # beyond this, three parts of pi/2 are not enough


def _reduce(x: Value) -> tuple[Value, Value]:
    """For |x| = k pi/2 + r: an integer with the low bits of k, and r."""
    r = abs(x)
    shifted = fma(r, 2 / math.pi, shifter(x))
    k = shifted - shifter(x)
    for part in c.HALF_PI[x.dtype.itemsize]:
        r = fma(k, -part, r)
    return bits(shifted), r


def _finish(name: str, x: Value, result: Value, negate: Value) -> Value:
    """Flip the sign where the top bit of `negate` is set, and put right the huge arguments."""
    width = x.dtype.itemsize
    result = (bits(result) ^ (negate & 1 << 8 * width - 1)).view(x.dtype)
    return patch(result, abs(x) > REDUCIBLE[width], name, x)


def _to_top(k: Value, bit: int) -> Value:
    return k << 8 * k.dtype.itemsize - 1 - bit


def sin(x: Value) -> Value:
    k, r = _reduce(x)
    sine, cosine = odd_series(r, c.SIN), even_series(r, c.COS)
    return _finish("sin", x, where(k & 1 == 0, sine, cosine), _to_top(k, 1) ^ bits(x))


def cos(x: Value) -> Value:
    k, r = _reduce(x)
    sine, cosine = odd_series(r, c.SIN), even_series(r, c.COS)
    return _finish("cos", x, where(k & 1 == 0, cosine, sine), _to_top(k + 1, 1))


def tan(x: Value) -> Value:
    k, r = _reduce(x)
    even, above, below = k & 1 == 0, odd_series(r, c.TAN_ABOVE), even_series(r, c.TAN_BELOW)
    ratio = where(even, above, below) / where(even, below, above)
    return _finish("tan", x, ratio, _to_top(k, 0) ^ bits(x))


def _single_angle(rise: Value, run: Value) -> Value:
    """float32: the angle to the nearer axis needs only a short polynomial."""
    steep = rise > run
    angle = odd_series(where(steep, run, rise) / where(steep, rise, run), c.ARCTAN)
    return where(steep, math.pi / 2 - angle, angle)


def _double_angle(rise: Value, run: Value) -> Value:
    """float64: turn back by a tabled angle first. Neither side may be near overflow."""
    # A difference of bit patterns is a rough quotient: enough to choose a half octave.
    steps = (bits(rise) - bits(run)).view(np.int64) >> 51
    cell = clamp(steps, -8, 7).view(np.float64)
    slope = lookup(c.SLOPES, cell)
    rest = fma(-slope, run, rise) / fma(slope, rise, run)
    return lookup(c.ANGLES, cell) + odd_series(rest, c.ARCTAN)


def arctan(x: Value) -> Value:
    size, angle = abs(x), _single_angle if x.dtype.itemsize == 4 else _double_angle
    return copysign(angle(where(size > 2.0**60, 2.0**60, size), x.like(1)), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    size = rise + run
    run = where(size == 0, 1, run)
    if x.dtype.itemsize == 4:
        angle = where(rise == run, math.pi / 4, _single_angle(rise, run))  # inf/inf
    else:
        angle = _double_angle(rise, run)
    angle = copysign(where(signbit(x), math.pi - angle, angle), y)
    if x.dtype.itemsize == 4:
        return angle
    return patch(angle, (size > 2.0**900) | ((size < 2.0**-900) & (size != 0)), "atan2", y, x)
