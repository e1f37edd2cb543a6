"""Readers give any range of a value's rows. Row-mapped operations are readers over readers."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ooc.runtime.worker import Chunk, Worker
from ooc.storage.protocols import BoxSource, Source, TextSource
from ooc.storage.scratch import Scratch

_PIECE_BYTES = 64 << 10  # reading less than this at once costs more in calls than it saves
_SMALL_CHUNK_STEPS = 8
WIDE_ROW = 2048  # bytes; such rows are worth a read each


def spans(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    """The range cut at the multiples of `step`."""
    while start < stop:
        end = min(stop, (start // step + 1) * step)
        yield start, end
        start = end


class Reader:
    """Picklable, and shared by threads. Callers do not write to the blocks that it gives."""

    coverage = 1.0  # the share of its inputs that reading all of it touches
    uses_blas = False
    ascends = False  # whether its rows are positions in strictly rising order
    pins = False  # whether it leaves rows in `Worker.pins` for its next read
    band = 1  # rows that one thread should take together, since they are computed together

    def __init__(
        self, like: Any, inputs: Sequence[Reader] = (), read_rows: int | None = None
    ) -> None:
        self.shape: tuple[int, ...] = like.shape or (1,)
        self.dtype: np.dtype = like.dtype
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.inputs = inputs
        # Whether a user's function makes its rows, so that `gather` must ask for no others.
        self.picks: bool = any(reader.picks for reader in inputs)
        # Whether `gather` had better ask for no others, as it must, or as they are costly to make.
        self.gathers: bool = any(reader.gathers for reader in inputs)
        # This many rows cost about as much to read as one does.
        self.read_rows = read_rows or max(1, _PIECE_BYTES // max(1, self.row_bytes))

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        raise NotImplementedError

    def memory(self, rows: int, aligned: bool = False) -> int:
        """The most that a thread holds, result included, if it reads `rows` at a time.

        `aligned` promises that every read starts at a multiple of `rows`.
        """
        raise NotImplementedError

    def read_overhead(self) -> int:
        """What a codec may hold beside `memory`. A thread is only ever in one at a time."""
        return max([0, *(reader.read_overhead() for reader in self.inputs)])

    def prefetch(self, start: int, stop: int) -> None:
        """A hint that these rows are read soon."""

    def keeps_first_chunk(self, step: int) -> bool:
        """Whether a run holds on to it, since the run before ends there and may get there later."""
        return False

    def label(self) -> str:
        return type(self).__name__.removesuffix("Reader").lower()

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.row_bytes

    def flattened(self) -> Reader:
        """The same elements in the narrowest rows that cost no more to read."""
        return self

    def empty(self, rows: int, worker: Worker) -> np.ndarray:
        return worker.empty((rows, *self.shape[1:]), self.dtype)

    def gather(self, rows: np.ndarray, worker: Worker) -> np.ndarray:
        """The rows with these valid, non-negative numbers, in reads of up to `read_rows`."""
        out = self.empty(len(rows), worker)
        order = None if (rows[1:] >= rows[:-1]).all() else np.argsort(rows)
        rows = rows if order is None else rows[order]
        at = 0
        while at < len(rows):
            worker.check()
            first = int(rows[at])
            end = int(rows.searchsorted((first // self.read_rows + 1) * self.read_rows))
            piece, wanted = self.read(first, int(rows[end - 1]) + 1, worker), rows[at:end]
            if order is None and len(piece) == len(wanted) and (wanted[1:] != wanted[:-1]).all():
                out[at:end] = piece
            elif order is None and piece.flags.c_contiguous:
                piece.take(wanted - first, 0, out[at:end], "clip")
            else:
                out[slice(at, end) if order is None else order[at:end]] = piece[wanted - first]
            at = end
            del piece
        return out

    def counts_from(self, start: int, stop: int) -> int | None:
        """The first of these rows, if they are known to be consecutive integers."""
        return None

    def read_ranges(
        self, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, worker: Worker
    ) -> None:
        """Fill the contiguous `out` with these ranges of rows, one after the other."""
        at = 0
        for start, length in zip(starts.tolist(), lengths.tolist()):
            out[at : at + length] = self.read(start, start + length, worker)
            at += length

    def gather_memory(self, rows: int) -> int:
        return rows * (2 * self.row_bytes + 25) + self.memory(min(self.read_rows, self.shape[0]))

    def walk(self, share: float = 1.0) -> Iterator[tuple[Reader, float]]:
        """Itself and every reader below it, with the share of each that is read."""
        yield self, share
        for reader in self.inputs:
            yield from reader.walk(min(1.0, share * self.coverage))


class Slot(Reader):
    """A value in memory: a NumPy input, or a result that a pass fills in."""

    def __init__(self, like: Any, array: np.ndarray | None = None) -> None:
        super().__init__(like)
        self.value_shape, self.is_input = like.shape, array is not None
        self.array: Any = array if array is None or array.ndim else array.reshape(1)

    def label(self) -> str:
        return "memory"

    def open(self, array: np.ndarray) -> None:
        self.array = array

    def close(self) -> None:
        self.array = None

    def value(self) -> np.ndarray:
        return self.array if self.value_shape else self.array.reshape(())

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        return self.array[start:stop]

    def gather(self, rows: np.ndarray, worker: Worker) -> np.ndarray:
        if not (self.array.flags.c_contiguous and self.array.flags.aligned):
            return worker.contiguous(self.array[rows])  # `take` would copy all of it first
        return self.array.take(rows, 0, self.empty(len(rows), worker), "clip")

    def memory(self, rows: int, aligned: bool = False) -> int:
        return 0

    def gather_memory(self, rows: int) -> int:
        return 2 * rows * self.row_bytes


class Temporary(Reader):
    """A value in temporary space, where any range of rows costs only its own bytes."""

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self.scratch = scratch

    def label(self) -> str:
        return "temporary rows"

    def flattened(self) -> Reader:
        return Temporary(self.scratch.reshaped((math.prod(self.shape),)))

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        out = self.empty(stop - start, worker)
        self.scratch.read(start, stop, out)
        return out

    def read_ranges(
        self, starts: np.ndarray, lengths: np.ndarray, out: np.ndarray, worker: Worker
    ) -> None:
        if not self.scratch.read_ranges(starts, lengths, out):
            super().read_ranges(starts, lengths, out, worker)

    def gather(self, rows: np.ndarray, worker: Worker) -> np.ndarray:
        if self.row_bytes < WIDE_ROW:
            return super().gather(rows, worker)
        out = self.empty(len(rows), worker)
        self.read_ranges(rows, np.ones_like(rows), out, worker)
        return out

    def memory(self, rows: int, aligned: bool = False) -> int:
        return min(rows, self.shape[0]) * self.row_bytes


class Chunked(Reader):
    """Makes `chunklen` rows at a time. It is read through Cursors, which share those chunks."""

    def __init__(self, like: Any, inputs: Sequence[Reader], chunklen: int) -> None:
        super().__init__(like, inputs)
        self.band = self.chunklen = max(1, min(chunklen, self.shape[0]))
        self.cursors = 0
        self.retained: Retained | None = None

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        """Compute one chunk."""
        raise NotImplementedError

    def workspace(self) -> int:
        """The most that `fill` holds beside `out`."""
        raise NotImplementedError

    def fill_chunks(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        for first, end in spans(start, stop, self.chunklen):
            self.fill(first, end, out[first - start : end - start], worker)


class RowSource(Source):
    """Makes each row on its own, so that scattered rows cost no more than a range."""

    def take(self, rows: Iterable[int], out: np.ndarray, retries: int = 0) -> None:
        raise NotImplementedError


class Stored(Chunked):
    """Readers in several passes have one `identity` if they read the same box of a store."""

    def __init__(self, source: Source, identity: Hashable = None) -> None:
        super().__init__(source, (), source.chunklen)
        self.source, self.identity = source, identity
        self.picks = isinstance(source, RowSource)
        self.gathers = self.picks or (isinstance(source, TextSource) and source.is_padded)
        store = getattr(source, "store", source)
        self.decodes = isinstance(store, BoxSource) and not store.flat
        is_one_chunk = self.chunklen == self.shape[0]  # which all may share
        self.band = 1 if is_one_chunk else max(self.chunklen, source.band)

    def own(self, worker: Worker) -> Any:
        return worker.own(self, self.source, max(1, self.cursors))

    def fill_chunks(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        if out.size:
            self.own(worker).read(start, stop, out)

    def workspace(self) -> int:
        return self.source.kept_bytes

    def read_overhead(self) -> int:
        return self.source.read_overhead

    def prefetch(self, start: int, stop: int) -> None:
        self.source.prefetch((start, *[0] * len(self.shape[1:])), (stop - start, *self.shape[1:]))

    def label(self) -> str:
        return self.source.name


class Retained:
    """A stored input that stays decoded from pass to pass. Whoever first needs a part fills it."""

    def __init__(self, like: Stored) -> None:
        self.shape, self.dtype, self.nbytes = like.shape, like.dtype, like.nbytes
        self._size = like.chunklen * max(1, 4 * _PIECE_BYTES // (like.chunklen * like.row_bytes))

    def open(self, array: np.ndarray) -> None:
        self._array = array
        self._parts = [Chunk() for _ in range(0, len(array), self._size)]

    def close(self) -> None:
        del self._array, self._parts

    def read(self, stored: Chunked, start: int, stop: int, worker: Worker) -> np.ndarray:
        for first in range(start - start % self._size, stop, self._size):
            part = self._parts[first // self._size]
            with part.lock:
                if part.rows is None:
                    rows = self._array[first : first + self._size]
                    stored.fill_chunks(first, first + len(rows), rows, worker)
                    part.rows = rows
        return self._array[start:stop]


class Cursor(Reader):
    """One place in a plan that reads a Chunked reader.

    It pins the chunks of each read that its next read or another cursor may want. A chunk
    lives exactly as long as it is pinned, so there is no cache to size or evict from.
    """

    pins = True

    def __init__(self, chunked: Chunked) -> None:
        super().__init__(chunked, [chunked])
        self.chunked, self.band = chunked, chunked.band
        self.unchunked = chunked.chunklen == 1 and self.read_rows > 1
        self.read_rows = self.read_rows if self.unchunked else chunked.chunklen
        chunked.cursors += 1

    @functools.cached_property
    def _below(self) -> set[Reader]:
        return {reader for reader, _ in self.chunked.walk() if reader.pins}

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        chunked, size, length = self.chunked, self.chunked.chunklen, self.shape[0]
        if chunked.retained:
            return chunked.retained.read(chunked, start, stop, worker)
        alone = chunked.cursors == 1
        whole_chunks = not start % size and (not stop % size or stop == length)
        if (
            self.unchunked
            or start == stop
            or (alone and whole_chunks and self not in worker.older_pins)
        ):
            out = worker.empty((stop - start, *self.shape[1:]), self.dtype)
            chunked.fill_chunks(start, stop, out, worker)
            return out
        first, last = start // size, (stop - 1) // size
        wanted = (first, last) if alone else range(first, last + 1)
        ends = {index: worker.crew.chunk((chunked, index)) for index in wanted}
        worker.pins[self] = ends
        worker.older_pins.pop(self, None)
        for cursor in self._below & worker.older_pins.keys() if self._below else ():
            worker.pins[cursor] = worker.older_pins[cursor]  # they go on with its next chunk
        if first == last:
            return self._rows(ends[first], first, worker)[
                start - first * size : stop - first * size
            ]
        out = self.empty(stop - start, worker)
        for index, chunk in ends.items():
            offset = index * size
            low, high = max(start, offset), min(stop, offset + size)
            rows = self._rows(chunk, index, worker)
            out[low - start : high - start] = rows[low - offset : high - offset]
            if alone and index == first and last > first + 1:
                middle = out[high - start : last * size - start]
                chunked.fill_chunks(high, last * size, middle, worker)
        return out

    def gather(self, rows: np.ndarray, worker: Worker) -> np.ndarray:
        if self.picks and isinstance(self.chunked, Stored):
            return worker.pick(self.chunked.source, rows)
        if self.gathers and isinstance(self.chunked, Stored) and (rows[1:] >= rows[:-1]).all():
            self.chunked.own(worker).take(rows, out := self.empty(len(rows), worker))
            return out
        return super().gather(rows, worker)

    def gather_memory(self, rows: int) -> int:
        if self.picks and isinstance(self.chunked, Stored):
            return rows * self.row_bytes
        return super().gather_memory(rows)

    def _rows(self, chunk: Chunk, index: int, worker: Worker) -> np.ndarray:
        with chunk.lock:
            if chunk.rows is None:
                start = index * self.chunked.chunklen
                stop = min(start + self.chunked.chunklen, self.shape[0])
                rows = self.empty(stop - start, worker)
                self.chunked.fill_chunks(start, stop, rows, worker)
                chunk.rows = rows
            return chunk.rows

    def keeps_first_chunk(self, step: int) -> bool:
        return isinstance(self.chunked, Stored) and self.read_rows <= _SMALL_CHUNK_STEPS * step

    def memory(self, rows: int, aligned: bool = False) -> int:
        chunked, size, length = self.chunked, self.chunked.chunklen, self.shape[0]
        rows = min(rows, length)
        whole_chunks = aligned and (rows % size == 0 or rows == length)
        if not (self.unchunked or (whole_chunks and chunked.cursors == 1)):
            within_one = size == length or (aligned and size % max(1, rows) == 0)
            middle = 0 if chunked.cursors == 1 else rows // size
            pinned = (1 if within_one else 2 + middle) + 2 * self.keeps_first_chunk(rows)
            rows = min(pinned * size, length) + (0 if within_one else rows)
        return rows * self.row_bytes + chunked.workspace()

    def prefetch(self, start: int, stop: int) -> None:
        self.chunked.prefetch(start, stop)
