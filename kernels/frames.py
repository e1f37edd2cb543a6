"""Blosc 1 frames with LZ4 and byte shuffle, coded in memory by generated code around liblz4.

A frame's blocks are stored as one plane for each byte of the elements. In measured data most planes
hold a single value: the low bytes of rounded floats, the high bytes of small integers. Blosc
compresses, copies and interleaves those like any other. Here they are only a mask.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from ooc.kernels.addressing import BYTE, INT32, WIDE, ByteKernel
from ooc.kernels.values import INDEX, Value, Variable, where

HEADER = 16
_STORED_RAW, _NOT_SPLIT = 0x02, 0x10


class Frame:
    """Writes the code for one frame, whose first 12 bytes are already checked or filled in.

    Arguments are addresses, except the sizes. `scratch` has room for a block.
    """

    def __init__(
        self, code: ByteKernel, typesize: int, lz4: Value, frame: Value, elements: Value,
        scratch: Value, nbytes: Value,
    ) -> None:  # fmt: skip
        self.code, self.function, self.zero = code, code.function, code.zero
        self.typesize, self.element = typesize, np.dtype(f"u{typesize}")
        self.lz4, self.frame, self.elements, self.scratch = lz4, frame, elements, scratch
        self.nbytes, self.block_size = nbytes, code.number(frame + 8)
        self.flags = code.number(frame + 2, BYTE)
        self.index_end = HEADER + (nbytes + self.block_size - 1) / self.block_size * 4

    @contextlib.contextmanager
    def _blocks(self, nbytes: Value) -> Iterator[tuple[Value, Value, Value, Value]]:
        """For each block: its entry in the index, its elements, their count, and its streams."""
        with self.function.loop(self.zero, nbytes, self.block_size) as start:
            size = where(nbytes - start < self.block_size, nbytes - start, self.block_size)
            split = (self.flags & _NOT_SPLIT == 0) & (size == self.block_size)
            entry = self.frame + HEADER + start / self.block_size * 4
            streams = where(split, self.typesize, self.zero.like(1))
            yield entry, self.elements + start, size / self.typesize, streams

    def _run_size(self, count: Value) -> Value:
        return (count - 25) / 255 + 11

    def _write_run(self, to: Value, byte: Value, count: Value) -> None:
        """What LZ4 makes of `count` equal bytes: a literal, one long match, and five literals."""
        code, full = self.code, self._run_size(count) - 11
        code.store(to, 0x1001F | byte << 8, INT32)
        self.function.do(f"call void @llvm.memset(ptr {code.pointer(to + 4)}, i8 -1, {full}, i1 0)")
        code.store(to + full + 4, (count - 25 - full * 255) | 0x5000 | byte * 0x01010000, INT32)
        code.store(to + full + 7, byte * 0x01010101, INT32)

    def decode(self, frame_size: Value) -> None:
        """A frame that is not sound makes the kernel fail with status 1."""
        code, function, zero, typesize = self.code, self.function, self.zero, self.typesize
        planes, raw = code.stack(16 * typesize), self.flags & _STORED_RAW != 0
        function.fail_if(
            where(raw, frame_size != HEADER + self.nbytes, self.index_end > frame_size), 1
        )
        with function.when(raw):
            code.copy(self.elements, self.frame + HEADER, self.nbytes)
        with self._blocks(where(raw, zero, self.nbytes)) as (entry, out, count, streams):
            position, varying, pattern = (
                Variable(code.number(entry)),
                Variable(zero),
                Variable(zero),
            )
            length = count * typesize / streams
            with function.loop(zero, streams) as stream:
                at = position.get()
                function.fail_if((at < HEADER) | (at + 4 > frame_size), 1)
                size, source = code.number(self.frame + at), self.frame + at + 4
                function.fail_if((size < 0) | (size > frame_size - at - 4), 1)
                position.set(at + 4 + size)
                free, is_run = self.scratch + varying.get() * count, Variable(zero != 0)
                with function.when((streams > 1) & (size == self._run_size(count))):
                    byte = code.number(source + 1, BYTE)
                    self._write_run(free, byte, count)
                    is_run.set(
                        code.call_c("memcmp", "i32 (ptr, ptr, i64)", free, source, size) == 0
                    )
                    pattern.set(pattern.get() | where(is_run.get(), byte << stream * 8, 0))
                with function.when(~is_run.get()):
                    with function.when(size != length):
                        done = code.call_c(
                            self.lz4, "i32 (ptr, ptr, i32, i32)", source, free, size, length
                        )
                        function.fail_if(done != length, 1)
                    with function.loop(zero, typesize / streams) as plane:
                        place = planes + varying.get() * 16
                        code.store(
                            place, where(size == length, source, free) + plane * count, INDEX
                        )
                        code.store(place + 8, (stream + plane) * 8, INDEX)
                        varying.set(varying.get() + 1)
            for at, lanes in code.vectors(count):
                elements = Variable(pattern.get().convert(self.element).splat(lanes))
                with function.loop(planes, planes + varying.get() * 16, 16) as place:
                    part = code.load(code.number(place, INDEX) + at, BYTE, lanes)
                    shift = code.load(place + 8, self.element).splat(lanes)
                    elements.set(elements.get() | part.convert(self.element) << shift)
                code.store(out + at * typesize, elements.get(), self.element)

    def _shuffle(
        self, source: Value, count: Value, every: Value, visit: Callable[[Value], None]
    ) -> Value:
        """Put the planes that vary, or `every` one, in scratch. Gives a mask of their bytes."""
        code, function = self.code, self.function
        first = code.load(source, self.element)
        changes = {lanes: Variable(first.like(0).splat(lanes)) for lanes in (1, WIDE)}
        for at, lanes in code.vectors(count):
            elements = code.load(source + at * self.typesize, self.element, lanes)
            changes[lanes].set(changes[lanes].get() | elements ^ first.splat(lanes))
            visit(elements)
        changed = (code.across("or", changes[WIDE].get()) | changes[1].get()).convert(INDEX)
        changed, planes = where(every, -1, changed), [self.scratch]
        for byte in range(self.typesize - 1):
            planes.append(planes[-1] + where(changed >> 8 * byte & 255 != 0, count, 0))

        def split(part: Value, byte: int, at: Value) -> None:
            """By halves, which takes half the instructions of picking each byte on its own."""
            size = part.dtype.itemsize
            with function.when(changed >> 8 * byte << 64 - 8 * size != 0):
                if size == 1:
                    code.store(planes[byte] + at, part, BYTE)
                else:
                    split(part.convert(f"u{size // 2}"), byte, at)
                    split((part >> 4 * size).convert(f"u{size // 2}"), byte + size // 2, at)

        for at, lanes in code.vectors(count):
            split(code.load(source + at * self.typesize, self.element, lanes), 0, at)
        return changed

    def encode(self, acceleration: Value, visit: Callable[[Value], None] = lambda _: None) -> Value:
        """Gives the frame's size, which is never more than that of the elements and a header.

        `visit` may write code for each vector of elements, while that is in a register.
        """
        code, function, limit = self.code, self.function, self.nbytes + HEADER
        position = Variable(
            self.index_end
        )  # past the limit once the elements prove not to compress
        with self._blocks(self.nbytes) as (entry, source, count, streams):
            code.store(entry, position.get(), INT32)
            changed = self._shuffle(source, count, streams == 1, visit)
            length, plane = count * self.typesize / streams, Variable(self.scratch)
            with function.loop(self.zero, streams) as stream:
                to, room = self.frame + position.get() + 4, limit - position.get() - 4
                is_run = changed >> stream * 8 & 255 == 0
                size = Variable(where(is_run, self._run_size(count), length))
                with function.when(~is_run & (room > 0)):
                    most = where(room < length, room, length - 1)
                    arguments = plane.get(), to, length, most, acceleration
                    packed = code.call_c(self.lz4, "i32 (ptr, ptr, i32, i32, i32)", *arguments)
                    size.set(where(packed > 0, packed, length))
                with function.when(size.get() <= room):
                    code.store(to - 4, size.get(), INT32)
                    with function.when(is_run):
                        self._write_run(to, code.number(source + stream, BYTE), count)
                    with function.when(size.get() == length):
                        code.copy(to, plane.get(), length)
                plane.set(plane.get() + where(is_run, 0, length))
                position.set(position.get() + 4 + size.get())
        with function.when(position.get() > limit):
            code.store(self.frame + 2, self.flags | _STORED_RAW, BYTE)
            code.copy(self.frame + HEADER, self.elements, self.nbytes)
            position.set(limit)
        code.store(self.frame + 12, position.get(), INT32)
        return position.get()


def coder(encodes: bool, typesize: int) -> list[str]:
    """A kernel whose numbers are the arguments of `Frame`, then that of `encode` or `decode`."""
    code = ByteKernel()
    *arguments, last = code.numbers(6)
    frame = Frame(code, typesize, *arguments)
    frame.encode(last) if encodes else frame.decode(last)
    return code.finish()
