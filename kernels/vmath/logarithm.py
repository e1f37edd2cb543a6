"""Logarithms: the exponent, plus a polynomial in the mantissa's distance from a nearby centre."""

import math

from ooc.kernels.values import Value, fma, where
from ooc.kernels.vmath.coefficients import LOG1P, LOG10_2, LOGS, RECIPROCALS
from ooc.kernels.vmath.primitives import bits, copysign, lookup, polynomial, shifter, split


def reduce_by_table(m: Value, base: str) -> tuple[Value, Value]:
    """r and log(c) for which m = c (1 + r), where c is the nearest twentieth."""
    shifted = fma(m, 20, shifter(m))
    return fma(m, lookup(RECIPROCALS, shifted), -1), lookup(LOGS[base], shifted)


def _log_of_mantissa(m: Value, base: str, log_of_e: float) -> Value:
    coefficients = [log_of_e * number for number in (1, *LOG1P[m.dtype.itemsize])]
    if m.dtype.itemsize == 4:  # short enough without a table
        r = m - 1
        return r * polynomial(r, coefficients)
    r, centre = reduce_by_table(m, base)
    return fma(r, polynomial(r, coefficients), centre)


def log(x: Value) -> Value:
    m, e = split(x)
    return fma(e, math.log(2), _log_of_mantissa(m, "e", 1))


def log2(x: Value) -> Value:
    m, e = split(x)
    return e + _log_of_mantissa(m, "2", math.log2(math.e))


def log10(x: Value) -> Value:
    m, e = split(x)
    total = _log_of_mantissa(m, "10", math.log10(math.e))
    for part in LOG10_2[x.dtype.itemsize][::-1]:  # precise enough for log10(1000) to be 3
        total = fma(e, part, total)
    return total


def log1p(x: Value) -> Value:
    total = x + 1
    lost, rough = x - (total - 1), log(total)
    # Negating the exponent gives 1/total within 13%, and exactly at 1, where it matters most.
    reciprocal = (bits(x.like(1)) * 2 - bits(total)).view(x.dtype)
    return copysign(where(total < 2.0**60, fma(lost, reciprocal, rough), rough), x)
