"""What the functions are built from.

`scale`, `split` and `lookup` are single instructions in AVX-512. Their other forms give the
same bits, so the choice shows only in the speed.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from ooc.kernels import native
from ooc.kernels.values import Function, Value, Variable, fma, intrinsic, libm, where


def bits(x: Value) -> Value:
    return x.view(f"u{x.dtype.itemsize}")


def precision(x: Value) -> int:
    """The number of bits stored after the binary point."""
    return np.finfo(x.dtype).nmant


def bias(x: Value) -> int:
    return np.finfo(x.dtype).maxexp - 1


def shifter(x: Value, places: int = 0) -> float:
    """Adding this rounds to so many binary places, and leaves the digits in the sum's low bits."""
    return 1.5 * 2.0 ** (precision(x) - places)


def clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    x = where(x > high, high, x)
    return where(x < low, low, x)


def copysign(x: Value, sign: Value) -> Value:
    return intrinsic("copysign", x, sign)


def signbit(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}") < 0


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. A long one runs its high terms as two chains in x*x, to halve the wait."""
    if len(coefficients) >= 10:
        square = x * x
        even, odd = (_horner(square, coefficients[first::2]) for first in (2, 3))
        return fma(fma(fma(odd, x, even), x, coefficients[1]), x, coefficients[0])
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def odd_series(r: Value, coefficients: dict[int, list[float]]) -> Value:
    """r + r^3 P(r^2), with the coefficients for r's item size."""
    square = r * r
    return fma(square * r, polynomial(square, coefficients[r.dtype.itemsize]), r)


def even_series(r: Value, coefficients: dict[int, list[float]]) -> Value:
    """1 + r^2 P(r^2)."""
    return polynomial(r * r, [1, *coefficients[r.dtype.itemsize]])


def patch(result: Value, hard: Value, name: str, *operands: Value) -> Value:
    """`result`, with the C library's function of the operands in the rare lanes that are `hard`."""
    function, patched = result.function, Variable(result)
    rarely = hard.any()
    with function.when(rarely.derive(f"call i1 @llvm.expect({rarely}, i1 false)")):
        if hard.lanes == 1:
            patched.set(libm(name, *operands))
        else:  # a loop over the set bits, which LLVM cannot unroll into a call for each lane
            mask = function.let(f"bitcast {hard} to i{hard.lanes}")
            mask = function.let(f"zext i{hard.lanes} {mask} to i64")
            pending = Variable(Value(function, mask, np.dtype(np.uint64), 1))
            again, done = function.name(), function.name()
            function.do(f"br label %{again}\n{again}:")
            lanes = pending.get()
            lane = lanes.derive(f"call i64 @llvm.cttz({lanes}, i1 true)")
            scalars = [lane.derive(f"extractelement {x}, {lane}", x.dtype) for x in operands]
            answer = libm(name, *scalars)
            patched.set(result.derive(f"insertelement {patched.get()}, {answer}, {lane}"))
            lanes &= lanes - 1
            pending.set(lanes)
            function.do(f"br {lanes != 0}, label %{again}, label %{done}\n{done}:")
    return patched.get()


def _has(feature: str) -> bool:
    return f"+{feature}" in native.cpu()[1].split(",")


