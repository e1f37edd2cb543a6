"""Logarithms: the exponent, plus a polynomial in the mantissa's distance from a nearby centre."""

import math

from ooc.kernels.values import Value, fma, where
from ooc.kernels.vmath.coefficients import LOG1P, LOG10_2, LOGS, RECIPROCALS
from ooc.kernels.vmath.primitives import bits, copysign, lookup, polynomial, shifter, split


def reduce_by_table(m: Value, base: str) -> tuple[Value, Value]:
    """r and log(c) for which m = c (1 + r), where c is the nearest twentieth."""
    shifted = fma(m, 20, shifter(m))
    return fma(m, lookup(RECIPROCALS, shifted), -1), lookup(LOGS[base], shifted)


def _log(x: Value, base: str, log_of_e: float, log_of_2: list[float]) -> Value:
    m, e = split(x)
    coefficients = [log_of_e * number for number in (1, *LOG1P[m.dtype.itemsize])]
    if x.dtype.itemsize == 4:  # short enough without a table
        r, start, log_of_2 = m - 1, e * log_of_2[-1], log_of_2[:-1]
    else:
        r, start = reduce_by_table(m, base)
    total = fma(r, polynomial(r, coefficients), start)
    return fma(e, log_of_2[0], total) if log_of_2 else total


def log(x: Value) -> Value:
    return _log(x, "e", 1, [math.log(2)])


def log2(x: Value) -> Value:
    return _log(x, "2", math.log2(math.e), [1])


def log10(x: Value) -> Value:
    """In float32, log10(2) takes two parts, so that powers of ten give whole numbers."""
    return _log(x, "10", math.log10(math.e), LOG10_2[x.dtype.itemsize])


def log1p(x: Value) -> Value:
    total = x + 1
    lost, rough = x - (total - 1), log(total)
    # Negating the exponent gives 1/total within 13%, and exactly at 1, where it matters most.
    reciprocal = (bits(x.like(1)) * 2 - bits(total)).view(x.dtype)
    return copysign(where(total < 2.0**60, fma(lost, reciprocal, rough), rough), x)
