"""Arrow's arrays, held so that any range of their rows can be had: in memory, or staged."""

from __future__ import annotations

import array as plain
import bisect
import functools
import mmap
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ooc.errors import Error
from ooc.storage.staging import write_at
from ooc.storage.system import descriptor
from ooc.storage.tables.columns import as_text, decoded, pa, pc, size_of, text_kind, value_type
from ooc.storage.tables.source import BATCH_ROWS, Scan
from ooc.storage.temporary import TemporaryFolder

STAGING = threading.RLock()  # for staging that a read begins, so that its memory does not add up
os.register_at_fork(
    before=STAGING.acquire, after_in_parent=STAGING.release, after_in_child=STAGING.release
)


class BatchFile:
    """A temporary file that threads add arrays to. A pickled copy reads it, and does not own it."""

    def __init__(self, parent: str | None = None) -> None:
        self._folder, self._lock, self._end = TemporaryFolder(parent), threading.Lock(), 0
        self.path = os.path.join(self._folder.path, "batches")
        open(self.path, "xb").close()

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}

    def add(self, array: Any) -> tuple[int, int]:
        """Where it now lies, and its bytes."""
        batch, sink = pa.RecordBatch.from_arrays([array], [""]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        data = memoryview(sink.getvalue())
        with self._lock:
            offset, self._end = self._end, self._end + len(data)
        with descriptor(self.path, os.O_WRONLY) as fd:
            write_at(fd, data, offset)
        return offset, len(data)

    def load(self, offset: int, nbytes: int) -> Any:
        """Mapped, so that a few of its rows cost no more than their own bytes."""
        lead = offset % mmap.ALLOCATIONGRANULARITY
        with descriptor(self.path, os.O_RDONLY) as fd:
            data = mmap.mmap(fd, lead + nbytes, prot=mmap.PROT_READ, offset=offset - lead)
        return pa.ipc.open_stream(pa.py_buffer(data).slice(lead)).read_next_batch().column(0)


class Batches:
    """The consecutive arrays of one column. Without a `file`, they stay in memory."""

    def __init__(self, file: BatchFile | None) -> None:
        self._file, self._starts = file, plain.array("q", [0])
        self._arrays, self._places = list[Any](), plain.array("q")

    @property
    def rows(self) -> int:
        return self._starts[-1]

    @property
    def is_here(self) -> bool:
        """A pickled copy may outlive the file, or be on another machine."""
        return self._file is None or os.path.exists(self._file.path)

    def check(self) -> None:
        if not self.is_here:
            raise Error("a staged stream is gone, or is not here: save its table to a store first")

    def __iter__(self) -> Iterator[Any]:
        return map(self._array, range(len(self._starts) - 1))

    def _array(self, at: int) -> Any:
        if self._file is None:
            return self._arrays[at]
        self.check()
        return self._file.load(*self._places[2 * at : 2 * at + 2])

    def append(self, array: Any) -> None:
        if self._file is None:
            self._arrays.append(array)
            self._starts.append(self._starts[-1] + len(array))
        else:
            self.adopt(len(array), self._file.add(array))

    def adopt(self, rows: int, place: Sequence[int]) -> None:
        """An array that is in the file already."""
        self._places.extend(place)
        self._starts.append(self._starts[-1] + rows)

    @property
    def largest(self) -> int:
        """The bytes that a scan keeps mapped."""
        return max(self._places[1::2], default=0)

    def scanner(self) -> Scan:
        """For one thread. It keeps the array that it read last."""
        return functools.partial(self.scan, load=functools.lru_cache(maxsize=1)(self._array))

    def scan(
        self, start: int, stop: int, most_rows: int = BATCH_ROWS,
        load: Callable[[int], Any] | None = None,
    ) -> Iterator[Any]:  # fmt: skip
        while start < stop:
            at = bisect.bisect_right(self._starts, start) - 1
            end = min(stop, self._starts[at + 1], start + most_rows)
            yield (load or self._array)(at).slice(start - self._starts[at], end - start)
            start = end


def _decoded_bytes(array: Any) -> int:
    letter = text_kind(value_type(array.type))
    if not (letter and pa.types.is_dictionary(array.type)):
        return size_of(array)
    lengths = pc.binary_length(as_text(array.dictionary, letter))
    return pc.sum(lengths.take(array.indices)).as_py() or 0


def _joined(arrays: Iterable[Any], is_exact: bool) -> Any:
    parts = list(map(decoded, arrays))
    if not is_exact and text_kind(parts[0].type) == "U":
        parts = [as_text(part, "U").cast(pa.string()) for part in parts]
    return parts[0] if len(parts) == 1 else pa.concat_arrays([p.cast(parts[0].type) for p in parts])


def in_pieces(
    columns: Iterable[Iterable[Any]], exact: Sequence[bool], most_bytes: float
) -> Iterator[list[Any]]:
    """The same rows of each column as one array, in several pieces if dictionaries hid their size.

    Unless a column is `exact`, its text becomes `string`, with no nulls.
    """
    held, nbytes = [], 0
    for arrays in columns:
        held.append(Batches(None))
        for array in arrays:
            held[-1].append(array)
            nbytes += _decoded_bytes(array)
    rows = held[0].rows
    step = max(-(-rows // (1 + int(nbytes // most_bytes))), 1)
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        yield [_joined(batches.scan(start, stop, step), e) for batches, e in zip(held, exact)]
