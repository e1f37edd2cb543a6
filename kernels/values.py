"""Arithmetic that writes LLVM IR instead of computing.

A Value is one NumPy element, or a vector of them, inside the Function being written. Code that
works on Values is straight-line, so the same Python gives the vector loop and its scalar tail,
and an element's result cannot depend on which of the two it falls in.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

LANES = 16  # the same on every CPU, so that sums add in the same order everywhere
BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)


def element_type(dtype: np.dtype) -> str:
    """float16, complex numbers and times travel as integers of their width."""
    if dtype.kind == "b":
        return "i1"
    return {"f": "float", "d": "double"}.get(dtype.char, f"i{8 * dtype.itemsize}")


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Function:
    """The body of one LLVM function, and what it needs declared or defined beside it."""

    def __init__(self, globals_: dict[str, str] | None = None) -> None:
        self.globals = {} if globals_ is None else globals_  # name -> text; shared in a module
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = "%" + self.name()
        self._lines.append(f"{name} = {instruction}")
        return name

    def alloca(self, type_: str) -> str:
        name = "%" + self.name()
        self._allocas.append(f"{name} = alloca {type_}, align 64")
        return name

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 1) -> Value:
        dtype = np.dtype(dtype)
        if dtype.char in "fd":
            text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
        elif dtype.kind in "biu":
            text = str(int(number))
        else:
            text = str(int.from_bytes(np.array(number, dtype).tobytes(), "little"))
        text = text if lanes == 1 else f"splat ({element_type(dtype)} {text})"
        return Value(self, text, dtype, lanes)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the block only if a scalar condition holds. Results leave it in Variables."""
        then, after = self.name(), self.name()
        self.do(f"br {condition}, label %{then}, label %{after}\n{then}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    @contextmanager
    def until(self) -> Iterator[Variable]:
        """Run the block again for as long as it sets the Variable that it is given to false."""
        body, after = self.name(), self.name()
        self.do(f"br label %{body}\n{body}:")
        done = Variable(self.constant(True, BOOL))
        yield done
        self.do(f"br {done.get()}, label %{after}, label %{body}\n{after}:")

    def fail_if(self, condition: Value, status: int) -> None:
        """Leave the kernel with an error status."""
        then, after = self.name(), self.name()
        self.do(f"br {condition}, label %{then}, label %{after}")
        self.do(f"{then}:\nret i32 {status}\n{after}:")

    @contextmanager
    def loop(
        self, start: Value, stop: Value, step: Value | int = 1, may_vectorise: bool = False
    ) -> Iterator[Value]:
        """`for index in range(start, stop, step)`."""
        counter = Variable(start)
        head, body, after = self.name(), self.name(), self.name()
        self.do(f"br label %{head}\n{head}:")
        index = counter.get()
        self.do(f"br {index < stop}, label %{body}, label %{after}\n{body}:")
        yield index
        counter.set(index + step)
        hints = f"!{len(self.globals)}"
        unrolling = '!{!"llvm.loop.unroll.disable"}'
        scalar = "" if may_vectorise else ', !{!"llvm.loop.vectorize.width", i32 1}'
        self.globals[hints] = f"{hints} = distinct !{{{hints}, {unrolling}{scalar}}}"
        self.do(f"br label %{head}, !llvm.loop {hints}\n{after}:")

    @contextmanager
    def while_any(self, pending: Variable) -> Iterator[None]:
        """Repeat the block for as long as any lane of the condition holds."""
        head, body, after = self.name(), self.name(), self.name()
        self.do(f"br label %{head}\n{head}:")
        self.do(f"br {pending.get().any()}, label %{body}, label %{after}\n{body}:")
        yield
        self.do(f"br label %{head}\n{after}:")

    def text(self, header: str) -> str:
        return "\n".join([f"define {header} {{", *self._allocas, *self._lines, "}"])


def _binary(for_floats: str, signed: str, unsigned: str, swap: bool = False) -> Callable:
    def method(self: Value, other: Operand) -> Value:
        kind = self.dtype.kind
        opcode = for_floats if kind == "f" else unsigned if kind in "bu" else signed
        left, right = (self.like(other), self) if swap else (self, self.like(other))
        return self.derive(f"{opcode} {left}, {right.ref}", BOOL if "cmp" in opcode else None)

    return method


class Value:
    """Operators are the machine's: they wrap, and mix only equal dtypes or Python numbers."""

    __slots__ = ("dtype", "function", "lanes", "ref")

    def __init__(self, function: Function, ref: str, dtype: np.dtype, lanes: int) -> None:
        self.function, self.ref, self.dtype, self.lanes = function, ref, dtype, lanes

    def type_of(self, dtype: np.dtype) -> str:
        return vector_type(element_type(dtype), self.lanes)

    @property
    def type(self) -> str:
        return self.type_of(self.dtype)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth until the kernel runs: use where()")

    def derive(self, instruction: str, dtype: np.dtype | None = None) -> Value:
        dtype = self.dtype if dtype is None else dtype
        return Value(self.function, self.function.let(instruction), dtype, self.lanes)

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return other
        return self.function.constant(other, self.dtype, self.lanes)

    __add__ = __radd__ = _binary("fadd", "add", "add")
    __sub__, __rsub__ = _binary("fsub", "sub", "sub"), _binary("fsub", "sub", "sub", swap=True)
    __mul__ = __rmul__ = _binary("fmul", "mul", "mul")
    __truediv__ = _binary("fdiv", "sdiv", "udiv")
    __rtruediv__ = _binary("fdiv", "sdiv", "udiv", swap=True)
    __and__ = __rand__ = _binary("", "and", "and")
    __or__ = __ror__ = _binary("", "or", "or")
    __xor__ = __rxor__ = _binary("", "xor", "xor")
    __lshift__, __rshift__ = _binary("", "shl", "shl"), _binary("", "ashr", "lshr")
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _binary("fcmp oge", "icmp sge", "icmp uge")
    __eq__ = _binary("fcmp oeq", "icmp eq", "icmp eq")
    __ne__ = _binary("fcmp une", "icmp ne", "icmp ne")

    def __neg__(self) -> Value:
        return self.derive(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.dtype.kind == "f" else where(self < 0, -self, self)

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits as another dtype of the same width."""
        dtype = np.dtype(dtype)
        return self.derive(f"bitcast {self} to {self.type_of(dtype)}", dtype)

    def convert(self, dtype: DTypeLike) -> Value:
        """C's conversion among bool, integers, float32 and float64. The value must fit."""
        new, old = np.dtype(dtype), self.dtype
        if new.kind == "b":
            return self != 0
        if element_type(new) == element_type(old):
            return Value(self.function, self.ref, new, self.lanes)
        wider, sign = new.itemsize >= old.itemsize, "u" if old.kind in "bu" else "s"
        if old.kind == "f" and new.kind == "f":
            opcode = "fpext" if wider else "fptrunc"
        elif old.kind == "f":
            opcode = "fptoui" if new.kind == "u" else "fptosi"
        elif new.kind == "f":
            opcode = f"{sign}itofp"
        else:
            opcode = ("zext" if sign == "u" else "sext") if wider else "trunc"
        return self.derive(f"{opcode} {self} to {self.type_of(new)}", new)

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        single = self.function.let(f"insertelement <1 x {self.type}> poison, {self}, i32 0")
        operands = f"<1 x {self.type}> {single}, <1 x {self.type}> poison"
        ref = self.function.let(f"shufflevector {operands}, <{lanes} x i32> zeroinitializer")
        return Value(self.function, ref, self.dtype, lanes)

    def pick(self, lanes: Sequence[int], rest: Value | None = None) -> Value:
        """Some lanes of a vector; numbers past its end continue into `rest`."""
        if len(lanes) == 1:
            instruction = f"extractelement {self}, i32 {lanes[0]}"
        else:
            mask = ", ".join(f"i32 {lane}" for lane in lanes)
            second = f"{self.type} poison" if rest is None else rest
            instruction = f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{mask}>"
        return Value(self.function, self.function.let(instruction), self.dtype, len(lanes))

    def any(self) -> Value:
        """Whether any lane is true, as a scalar."""
        if self.lanes == 1:
            return self
        ref = self.function.let(f"call i1 @llvm.vector.reduce.or({self})")
        return Value(self.function, ref, BOOL, 1)


Operand = Value | int | float


class Variable:
    """A Value that loops and branches can change. LLVM keeps it in registers."""

    def __init__(self, initial: Value) -> None:
        self._model = initial
        self.address = initial.function.alloca(initial.type)
        self.set(initial)

    def set(self, value: Value) -> None:
        value.function.do(f"store {value}, ptr {self.address}")

    def get(self) -> Value:
        return self._model.derive(f"load {self._model.type}, ptr {self.address}")


def ramp(function: Function, lanes: int) -> Value:
    """Each lane's own number."""
    text = f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>" if lanes > 1 else "0"
    return Value(function, text, INDEX, lanes)


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    """At least one of `yes` and `no` must be a Value."""
    model = yes if isinstance(yes, Value) else no
    assert isinstance(model, Value)
    return model.derive(f"select {condition}, {model.like(yes)}, {model.like(no)}")


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic whose operands and result share one type: fabs, sqrt, rint, ..."""
    model = next(operand for operand in operands if isinstance(operand, Value))
    arguments = ", ".join(str(model.like(operand)) for operand in operands)
    return model.derive(f"call {model.type} @llvm.{name}({arguments})")


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once."""
    return intrinsic("fma", a, b, c)


def libm(name: str, *operands: Value) -> Value:
    """The C library's function of that name, one lane at a time: for rare, hard arguments."""
    model = operands[0]
    function, element = model.function, element_type(model.dtype)
    name += "f" * (element == "float")
    function.globals[name] = f"declare {element} @{name}({', '.join([element] * len(operands))})"
    result = model
    for lane in range(model.lanes):
        scalars = [operand.pick([lane]) for operand in operands] if model.lanes > 1 else operands
        call = f"call {element} @{name}({', '.join(map(str, scalars))}) nobuiltin"
        if model.lanes == 1:
            return model.derive(call)
        result = model.derive(f"insertelement {result}, {element} {function.let(call)}, i32 {lane}")
    return result
