"""Generated code for all that happens to a large chunk of the usual kind, from `open` to `close`.

Python that runs between megabytes of data runs from cold caches, and under the GIL: for one chunk,
`chunks.py` takes a tenth of the time. These kernels only ever succeed or give up. Whatever they
give up on, `chunks.py` does again, and it alone tells damage from what is merely unusual.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from ooc.kernels.addressing import UINT32, WIDE, ByteKernel
from ooc.kernels.frames import Frame
from ooc.kernels.reducers import reducer
from ooc.kernels.values import INDEX, Value, Variable
from ooc.storage.bcolz import chunks

_TRAILER = chunks.RECORD.itemsize
_FILE_HEADER = np.frombuffer(chunks.FILE_HEADER, INDEX).tolist()


class _ChunkKernel(ByteKernel):
    """Its arrays are the rows, a file's buffer, a block of scratch and a C format for the path.

    Its numbers are LZ4's function and acceleration, the store's identifier, the rows and bytes of
    a chunk, and the two words that start each frame.
    """

    def __init__(self, typesize: int, arm: bool) -> None:
        super().__init__()
        self.typesize, self.arm = typesize, arm
        self.rows, self.file, self.scratch, self.path_format = self.arrays(4)
        self.lz4, self.acceleration, self.identifier, self.chunklen, self.nbytes, *self.header = (
            self.numbers(7)
        )

    def chunks(self) -> Iterator[tuple[Value, Value]]:
        """The index and the elements of each chunk in the call's rows."""
        rows, first = (Value(self.function, name, INDEX, 1) for name in ("%rows", "%first_row"))
        with self.function.loop(self.zero, rows / self.chunklen) as at:
            yield first / self.chunklen + at, self.rows + at * self.nbytes

    def transfer(self, call: str, index: Value, flags: int, nbytes: Value) -> Value:
        """Open the chunk's file, `read` or `write` it with one call, and close it."""
        path, function = self.stack(4096), self.function
        prototype = "i32 (ptr, i64, ptr, ...)"
        length = self.call_c("snprintf", prototype, path, 4096, self.path_format, index)
        function.fail_if((length >= 4096) | (index >= 2**31), 1)
        fd = self.call_c("open", "i32 (ptr, i32, ...)", path, flags | os.O_CLOEXEC, 0o666)
        function.fail_if(fd < 0, 1)
        done = self.call_c(call, "i64 (i32, ptr, i64)", fd, self.file, nbytes)
        function.fail_if(self.call_c("close", "i32 (i32)", fd) != 0, 1)
        return done

    def frame(self, elements: Value) -> Frame:
        return Frame(
            self, self.typesize, self.lz4, self.file + 16, elements, self.scratch, self.nbytes
        )

    def seals(self, index: Value, end: Value) -> Iterator[tuple[Value, Value, np.dtype]]:
        """The address, right value and dtype of the trailer's fields, other than the statistics."""
        trailer = self.file + end

        def field(name: str, value: Value | int) -> tuple[Value, Value, np.dtype]:
            dtype, offset = chunks.RECORD.fields[name][:2]  # type: ignore[index]
            return trailer + offset, self.zero.like(value), np.dtype(f"u{dtype.itemsize}")

        yield field("store", self.identifier)
        yield field("index", index)
        yield field("nbytes", self.nbytes)
        yield field("version", chunks.VERSION)
        yield field("magic", int.from_bytes(chunks.MAGIC, "little"))
        yield field("body_crc", self.crc32c(self.file, end, self.arm))
        yield field("crc", self.crc32c(trailer, self.zero.like(_TRAILER - 4), self.arm))


def reader(dtype: np.dtype, arm: bool) -> list[str]:
    code = _ChunkKernel(dtype.itemsize, arm)
    fail_if, room = code.function.fail_if, code.nbytes + (chunks.FILE_OVERHEAD + 1)
    for index, elements in code.chunks():
        size = code.transfer("read", index, os.O_RDONLY | os.O_NONBLOCK, room)
        fail_if((size < chunks.FILE_OVERHEAD) | (size >= room), 1)
        frame_size, raw_flag = code.number(code.file + 28, UINT32), 0x02 << 16
        fail_if(16 + frame_size + _TRAILER != size, 1)
        fail_if(code.number(code.file + 16, INDEX) & ~raw_flag != code.header[0], 1)
        fail_if(code.number(code.file + 24, UINT32) != code.header[1], 1)
        for address, value, kind in code.seals(index, 16 + frame_size):
            fail_if(code.number(address, kind) != value, 1)
        code.frame(elements).decode(frame_size)
    return code.finish()


class _Statistics:
    """The minimum, maximum and NaN count of the vectors that it visits."""

    def __init__(self, code: _ChunkKernel, dtype: np.dtype) -> None:
        self.code, self.dtype = code, dtype
        self.extremes = {"low": reducer("nanmin", dtype), "high": reducer("nanmax", dtype)}
        starts = {name: r.start[0] for name, r in self.extremes.items()} | {
            "nans": np.zeros((), UINT32)
        }
        self.states = {
            (name, lanes): Variable(code.function.constant(start[()], start.dtype, lanes))
            for name, start in starts.items()
            for lanes in (1, WIDE)
        }

    def visit(self, elements: Value) -> None:
        x = elements.view(self.dtype)
        for name, extreme in self.extremes.items():
            state = self.states[name, x.lanes]
            state.set(extreme.merge([state.get()], [x])[0])
        nans = self.states["nans", x.lanes]
        nans.set(nans.get() + (x != x).convert(UINT32))

    def store(self, trailer: Value) -> None:
        code, fields = self.code, chunks.RECORD.fields
        assert fields
        for name, extreme in self.extremes.items():
            lanes = extreme.merge_lanes([self.states[name, WIDE].get()])
            (value,) = extreme.merge(lanes, [self.states[name, 1].get()])
            code.store(trailer + fields[name][1], value, np.dtype(f"{self.dtype.kind}8"))
        nans = code.across("add", self.states["nans", WIDE].get()) + self.states["nans", 1].get()
        code.store(trailer + fields["nans"][1], nans, UINT32)
        code.store(trailer + fields["has_statistics"][1], 1, np.dtype("u2"))


def writer(dtype: np.dtype, arm: bool) -> list[str]:
    code = _ChunkKernel(dtype.itemsize, arm)
    for index, elements in code.chunks():
        for at, word in enumerate((*_FILE_HEADER, *code.header)):
            code.store(code.file + 8 * at, word, INDEX)
        statistics = _Statistics(code, dtype)
        end = 16 + code.frame(elements).encode(code.acceleration, statistics.visit)
        statistics.store(code.file + end)
        for address, value, kind in code.seals(index, end):
            code.store(address, value, kind)
        done = code.transfer("write", index, os.O_WRONLY | os.O_CREAT | os.O_EXCL, end + _TRAILER)
        code.function.fail_if(done != end + _TRAILER, 1)
    return code.finish()
