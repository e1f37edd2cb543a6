"""Random values as vector code: each is a function of a key and a position.

Users rely on a seed's values, so nothing here may change them. They are the same on every CPU,
because the code is made of integer arithmetic, exactly rounded operations and ooc's own vector
maths. A sampler must end whatever its parameters, so a comparison with NaN accepts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.kernels.values import INDEX, Operand, Value, Variable, intrinsic, where
from ooc.kernels.vmath import exp, log, log1p
from ooc.kernels.vmath.primitives import lookup, polynomial, shifter

_LOW = 0xFFFFFFFF
_SHUFFLE_ROUNDS = 10
_SMALL_MEAN = 10  # counts are found by inversion below this, and by rejection from it on
_NEGLIGIBLE = 1e-20  # a probability; rounding can leave some of a uniform number unspent
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]  # enough for a quarter turn
# What Stirling's formula leaves of log(k!), rounded so that no C library's last digit matters.
_STIRLING_ERRORS = [
    round(math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(2 * math.pi) / 2, 11)
    for x in range(1, 17)
]


def philox(counter: Sequence[Any], key: Sequence[Any]) -> list[Any]:
    """Philox4x32-10, by Salmon et al. Each word is the low half of an unsigned 64-bit number."""
    (a, b, c, d), (left, right) = counter, key
    for _ in range(10):
        first, second = (a & _LOW) * 0xD2511F53, (c & _LOW) * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ left, second, (first >> 32) ^ d ^ right, first
        left, right = left + 0x9E3779B9, right + 0xBB67AE85
    return [word & _LOW for word in (a, b, c, d)]


class RandomBits(NamedTuple):
    """Those of one element: 128 for each attempt."""

    position: Value
    key: Value
    salt: Value

    def numbers(self, attempt: Operand = 0) -> tuple[Value, Value]:
        position = self.position.convert(np.uint64)
        counter = position, position >> 32, position.like(attempt), self.salt
        a, b, c, d = philox(counter, (self.key, self.key >> 32))
        return a | b << 32, c | d << 32

    def fractions(self, attempt: Operand = 0) -> list[Value]:
        """Two, each the middle of one of 2**52 equal parts of (0, 1)."""
        above_one = [(x >> 12 | 0x3FF << 52).view(np.float64) for x in self.numbers(attempt)]
        return [x - (1 - 2.0**-53) for x in above_one]


def _uniform(bits: RandomBits) -> Value:
    return (bits.numbers()[0] >> 11).convert(INDEX).convert(np.float64) * 2.0**-53


def _product(x: Value, y: Value) -> tuple[Value, Value]:
    """The high and the low 64 bits."""
    inner = (x >> 32) * (y & _LOW) + ((x & _LOW) * (y & _LOW) >> 32)
    outer = (x & _LOW) * (y >> 32) + (inner & _LOW)
    return (x >> 32) * (y >> 32) + (inner >> 32) + (outer >> 32), x * y


def _integer(bits: RandomBits, span: Value) -> Value:
    """Below `span`, where 0 stands for 2**64. Scaling 128 bits leaves no bias worth rejecting."""
    leading, trailing = bits.numbers()
    high, low = _product(leading, span)
    carries = low + _product(trailing, span)[0] < low
    return where(span == 0, leading, high + carries.convert(np.uint64))


def _shuffled(bits: RandomBits, length: Value, side: Value) -> Value:
    """Where a Feistel network on a square sends the position, applied until that is in range."""
    function, place = side.function, Variable(bits.position.convert(np.uint64))
    pending, rounds = Variable(side == side), function.constant(_SHUFFLE_ROUNDS, np.uint64)
    with function.while_any(pending):
        row = place.get() / side
        left, right = Variable(row), Variable(place.get() - row * side)
        with function.loop(rounds.like(0), rounds) as turn:
            noise = bits._replace(position=right.get()).numbers(turn.splat(side.lanes))[0]
            mixed = left.get() + _product(noise, side & _LOW)[0]
            left.set(right.get())
            right.set(where(mixed >= side, mixed - side, mixed))
        place.set(where(pending.get(), left.get() * side + right.get(), place.get()))
        pending.set(place.get() >= length)
    return place.get().convert(INDEX)


def _normal(bits: RandomBits, attempt: Operand = 0) -> Value:
    """One of Box and Muller's pair. A half turn gives the sine the distribution of a whole one."""
    radius, turn = bits.fractions(attempt)
    angle = (turn - 0.5) * math.pi
    return intrinsic("sqrt", log(radius) * -2) * (angle * polynomial(angle * angle, _SINE))


def _by_rejection(
    propose: Callable[[Value], tuple[Value, Value]], wanted: Value, otherwise: Value
) -> Value:
    """In each wanted lane, the first value that `propose(attempt)` does not reject."""
    function, pending, result = wanted.function, Variable(wanted), Variable(otherwise)
    attempt = Variable(function.constant(1, np.uint64, wanted.lanes))
    with function.while_any(pending):
        value, rejected = propose(attempt.get())
        result.set(where(pending.get(), value, result.get()))
        pending.set(pending.get() & rejected)
        attempt.set(attempt.get() + 1)
    return result.get()


