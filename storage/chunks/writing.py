"""The one writer of chunks: cut a box along the grid, and hand each piece to its format."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from operator import add, mod, mul, sub
from typing import Any

import numpy as np

from ooc.storage.chunks.codecs import CODECS, Coder
from ooc.storage.chunks.grid import Cell, by_axis, cells, in_lanes
from ooc.storage.formats import cast_exactly, cast_memory, warn_ignored
from ooc.storage.protocols import Corner, Grid, Sides, Sink, Source, WriteOptions
from ooc.storage.updating import names_of


def warn_unlike(
    old: Source, options: WriteOptions, coders: Sequence[Coder], shards: Grid = None
) -> None:
    """An append or a region keeps the store's layout. Name the options that ask for another."""
    stored: dict[str, set[Any]] = {"chunklen": {old.chunklen}, "codec": {"none"}, "level": {0}}
    stored["checksum"] = {any(coder.is_checksum for coder in coders)}
    stored["byte_shuffle"] = {any(s.name == "shuffle" or s.settings.get("shuffle") for s in coders)}
    for codec, settings in (s for s in coders if not s.is_checksum and s.name != "shuffle"):
        words = {codec, *itertools.chain(*CODECS[codec].offered.values())}
        stored["codec"] = {settings["cname"]} if codec == "blosc" else words - {"zstd"}
        stored["level"] = {settings.get("clevel", settings.get("level")) or 0}
    unlike = [key for key, same in stored.items() if getattr(options, key) not in {None, *same}]
    for key, grid in {"chunks": old.chunk_shape, "shards": shards}.items():
        if (given := getattr(options, key)) is not None and not _agrees(given, grid, old):
            unlike.append(key)
    warn_ignored(old.name, unlike, "the store keeps its layout", options)


def _agrees(given: int | Sides, grid: Grid, old: Source) -> bool:
    if isinstance(given, int):
        return grid is not None
    sides = by_axis(given, names_of(old), len(old.shape))
    if grid is None:
        return not any(sides)
    # A whole axis was as long as the array was then.
    pairs = [(side, own, size) for side, own, size in zip(sides, grid, old.shape) if side]
    return all(side == -1 or min(side, size) == min(own, size) for side, own, size in pairs)


class ChunkedSink(Sink):
    """Takes values of `shape`: a new array, or those that go to `origin` in the array `old`.

    Shape () is one row.
    """

    lanes = 1  # chunks that one call stores at once
    growable = False  # whether `shape` may understate the length

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype,
        grid: tuple[int, ...],
        old: Source | None = None,
        origin: Corner = (),
    ) -> None:
        self.shape, self.old, self._dtype, self._grid = shape or (1,), old, dtype, grid or (1,)
        self.origin = origin or (0,) * len(self.shape)
        self._old_shape = (old.shape or (1,)) if old else (0,)
        phases = list(map(mod, self.origin, self._grid))
        self.chunklen, self.phase = self._grid[0], phases[0]
        cut = [a for a in range(1, len(shape)) if phases[a] + shape[a] > grid[a]]
        if cut:
            self.phases = {axis: phases[axis] for axis in (0, *cut)}
            self.chunk_shape = tuple(
                grid[axis] if axis in self.phases else size for axis, size in enumerate(shape)
            )

    @abstractmethod
    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        """Encode and write one chunk. `values` may be strided, byte-swapped, or cut by an edge."""

    def own_overhead(self, nbytes: int, given: np.dtype) -> int:
        """What is held beside `store`, for chunks of `nbytes` and values of the type `given`."""
        casting = cast_memory(nbytes, given, self._dtype)
        if self.old and self.origin[0] - self.phase < self._old_shape[0]:
            return casting + 2 * nbytes + self.old.read_overhead
        return casting

    def write(self, start: int, rows: np.ndarray) -> None:
        self.write_box((start, *[0] * len(self.shape[1:])), rows)

    def write_box(self, corner: Corner, block: np.ndarray) -> None:
        block, corner = np.atleast_1d(block), corner or (0,)
        if block.size and not self._is_aligned(corner, block.shape):
            raise ValueError(f"a box of {block.shape} at {corner} cuts chunks of {self._grid}")
        todo = cells(tuple(map(add, self.origin, corner)), block.shape, self._grid)
        if self.lanes > 1:
            in_lanes(self._write_cells, todo, block, self.lanes)
        else:
            self._write_cells(todo, block)

    def _is_aligned(self, corner: Corner, shape: tuple[int, ...]) -> bool:
        for axis, (at, size, side) in enumerate(zip(corner, shape, self._grid, strict=True)):
            edge = at + size if self.growable and not axis else self.shape[axis]
            inner = [end for end in (at, at + size) if end not in (0, edge)]
            if at + size > edge or any((self.origin[axis] + end) % side for end in inner):
                return False
        return True

    def _write_cells(self, todo: Iterable[Cell], block: np.ndarray) -> None:
        must_cast = block.dtype != self._dtype and block.dtype.newbyteorder() != self._dtype
        for index, box, place in todo:
            values = block[place]
            if must_cast:
                values = cast_exactly(values, self._dtype)
            if self.old and index[0] * self.chunklen < self._old_shape[0]:
                values = self._among_old(self.old, index, box, values)
            self.store(index, values)

    def _among_old(self, old: Source, index: Corner, box: Cell, new: np.ndarray) -> np.ndarray:
        """The chunk as it is stored, with the new values in their box."""
        corner = tuple(map(mul, index, self._grid))
        held = tuple(map(min, self._grid, map(sub, self._old_shape, corner)))
        if not any(cut.start or cut.stop < size for cut, size in zip(box, held)):
            return new
        values = np.empty((max(held[0], box[0].stop), *held[1:]), old.dtype)
        old.read_box(corner, values[: held[0]])
        values[box] = new
        return values
