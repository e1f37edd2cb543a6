"""Ufuncs and the other functions of single elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.algorithms.building import constant
from ooc.api.array import Array
from ooc.api.opening import as_node
from ooc.functions.deferring import defers
from ooc.functions.manipulation import not_none
from ooc.graph import rowwise
from ooc.graph.kinds import Scalar, known_value, scalar
from ooc.graph.node import Node, make
from ooc.graph.rowwise import Apply, broadcast_shapes, cast
from ooc.kernels.ops import OPS

__all__ = [
    "allclose", "around", "astype", "clip", "imag", "isclose", "nan_to_num", "real", "round",
    "where",
]  # fmt: skip

_WEAK = (int, float, complex)  # Python's own numbers take the dtype of the arrays they meet
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal"}  # NumPy's shortcuts, and so its answers


def _operand(x: Any) -> Any:
    return x if type(x) in _WEAK else as_node(not_none(x))


def _as(x: Any, dtype: np.dtype) -> Node:
    if type(x) is Node:
        return cast(x, dtype)
    if dtype.char in "dD":
        return scalar(np.array(x, dtype))
    with np.errstate(over="ignore"):
        return scalar(np.array(x, dtype))


def _node(name: str, args: list[Node], dtype: np.dtype, output: int = 0) -> Array:
    shape = broadcast_shapes(*[arg.shape for arg in args])
    return Array(make(Apply(name, output), tuple(args), shape, dtype))


@functools.lru_cache(maxsize=1024)
def _loop(name: str, operands: tuple[Any, ...], dtype: Any) -> tuple[np.dtype, ...]:
    ufunc = OPS[name].numpy
    signature = (None,) * ufunc.nin + (None if dtype is None else type(dtype),) * ufunc.nout
    types = tuple(_WEAK[kind] if type(kind) is int else kind for kind in operands)
    try:
        loop = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), signature=signature)
    except TypeError as error:
        if {getattr(kind, "kind", None) for kind in types} == {"M", "U"}:
            error.add_note('Text is not a time: write datetime64("2024-03-01").')
        raise
    if any(step.hasobject for step in loop):
        raise TypeError(f"{name} is not defined for these types")
    return loop


@defers
def apply_ufunc(name: str, *inputs: Any, dtype: Any = None) -> Any:
    operands = [_operand(x) for x in inputs]
    if len(operands) != OPS[name].numpy.nin:
        raise TypeError(f"{name} takes {OPS[name].numpy.nin} arrays, and has no out argument")
    if Node not in map(type, operands):
        operands = [as_node(x) for x in inputs]
    # As numbers, because a cache would take the type int and the dtype int64 for the same key.
    kinds = tuple([x.dtype if type(x) is Node else _WEAK.index(type(x)) for x in operands])
    loop = _loop(name, kinds, None if dtype is None else np.dtype(dtype))
    try:
        args = [_as(x, to) for x, to in zip(operands, loop)]
    except OverflowError:
        if name not in _COMPARISONS:
            raise
        shape = next(x.shape for x in operands if type(x) is Node)  # every element compares alike
        answer = OPS[name].numpy(
            *(np.zeros((), x.dtype) if type(x) is Node else x for x in operands)
        )
        return Array(constant(answer, shape, bool))
    if name == "power" and isinstance(args[1].op, Scalar):
        exponent = known_value(args[1]).item()  # type: ignore[union-attr]
        if loop[0].kind == "i" and exponent < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
        if exponent in _POWERS:
            return _node(_POWERS[exponent], args[:1], loop[2])
    results = [_node(name, args, to, output) for output, to in enumerate(loop[len(args) :])]
    return results[0] if len(results) == 1 else tuple(results)


def _ufunc(name: str) -> Callable[..., Any]:
    def function(*inputs: Any, dtype: Any = None) -> Any:
        return apply_ufunc(name, *inputs, dtype=dtype)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "ooc", f"`numpy.{name}`, lazily."
    return function


_BY_NAME = {name: _ufunc(name) for name, op in OPS.items() if isinstance(op.numpy, np.ufunc)}
UFUNCS = {
    alias: _BY_NAME[value.__name__]
    for alias, value in vars(np).items()
    if isinstance(value, np.ufunc) and value.signature is None
}


@defers
def astype(
    x: Any,
    dtype: Any,
    /,
    order: str = "K",
    casting: Any = "unsafe",
    *,
    copy: bool = True,
    device: Any = None,
) -> Array:
    node = as_node(x)
    dtype = np.empty(0, node.dtype).astype(dtype, casting=casting).dtype  # fills in a width or unit
    if dtype.hasobject:
        raise TypeError("ooc cannot compute with Python objects")
    if dtype.kind in "mM" and node.dtype.kind in "SU" and np.datetime_data(dtype)[0] == "generic":
        raise TypeError("give the unit of time, as in datetime64[s]")
    return Array(cast(node, dtype))


@defers
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        from ooc.functions.searching import nonzero

        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    choices = [_operand(x), _operand(y)]
    dtype = np.result_type(*(c.dtype if type(c) is Node else c for c in choices))
    mask = cast(as_node(condition), np.dtype(bool))
    return _node("where", [mask, *(_as(c, dtype) for c in choices)], dtype)


@defers
def clip(
    x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Array:
    result = Array(as_node(x))
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if result.dtype.kind in "iu":  # a Python integer beyond the dtype's range limits nothing
        info = np.iinfo(result.dtype)
        low = None if type(low) is int and low <= info.min else low
        high = None if type(high) is int and high >= info.max else high
    bounds = [_operand(bound) for bound in (low, high) if bound is not None]
    result = astype(
        result, np.result_type(result.dtype, *(b.dtype if type(b) is Node else b for b in bounds))
    )
    result = result if low is None else apply_ufunc("maximum", result, low)
    return result if high is None else apply_ufunc("minimum", result, high)


@defers
def real(x: Any, /) -> Array:
    node = as_node(x)
    if node.dtype.kind != "c":
        return Array(node)
    return _node("real", [rowwise.native(node)], np.finfo(node.dtype).dtype)


@defers
def imag(x: Any, /) -> Array:
    node = as_node(x)
    if node.dtype.kind != "c":
        return Array(constant(np.zeros((), node.dtype), node.shape, node.dtype))
    return _node("imag", [rowwise.native(node)], np.finfo(node.dtype).dtype)


@defers
def from_parts(real: Array, imaginary: Array) -> Array:
    return _node("complex", [real._node, imaginary._node], np.result_type(real.dtype, np.complex64))


@defers
def round(x: Any, /, decimals: int = 0) -> Array:
    value = Array(as_node(x))
    dtype = np.round(np.empty(0, value.dtype), decimals).dtype
    if dtype.kind == "c":
        return from_parts(round(real(value), decimals), round(imag(value), decimals))
    if dtype.kind in "iu" and decimals >= 0:
        return value
    if decimals == 0:
        return apply_ufunc("rint", value)
    scale = math.prod([10.0] * min(abs(decimals), 400))
    if decimals > 0:
        return apply_ufunc("rint", value * scale) / scale
    return astype(apply_ufunc("rint", value / scale) * scale, dtype)


around = round


def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    if not copy and isinstance(x, Array):
        return x._rebind(nan_to_num(x, True, nan, posinf, neginf))
    value = Array(as_node(x))
    if value.dtype.kind == "c":
        return from_parts(
            *(nan_to_num(p, True, nan, posinf, neginf) for p in (value.real, value.imag))
        )
    if value.dtype.kind != "f":
        return value
    info, like = np.finfo(value.dtype), value.dtype.type
    result = where(value == np.inf, info.max if posinf is None else like(posinf), value)
    result = where(value == -np.inf, info.min if neginf is None else like(neginf), result)
    return where(value != value, like(nan), result)


@defers
def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = Array(as_node(a)), Array(as_node(b))
    b = astype(b, np.result_type(b.dtype, 1.0))
    close = (abs(a - b) <= atol + rtol * abs(b)) & apply_ufunc("isfinite", b) | (a == b)
    return close | (a != a) & (b != b) if equal_nan else close


def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    return isclose(a, b, rtol, atol, equal_nan).all()
