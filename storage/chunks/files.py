"""The files that one read has open, and the buffers that a thread keeps for their contents."""

from __future__ import annotations

import collections
import errno
import os
import threading
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ooc.kernels.transfers import transfer

_READ = os.O_RDONLY | os.O_NONBLOCK  # a pipe in a chunk's place must not hang the job
_MOST_OPEN = 16
_PAGE = 4096
_LARGEST_KEPT = 128 << 20


class DamageError(Exception):
    """What is wrong with a chunk. The source knows which file and rows that is."""


class _Kept(threading.local):
    memory = memoryview(b"")


_kept = _Kept()


def workspace(nbytes: int) -> memoryview:
    """This thread's buffer, valid until it next asks: fresh memory costs a fault for each page."""
    memory = _kept.memory
    if len(memory) < nbytes:
        memory = _kept.memory = memoryview(b"")
        # Some CPUs copy from the page cache at a third of the speed to just past a page's start,
        # which is where malloc puts a large block.
        block = np.empty(nbytes + _PAGE, np.uint8)
        memory = block[-block.ctypes.data % _PAGE :].data
        if nbytes <= _LARGEST_KEPT:
            _kept.memory = memory
    return memory[:nbytes]


def bytes_of(array: np.ndarray) -> memoryview:
    """The memory of a C-contiguous array."""
    return array.reshape(-1).view(np.uint8).data if array.nbytes else memoryview(bytearray())


def fill(fd: int, into: memoryview, offset: int) -> None:
    while len(into):
        try:
            done = os.preadv(fd, (into[: 1 << 30],), offset)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EISDIR):
                raise
            raise DamageError(f"it cannot be read ({error.strerror})") from error
        if not done:
            raise DamageError("it is cut short")
        into, offset = into[done:], offset + done


class Files:
    """All that one call reads of a file comes from one version of it, even if that is renamed."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[int, tuple[int, int, int]]] = {}

    def __enter__(self) -> Files:
        return self

    def __exit__(self, *_: object) -> None:
        while self._open:
            os.close(self._open.popitem()[1][0])

    def descriptor(self, path: str) -> tuple[int, tuple[int, int, int]]:
        """With the file's stamp: inode, size and time. Raises FileNotFoundError."""
        found = self._open.get(path)
        if not found:
            if len(self._open) == _MOST_OPEN:
                os.close(self._open.pop(next(iter(self._open)))[0])
            fd = os.open(path, _READ)
            self._open[path] = fd, (0, 0, 0)  # so that it is closed, whatever follows
            status = os.fstat(fd)
            found = self._open[path] = fd, (status.st_ino, status.st_size, status.st_mtime_ns)
        return found

    def version(self, path: str) -> Hashable:
        """Changes when the file does; None if there is none."""
        try:
            return self.descriptor(path)[1]
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read(
        self, path: str, offset: int, size: int | None, into: memoryview, limit: int
    ) -> memoryview | None:
        """A range, from the end if `offset` is negative, or all if `size` is None; None if absent.

        It is read `into` that buffer if it fits. More than `limit` bytes are damage.
        """
        try:
            fd, (_, length, _) = self.descriptor(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        size, offset = length if size is None else size, offset + length * (offset < 0)
        if not 0 <= offset <= length - size:
            raise DamageError("it is cut short")
        if size > limit:
            raise DamageError(f"it has {size} bytes, far more than its values")
        data = into[:size] if size <= len(into) else np.empty(size, np.uint8).data
        fill(fd, data, offset)
        return data

    def read_together(self, extents: Sequence[Any], into: memoryview) -> list[memoryview | None]:
        """Ranges of files, in one call for each file. None for any that `read` must see to."""
        found: list[memoryview | None] = [None] * len(extents)
        by_path = collections.defaultdict(list)
        for at, extent in enumerate(extents if len(extents) > 1 else ()):
            if extent and extent.size and 0 <= extent.offset < 1 << 62:
                by_path[extent.path].append((at, extent.offset, extent.size))
        for path, ranges in by_path.items():
            places, offsets, sizes = zip(*ranges)
            if sum(sizes) <= len(into) and self.version(path):
                arrays = np.asarray(into), np.array(offsets), np.array(sizes)
                if transfer("pread", self.descriptor(path)[0], *arrays):
                    for at, size in zip(places, sizes):
                        found[at], into = into[:size], into[size:]
        return found
