"""The one reader of chunks: fetch, check, decode, and put in place."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.files import DamageError, Files, bytes_of, workspace
from ooc.storage.chunks.grid import Cell, cells
from ooc.storage.protocols import BoxSource, Corner
from ooc.storage.system import ReadAhead

Index = tuple[int, ...]  # of a chunk in its grid
_BATCH_BYTES, _MOST_BATCHED = 1 << 20, 16


class Extent(NamedTuple):
    """Where a chunk's bytes are."""

    path: str
    offset: int = 0
    size: int | None = None  # None for the whole file, which may be absent
    coding: Coding | None = None  # if it is not the array's usual one


class ChunkedSource(BoxSource):
    """A format sets `coding` and `fill`, and says where each chunk is. Shape () is one row."""

    coding: Coding
    fill: np.ndarray | None = None  # the value of an absent chunk; None if that is damage
    _batch = 1  # chunks that one call fetches at once

    @abstractmethod
    def chunk_path(self, index: Index) -> str: ...

    def locate(self, files: Files, index: Index) -> Extent | None:
        return Extent(self.chunk_path(index))

    def unwrap(self, index: Index, data: memoryview) -> tuple[memoryview, Coding] | None:
        """For a format with its own framing: what that holds, once it is checked."""
        return None

    def open_files(self) -> Files:
        return Files()

    def prepare(self, files: Files, indexes: list[Index]) -> None:
        """A hint that these chunks are located next."""

    @functools.cached_property
    def grid(self) -> tuple[int, ...]:
        return self.coding.shape

    @functools.cached_property
    def limit(self) -> int:
        """The most bytes that a chunk can have as stored, with any padding."""
        return 2 * self.coding.room + (1 << 20)

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        self._read_cells(cells(corner, out.shape, self.grid), out)

    def fetch_in_batches(self, count: int | None = None) -> None:
        """Where each read would cost a round trip or, in a shared local file, a turn of the GIL."""
        self._batch = count or max(1, min(_BATCH_BYTES // self.coding.room, _MOST_BATCHED))
        self.read_overhead += self._batch * self.coding.room * (self._batch > 1)

    def _read_cells(self, todo: Iterable[Cell], out: np.ndarray) -> bool:
        """True if checksums covered all of them."""
        room, todo, checked = self.coding.room, iter(todo), True
        memory = workspace((2 + self._batch * (self._batch > 1)) * room)
        buffers, spare = memory[: 2 * room], memory[2 * room :]
        with self.open_files() as files:
            try:
                while batch := list(itertools.islice(todo, self._batch)):
                    self.prepare(files, [index for index, _, _ in batch])
                    extents = []
                    for index, _, _ in batch:
                        extents.append(self.locate(files, index))
                    fetched = files.read_together(extents, spare)
                    alike = all(not e or e.coding in (None, self.coding) for e in extents)
                    if alike and self._decoded_together(batch, fetched, spare, out):
                        checked = False
                        continue
                    for (index, box, place), extent, data in zip(batch, extents, fetched):
                        part = out[place]
                        checked &= self._read_chunk(files, buffers, index, extent, data, box, part)
            except DamageError as problem:
                raise self.damage(index, str(problem)) from None
            except FormatError as problem:
                raise FormatError(f"{self.chunk_path(index)}: {problem}") from None
        return checked

    def _decoded_together(
        self, batch: list[Cell], fetched: list[Any], spare: memoryview, out: np.ndarray
    ) -> bool:
        """Whole chunks that follow each other, in `spare` and in `out`, take one call.

        If that fails, decoding them one by one finds which is damaged.
        """
        coding = self.coding
        if not (coding.joins and all(data and data.obj is spare.obj for data in fetched)):
            return False
        rows = out[batch[0][2][0].start : batch[-1][2][0].stop]
        whole = tuple([slice(0, side) for side in coding.shape])
        if any(box != whole for _, box, _ in batch) or not coding.is_plain(rows[whole[0]]):
            return False
        return rows.flags.c_contiguous and coding.decode_all(spare[: sum(map(len, fetched))], rows)

    def _read_chunk(
        self,
        files: Files,
        buffers: memoryview,
        index: Index,
        extent: Extent | None,
        data: memoryview | None,
        box: Cell,
        out: np.ndarray,
    ) -> bool:
        """`data` is what the extent holds, if that is fetched already."""
        coding = (extent and extent.coding) or self.coding
        in_place = data is None and not coding.coders and coding.is_plain(out)
        if extent and data is None:
            into = bytes_of(out) if in_place else buffers[: self.coding.room]
            data = files.read(extent.path, extent.offset, extent.size, into, self.limit)
        if data is None:
            if self.fill is None:
                raise DamageError("it is missing")
            out[...] = self.fill
            return False
        data, coding = self.unwrap(index, data) or (data, coding)
        if not (in_place and data.obj is into.obj and len(data) == len(into)):
            coding.decode(data, buffers, box, out)
        return coding.is_checked

    def damage(self, index: Index, problem: str, count: int = 1) -> CorruptError:
        """About `count` chunks along axis 0."""
        self.check()  # a replaced store is not a damaged one
        first, stop = index[0] * self.grid[0], (index[0] + count) * self.grid[0]
        last = min(stop, self.shape[0] if self.shape else 1) - 1
        return CorruptError(
            f"{self.chunk_path(index)} (rows {first} to {last}) is damaged: {problem}"
        )

    def audit(self) -> Iterator[bool | CorruptError] | None:
        shape = self.shape or (1,)
        return (self.audit_chunk(cell[0]) for cell in cells((0,) * len(shape), shape, self.grid))

    def audit_chunk(self, index: Index) -> bool | CorruptError:
        sides = zip(index, self.grid, self.shape or (1,))
        out = np.empty([min(side, size - at * side) for at, side, size in sides], self.dtype)
        box = tuple(slice(0, size) for size in out.shape)
        try:
            checked = self._read_cells([(index, box, ...)], out)
        except CorruptError as damage:
            return damage
        self.check()
        return checked

    @functools.cached_property
    def read_ahead(self) -> ReadAhead:
        return ReadAhead()

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:
        if self.shape and self.read_ahead.is_needed():
            with suppress(DamageError, Error, OSError), Files() as files:  # the read reports it
                for index, _, _ in cells(corner, shape, self.grid):
                    if extent := self.locate(files, index):
                        self.read_ahead.start(extent.path, extent.offset, extent.size or 0)
