"""Uncompressed temporary rows, for work that is staged between passes."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from typing import Any

import numpy as np

from ooc.errors import Error
from ooc.kernels.transfers import transfer
from ooc.storage.chunks.flat import Flat
from ooc.storage.protocols import Corner, Sink, Source, check_destination
from ooc.storage.staging import write_at


class Scratch(Sink, Source):  # type: ignore[misc]
    """Holds no space until it is opened."""

    name, chunklen, flat = "temporary rows", 1, True

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, of: Scratch | None = None) -> None:
        self.shape, self.dtype, self._owner = shape, dtype, of
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self.nbytes = shape[0] * self._row_bytes
        self._path: str | None = None
        self._layout = Flat(0, shape, dtype)
        self.chunk_shape, self.read_overhead = self._layout.chunk_shape, self._layout.overhead

    def reshaped(self, shape: tuple[int, ...]) -> Scratch:
        """The same file, for reading whenever this one is open."""
        return Scratch(shape, self.dtype, self._owner or self)

    @property
    def _file(self) -> int:
        return (self._owner or self)._fd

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
        return Scratch, (self.shape, self.dtype, self._owner), self._path

    def __setstate__(self, path: str) -> None:
        if not os.path.exists(path):
            raise Error(f"{path} cannot be seen from here: set temp_dir to a shared folder")
        self.open(*os.path.split(path))

    def fingerprint(self) -> str:
        raise NotImplementedError("temporary rows are never a job's input")

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        into, offset = out.reshape(-1).view(np.uint8), start * self._row_bytes
        while len(into):
            done = os.preadv(self._file, [into[: 1 << 30].data], offset)
            if not done:
                raise Error(f"the temporary file {self._path} was cut short")
            into, offset = into[done:], offset + done

    def read_box(self, corner: Corner, out: np.ndarray) -> None:
        self._layout.read(self._file, corner, out)

    def read_ranges(self, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> bool:
        """Fill `out` with these ranges of rows in one call. If it gives up, `read` tells why."""
        size = self._row_bytes
        check_destination(out, int(lengths.sum()) * size)
        return transfer("pread", self._file, out, starts * size, lengths * size)

    def write(self, start: int, rows: np.ndarray) -> None:
        write_at(self._fd, rows.reshape(-1).view(np.uint8).data, start * self._row_bytes)

    def write_box(self, corner: Corner, block: np.ndarray) -> None:
        self._layout.write(self._fd, corner, block)
