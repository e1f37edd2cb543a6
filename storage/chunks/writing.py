"""The one writer of chunks: cut a box along the grid, and hand each piece to its format."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ooc.storage.chunks.codecs import CODECS, Coder
from ooc.storage.chunks.grid import Cell, cells, in_lanes
from ooc.storage.formats import cast_exactly, cast_memory, warn_ignored
from ooc.storage.protocols import Corner, Sink, WriteOptions


def warn_unlike(name: str, options: WriteOptions, chunklen: int, coders: Sequence[Coder]) -> None:
    """An append keeps the store's layout. Name the options that ask for another."""
    stored: dict[str, set[Any]] = {"chunklen": {chunklen}, "codec": {"none"}, "level": {0}}
    stored["checksum"] = {any(coder.is_checksum for coder in coders)}
    stored["byte_shuffle"] = {any(s.name == "shuffle" or s.settings.get("shuffle") for s in coders)}
    for codec, settings in (s for s in coders if not s.is_checksum and s.name != "shuffle"):
        words = {codec, *itertools.chain(*CODECS[codec].offered.values())}
        stored["codec"] = {settings["cname"]} if codec == "blosc" else words - {"zstd"}
        stored["level"] = {settings.get("clevel", settings.get("level")) or 0}
    unlike = [key for key, same in stored.items() if getattr(options, key) not in {None, *same}]
    warn_ignored(name, unlike, "an append keeps the layout of the store", options)


class ChunkedSink(Sink):
    """Of an array that will have `shape`, and has its first `offset` rows. Shape () is one row."""

    lanes = 1  # chunks that one call stores at once
    growable = False  # whether `shape` may understate the length

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, grid: tuple[int, ...], offset: int
    ) -> None:
        self._shape, self._dtype, self._offset = shape or (1,), dtype, offset
        self._grid = grid or (1,)
        self.chunklen, self.phase = self._grid[0], offset % self._grid[0]
        if any(side < size for side, size in zip(grid[1:], shape[1:])):
            self.chunk_shape = (grid[0], *map(min, grid[1:], shape[1:]))

    @abstractmethod
    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        """Encode and write one chunk. `values` may be strided, byte-swapped, or cut by an edge."""

    @abstractmethod
    def read_old(self, corner: Corner, out: np.ndarray) -> None:
        """Fill `out` with a box of the rows that the array had before."""

    def own_overhead(self, nbytes: int, given: np.dtype | None = None) -> int:
        """What is held beside `store` and `read_old`, for chunks of `nbytes`."""
        may_cast = 3 * nbytes * bool(self._offset)  # for rows of a type that is not known here
        casting = may_cast if given is None else cast_memory(nbytes, given, self._dtype)
        return casting + 2 * nbytes * bool(self.phase)

    def write(self, start: int, rows: np.ndarray) -> None:
        self.write_box((start, *[0] * len(self._shape[1:])), rows)

    def write_box(self, corner: Corner, block: np.ndarray) -> None:
        block, (start, *others) = np.atleast_1d(block), corner or (0,)
        corner = (self._offset + start, *others)
        if block.size and not self._is_aligned(corner, block.shape):
            raise ValueError(f"a box of {block.shape} at {corner} cuts chunks of {self._grid}")
        todo = cells(corner, block.shape, self._grid)
        if self.lanes > 1:
            in_lanes(self._write_cells, todo, block, self.lanes)
        else:
            self._write_cells(todo, block)

    def _is_aligned(self, corner: Corner, shape: tuple[int, ...]) -> bool:
        for axis, (at, size, side) in enumerate(zip(corner, shape, self._grid, strict=True)):
            edge = at + size if self.growable and not axis else self._shape[axis]
            starts_well = at % side == 0 or (not axis and at == self._offset)
            if not starts_well or at + size > edge or ((at + size) % side and at + size < edge):
                return False
        return True

    def _write_cells(self, todo: Iterable[Cell], block: np.ndarray) -> None:
        must_cast = block.dtype != self._dtype and block.dtype.newbyteorder() != self._dtype
        for index, box, place in todo:
            values = block[place]
            if must_cast:
                values = cast_exactly(values, self._dtype)
            if held := box[0].start:
                new, values = values, np.empty((box[0].stop, *values.shape[1:]), self._dtype)
                self.read_old(tuple(map(math.prod, zip(index, self._grid))), values[:held])
                values[held:] = new
            self.store(index, values)
