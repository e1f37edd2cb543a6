"""Ufuncs and the other functions of single elements."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ooc.algorithms.building import constant
from ooc.algorithms.text import coded, is_padded, mapped_text, may_be_compact
from ooc.functions.deferring import defers
from ooc.functions.handles import Handle
from ooc.functions.manipulation import not_none
from ooc.functions.operands import as_node, converted, to_node
from ooc.graph.kinds import Scalar, known_value, scalar
from ooc.graph.node import Node, make
from ooc.graph.rowwise import Apply, Pointwise, broadcast_shapes, cast, native
from ooc.kernels.ops import OPS

__all__ = ["around", "astype", "clip", "imag", "isclose", "nan_to_num", "real", "round"]

_WEAK = (int, float, complex)  # Python's own numbers take the dtype of the arrays they meet
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal"}  # NumPy's shortcuts, and so its answers


def ufunc_operand(x: Any) -> Any:
    return x if type(x) in _WEAK else as_node(not_none(x))


def as_loop_type(x: Any, dtype: np.dtype) -> Node:
    if type(x) is Node:
        return cast(x, dtype)
    if dtype.char in "dD":
        return scalar(np.array(x, dtype))
    with np.errstate(over="ignore"):
        return scalar(np.array(x, dtype))


def _node(name: str, args: list[Node], dtype: np.dtype, output: int = 0) -> Node:
    shape = broadcast_shapes(*[arg.shape for arg in args])
    return make(Apply(name, output), tuple(args), shape, dtype)


@functools.lru_cache(maxsize=1024)
def _loop(ufunc: np.ufunc, operands: tuple[Any, ...], dtype: Any, _: int) -> tuple[np.dtype, ...]:
    signature: Any = (None,) * ufunc.nin + (None if dtype is None else type(dtype),) * ufunc.nout
    types = tuple(_WEAK[kind] if type(kind) is int else kind for kind in operands)
    try:
        loop = ufunc.resolve_dtypes((*types, *[None] * ufunc.nout), signature=signature)
    except TypeError as error:
        if {getattr(kind, "kind", None) for kind in types} == {"M", "U"}:
            error.add_note('Text is not a time: write datetime64("2024-03-01").')
        raise
    if any(step.hasobject for step in loop):
        raise TypeError(f"{ufunc.__name__} is not defined for these types")
    return loop


def loop_types(ufunc: np.ufunc, operands: list[Any], dtype: Any) -> tuple[np.dtype, ...]:
    """Those of the inputs and the outputs. They may change when numba adds a loop."""
    # As numbers, because a cache would take the type int and the dtype int64 for the same key.
    kinds = tuple([x.dtype if type(x) is Node else _WEAK.index(type(x)) for x in operands])
    return _loop(ufunc, kinds, None if dtype is None else np.dtype(dtype), ufunc.ntypes)


@dataclasses.dataclass(frozen=True)
class _WithText:
    """A ufunc, all but one of whose operands are given."""

    name: str
    before: tuple[str, ...]
    after: tuple[str, ...]

    def __call__(self, text: np.ndarray) -> np.ndarray:
        return OPS[self.name].numpy(*self.before, text, *self.after)


def _of_text(name: str, args: list[Node], dtype: np.dtype) -> Node | None:
    """The result without padding the text, where its source allows that."""
    arrays = [at for at, arg in enumerate(args) if not isinstance(arg.op, Scalar)]
    if len(arrays) == 1 and may_be_compact(args[at := arrays[0]]):
        given = tuple(str(known_value(arg)) for arg in args if arg is not args[at])
        return mapped_text(_WithText(name, given[:at], given[at:]), args[at], dtype)
    found = coded(*args) if name in _COMPARISONS and any(map(is_padded, args)) else None
    return found and _node(name, list(found.codes), dtype)


@defers
def apply_ufunc(name: str, *inputs: Any, dtype: Any = None) -> Any:
    operands = [ufunc_operand(x) for x in inputs]
    if len(operands) != OPS[name].numpy.nin:
        raise TypeError(f"{name} takes {OPS[name].numpy.nin} arrays, and has no out argument")
    if Node not in map(type, operands):
        operands = [as_node(x) for x in inputs]
    loop = loop_types(OPS[name].numpy, operands, dtype)
    try:
        args = [as_loop_type(x, to) for x, to in zip(operands, loop)]
    except OverflowError:
        if name not in _COMPARISONS:
            raise
        shape = next(x.shape for x in operands if type(x) is Node)  # every element compares alike
        answer = OPS[name].numpy(
            *(np.zeros((), x.dtype) if type(x) is Node else x for x in operands)
        )
        return constant(answer, shape, bool)
    if {to.kind for to in loop[:2]} == {"U"} and (result := _of_text(name, args, loop[-1])):
        return result
    if name == "power" and isinstance(args[1].op, Scalar):
        exponent = known_value(args[1]).item()  # type: ignore[union-attr]
        if loop[0].kind == "i" and exponent < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
        if exponent in _POWERS:
            return _node(_POWERS[exponent], args[:1], loop[2])
    results = [_node(name, args, to, output) for output, to in enumerate(loop[len(args) :])]
    return results[0] if len(results) == 1 else tuple(results)


@functools.cache
def _ufunc(name: str) -> Callable[..., Any]:
    def function(*inputs: Any, dtype: Any = None) -> Any:
        return apply_ufunc(name, *inputs, dtype=dtype)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, lazily."
    return function


UFUNCS = {  # under NumPy's aliases too
    alias: _ufunc(value.__name__)
    for alias, value in vars(np).items()
    if isinstance(value, np.ufunc) and value.__name__ in OPS
}
add, subtract, multiply, divide = map(_ufunc, ("add", "subtract", "multiply", "divide"))
equal, not_equal, sqrt = map(_ufunc, ("equal", "not_equal", "sqrt"))


class Term(Handle, NDArrayOperatorsMixin):
    """A node with NumPy's operators and ufuncs, for writing formulas: `(Term(x) * 2 + y).node`."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Term:
        return Term(apply_ufunc(ufunc.__name__, *inputs, **options))

    @property
    def node(self) -> Node:
        return self._node


