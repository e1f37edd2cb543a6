"""Uncompressed temporary rows, for work that is staged between passes."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from typing import Any

import numpy as np

from ooc.errors import Error
from ooc.kernels.linking import generated
from ooc.storage.protocols import Sink, check_destination
from ooc.storage.staging import write_at


@generated
def _range_reader() -> list[str]:
    """Its arrays are the target, and each "row's" offset and size. Its number is the file."""
    from ooc.kernels.addressing import ByteKernel
    from ooc.kernels.values import INDEX, Variable

    code = ByteKernel()
    (out, offsets, sizes), (fd,) = code.arrays(3), code.numbers(1)
    target = Variable(out)
    with code.function.loop(code.zero, code.rows) as at:
        offset, size = (code.number(column + at * 8, INDEX) for column in (offsets, sizes))
        done = code.call_c("pread", "i64 (i32, ptr, i64, i64)", fd, target.get(), size, offset)
        code.function.fail_if(done != size, 1)
        target.set(target.get() + size)
    return code.finish()


class Scratch(Sink):
    """Holds no space until it is opened."""

    chunklen = 1

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self.nbytes = shape[0] * self._row_bytes
        self._path: str | None = None

    def open(self, folder: str, name: str | None) -> None:
        """Without a name, no other process can use the file and not even a kill leaves it."""
        if name is None:
            with tempfile.TemporaryFile(dir=folder) as file:
                self._fd = os.dup(file.fileno())
        else:
            self._path = os.path.join(folder, name)
            self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        self.close = weakref.finalize(self, os.close, self._fd)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self.shape, self.dtype), self._path

    def __setstate__(self, path: str) -> None:
        if not os.path.exists(path):
            raise Error(f"{path} cannot be seen from here: set temp_dir to a shared folder")
        self.open(*os.path.split(path))

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        into, offset = out.reshape(-1).view(np.uint8), start * self._row_bytes
        while len(into):
            done = os.preadv(self._fd, [into[: 1 << 30].data], offset)
            if not done:
                raise Error(f"the temporary file {self._path} was cut short")
            into, offset = into[done:], offset + done

    def read_ranges(self, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> bool:
        """Fill `out` with these ranges of rows in one call. If it gives up, `read` tells why."""
        check_destination(out, int(lengths.sum()) * self._row_bytes)
        arrays = out, starts * self._row_bytes, lengths * self._row_bytes
        return not _range_reader()(arrays, self._fd.to_bytes(8, "little"), len(starts), 0)

    def write(self, start: int, rows: np.ndarray) -> None:
        write_at(self._fd, rows.reshape(-1).view(np.uint8).data, start * self._row_bytes)
