"""NumPy's .npy files, streamed with positioned reads and writes.

A memory map would count against the process's memory, and crash it if the file shrank.
"""

from __future__ import annotations

import copy
import io
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.formats import cast_exactly, cast_memory, check_appendable
from ooc.storage.protocols import (
    Corner,
    Grid,
    Sink,
    Source,
    TableSource,
    WriteOptions,
    check_destination,
)
from ooc.storage.staging import StagedOutput, write_at
from ooc.storage.system import ReadAhead

_MAX_HEADER = 1 << 16
_LENGTH_DIGITS = 21  # the room that NumPy too leaves in a header, for axis 0 to grow
_RUN_BYTES = 8 << 10  # of one column of a Fortran-order file: less is not worth a read
_TILE_BYTES = 256 << 10  # transposed at once


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    size: int

    @classmethod
    def read(cls, fd: int, name: str) -> _Header:
        start = os.pread(fd, 12, 0)
        if len(start) < 12 or start[:6] != npy.MAGIC_PREFIX or start[6] not in (1, 2, 3):
            raise FormatError(f"{name} is not a .npy file")
        offset = 10 if start[6] == 1 else 12
        length = int.from_bytes(start[8:offset], "little")
        try:
            if length > _MAX_HEADER:
                raise ValueError(f"it claims {length} bytes")
            # NumPy has no public reader for version 3, which only differs in being UTF-8.
            text = os.pread(fd, length, offset).decode("utf-8" if start[6] == 3 else "latin-1")
            plain = text.encode("ascii", "backslashreplace")
            stream = io.BytesIO(len(plain).to_bytes(4, "little") + plain)
            shape, fortran, dtype = npy.read_array_header_2_0(stream, max_header_size=len(plain))
            if dtype.shape or min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) >> 63:
                raise ValueError(f"shape {shape} of {dtype} is impossible")
        except Exception as error:  # NumPy and the parser raise a dozen kinds between them
            raise CorruptError(f"{name} has a damaged header: {error!s:.200}") from None
        if dtype.hasobject:
            raise FormatError(f"{name}: object arrays hold pickles, which ooc never loads")
        return cls(shape, fortran and sum(n > 1 for n in shape) > 1, dtype, offset + length)

    def encode(self) -> bytes:
        """A C-order header: of `size` bytes if that is set, else with room for any length."""
        descr = npy.dtype_to_descr(self.dtype)
        text = f"{{'descr': {descr!a}, 'fortran_order': False, 'shape': {self.shape}, }}"
        room = _LENGTH_DIGITS - len(str(self.shape[0])) if self.shape else 0
        size = self.size or ((11 + len(text) + room) // 64 + 1) * 64
        if not 11 + len(text) <= size <= _MAX_HEADER:
            raise FormatError(f"the .npy header has no room for shape {self.shape} and its dtype")
        start = npy.magic(1, 0) + (size - 10).to_bytes(2, "little")
        return start + text.ljust(size - 11).encode() + b"\n"

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def end(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data if array.nbytes else memoryview(b"")


class NpySource(Source):
    """Shape () is read as one row."""

    def __init__(self, path: str) -> None:
        self.name, self.path, self.attrs = path, os.path.realpath(path), {}
        if not os.path.isfile(path):
            raise FormatError(f"{path} is not a .npy file")
        with open(path, "rb", buffering=0) as file:
            self.header = header = _Header.read(file.fileno(), path)
            status = os.fstat(file.fileno())
        if status.st_size < header.end:
            raise CorruptError(
                f"{path} is cut short: shape {header.shape} needs {header.end} bytes, "
                f"and it has {status.st_size}"
            )
        self._stamp, self._read_ahead = _stamp(status), ReadAhead()
        self.shape, self.dtype, self.chunklen = header.shape, header.dtype, 1
        self._corner = (0,) * len(self.shape[1:])  # of the columns that `narrow` left
        self._row_bytes = header.row_bytes
        if header.fortran and header.end > header.size:
            self.chunklen = max(min(self.shape[0], _RUN_BYTES // self.dtype.itemsize), 1)
            room, tile = _TILE_BYTES // (self.chunklen * self.dtype.itemsize), []
            for length in self.shape[1:]:
                tile.append(max(min(length, room), 1))
                room //= length
            self.column_chunks = tuple(tile)
            self.read_overhead = 2 * max(_TILE_BYTES, self.dtype.itemsize)

    def narrow(self, columns: tuple[slice, ...]) -> Source:
        columns += (slice(None),) * (len(self._corner) - len(columns))
        ranges = [range(length)[cut] for length, cut in zip(self.shape[1:], columns)]
        narrowed = copy.copy(self)
        narrowed.shape = (self.shape[0], *map(len, ranges))
        narrowed._corner = tuple(at + kept.start for at, kept in zip(self._corner, ranges))
        narrowed._row_bytes = math.prod(narrowed.shape[1:]) * self.dtype.itemsize
        return narrowed

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        check_destination(out, (stop - start) * self._row_bytes)
        try:
            fd = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            raise self._gone() from None
        try:
            if self.column_chunks is None:
                self._fill(fd, _bytes_of(out), start * self._row_bytes)
            elif out.size:
                box = out.reshape(-1).view(self.dtype).reshape(stop - start, *self.shape[1:])
                self._read_fortran(fd, [start, *self._corner], box)
            self._compare(os.fstat(fd))  # afterwards, since np.save rewrites a file in place
        finally:
            os.close(fd)

    def _fill(self, fd: int, into: memoryview, offset: int) -> None:
        while len(into):
            done = os.preadv(fd, (into[: 1 << 30],), self.header.size + offset)
            if not done:
                self._compare(os.fstat(fd))
                raise CorruptError(f"{self.name} is cut short")
            into, offset = into[done:], offset + done

    def _read_fortran(self, fd: int, corner: list[int], out: np.ndarray) -> None:
        """Fill `out` with the box at `corner`, halving it until it fits a tile."""
        if out.nbytes > _TILE_BYTES and out.size > 1:
            axis = max(axis for axis, length in enumerate(out.shape) if length > 1)
            for half in np.array_split(out, 2, axis):
                self._read_fortran(fd, corner, half)
                corner = [at + half.shape[axis] * (i == axis) for i, at in enumerate(corner)]
            return
        shape, itemsize = self.header.shape, self.dtype.itemsize
        strides = [math.prod(shape[:axis]) * itemsize for axis in range(len(shape))]
        # The file is contiguous up to and including the first axis that the box cuts.
        inner = 1 + next((i for i, n in enumerate(out.shape) if n < shape[i]), len(shape))
        offsets = np.array([sum(at * stride for at, stride in zip(corner, strides))])
        for length, stride in zip(out.shape[inner:], strides[inner:]):
            offsets = np.add.outer(np.arange(length) * stride, offsets).ravel()
        tile = np.empty(out.shape[::-1], self.dtype)
        into, run = _bytes_of(tile), tile.nbytes // len(offsets)
        for number, offset in enumerate(offsets):
            self._fill(fd, into[number * run : (number + 1) * run], int(offset))
        out[...] = tile.T

    def _gone(self) -> Error:
        return Error(f"{self.path} was removed after it was opened, or cannot be seen from here")

    def _compare(self, status: os.stat_result) -> None:
        if _stamp(status) != self._stamp:
            raise Error(f"{self.name} was changed or replaced after it was opened: open it again")

    def check(self) -> None:
        try:
            self._compare(os.stat(self.path))
        except FileNotFoundError:
            raise self._gone() from None

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:
        start, stop = corner[0], corner[0] + shape[0]
        size = (stop - start) * self._row_bytes
        if size and self.column_chunks is None and self._read_ahead.is_needed():
            self._read_ahead.start(self.path, self.header.size + start * self._row_bytes, size)

    def fingerprint(self) -> str:
        self.check()
        return repr((self.header, self.shape, self._corner, self._stamp[1:]))

    def describe(self) -> dict[str, Any]:
        order = "F" if self.header.fortran else "C"
        return {"format": "npy", "order": order, "stored_bytes": self.header.end}


class NpySink(Sink):
    chunklen = 1

    def __init__(self, path: Path, header: _Header, dtype: np.dtype) -> None:
        self.path, self.header = str(path), header
        self._cast_rows = max(_TILE_BYTES // max(header.row_bytes, 1), 1)
        self.write_overhead = cast_memory(self._cast_rows * header.row_bytes, dtype, header.dtype)

    def write(self, start: int, rows: np.ndarray) -> None:
        header, rows = self.header, np.atleast_1d(rows)
        step = max(len(rows), 1) if rows.dtype == header.dtype else self._cast_rows
        fd = os.open(self.path, os.O_WRONLY)
        try:
            for row in range(0, len(rows), step):
                data = _bytes_of(cast_exactly(rows[row : row + step], header.dtype))
                write_at(fd, data, header.size + (start + row) * header.row_bytes)
        finally:
            os.close(fd)

    def check(self) -> None:
        if not os.path.exists(self.path):
            raise Error(f"{self.path} cannot be seen from here: workers need a shared disk")


class NpyOutput(StagedOutput):
    """The new rows are staged as a .npy file, which is swapped in or copied to the target's end."""

    growable = True

    def is_store(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return npy.MAGIC_PREFIX.startswith(file.read(6))

    def begin(self) -> None:
        if self.options.attrs or self.options.member is not None:
            raise ValueError(".npy files hold no attributes or members: use .bcolz or .zarr")
        if self.target.is_dir():
            raise FileExistsError(f"{self.target} is a folder")
        self._old = NpySource(str(self.target)) if self.appending else None
        if self._old and self._old.header.fortran:
            raise FormatError(f"cannot append to {self.target}, which is in Fortran order")

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        if column is not None:
            raise ValueError("a .npy file holds one array: save a table as .bcolz or .parquet")
        if dtype.hasobject:
            raise TypeError(f"ooc does not store dtype {dtype}, which needs pickles")
        header = _Header(tuple(map(int, shape)), False, self._old.dtype if self._old else dtype, 0)
        if self._old:
            check_appendable(self._old.name, self._old, header.shape, dtype)
        self._sink = NpySink(self.staged, header._replace(size=len(header.encode())), dtype)
        os.close(os.open(self.staged, os.O_WRONLY | os.O_CREAT, 0o666))
        return self._sink

    def set_length(self, rows: int) -> None:
        header = self._sink.header
        self._sink.header = header._replace(shape=(rows, *header.shape[1:]))

    def publish(self) -> Source | TableSource:
        header = self._sink.header
        with open(self.staged, "r+b", buffering=0) as staged:
            write_at(staged.fileno(), header.encode(), 0)
            if os.fstat(staged.fileno()).st_size != header.end:
                raise Error(f"not all rows of {self.target} were written")
            if self._old:
                self._append(self._old, staged.fileno(), header)
        if not self._old:
            self.swap_in()
        return NpySource(str(self.target))

    def _append(self, old: NpySource, staged: int, new: _Header) -> None:
        """Rows past the end are not seen until the header, a single small write, counts them."""
        grown = old.header._replace(shape=(old.shape[0] + new.shape[0], *old.shape[1:])).encode()
        old.check()
        self.seal()
        with open(self.target, "r+b", buffering=0) as target:
            os.ftruncate(target.fileno(), old.header.end)  # what an interrupted append left
            for at in range(new.size, new.end, _TILE_BYTES):
                rows = os.pread(staged, _TILE_BYTES, at)
                write_at(target.fileno(), rows, old.header.end + at - new.size)
            self.flush(self.target)
            write_at(target.fileno(), grown, 0)
            self.flush(self.target)


def open_store(path: str, member: str | None = None) -> Source:
    if member is not None:
        raise FormatError(f"{path} is a single array, with no member {member!r}")
    return NpySource(path)


def create_output(path: str, options: WriteOptions) -> NpyOutput:
    return NpyOutput(path, options)
