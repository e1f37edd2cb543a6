"""Blosc 1 frames with LZ4 and byte shuffle, coded in memory by generated code around liblz4.

A frame's blocks are stored as one plane for each byte of the elements. In measured data most planes
hold a single value: the low bytes of rounded floats, the high bytes of small integers. Blosc
compresses, copies and interleaves those like any other. Here they are only a mask.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from ooc.kernels import memory
from ooc.kernels.calls import Module
from ooc.kernels.values import INDEX, Operand, Value, Variable, where

_HEADER = 16
_NOT_SPLIT = 0x10
_LANES = 32
_BYTE, _INT32 = np.dtype(np.uint8), np.dtype(np.int32)


class _Coder:
    """Writes a kernel for frames whose header is already checked, or filled in.

    Its numbers are the addresses of LZ4's function, the frame, the elements and a block of scratch,
    then the bytes of elements, and one more.
    """

    def __init__(self, typesize: int) -> None:
        self.module = Module()
        self.function, self.typesize = self.module.function, typesize
        self.element = np.dtype(f"u{typesize}")
        numbers = (memory.word(self.function, "%numbers", at) for at in range(6))
        self.lz4, self.frame, self.elements, self.scratch, self.nbytes, self.extra = numbers
        self.zero = self.nbytes.like(0)
        self.block_size = self.number(self.frame + 8)

    def pointer(self, address: Value) -> str:
        return self.function.let(f"inttoptr {address} to ptr")

    def stack(self, nbytes: int) -> Value:
        place = self.function.alloca(f"[{nbytes} x i8]")
        return self.zero.derive(f"ptrtoint ptr {place} to i64")

    def load(self, address: Value, dtype: np.dtype, lanes: int = 1) -> Value:
        return memory.load(self.function, self.pointer(address), dtype, lanes)

    def number(self, address: Value, dtype: np.dtype = _INT32) -> Value:
        return self.load(address, dtype).convert(INDEX)

    def store(self, address: Value, value: Operand, dtype: np.dtype) -> None:
        value = value if isinstance(value, Value) else self.zero.like(value)
        memory.store(value.convert(dtype), self.pointer(address))

    def copy(self, to: Value, source: Value, nbytes: Value) -> None:
        pointers = f"ptr {self.pointer(to)}, ptr {self.pointer(source)}"
        self.function.do(f"call void @llvm.memcpy({pointers}, {nbytes}, i1 0)")

    def call_lz4(self, source: Value, to: Value, *integers: Value) -> Value:
        arguments = [f"ptr {self.pointer(address)}" for address in (source, to)]
        arguments += [str(integer.convert(_INT32)) for integer in integers]
        call = f"call i32 {self.pointer(self.lz4)}({', '.join(arguments)})"
        return self.zero.derive(call, _INT32).convert(INDEX)

    @contextlib.contextmanager
    def blocks(self) -> Iterator[tuple[Value, Value, Value, Value]]:
        """For each block: its entry in the index, its elements, their count, and its streams."""
        split = (self.number(self.frame + 2, _BYTE) & _NOT_SPLIT) == 0
        with self.function.loop(self.zero, self.nbytes, self.block_size) as start:
            size = where(
                self.nbytes - start < self.block_size, self.nbytes - start, self.block_size
            )
            streams = where(split & (size == self.block_size), self.typesize, self.zero.like(1))
            entry = self.frame + _HEADER + start / self.block_size * 4
            yield entry, self.elements + start, size / self.typesize, streams

    def vectors(self, count: Value) -> Iterator[tuple[Value, int]]:
        """The body of a `for` over this is written twice: for whole vectors, and for the rest."""
        whole = count & -_LANES
        for start, stop, lanes in ((self.zero, whole, _LANES), (whole, count, 1)):
            with self.function.loop(start, stop, lanes) as at:
                yield at, lanes

    def run_size(self, count: Value) -> Value:
        return (count - 25) / 255 + 11

    def write_run(self, to: Value, byte: Value, count: Value) -> None:
        """What LZ4 makes of `count` equal bytes: a literal, one long match, and five literals."""
        full = self.run_size(count) - 11
        self.store(to, 0x1001F | byte << 8, _INT32)
        self.function.do(f"call void @llvm.memset(ptr {self.pointer(to + 4)}, i8 -1, {full}, i1 0)")
        self.store(to + full + 4, (count - 25 - full * 255) | 0x5000 | byte * 0x01010000, _INT32)
        self.store(to + full + 7, byte * 0x01010101, _INT32)


def decoder(typesize: int) -> list[str]:
    """The last number is the frame's size. The status is 0, or 1 for a frame that is not sound."""
    c = _Coder(typesize)
    function, zero, planes = c.function, c.zero, c.stack(16 * typesize)
    function.globals["memcmp"] = "declare i32 @memcmp(ptr, ptr, i64)"
    function.fail_if(_HEADER + (c.nbytes + c.block_size - 1) / c.block_size * 4 > c.extra, 1)
    with c.blocks() as (entry, out, count, streams):
        position, varying, pattern = Variable(c.number(entry)), Variable(zero), Variable(zero)
        length = count * typesize / streams

        def add_plane(address: Value, byte: Value) -> None:
            c.store(planes + varying.get() * 16, address, INDEX)
            c.store(planes + varying.get() * 16 + 8, byte * 8, INDEX)
            varying.set(varying.get() + 1)

        with function.loop(zero, streams) as stream:
            at = position.get()
            function.fail_if((at < _HEADER) | (at + 4 > c.extra), 1)
            size, source = c.number(c.frame + at), c.frame + at + 4
            function.fail_if((size < 0) | (size > c.extra - at - 4), 1)
            position.set(at + 4 + size)
            free, is_run = c.scratch + varying.get() * count, Variable(zero != 0)
            with function.when((streams > 1) & (size == c.run_size(count))):
                byte = c.number(source + 1, _BYTE)
                c.write_run(free, byte, count)
                pair = f"ptr {c.pointer(free)}, ptr {c.pointer(source)}"
                is_run.set(zero.derive(f"call i32 @memcmp({pair}, {size})", _INT32) == 0)
                pattern.set(pattern.get() | where(is_run.get(), byte << stream * 8, 0))
            with function.when(~is_run.get()):
                with function.when(size != length):
                    function.fail_if(c.call_lz4(source, free, size, length) != length, 1)
                first = where(size == length, source, free)
                with function.loop(zero, typesize / streams) as plane:
                    add_plane(first + plane * count, stream + plane)
        for at, lanes in c.vectors(count):
            elements = Variable(pattern.get().convert(c.element).splat(lanes))
            with function.loop(zero, varying.get() * 16, 16) as plane:
                part = c.load(c.number(planes + plane, INDEX) + at, _BYTE, lanes).convert(c.element)
                shift = c.load(planes + plane + 8, c.element).splat(lanes)
                elements.set(elements.get() | part << shift)
            c.store(out + at * typesize, elements.get(), c.element)
    return c.module.finish()


