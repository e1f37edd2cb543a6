"""Circular functions and their inverses."""

import math

from ooc.kernels.values import Value, fma, where
from ooc.kernels.vmath.coefficients import ARCTAN, COS, HALF_PI, SIN, TAN_ABOVE, TAN_BELOW
from ooc.kernels.vmath.primitives import bits, copysign, patch, polynomial, shifter, signbit

REDUCIBLE = {4: 2.0**18, 8: 2.0**40}  # beyond this, three parts of pi/2 are not enough


def _odd_series(r: Value, coefficients: dict[int, list[float]]) -> Value:
    square = r * r
    return fma(square * r, polynomial(square, coefficients[r.dtype.itemsize]), r)


def _even_series(r: Value, coefficients: dict[int, list[float]]) -> Value:
    return polynomial(r * r, [1, *coefficients[r.dtype.itemsize]])


def _reduce(x: Value) -> tuple[Value, Value]:
    """For |x| = k pi/2 + r: an integer with the low bits of k, and r."""
    r = abs(x)
    shifted = fma(r, 2 / math.pi, shifter(x))
    k = shifted - shifter(x)
    for part in HALF_PI[x.dtype.itemsize]:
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
    sine, cosine = _odd_series(r, SIN), _even_series(r, COS)
    return _finish("sin", x, where(k & 1 == 0, sine, cosine), _to_top(k, 1) ^ bits(x))


def cos(x: Value) -> Value:
    k, r = _reduce(x)
    sine, cosine = _odd_series(r, SIN), _even_series(r, COS)
    return _finish("cos", x, where(k & 1 == 0, cosine, sine), _to_top(k + 1, 1))


def tan(x: Value) -> Value:
    k, r = _reduce(x)
    even, above, below = k & 1 == 0, _odd_series(r, TAN_ABOVE), _even_series(r, TAN_BELOW)
    ratio = where(even, above, below) / where(even, below, above)
    return _finish("tan", x, ratio, _to_top(k, 0) ^ bits(x))


def _first_quadrant(slope: Value, steep: Value) -> Value:
    """The angle with that slope, of at most 1, to the x axis or, if steep, to the y axis."""
    angle = _odd_series(slope, ARCTAN)
    return where(steep, math.pi / 2 - angle, angle)


def arctan(x: Value) -> Value:
    size = abs(x)
    steep = size > 1
    return copysign(_first_quadrant(where(steep, 1 / size, size), steep), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = where(steep, run, rise) / where(steep, rise, run)
    slope = where(rise == run, where(run == 0, run, 1), slope)  # 0/0 and inf/inf
    angle = _first_quadrant(slope, steep)
    return copysign(where(signbit(x), math.pi - angle, angle), y)
