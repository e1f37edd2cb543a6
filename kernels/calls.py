"""A kernel's LLVM module, and its calls into Python functions that numba has compiled."""

from __future__ import annotations

import contextlib
import functools
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.kernels import casts, memory, ops
from ooc.kernels.jit import ArgumentType, compile_function
from ooc.kernels.snapshot import Snapshot
from ooc.kernels.values import BOOL, Function, Value

_RETURNED_NONE = -2  # a status of numba's that is no error
_C_NAMES = {"atan": "arctan", "atan2": "arctan2", "pow": "power"}
_MATHS_CALL = re.compile(
    r"call (?:[a-z]+ )*?(?P<type>float|double|<(?P<lanes>\d+) x (?:float|double)>) "
    r"@(?:llvm\.)?(?P<name>exp|expm1|exp2|log|log1p|log2|log10|sin|cos|tan|tanh|atan|atan2|pow)"
    r"(?:f|\.\w+)?\((?P<arguments>.*)\)(?: #\d+)?"
)


def _vector_bytes() -> int:
    from ooc.kernels import native  # only needed to compile, so not at start-up

    return native.vector_bytes()


class ArrayValue(NamedTuple):
    pointer: str
    dtype: np.dtype
    shape_and_strides: list[Value]
    contiguous: bool
    writable: bool


Argument = Value | list[Value] | ArrayValue  # a list is passed as a tuple