def pointwise(function: Callable[..., np.ndarray], x: Any, dtype: Any, *parameters: Any) -> Node:
    """`function(block, *parameters)`, which treats each element on its own."""
    node = to_node(x)
    return make(Pointwise(function, parameters), (node,), node.shape, np.dtype(dtype))


def present(x: Node) -> Node:
    """Where values are neither NaN nor NaT."""
    return equal(x, x)


def astype(
    x: Any, dtype: Any, /, order: str = "K", casting: Any = "unsafe", *, copy: bool = True,
    device: Any = None,
) -> Node:  # fmt: skip
    result = converted(node := as_node(x), dtype, casting)
    if result.dtype.kind == node.dtype.kind == "U" and result.dtype.itemsize < node.dtype.itemsize:
        return _shortened(node, result.dtype)
    return result


@defers
def _shortened(x: Node, dtype: np.dtype) -> Node:
    if may_be_compact(x) and dtype.isnative:
        return mapped_text(operator.methodcaller("astype", dtype), x, dtype)
    return cast(x, dtype)


def inexact(x: Any) -> Node:
    node = as_node(x)
    if node.dtype.kind not in "biufc":
        raise TypeError(f"this needs numbers, not {node.dtype}")
    return astype(node, float) if node.dtype.kind in "biu" else node


def _common_dtype(*operands: Any) -> np.dtype:
    return np.result_type(*(x.dtype if type(x) is Node else x for x in operands))


@defers
def where(condition: Any, x: Any, y: Any) -> Node:
    choices = [ufunc_operand(x), ufunc_operand(y)]
    dtype, mask = _common_dtype(*choices), cast(as_node(condition), np.dtype(bool))
    return _node("where", [mask, *(as_loop_type(c, dtype) for c in choices)], dtype)


def without_nan(x: Node, value: float) -> Node:
    return where(present(x), x, x.dtype.type(value)) if x.dtype.kind in "fc" else x


@defers
def clip(
    x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Node:
    result = as_node(x)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if result.dtype.kind in "iu":  # a Python integer beyond the dtype's range limits nothing
        info = np.iinfo(result.dtype)
        low = None if type(low) is int and low <= info.min else low
        high = None if type(high) is int and high >= info.max else high
    bounds = [ufunc_operand(bound) for bound in (low, high) if bound is not None]
    result = astype(result, _common_dtype(result, *bounds))
    result = result if low is None else apply_ufunc("maximum", result, low)
    return result if high is None else apply_ufunc("minimum", result, high)


@defers
def real(x: Any, /) -> Node:
    node = as_node(x)
    if node.dtype.kind != "c":
        return node
    return _node("real", [native(node)], np.finfo(node.dtype).dtype)


@defers
def imag(x: Any, /) -> Node:
    node = as_node(x)
    if node.dtype.kind != "c":
        return constant(np.zeros((), node.dtype), node.shape, node.dtype)
    return _node("imag", [native(node)], np.finfo(node.dtype).dtype)


@defers
def by_parts(function: Callable[..., Node], x: Node, *args: Any) -> Node:
    """A function of real numbers, applied to both parts of complex ones."""
    if x.dtype.kind != "c":
        return function(x, *args)
    return _from_parts(*(function(part, *args) for part in (real(x), imag(x))))


@defers
def _from_parts(first: Node, second: Node) -> Node:
    return _node("complex", [first, second], np.result_type(first.dtype, np.complex64))


@defers
def round(x: Any, /, decimals: int = 0) -> Node:
    value = as_node(x)
    dtype = np.round(np.empty(0, value.dtype), decimals).dtype
    if dtype.kind == "c":
        return by_parts(round, value, decimals)
    if dtype.kind in "iu" and decimals >= 0:
        return value
    if decimals == 0:
        return apply_ufunc("rint", value)
    scale = math.prod([10.0] * min(abs(decimals), 400))
    if decimals > 0:
        return divide(apply_ufunc("rint", multiply(value, scale)), scale)
    return astype(multiply(apply_ufunc("rint", divide(value, scale)), scale), dtype)


around = round


def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Node:
    value = as_node(x)
    if value.dtype.kind == "c":
        return by_parts(nan_to_num, value, copy, nan, posinf, neginf)
    if value.dtype.kind != "f":
        return value
    info, like = np.finfo(value.dtype), value.dtype.type
    result = where(equal(value, np.inf), info.max if posinf is None else like(posinf), value)
    result = where(equal(value, -np.inf), info.min if neginf is None else like(neginf), result)
    return where(present(value), result, like(nan))


def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    a, b = Term(as_node(a)), as_node(b)
    b = Term(astype(b, np.result_type(b.dtype, 1.0)))
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return as_node(close | (a != a) & (b != b) if equal_nan else close)
