"""What one thread keeps between steps, and what the threads of a pass share."""

from __future__ import annotations

import contextlib
import math
import mmap
import threading
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from ooc.storage.protocols import Source

_SMALL = 32 << 10  # the allocator recycles these well enough
_HUGE_PAGE = 2 << 20


class StoppedError(Exception):
    """Another thread failed or was interrupted, and has the error to report."""


class Chunk:
    """Decoded by the first thread that wants it, and found by others for as long as any pins it."""

    __slots__ = ("__weakref__", "lock", "rows")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rows: np.ndarray | None = None


Pins = dict[Any, dict[int, Chunk]]  # by cursor: the chunks at the ends of its last read


class Crew:
    """That of a panel's pass also stops when the `outer` one does."""

    def __init__(self, outer: Crew | None = None) -> None:
        self.changed = threading.Condition()
        self.stopped, self.outer = False, outer
        self._chunks: weakref.WeakValueDictionary[Hashable, Chunk] = weakref.WeakValueDictionary()

    def chunk(self, key: Hashable) -> Chunk:
        with self.changed:
            return self._chunks.setdefault(key, Chunk())

    def stop(self) -> None:
        with self.changed:
            self.stopped = True
            self.changed.notify_all()


class Worker:
    """Belongs to one thread. Its buffers add up to `limit` bytes at most, unless all are in use."""

    def __init__(self, crew: Crew, limit: int) -> None:
        self.crew, self._limit = crew, limit
        self._buffers: list[tuple[int, mmap.mmap, weakref.ref[np.ndarray]]] = []
        self.pins: Pins = {}
        self.older_pins: Pins = {}
        self._released: list[dict[int, Chunk]] = []
        self._own: dict[Hashable, tuple[Source, int]] = {}  # with their bytes; the latest last
        self._own_bytes = 0

    def check(self) -> None:
        crew = self.crew
        if crew.outer and crew.outer.stopped:
            crew.stop()
        if crew.stopped:
            raise StoppedError

    def lent_to(self, crew: Crew) -> Worker:
        """For a pass that this thread runs within a step, in the same buffers."""
        worker = Worker(crew, self._limit)
        worker._buffers = self._buffers
        return worker

    def next_step(self) -> None:
        """Let go of chunks whose cursors have sat out a whole step."""
        self.check()
        self.older_pins, self.pins, self._released = self.pins, {}, []

    def release(self, cursors: Iterable[Any]) -> None:
        """Their chunks last until the next are released, as other cursors may go on with them."""
        tables, cursors = (self.pins, self.older_pins), list(cursors)
        for reader in self._own.keys() & cursors:
            self._own_bytes -= self._own.pop(reader)[1]
        ends = [pins.pop(cursor) for cursor in cursors for pins in tables if cursor in pins]
        self._released = ends or self._released

    def own(self, reader: Hashable, source: Source, places: int) -> Source:
        """The source, as this thread last left it for that reader."""
        if not source.kept_bytes:
            return source
        if (own := self._own.pop(reader, None)) is None:
            own = source.for_thread(places), places * source.kept_bytes
            self._own_bytes += own[1]
            while self._own and self._own_bytes > self._limit:
                self._own_bytes -= self._own.pop(next(iter(self._own)))[1]
        self._own[reader] = own
        return own[0]

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An array in the warmest of the best-fitting free buffers. Its views keep that in use."""
        nbytes, buffers = math.prod(shape) * dtype.itemsize, self._buffers
        if nbytes < _SMALL:
            return np.empty(shape, dtype)
        fitting = [
            (size, at)
            for at, (size, _, user) in enumerate(buffers)
            if nbytes <= size <= nbytes + nbytes // 2 and user() is None
        ]
        if fitting:
            size, buffer, _ = buffers.pop(min(fitting)[1])
        else:
            excess = nbytes + sum(entry[0] for entry in buffers) - self._limit
            for at in reversed(range(len(buffers))):
                if excess > 0 and buffers[at][2]() is None:
                    excess -= buffers.pop(at)[0]
            size, buffer = nbytes, mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
            if nbytes >= _HUGE_PAGE:
                with contextlib.suppress(AttributeError, OSError):  # not every system has them
                    buffer.madvise(mmap.MADV_HUGEPAGE)
        array = np.ndarray(shape, dtype, buffer)
        buffers.insert(0, (size, buffer, weakref.ref(array)))
        return array

    def pick(self, source: Any, rows: np.ndarray, retries: int = 0) -> np.ndarray:
        """These rows of a RowSource. It can be stopped after any of them."""
        out = self.empty((len(rows), *source.shape[1:]), source.dtype)
        source.take(self._checked(rows.tolist()), out, retries)
        return out

    def _checked(self, rows: list[int]) -> Iterator[int]:
        for row in rows:
            self.check()
            yield row

    def copy(self, rows: np.ndarray) -> np.ndarray:
        out = self.empty(rows.shape, rows.dtype)
        out[...] = rows
        return out

    def contiguous(self, rows: np.ndarray) -> np.ndarray:
        return rows if rows.flags.c_contiguous else self.copy(rows)
