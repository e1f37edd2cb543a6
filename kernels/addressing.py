"""Generated code that works on bytes at integer addresses, as codecs and file calls do."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ooc.kernels import memory
from ooc.kernels.calls import Module
from ooc.kernels.values import INDEX, Operand, Value

BYTE, INT32 = np.dtype(np.uint8), np.dtype(np.int32)
WIDE = 32  # lanes; bytes fill a vector only then


class ByteKernel(Module):
    def __init__(self) -> None:
        super().__init__()
        self.zero = self.function.constant(0, INDEX)
        self.rows, self.first_row = (
            Value(self.function, n, INDEX, 1) for n in ("%rows", "%first_row")
        )

    def numbers(self, count: int) -> list[Value]:
        return [memory.word(self.function, "%numbers", at) for at in range(count)]

    def arrays(self, count: int) -> list[Value]:
        return [self._address(memory.ArrayArgument(self.function, at).data) for at in range(count)]

    def reserve(self, dtype: np.dtype, count: int) -> Value:
        """Room on the stack."""
        return self._address(memory.reserve(self.function, dtype, count))

    def _address(self, pointer: str) -> Value:
        return self.zero.derive(f"ptrtoint ptr {pointer} to i64")

    def pointer(self, address: Value) -> str:
        return self.function.let(f"inttoptr {address} to ptr")

    def load(self, address: Value, dtype: np.dtype, lanes: int = 1) -> Value:
        return memory.load(self.function, self.pointer(address), dtype, lanes)

    def number(self, address: Value, dtype: np.dtype = INT32) -> Value:
        return self.load(address, dtype).convert(INDEX)

    def store(self, address: Value, value: Operand, dtype: np.dtype) -> None:
        memory.store(self.zero.like(value).convert(dtype), self.pointer(address))

    def prefetch(self, address: Value, nbytes: int) -> None:
        for line in range(0, nbytes, 64):
            pointer = self.pointer(address + line)
            self.function.do(f"call void @llvm.prefetch(ptr {pointer}, i32 0, i32 2, i32 1)")

    def call_c(self, callee: str | Value, prototype: str, *arguments: Operand) -> Value:
        """By name or address. The prototype is LLVM's, as in "i32 (ptr, i64)"; `...` takes i32."""
        result, types = prototype[:3], prototype[5:-1].replace("...", "i32").split(", ")
        if isinstance(callee, str):
            self.function.globals[callee] = f"declare {result} @{callee}{prototype[4:]}"
        target = f"@{callee}" if isinstance(callee, str) else self.pointer(callee)
        words = [
            f"ptr {self.pointer(x)}" if kind == "ptr" else str(x.convert(f"i{int(kind[1:]) // 8}"))
            for kind, x in zip(types, map(self.zero.like, arguments), strict=True)
        ]
        call = f"call {prototype} {target}({', '.join(words)})"
        return self.zero.derive(call, INT32 if result == "i32" else INDEX).convert(INDEX)

    def vectors(self, count: Value, width: int = WIDE) -> Iterator[tuple[Value, int]]:
        """The body of a `for` over this is written twice: for whole vectors, and for the rest."""
        whole = count & -width
        for start, stop, lanes in ((self.zero, whole, width), (whole, count, 1)):
            with self.function.loop(start, stop, lanes) as at:
                yield at, lanes
