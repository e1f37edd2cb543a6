"""Uncompressed temporary rows, for work that is staged between passes."""

from __future__ import annotations

import os
import tempfile
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ooc.errors import Error
from ooc.kernels.transfers import transfer
from ooc.storage.protocols import Corner, Source, check_destination
from ooc.storage.spool import Spool


class Scratch(Spool, Source):  # type: ignore[misc]
    """A spool that keeps its file open. It holds no space until then."""

    name = "temporary rows"
    is_lent = False  # whether it has a reader that no plan knows of, and so must stay open

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, of: Scratch | None = None) -> None:
        super().__init__("", shape, dtype)
        self._owner, self.nbytes = of, shape[0] * self.row_bytes
        self.chunk_shape, self.read_overhead = self._values.chunk_shape, self._values.overhead

    def reshaped(self, shape: tuple[int, ...]) -> Scratch:
        """The same file, for reading whenever this one is open."""
        return Scratch(shape, self.dtype, self._owner or self)

    def open(self, folder: str, name: str | None) -> None:
        """Without a name, no other process can use the file and not even a kill leaves it."""
        if name is None:
            with tempfile.TemporaryFile(dir=folder) as file:
                self._fd = os.dup(file.fileno())
        else:
            self.path = os.path.join(folder, name)
            self._fd = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        self.close = weakref.finalize(self, os.close, self._fd)

    def _opened(self, flags: int) -> AbstractContextManager[int]:
        return nullcontext((self._owner or self)._fd)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self.shape, self.dtype, self._owner), self.path or None

    def __setstate__(self, path: str) -> None:
        if not os.path.exists(path):
            raise Error(f"{path} cannot be seen from here: set temp_dir to a shared folder")
        self.open(*os.path.split(path))

    def check(self) -> None:
        """Opening it was the check."""

    def fingerprint(self) -> str:
        raise NotImplementedError("temporary rows are never a job's input")

    def read_box(self, corner: Corner, out: np.ndarray) -> None:
        with self._opened(os.O_RDONLY) as fd:
            self._values.read(fd, corner, out)

    def read_ranges(self, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> bool:
        """Fill `out` with these ranges of rows in one call. If it gives up, `read` tells why."""
        size = self.row_bytes
        check_destination(out, int(lengths.sum()) * size)
        with self._opened(os.O_RDONLY) as fd:
            return transfer("pread", fd, out, starts * size, lengths * size)