def _by_register(operation: Callable[..., Value], *operands: Value) -> Value:
    """Apply an operation that takes exactly 512 bits to any power of two of lanes."""
    lanes, width = operands[0].lanes, 64 // operands[0].dtype.itemsize
    if lanes == width:
        return operation(*operands)
    if lanes > width:
        halves = range(lanes // 2), range(lanes // 2, lanes)
        low, high = (_by_register(operation, *(x.pick(h) for x in operands)) for h in halves)
        return low.pick(range(lanes), high)
    repeated = [lane % lanes for lane in range(width)]
    wide = [x.splat(width) if lanes == 1 else x.pick(repeated) for x in operands]
    return operation(*wide).pick(range(lanes))


def _avx512(name: str, *operands: Value, immediate: str = "") -> Value:
    def instruction(x: Value, *others: Value) -> Value:
        callee = f"@llvm.x86.avx512.mask.{name}.p{'s' if x.dtype.itemsize == 4 else 'd'}.512"
        arguments = ", ".join(map(str, (x, *others))) + immediate
        return x.derive(f"call {x.type} {callee}({arguments}, {x}, i{x.lanes} -1, i32 4)")

    return _by_register(instruction, *operands)


def scale(x: Value, k: Value, places: int = 0) -> Value:
    """x * 2**floor(k), rounded once, for x near 1.

    k has so many binary places, is within 1.5 times the exponent range, and is NaN only if x is.
    """
    if _has("avx512f"):
        return _avx512("scalef", x, k)
    both = bits(k + (shifter(x, places) + 2 * bias(x))) >> places
    half = both >> 1  # two factors, since 2**k alone may overflow or be subnormal
    first, second = ((part << precision(x)).view(x.dtype) for part in (half, both - half))
    return x * first * second


def split(x: Value) -> tuple[Value, Value]:
    """m in [0.75, 1.5) and e for which x = m * 2**e.

    Where log(x) is not finite, e is that value, and m is in range or NaN.
    """
    if _has("avx512f"):
        m = _avx512("getmant", x, immediate=", i32 15")  # that range, and NaN below zero
        return m, _avx512("getexp", x) - _avx512("getexp", m)
    places, subnormal = precision(x), x < float(np.finfo(x.dtype).tiny)
    moved = bits(where(subnormal, x * 2.0**places, x)) + (1 << places - 1)
    m = ((moved & (1 << places) - 1) + bits(x.like(0.75))).view(x.dtype)
    e = (moved >> places | bits(x.like(shifter(x)))).view(x.dtype)
    e -= where(subnormal, x.like(shifter(x) + bias(x) + places), shifter(x) + bias(x))
    e = where(x < np.inf, e, x)
    return m, where(x <= 0, where(x == 0, x.like(-np.inf), np.nan), e)


def _vector(function: Function, numbers: np.ndarray) -> Value:
    entries = ", ".join(str(function.constant(number, numbers.dtype)) for number in numbers)
    return Value(function, f"<{entries}>", numbers.dtype, len(numbers))


def _permute_avx512(table: np.ndarray, index: Value) -> Value:
    low, high = (_vector(index.function, half) for half in table.reshape(2, 8))
    callee = "@llvm.x86.avx512.vpermi2var.pd.512"
    return low.derive(f"call {low.type} {callee}({low}, {index}, {high})")


def _permute_avx2(table: np.ndarray, index: Value) -> Value:
    """Look up each 32-bit half on its own: gathers are several times slower on many CPUs."""
    order = [0, 1, 4, 5, 2, 3, 6, 7]  # its own inverse, and spares shuffles across 128-bit lanes
    index, halves = index.pick(order).convert(np.int32), []
    for words in table.view(np.int32).reshape(16, 2).T:
        rows = (_vector(index.function, row) for row in words.reshape(2, 8))
        low, high = (r.derive(f"call {r.type} @llvm.x86.avx2.permd({r}, {index})") for r in rows)
        halves.append(where(index << 28 < 0, high, low))
    joined = halves[0].pick([lane + half for lane in order for half in (0, 8)], halves[1])
    return index.derive(f"bitcast {joined} to <8 x double>", table.dtype)


def lookup(table: Sequence[float], shifted: Value) -> Value:
    """One of 16 float64 numbers, chosen by the low four bits of `shifted`."""
    function, numbers, index = shifted.function, np.array(table), bits(shifted)
    if shifted.lanes > 1 and _has("avx2"):
        permute = _permute_avx512 if _has("avx512f") else _permute_avx2
        return _by_register(functools.partial(permute, numbers), index)
    name = "table." + hashlib.sha256(numbers.tobytes()).hexdigest()[:12]
    function.globals[name] = f"@{name} = private constant {_vector(function, numbers)}"
    address = function.let(f"getelementptr double, ptr @{name}, {index & 15}")
    if shifted.lanes == 1:
        return shifted.derive(f"load double, ptr {address}")
    every = function.constant(True, bool, shifted.lanes)
    operands = f"<{shifted.lanes} x ptr> align 8 {address}, {every}, {shifted.type} poison"
    return shifted.derive(f"call {shifted.type} @llvm.masked.gather({operands})")
