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
from ooc.kernels.values import INDEX, Value, Variable, where
from ooc.storage.bcolz import chunks

_TRAILER = chunks.RECORD.itemsize
_LONGEST_PATH = 4096
_FILE_HEADER = np.frombuffer(chunks.FILE_HEADER, INDEX).tolist()


def _path(code: ByteKernel, path_format: Value, index: Value) -> Value:
    path = code.stack(_LONGEST_PATH)
    arguments = path, _LONGEST_PATH, path_format, index
    length = code.call_c("snprintf", "i32 (ptr, i64, ptr, ...)", *arguments)
    code.function.fail_if((length >= _LONGEST_PATH) | (index >= 2**31), 1)
    return path


class _ChunkKernel(ByteKernel):
    """Its arrays are the rows, a file's buffer, a block of scratch and a C format for the path.

    Its numbers are LZ4's function and acceleration, the store's identifier, the rows and bytes of
    a chunk, and the two words that start each frame.
    """

    def __init__(self, typesize: int, arm: bool) -> None:
        super().__init__()
        self.typesize, self.arm = typesize, arm
        self.elements, self.file, self.scratch, self.path_format = self.arrays(4)
        self.lz4, self.acceleration, self.identifier, self.chunklen, self.nbytes, *self.header = (
            self.numbers(7)
        )

    def chunks(self) -> Iterator[tuple[Value, Value]]:
        """The index and the elements of each chunk in the call's rows."""
        with self.function.loop(self.zero, self.rows / self.chunklen) as at:
            yield self.first_row / self.chunklen + at, self.elements + at * self.nbytes

    def transfer(self, call: str, index: Value, flags: int, nbytes: Value) -> Value:
        """Open the chunk's file, `read` or `write` it with one call, and close it."""
        path, function = _path(self, self.path_format, index), self.function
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


def reader(dtype: str, arm: bool) -> list[str]:
    code = _ChunkKernel(np.dtype(dtype).itemsize, arm)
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


def trailer_reader() -> list[str]:
    """Its arrays are a zeroed trailer for each "row", which is a chunk, and the names' format.

    Its number is the folder's descriptor.
    """
    code = ByteKernel()
    function, (ends, path_format) = code.function, code.arrays(2)
    with function.loop(code.zero, code.rows) as at:
        name, flags = _path(code, path_format, code.first_row + at), os.O_NONBLOCK | os.O_CLOEXEC
        fd = code.call_c("openat", "i32 (i32, ptr, i32, ...)", *code.numbers(1), name, flags, 0)
        function.fail_if(fd < 0, 1)
        size = code.call_c("lseek", "i64 (i32, i64, i32)", fd, 0, os.SEEK_END)
        arguments = fd, ends + at * _TRAILER, _TRAILER, size - _TRAILER
        code.call_c("pread", "i64 (i32, ptr, i64, i64)", *arguments)
        code.call_c("close", "i32 (i32)", fd)
    return code.finish()


class _Statistics:
    """The minimum, maximum and NaN count of the vectors that it visits."""

    def __init__(self, code: _ChunkKernel, dtype: np.dtype) -> None:
        self.code, self.dtype = code, dtype
        starts = [reducer(name, dtype).start[0] for name in ("min", "max")]
        self.states = {
            lanes: [Variable(code.function.constant(s[()], s.dtype, lanes)) for s in starts]
            for lanes in (1, WIDE)
        }
        self.nans = Variable(code.zero)

    def visit(self, elements: Value) -> None:
        x, (low, high) = elements.view(self.dtype), self.states[elements.lanes]
        low.set(where(x < low.get(), x, low.get()))
        high.set(where(x > high.get(), x, high.get()))
        self.nans.set(self.nans.get() + self.code.count(x != x))

    def store(self, trailer: Value) -> None:
        code, fields, nans = self.code, chunks.RECORD.fields, self.nans.get()
        assert fields
        for name, extreme, single, wide in zip(
            ("low", "high"), ("min", "max"), *self.states.values()
        ):
            ends = reducer(extreme, self.dtype)
            (value,) = ends.merge(ends.merge_lanes([wide.get()]), [single.get()])
            if self.dtype.kind == "f":
                value = where(nans * self.dtype.itemsize == code.nbytes, np.nan, value)
            code.store(trailer + fields[name][1], value, np.dtype(f"{self.dtype.kind}8"))
        code.store(trailer + fields["nans"][1], nans, UINT32)
        code.store(trailer + fields["has_statistics"][1], 1, np.dtype("u2"))


def writer(dtype: str, arm: bool) -> list[str]:
    code = _ChunkKernel(np.dtype(dtype).itemsize, arm)
    for index, elements in code.chunks():
        for at, word in enumerate((*_FILE_HEADER, *code.header)):
            code.store(code.file + 8 * at, word, INDEX)
        statistics = _Statistics(code, np.dtype(dtype))
        end = 16 + code.frame(elements).encode(code.acceleration, statistics.visit)
        statistics.store(code.file + end)
        for address, value, kind in code.seals(index, end):
            code.store(address, value, kind)
        done = code.transfer("write", index, os.O_WRONLY | os.O_CREAT | os.O_EXCL, end + _TRAILER)
        code.function.fail_if(done != end + _TRAILER, 1)
    return code.finish()
