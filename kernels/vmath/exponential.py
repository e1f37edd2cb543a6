"""exp, exp2, expm1 and tanh: 2**k times a polynomial in what is left of the argument."""

import math

import numpy as np

from ooc.kernels.values import Value, fma, where
from ooc.kernels.vmath.coefficients import (
    EXP2,
    EXPM1,
    LN2,
    POWERS,
    SHORT_EXPM1,
    TANH_ABOVE,
    TANH_BELOW,
)
from ooc.kernels.vmath.primitives import (
    bias,
    bits,
    clamp,
    copysign,
    even_series,
    lookup,
    odd_series,
    polynomial,
    precision,
    scale,
    shifter,
)


def saturate(x: Value, doubling: float) -> tuple[Value, Value]:
    """An exponent made safe to reduce, and whether its power vanishes.

    Vanishing lanes compute a power of 1, since an underflow costs x86 a hundred cycles.
    """
    info = np.finfo(x.dtype)
    high, vanishes = (info.maxexp + 1) * doubling, x < (info.minexp - info.nmant - 2) * doubling
    return where(vanishes, 0, where(x > high, high, x)), vanishes


def reduce_by_ln2(x: Value, offset: float) -> tuple[Value, Value, Value]:
    """k + offset, k and r for which x = k ln 2 + r. The offset's size sets the step of k."""
    shifted = fma(x, 1 / math.log(2), offset)
    k, (high, low) = shifted - offset, LN2[x.dtype.itemsize]
    return shifted, k, fma(k, -low, fma(k, -high, x))


def _places(x: Value) -> int:
    """float64 takes k in sixteenths, for a table. float32's polynomials are short without."""
    return 4 if x.dtype.itemsize == 8 else 0


def _assemble(shifted: Value, k: Value, r: Value, coefficients: list[float]) -> Value:
    """2**k (1 + r P(r))."""
    if not _places(r):
        return scale(polynomial(r, [1, *coefficients]), k)
    step = lookup(POWERS, shifted)
    return scale(fma(step * r, polynomial(r, coefficients), step), k, _places(r))


def exp(x: Value) -> Value:
    x, vanishes = saturate(x, math.log(2))
    coefficients = [1, *(SHORT_EXPM1 if _places(x) else EXPM1[4])]
    return where(vanishes, 0, _assemble(*reduce_by_ln2(x, shifter(x, _places(x))), coefficients))


def exp2(x: Value) -> Value:
    x, vanishes = saturate(x, 1)
    shifted = x + shifter(x, _places(x))
    k = shifted - shifter(x, _places(x))
    return where(vanishes, 0, _assemble(shifted, k, x - k, EXP2[x.dtype.itemsize]))


def _half_power(shifted: Value) -> Value:
    """2**k / 2, from k + _half_offset."""
    return (bits(shifted) << precision(shifted)).view(shifted.dtype)


def _half_offset(x: Value) -> float:
    return shifter(x) + bias(x) - 1


def expm1(x: Value) -> Value:
    """Works in halves, because 2**k overflows a little before the result does."""
    shifted, _, r = reduce_by_ln2(clamp(x, -40, (bias(x) + 1.25) * math.log(2)), _half_offset(x))
    rest, power = fma(r * r, polynomial(r, EXPM1[x.dtype.itemsize]), r), _half_power(shifted)
    half = fma(power, rest, power - 0.5)
    return where(abs(x) < 2.0**-60, x, half + half)  # halving loses -0.0 and subnormal bits


def tanh(x: Value) -> Value:
    """The addition formula for |x| = k ln(2)/2 + r. With k rounded down, nothing cancels."""
    size, step = abs(x), math.log(2) / 2
    size = where(size > 20, 20, size)
    shifted = fma(size, 1 / step, -0.499) + _half_offset(x)
    r = fma(shifted - _half_offset(x), -step, size)
    above, below = odd_series(r, TANH_ABOVE), even_series(r, TANH_BELOW)
    weight, both = _half_power(shifted) - 0.5, above + below
    return copysign(fma(weight, both, above) / fma(weight, both, below), x)