def encoder(typesize: int) -> list[str]:
    """The last number is LZ4's acceleration. The frame has room for the elements and its header.

    The status is 0 and the header has the frame's size, or 1 if the elements do not compress.
    """
    c = _Coder(typesize)
    function, zero, shifts = c.function, c.zero, c.stack(8 * typesize)
    position = Variable(_HEADER + (c.nbytes + c.block_size - 1) / c.block_size * 4)
    with c.blocks() as (entry, source, count, streams):
        c.store(entry, position.get(), _INT32)
        first, length = c.load(source, c.element), count * typesize / streams
        changes = {n: Variable(first.like(0).splat(n)) for n in (1, _LANES)}
        for at, lanes in c.vectors(count):
            elements = c.load(source + at * typesize, c.element, lanes)
            changes[lanes].set(changes[lanes].get() | elements ^ first.splat(lanes))
        changed = first.derive(f"call {first.type} @llvm.vector.reduce.or({changes[_LANES].get()})")
        changed = where(streams > 1, (changed | changes[1].get()).convert(INDEX), -1)
        varying = Variable(zero)
        for shift in range(0, 8 * typesize, 8):
            c.store(shifts + varying.get() * 8, shift, INDEX)
            varying.set(varying.get() + ((changed >> shift & 255) != 0).convert(INDEX))
        for at, lanes in c.vectors(count):
            elements = c.load(source + at * typesize, c.element, lanes)
            with function.loop(zero, varying.get()) as plane:
                part = elements >> c.load(shifts + plane * 8, c.element).splat(lanes)
                c.store(c.scratch + plane * count + at, part, _BYTE)
        plane_at = Variable(c.scratch)
        with function.loop(zero, streams) as stream:
            to, room = c.frame + position.get() + 4, c.nbytes + _HEADER - position.get() - 4
            size, is_run = Variable(c.run_size(count)), (changed >> stream * 8 & 255) == 0
            function.fail_if(size.get() > room, 1)
            with function.when(is_run):
                c.write_run(to, first.convert(INDEX) >> stream * 8 & 255, count)
            with function.when(~is_run):
                most = where(room < length, room, length - 1)
                size.set(c.call_lz4(plane_at.get(), to, length, most, c.extra))
                with function.when(size.get() <= 0):
                    function.fail_if(room < length, 1)
                    c.copy(to, plane_at.get(), length)
                    size.set(length)
                plane_at.set(plane_at.get() + length)
            c.store(to - 4, size.get(), _INT32)
            position.set(position.get() + 4 + size.get())
    c.store(c.frame + 12, position.get(), _INT32)
    return c.module.finish()
