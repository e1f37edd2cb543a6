"""Reductions, each as four functions over a state: start, update, merge and finish."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.kernels.casts import FLOAT16, FLOAT32, FLOAT64, cast, complex_part, make_complex
from ooc.kernels.ops import apply, is_nan
from ooc.kernels.values import INDEX, Value, fma, where

State = Sequence[Value]


class Reducer(NamedTuple):
    start: tuple[np.ndarray, ...]  # the state of an empty reduction, as 0-d arrays
    update: Callable[[State, Value, Value], State]  # given an element and its flat position
    merge: Callable[[State, State], State]
    finish: Callable[[State], Value]
    dtype: np.dtype  # of what `finish` gives

    def merge_lanes(self, state: State) -> State:
        while (half := state[0].lanes // 2) > 0:
            low, high = ([field.pick(range(at, at + half)) for field in state] for at in (0, half))
            state = self.merge(low, high)
        return state


class Pair(NamedTuple):
    """A float64 and the rounding error it has gathered: together, twice the precision."""

    high: Value
    low: Value

    def plus(self, high: Value, low: Value | None = None) -> Pair:
        total = self.high + high
        taken = total - self.high
        lost = (self.high - (total - taken)) + (high - taken)
        return Pair(total, self.low + (lost if low is None else lost + low))

    def times(self, high: Value, low: Value) -> Pair:
        product = self.high * high
        return Pair(product, fma(self.high, high, -product) + (self.high * low + self.low * high))

    def rounded(self) -> Value:
        return where(abs(self.low) < np.inf, self.high + self.low, self.high)


def _simple(start: np.ndarray, combine: Callable[[Value, Value], Value]) -> Reducer:
    return Reducer(
        (start,),
        lambda state, x, _: [combine(state[0], cast(x, start.dtype))],
        lambda a, b: [combine(a[0], b[0])],
        lambda state: state[0],
        start.dtype,
    )


def _sum(dtype: np.dtype) -> Reducer:
    if dtype != FLOAT64:
        start = np.zeros((), FLOAT64 if dtype.kind == "f" else dtype)
        return _simple(start, functools.partial(apply, "add"))
    return Reducer(
        (np.zeros(()),) * 2,
        lambda state, x, _: Pair(*state).plus(x),
        lambda a, b: Pair(*a).plus(*b),
        lambda state: Pair(*state).rounded(),
        FLOAT64,
    )


def _product(dtype: np.dtype) -> Reducer:
    def multiply(a: Value, b: Value) -> Value:
        product = apply("multiply", a, b)
        if dtype.kind == "c":  # (1 + 0j) * inf has a NaN in it
            one = make_complex(complex_part(a, 0).like(1), complex_part(a, 0).like(0))
            return where(a == one, b, where(b == one, a, product))
        return product

    return _simple(np.ones((), FLOAT32 if dtype == FLOAT16 else dtype), multiply)


def _last_in_order(dtype: np.dtype, largest: bool) -> np.ndarray:
    """The value that no other can lose to."""
    sign = -1 if largest else 1
    value: Any = not largest
    if dtype.kind in "fc":
        value = sign * np.inf if dtype.kind == "f" else complex(sign * np.inf, sign * np.inf)
    elif dtype.kind in "iu":
        value = np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    elif dtype.kind in "mM":
        return np.array(sign * (2**63 - 1), np.int64).view(dtype)
    return np.array(value, dtype)


def _extreme(op: str, dtype: np.dtype) -> Reducer:
    start = _last_in_order(dtype, "max" in op)
    if op in ("fmin", "fmax") and dtype.kind in "fcmM":
        start = np.array("NaT" if dtype.kind in "mM" else np.nan, dtype)
    return _simple(start, functools.partial(apply, op))


def _position(largest: bool, dtype: np.dtype) -> Reducer:
    def merge(a: State, b: State) -> State:
        a_nan, b_nan = is_nan(a[0]), is_nan(b[0])
        better = apply("greater" if largest else "less", b[0], a[0]) & ~a_nan | b_nan & ~a_nan
        tied = apply("equal", a[0], b[0]) | a_nan & b_nan
        take = better | tied & (b[1] < a[1])
        return [where(take, new, old) for new, old in zip(b, a)]

    start = (_last_in_order(dtype, largest), np.array(2**63 - 1, INDEX))
    return Reducer(start, lambda s, x, at: merge(s, [x, at]), merge, lambda s: s[1], INDEX)


def _squares(skip_nan: bool, dtype: np.dtype) -> Reducer:
    """The sum of squared deviations from the mean, in one pass and without dividing.

    The state is the count, the first element, and the sums of the differences from that element
    and of their squares. The sums are Pairs, so little is lost even when it is an outlier.
    """

    def update(state: State, x: Value, _: Value) -> State:
        count, x = state[0], cast(x, FLOAT64)
        origin = where(count == 0, x, state[1])
        difference, weight = x - origin, x.like(1)
        if skip_nan:
            difference, weight = where(x != x, 0, difference), where(x != x, 0, weight)
        square = difference * difference
        squares = Pair(*state[4:]).plus(square, fma(difference, difference, -square))
        return [count + weight, origin, *Pair(*state[2:4]).plus(difference), *squares]

    def merge(a: State, b: State) -> State:
        zero, origin = a[0].like(0), where(a[0] == 0, b[1], a[1])
        origin = where(a[0] + b[0] == 0, zero, origin)
        gap = Pair(where(b[0] == 0, origin, b[1]), zero).plus(-origin)
        sums = gap.times(b[0], zero).plus(*b[2:4])
        squares = sums.plus(*b[2:4]).times(*gap).plus(*b[4:])
        return [a[0] + b[0], origin, *sums.plus(*a[2:4]), *squares.plus(*a[4:])]

    def finish(state: State) -> Value:
        count, sums, squares = where(state[0] == 0, 1, state[0]), Pair(*state[2:4]), state[4:]
        mean = sums.high / count
        rest = (fma(-mean, count, sums.high) + sums.low) / count
        result = sums.times(-mean, -rest).plus(*squares).rounded()
        overflowed = (squares[0] == np.inf) & (abs(sums.high) < np.inf)
        return where(overflowed, np.inf, where(result < 0, 0, result))

    return Reducer((np.zeros(()),) * 6, update, merge, finish, FLOAT64)


def _count(dtype: np.dtype) -> Reducer:
    total = _sum(INDEX)
    return total._replace(update=lambda state, x, _: [state[0] + 1])


def _end(last: bool, dtype: np.dtype) -> Reducer:
    """Only for elements that come one at a time, in order. The state says whether one has come."""

    def merge(a: State, b: State) -> State:
        return [where(b[1] if last else ~a[1], new, old) for new, old in zip(b, a)]

    nothing = np.array({"f": np.nan, "m": "NaT", "M": "NaT"}.get(dtype.kind, 0), dtype)
    start = (nothing, np.array(False))
    return Reducer(start, lambda s, x, _: merge(s, [x, s[1].like(1)]), merge, lambda s: s[0], dtype)


def _skipping(plain: Callable[[np.dtype], Reducer], dtype: np.dtype) -> Reducer:
    """NaN and NaT leave its state as it is."""
    whole = plain(dtype)

    def update(state: State, x: Value, at: Value) -> State:
        return [where(is_nan(x), *pair) for pair in zip(state, whole.update(state, x, at))]

    return whole._replace(update=update)


_REDUCERS: dict[str, Callable[[np.dtype], Reducer]] = {
    "sum": _sum,
    "prod": _product,
    "min": functools.partial(_extreme, "minimum"),
    "max": functools.partial(_extreme, "maximum"),
    "nanmin": functools.partial(_extreme, "fmin"),
    "nanmax": functools.partial(_extreme, "fmax"),
    "argmin": functools.partial(_position, False),
    "argmax": functools.partial(_position, True),
    "squares": functools.partial(_squares, False),
    "nansquares": functools.partial(_squares, True),
    "count": _count,
    "first": functools.partial(_end, False),
    "last": functools.partial(_end, True),
}
_REDUCERS |= {
    f"nan{name}": functools.partial(_skipping, _REDUCERS[name])
    for name in ("sum", "count", "first", "last", "argmin", "argmax")
}


@functools.cache
def reducer(name: str, dtype: np.dtype) -> Reducer:
    """The reduction of that name over a native dtype. "sum.1" gives field 1 of the sum's state."""
    name, _, field = name.partition(".")
    whole = _REDUCERS[name](dtype)
    if not field:
        return whole
    return whole._replace(finish=lambda s: s[int(field)], dtype=whole.start[int(field)].dtype)
