"""Generated code that works on bytes at integer addresses, as codecs and file calls do."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ooc.kernels import memory
from ooc.kernels.calls import Module
from ooc.kernels.values import INDEX, Operand, Value, Variable, intrinsic, where

BYTE, INT32, UINT32 = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.uint32)
WIDE = 32  # lanes; bytes fill a vector only then
_CRC_STRETCH, _CRC_POLYNOMIAL = 1024, 0x82F63B78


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

    def stack(self, nbytes: int) -> Value:
        return self._address(self.function.alloca(f"[{nbytes} x i8]"))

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

    def copy(self, to: Value, source: Value, nbytes: Value) -> None:
        pointers = f"ptr {self.pointer(to)}, ptr {self.pointer(source)}"
        self.function.do(f"call void @llvm.memcpy({pointers}, {nbytes}, i1 0)")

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

    def across(self, operation: str, vector: Value) -> Value:
        scalar = vector.pick([0])
        return scalar.derive(f"call {scalar.type} @llvm.vector.reduce.{operation}({vector})")

    def count(self, truths: Value) -> Value:
        bits = self.function.let(f"bitcast {truths} to i{truths.lanes}")
        return intrinsic("ctpop", self.zero.derive(f"zext i{truths.lanes} {bits} to i64"))

    def _crc_step(self, crc: Value, data: Value, arm: bool) -> Value:
        if data.dtype == BYTE:
            name = "aarch64.crc32cb" if arm else "x86.sse42.crc32.32.8"
            return crc.derive(
                f"call i32 @llvm.{name}({crc}, {data.convert(UINT32) if arm else data})"
            )
        if arm:
            return crc.derive(f"call i32 @llvm.aarch64.crc32cx({crc}, {data})")
        wide = data.derive(f"call i64 @llvm.x86.sse42.crc32.64.64({crc.convert(INDEX)}, {data})")
        return wide.convert(UINT32)

    def _crc_advanced(self, crc: Value) -> Value:
        """The register after a stretch of zeros, which is linear in its bits."""
        register, columns = 1 << 31, []
        for _ in range(8 * _CRC_STRETCH + 32):
            columns.append(register)
            register = register >> 1 ^ _CRC_POLYNOMIAL * (register & 1)
        bits, images = (
            Value(self.function, f"<{', '.join(f'i32 {n}' for n in numbers)}>", UINT32, 32)
            for numbers in ([1 << 31 - bit for bit in range(32)], columns[-32:])
        )
        return self.across("xor", where(crc.splat(32) & bits != 0, images, 0))

    def crc32c(self, address: Value, nbytes: Value, arm: bool) -> Value:
        """In hardware, three stretches at a time, since the instruction takes three cycles."""
        function, crc = self.function, Variable(self.function.constant(0xFFFFFFFF, UINT32))
        whole, words = nbytes / (3 * _CRC_STRETCH) * (3 * _CRC_STRETCH), nbytes & -8
        with function.loop(self.zero, whole, 3 * _CRC_STRETCH) as start:
            parts = [crc, Variable(crc.get().like(0)), Variable(crc.get().like(0))]
            with function.loop(start, start + _CRC_STRETCH, 8) as at:
                for index, part in enumerate(parts):
                    data = self.load(address + at + index * _CRC_STRETCH, INDEX)
                    part.set(self._crc_step(part.get(), data, arm))
            for part in parts[1:]:
                crc.set(self._crc_advanced(crc.get()) ^ part.get())
        for start, stop, dtype in ((whole, words, INDEX), (words, nbytes, BYTE)):
            with function.loop(start, stop, dtype.itemsize) as at:
                crc.set(self._crc_step(crc.get(), self.load(address + at, dtype), arm))
        return (~crc.get()).convert(INDEX)
