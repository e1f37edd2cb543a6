"""Calls from a kernel into a ufunc's own inner loops, a vector at a time.

This is how the ops and dtypes that have no code in the op table still fuse, with NumPy's answers.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from ooc.kernels import memory
from ooc.kernels.values import Value

PREFIX = "numpy."


class _Ufunc(ctypes.Structure):
    """The start of NumPy's public PyUFuncObject."""

    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("more_counts", ctypes.c_int * 2),
        ("texts_and_tables", ctypes.c_void_p * 4),
        ("obj", ctypes.c_void_p),
    )


def is_generated(ufunc: np.ufunc) -> bool:
    """Whether its loops were made at run time, and so have an owner, instead of being C code."""
    return bool(_Ufunc.from_address(id(ufunc)).obj)


def find(ufunc: np.ufunc, dtypes: Sequence[np.dtype]) -> int | None:
    """Which of the ufunc's loops takes exactly these inputs."""
    wanted = [(dtype.kind, dtype.itemsize) for dtype in dtypes]
    for index, types in enumerate(ufunc.types):
        if [(np.dtype(c).kind, np.dtype(c).itemsize) for c in types[: ufunc.nin]] == wanted:
            held = not set(types) & set("gGO")  # its results must fit a kernel too
            return index if held and _Ufunc.from_address(id(ufunc)).functions[index] else None
    return None


def address(symbol: str, ufunc_of: Callable[[str], np.ufunc]) -> int:
    """Where a symbol that `call` declared is in this process."""
    _, name, index, field = symbol.split(".")
    fields = _Ufunc.from_address(id(ufunc_of(name)))
    if field == "function":
        return int(fields.functions[int(index)])
    return ctypes.addressof(_word(fields.data[int(index)] if fields.data else None))


@functools.cache
def _word(value: int | None) -> ctypes.c_void_p:
    """A lasting copy, since numba moves a ufunc's tables whenever it adds a loop."""
    return ctypes.c_void_p(value)


def call(op: str, ufunc: np.ufunc, operands: Sequence[Value]) -> list[Value]:
    function, lanes = operands[0].function, operands[0].lanes
    inputs = [operand.dtype for operand in operands]
    outputs = ufunc.resolve_dtypes((*inputs, *[None] * ufunc.nout))[ufunc.nin :]
    results = [memory.reserve(function, dtype, lanes) for dtype in outputs]

    def array(items: list[str]) -> str:
        pointer = function.alloca(f"[{len(items)} x i64]")
        for index, item in enumerate(items):
            function.do(f"store {item}, ptr {memory.offset(function, pointer, 8 * index)}")
        return pointer

    pointers = array([f"ptr {pointer}" for pointer in (*map(memory.spill, operands), *results)])
    steps = array([f"i64 {dtype.itemsize}" for dtype in (*inputs, *outputs)])
    name = f"@{PREFIX}{op}.{find(ufunc, inputs)}"
    function.globals[name] = (
        f"declare void {name}.function(ptr, ptr, ptr, ptr)\n{name}.data = external global ptr"
    )
    count, data = array([f"i64 {lanes}"]), function.let(f"load ptr, ptr {name}.data")
    function.do(f"call void {name}.function(ptr {pointers}, ptr {count}, ptr {steps}, ptr {data})")
    return [memory.load(function, at, dtype, lanes) for at, dtype in zip(results, outputs)]
