"""Rows in a file as they lie in memory, written and read in any order."""

from __future__ import annotations

import math
import os
from contextlib import AbstractContextManager

import numpy as np

from ooc.errors import Error
from ooc.storage.chunks.files import DamageError, bytes_of, fill
from ooc.storage.flat import Flat
from ooc.storage.protocols import Corner, Sink
from ooc.storage.staging import write_at
from ooc.storage.system import StrPath, descriptor


class Spool(Sink):
    """From byte `offset` of a file that exists. It may take more rows than `shape` has.

    The file is open only during a call, since a table can have more columns than a process files.
    """

    chunklen, flat = 1, True

    def __init__(
        self, path: StrPath, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0
    ) -> None:
        self.path, self.shape, self.dtype, self._offset = os.fspath(path), shape, dtype, offset
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._values = Flat(offset, shape, dtype)
        self.box_overhead = self._values.overhead  # for a box that is not whole rows, or is cast

    def _opened(self, flags: int) -> AbstractContextManager[int]:
        return descriptor(self.path, flags)

    def write(self, start: int, rows: np.ndarray) -> None:
        if rows.dtype != self.dtype:
            self.write_box((start, *[0] * len(self.shape[1:])), rows)
            return
        with self._opened(os.O_WRONLY) as fd:
            write_at(fd, bytes_of(rows), self._offset + start * self.row_bytes)

    def write_box(self, corner: Corner, block: np.ndarray) -> None:
        with self._opened(os.O_WRONLY) as fd:
            self._values.write(fd, corner or (0,), np.atleast_1d(block))

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        try:
            with self._opened(os.O_RDONLY) as fd:
                fill(fd, bytes_of(out), self._offset + start * self.row_bytes)
        except DamageError as problem:
            raise Error(f"the temporary file {self.path} lacks rows: {problem}") from None

    def rows(self, start: int, stop: int) -> np.ndarray:
        self.read(start, stop, out := np.empty((stop - start, *self.shape[1:]), self.dtype))
        return out

    def check(self) -> None:
        if not os.path.exists(self.path):
            raise Error(f"{self.path} cannot be seen from here: workers need a shared disk")