class Module:
    """`@kernel`, the one calling convention: it returns 0, or a status that names a failure."""

    def __init__(self) -> None:
        self.function = Function()
        self._linked: dict[str, str] = {}

    def finish(self) -> list[str]:
        """The text of this module and of those to link to it."""
        self.function.do("ret i32 0")
        header = "i32 @kernel(ptr %arrays, ptr noalias %numbers, i64 %rows, i64 %first_row)"
        header += f' "prefer-vector-width"="{8 * _vector_bytes()}"'
        own = "\n".join([self.function.text(header), *self.function.globals.values()])
        return [own, *self._linked.values()]

    def call(self, code: Snapshot, args: Sequence[Argument], status: int) -> list[Value]:
        """The numbers that it returns."""
        function = self.function
        jitted = compile_function(code, tuple(map(_argument_type, args)))
        result = function.alloca(f"[{16 + getattr(jitted.result, 'itemsize', 0)} x i8]")
        words = [f"ptr {result}", f"ptr {function.alloca('ptr')}"]
        words += [word for arg in args for word in _numba_arguments(arg)]
        if jitted.name not in self._linked:
            types = ", ".join(word.split()[0] for word in words)
            function.globals[jitted.name] = f'declare i32 @"{jitted.name}"({types})'
            self._linked[jitted.name] = self._with_vector_maths(jitted.ir)
        call = function.let(f'call i32 @"{jitted.name}"({", ".join(words)}) alwaysinline')
        outcome = Value(function, call, np.dtype(np.int32), 1)
        function.fail_if((outcome != 0) & (outcome != _RETURNED_NONE), status)
        return [] if jitted.result is None else memory.load_fields(function, result, jitted.result)

    def clear(self, array: Any) -> None:
        """Fill an ArrayValue with zeros."""
        function, ndim = self.function, len(array.shape_and_strides) // 2
        lengths, strides = array.shape_and_strides[:ndim], array.shape_and_strides[ndim:]
        pointer, size = array.pointer, function.constant(array.dtype.itemsize, np.int64)
        function.globals["memset"] = "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
        with contextlib.ExitStack() as loops:
            for length, stride in zip(lengths, strides):
                if array.contiguous:
                    size *= length
                else:
                    at = loops.enter_context(function.loop(length.like(0), length))
                    pointer = memory.offset(function, pointer, at * stride)
            function.do(f"call void @llvm.memset.p0.i64(ptr {pointer}, i8 0, {size}, i1 false)")

    def call_each_lane(
        self, code: Snapshot, args: Sequence[Value], dtype: np.dtype, status: int
    ) -> list[Value]:
        """A loop over the lanes, which LLVM turns back into vector code where it can."""
        function, lanes = self.function, args[0].lanes
        spilled, fields = [memory.spill(arg) for arg in args], memory.field_types(dtype)
        results = [memory.reserve(function, field, lanes) for field in fields]
        count = function.constant(lanes, np.int64)
        with function.loop(count.like(0), count, may_vectorise=True) as lane:
            scalars = [
                memory.load(function, memory.offset(function, at, lane * a.dtype.itemsize), a.dtype)
                for at, a in zip(spilled, args)
            ]
            for value, at in zip(self.call(code, scalars, status), results, strict=True):
                memory.store(value, memory.offset(function, at, lane * value.dtype.itemsize))
        return [memory.load(function, at, field, lanes) for at, field in zip(results, fields)]

    def _with_vector_maths(self, ir: str) -> str:
        """Point numba's calls of the C library at ooc's functions, which have vector variants."""
        declarations: dict[str, str] = {}

        def replace(call: re.Match[str]) -> str:
            name, lanes = _C_NAMES.get(call["name"], call["name"]), int(call["lanes"] or 1)
            dtype = casts.FLOAT32 if "float" in call["type"] else casts.FLOAT64
            symbol = self._define(name, dtype, lanes, declarations)
            attributes = "nounwind willreturn memory(none)"
            if lanes == 1:
                tags = "v" * ops.OPS[name].numpy.nin
                variants = []
                for width in sorted({_vector_bytes() // size for size in (8, dtype.itemsize)}):
                    vector = self._define(name, dtype, width, declarations)
                    variants.append(f"_ZGV_LLVM_N{width}{tags}_{symbol}({vector})")
                    # Nothing calls a variant until the vectoriser does, so it would be dropped.
                    declarations[f"{vector}.kept"] = f"@llvm.{vector} = global ptr @{vector}"
                attributes += f' "vector-function-abi-variant"="{",".join(variants)}"'
            return f"call {call['type']} @{symbol}({call['arguments']}) {attributes}"

        return "\n".join([_MATHS_CALL.sub(replace, ir), *declarations.values()])

    def _define(self, name: str, dtype: np.dtype, lanes: int, declarations: dict[str, str]) -> str:
        symbol, body = f"ooc_{name}_{dtype}_{lanes}", Function(self.function.globals)
        operands = [Value(body, f"%x{i}", dtype, lanes) for i in range(ops.OPS[name].numpy.nin)]
        header = f"{operands[0].type} @{symbol}({', '.join(map(str, operands))})"
        declarations[symbol] = f"declare {header}"
        if symbol not in body.globals:
            body.do(f"ret {ops.apply(name, *operands)}")
            body.globals[symbol] = body.text(f"{header} noinline")
        return symbol


def _argument_type(arg: Argument) -> ArgumentType:
    if isinstance(arg, list):
        return ArgumentType(memory.record_type([item.dtype for item in arg]))
    if isinstance(arg, Value):
        return ArgumentType(arg.dtype)
    return ArgumentType(arg.dtype, len(arg.shape_and_strides) // 2, arg.contiguous, arg.writable)


def _numba_arguments(arg: Argument) -> list[str]:
    """numba passes a structure as its fields, and an array without owner or parent as nulls."""
    if isinstance(arg, list):
        return [word for item in arg for word in _numba_arguments(item)]
    if isinstance(arg, ArrayValue):
        shape = arg.shape_and_strides[: len(arg.shape_and_strides) // 2]
        size = functools.reduce(operator.mul, shape)
        head = [
            "ptr null",
            "ptr null",
            str(size),
            f"i64 {arg.dtype.itemsize}",
            f"ptr {arg.pointer}",
        ]
        return head + [str(number) for number in arg.shape_and_strides]
    if arg.dtype.kind == "c":
        return [str(casts.complex_part(arg, part)) for part in (0, 1)]
    return [str(arg.convert(np.uint8) if arg.dtype == BOOL else arg)]