def _gamma_factors(bits: RandomBits, shape: Value) -> tuple[Value, Value]:
    """Marsaglia and Tsang's method: a value, and the logarithm of its factor for small shapes."""
    small = shape < 1
    d = where(small, shape + 1, shape) - 1 / 3
    c = 1 / intrinsic("sqrt", d * 9)

    def propose(attempt: Value) -> tuple[Value, Value]:
        z, u = _normal(bits, attempt * 2), bits.fractions(attempt * 2 + 1)[0]
        root, square = 1 + c * z, z * z
        v = root * root * root
        doubtful = u >= 1 - 0.0331 * square * square
        return d * v, (root <= 0) | doubtful & (log(u) >= square * 0.5 + d * (1 - v + log(v)))

    boost = Variable(shape.like(0))
    with shape.function.when(small.any()):
        boost.set(where(small, log(bits.fractions()[0]) / abs(shape), 0))
    return _by_rejection(propose, d > 0, d), boost.get()


def _gamma(bits: RandomBits, shape: Value) -> Value:
    value, boost = _gamma_factors(bits, shape)
    return value * exp(boost)


def _log_gamma(bits: RandomBits, shape: Value) -> Value:
    """For ratios of values that may underflow."""
    value, boost = _gamma_factors(bits, shape)
    return log(value) + boost


def _by_inversion(
    bits: RandomBits, wanted: Value, first: Value, ratio: Callable[[Value], Value]
) -> Value:
    """A count, given the probability of 0, and that of each k as a multiple of the one before."""
    rest, mass = Variable(bits.fractions()[0]), Variable(first)
    count, pending = Variable(first.like(0)), Variable(wanted & (rest.get() > first))
    with first.function.while_any(pending):
        count.set(where(pending.get(), count.get() + 1, count.get()))
        rest.set(rest.get() - mass.get())
        mass.set(where(pending.get(), mass.get() * ratio(count.get()), 0))
        pending.set((rest.get() > mass.get()) & (mass.get() > _NEGLIGIBLE))
    return count.get()


def _log_poisson(k: Value, mean: Value) -> Value:
    """The logarithm of the probability of k, arranged so that large means lose no digits."""
    x = k + 1
    excess, square = x - mean, x * x
    series = (1 / 12 - (1 / 360 - 1 / 1260 / square) / square) / x
    error = where(k < 16, lookup(_STIRLING_ERRORS, k + shifter(k)), series)
    return excess - k * log1p(excess / mean) - log(x * (2 * math.pi)) * 0.5 - error


def _transformed(
    bits: RandomBits, attempt: Value, a: Value, b: Value, centre: Value, height: Value
) -> tuple[Value, Value]:
    """Hoermann's transformed rejection: a count, and the least log-probability that accepts it."""
    u, v = bits.fractions(attempt)
    u -= 0.5
    margin = 0.5 - abs(u)
    count = intrinsic("floor", (a * 2 / margin + b) * u + centre)
    return count, log(v * height / (a / (margin * margin) + b))


def _poisson(bits: RandomBits, mean: Value) -> Value:
    b = 0.931 + 2.53 * intrinsic("sqrt", mean)
    a, height = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)

    def propose(attempt: Value) -> tuple[Value, Value]:
        k, least = _transformed(bits, attempt, a, b, mean + 0.43, height)
        return k, (k < 0) | (least > _log_poisson(k, mean))

    small = mean < _SMALL_MEAN
    few = _by_inversion(bits, small, exp(-mean), lambda k: mean / k)
    return _by_rejection(propose, ~small, few)


def _binomial(bits: RandomBits, n: Value, chance: Value) -> Value:
    flipped = chance > 0.5
    p = where(flipped, 1 - chance, chance)
    mean, odds = n * p, p / (1 - p)
    spread = intrinsic("sqrt", mean * (1 - p))
    b = 1.15 + 2.53 * spread
    a, height = 0.0248 * b + 0.01 * p - 0.0873, (2.83 + 5.1 / b) * spread

    def log_weight(k: Value) -> Value:  # a binomial count is one of two Poisson counts of known sum
        return _log_poisson(k, mean) + _log_poisson(n - k, n - mean)

    small, peak = mean < _SMALL_MEAN, log_weight(intrinsic("floor", mean + p))

    def propose(attempt: Value) -> tuple[Value, Value]:
        k, least = _transformed(bits, attempt, a, b, mean + 0.5, height)
        return k, (k < 0) | (k > n) | (least > log_weight(k) - peak)

    few = _by_inversion(bits, small, exp(n * log1p(-p)), lambda k: (n - k + 1) / k * odds)
    count = _by_rejection(propose, ~small, where(few > n, n, few))
    return where(flipped, n - count, count)


SAMPLERS: dict[str, Callable[..., Value]] = {
    "uniform": _uniform,
    "fraction": lambda bits: bits.fractions()[0],
    "integer": _integer,
    "shuffled": _shuffled,
    "normal": _normal,
    "gamma": _gamma,
    "log_gamma": _log_gamma,
    "poisson": _poisson,
    "binomial": _binomial,
}


def sample(name: str, operands: Sequence[Value]) -> Value:
    """The operands are the fields of `RandomBits`, and then the sampler's parameters."""
    return SAMPLERS[name](RandomBits(*operands[:3]), *operands[3:])
