"""The op table: each element-wise op's NumPy function, and its scalar code where it has any.

Every NumPy ufunc is an op. Code is written for the dtype kinds named in its row; for the other
kinds, and for ops without code, the kernel calls the ufunc's inner loop. `foreign` adds more.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ooc.kernels import casts, numpy_loops
from ooc.kernels.values import Value, intrinsic, where

NEGATIVE_POWER = -1  # a kernel's status; positive ones name the user code that raised


class OpRow(NamedTuple):
    numpy: Any
    kinds: str = ""
    code: Callable[..., Value] | None = None


def is_nan(x: Value) -> Value:
    """NaN or NaT."""
    if x.dtype.kind in "mM":
        return x.view(np.int64) == -(2**63)
    if x.dtype.kind == "c":
        return is_nan(casts.complex_part(x, 0)) | is_nan(casts.complex_part(x, 1))
    x = casts.cast(x, casts.FLOAT32) if x.dtype == casts.FLOAT16 else x
    return x != x


def _shift(direction: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def code(x: Value, count: Value) -> Value:
        bits = 8 * x.dtype.itemsize
        too_far = count.view(f"u{x.dtype.itemsize}") >= bits
        return where(
            too_far, direction(direction(x, x.like(bits - 1)), x.like(1)), direction(x, count)
        )

    return code


def _vector_maths(name: str, *operands: Value) -> Value:
    from ooc.kernels.vmath import FUNCTIONS  # only needed to compile, so not at start-up

    return FUNCTIONS[name](*operands)


def _power(base: Value, exponent: Value) -> Value:
    if base.dtype.kind == "f":
        return _vector_maths("power", base, exponent)
    base.function.fail_if((exponent < 0).any(), NEGATIVE_POWER)  # NumPy's loop would take the GIL
    return numpy_loops.call("power", np.power, [base, exponent])[0]


def _numpy_complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    return real + 1j * imaginary


def _logical(combine: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: combine(a != 0, b != 0)


_VECTOR_MATHS = "exp expm1 exp2 log log1p log2 log10 sin cos tan tanh arctan arctan2"
_ROWS = [
    OpRow(np.add, "biuf", lambda a, b: a | b if a.dtype.kind == "b" else a + b),
    OpRow(np.subtract, "iuf", operator.sub),
    OpRow(np.multiply, "biuf", operator.mul),
    OpRow(np.divide, "f", operator.truediv),
    OpRow(np.power, "iuf", _power),
    OpRow(np.negative, "iuf", operator.neg),
    OpRow(np.positive, "iuf", lambda x: x),
    OpRow(np.absolute, "biuf", abs),
    OpRow(np.fabs, "f", abs),
    OpRow(np.square, "iuf", lambda x: x * x),
    OpRow(np.reciprocal, "f", lambda x: 1 / x),
    OpRow(np.sign, "iuf", lambda x: where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x)))),
    OpRow(np.equal, "biuf", operator.eq),
    OpRow(np.not_equal, "biuf", operator.ne),
    OpRow(np.less, "biuf", operator.lt),
    OpRow(np.less_equal, "biuf", operator.le),
    OpRow(np.greater, "biuf", operator.gt),
    OpRow(np.greater_equal, "biuf", operator.ge),
    OpRow(np.maximum, "biuf", lambda a, b: where(a != a, a, where(a > b, a, b))),
    OpRow(np.minimum, "biuf", lambda a, b: where(a != a, a, where(a < b, a, b))),
    OpRow(np.fmax, "biuf", lambda a, b: where(b != b, a, where(a > b, a, b))),
    OpRow(np.fmin, "biuf", lambda a, b: where(b != b, a, where(a < b, a, b))),
    OpRow(np.logical_and, "biuf", _logical(operator.and_)),
    OpRow(np.logical_or, "biuf", _logical(operator.or_)),
    OpRow(np.logical_xor, "biuf", _logical(operator.xor)),
    OpRow(np.logical_not, "biuf", lambda x: x == 0),
    OpRow(np.bitwise_and, "biu", operator.and_),
    OpRow(np.bitwise_or, "biu", operator.or_),
    OpRow(np.bitwise_xor, "biu", operator.xor),
    OpRow(np.invert, "biu", operator.invert),
    OpRow(np.left_shift, "iu", _shift(operator.lshift)),
    OpRow(np.right_shift, "iu", _shift(operator.rshift)),
    OpRow(np.isnan, "biufcmM", is_nan),
    OpRow(np.isnat, "mM", is_nan),
    OpRow(np.isinf, "f", lambda x: abs(x) == np.inf),
    OpRow(np.isfinite, "f", lambda x: abs(x) < np.inf),
    OpRow(np.signbit, "f", lambda x: x.view(f"i{x.dtype.itemsize}") < 0),
    *(
        OpRow(getattr(np, name), "f", functools.partial(intrinsic, name))
        for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
    ),
    *(
        OpRow(getattr(np, name), "f", functools.partial(_vector_maths, name))
        for name in _VECTOR_MATHS.split()
    ),
    OpRow(np.real, "c", lambda z: casts.complex_part(z, 0)),
    OpRow(np.imag, "c", lambda z: casts.complex_part(z, 1)),
]
_UFUNCS = [f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None]
OPS = {op.numpy.__name__: op for op in (*map(OpRow, _UFUNCS), *_ROWS)}
OPS["complex"] = OpRow(_numpy_complex, "f", casts.make_complex)
OPS["where"] = OpRow(np.where)


def _has_code(op: OpRow, dtypes: tuple[np.dtype, ...]) -> bool:
    return dtypes[0].kind in op.kinds and len(set(dtypes)) == 1


@functools.cache
def can_apply(name: str, dtypes: tuple[np.dtype, ...]) -> bool:
    """Whether a kernel can run the op, on operands already cast to the dtypes of NumPy's loop."""
    op = OPS[name]
    if not all(casts.is_fusible(dtype) and dtype.isnative for dtype in dtypes):
        return False
    return (
        name == "where" or _has_code(op, dtypes) or numpy_loops.find(op.numpy, dtypes) is not None
    )


def apply(name: str, *operands: Value, output: int = 0) -> Value:
    op = OPS[name]
    if name == "where":
        return where(*operands)
    if op.code is None or not _has_code(op, tuple(operand.dtype for operand in operands)):
        return numpy_loops.call(name, op.numpy, operands)[output]
    if operands[0].dtype != casts.FLOAT16:
        return op.code(*operands)
    wide = op.code(*(casts.cast(operand, casts.FLOAT32) for operand in operands))  # as NumPy does
    return casts.cast(wide, casts.FLOAT16) if wide.dtype.kind == "f" else wide
