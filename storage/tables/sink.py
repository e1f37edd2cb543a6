"""A column's rows, staged as they come and handed on in order, as Arrow's arrays."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ooc.errors import Error
from ooc.storage.protocols import Sink
from ooc.storage.spool import Spool
from ooc.storage.system import descriptor
from ooc.storage.tables.batches import Batches, BatchFile
from ooc.storage.tables.columns import to_arrow_rows, writable_dtype
from ooc.storage.tables.source import ArrowColumn, Scan
from ooc.storage.tables.words import Words

_FILE_BYTES = 16 << 20  # so that the rows that were handed on can go


class ColumnSink(Sink):
    """An `original` gives its own rows. `on_rows` is called when more of them are `ready`."""

    chunklen = 1

    def __init__(
        self, path: str, shape: tuple[int, ...], dtype: np.dtype, original: ArrowColumn | None
    ) -> None:
        self._path, self.row_shape, self.dtype, self.original = path, shape[1:], dtype, original
        self.needs_rows, self.takes_codes = original is None, dtype.kind == "U" and not shape[1:]
        self.row_bytes = math.prod(self.row_shape) * dtype.itemsize  # about, in Arrow's arrays
        self.ready = sys.maxsize if original else 0
        self.on_rows: Callable[[], None] | None = None
        self._scan: Scan | None = original.for_thread(1).arrays if original else None
        self._words: Words | None = None
        self._ahead: dict[int, int] = {}  # the ends of the ranges beyond `ready`
        self._lock, self._dropped = threading.Lock(), 0
        if original and self.takes_codes:
            self.row_bytes = min(self.row_bytes, original.table.weights[original.column])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(["on_rows", "_lock", "_words", "_scan"])

    def expect_codes(self, words: Words) -> None:
        self._words, self.dtype = words, np.dtype(np.int32)
        self.row_bytes = words.nbytes // len(words)

    def stage_original(self) -> None:
        """For when the budget lacks room to decode all the columns side by side."""
        if self.original:
            batches = Batches(BatchFile(os.path.dirname(self._path)))
            for array in self.original.arrays(0, self.original.shape[0]):
                batches.append(array)
            self._scan = batches.scan

    @property
    def _file_rows(self) -> int:
        return max(_FILE_BYTES // (math.prod(self.row_shape) * self.dtype.itemsize), 1)

    def _spools(self, start: int, stop: int) -> Iterator[tuple[Spool, int, slice]]:
        """Each file, the first of these rows in it, and which of them it holds."""
        size = self._file_rows
        for first in range(start - start % size, stop, size):
            spool = Spool(f"{self._path}-{first // size}", (size, *self.row_shape), self.dtype)
            yield spool, max(start - first, 0), slice(max(first - start, 0), first + size - start)

    def write(self, start: int, rows: np.ndarray) -> None:
        for spool, at, part in self._spools(start, start + len(rows)):
            with descriptor(spool.path, os.O_WRONLY | os.O_CREAT):
                spool.write(at, rows[part])
        if self.on_rows:
            with self._lock:
                self._ahead[start] = max(start + len(rows), self._ahead.get(start, 0))
                while self.ready in self._ahead:
                    self.ready = self._ahead.pop(self.ready)
            self.on_rows()

    def check(self) -> None:
        if not os.path.isdir(folder := os.path.dirname(self._path)):
            raise Error(f"{folder} cannot be seen from here: workers need a shared disk")

    def values(self, start: int, stop: int) -> np.ndarray:
        out = np.empty((stop - start, *self.row_shape), self.dtype)
        for spool, at, part in self._spools(start, stop) if len(out) else ():
            spool.read(at, at + len(out[part]), out[part])
        return out.astype(writable_dtype(self.dtype), copy=False)

    def arrays(self, start: int, stop: int) -> Iterator[Any]:
        if self._scan:
            return self._scan(start, stop)
        values = self.values(start, stop)
        return iter([self._words.to_arrow(values) if self._words else to_arrow_rows(values)])

    def drop_before(self, row: int) -> None:
        while self.needs_rows and self._dropped < row // self._file_rows:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._path}-{self._dropped}")
            self._dropped += 1
