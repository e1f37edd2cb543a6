"""Temporary values in tiles, which are written along one grid and read along another."""

from __future__ import annotations

import functools
import math
import shutil
from collections.abc import Iterator
from operator import add
from typing import Any

import numpy as np

from ooc.errors import Error
from ooc.storage.chunks.codecs import Coder
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.files import DamageError, bytes_of, fill, workspace
from ooc.storage.chunks.grid import cells
from ooc.storage.protocols import Corner
from ooc.storage.scratch import Scratch
from ooc.storage.staging import write_at
from ooc.storage.system import usable_memory

_HEADER = 8  # a tile's compressed size, or 0: each process that writes decides for itself
_QUICK = {"cname": "lz4", "clevel": 5, "shuffle": 1}


@functools.lru_cache(256)
def _coding(shape: Corner, dtype: np.dtype, compressed: bool) -> Coding:
    return Coding(shape, dtype, [Coder.of("blosc", _QUICK, dtype)] * compressed)


class TiledScratch(Scratch):
    """Each tile has a fixed place, next to the one before it along axis 0.

    What compression saves stays a hole in the file. The first tiles lack `phases`.
    """

    name, flat = "temporary tiles", False

    def __init__(self, shape: Corner, dtype: np.dtype, tile: Corner, phases: Corner) -> None:
        super().__init__(shape, dtype)
        self.chunk_shape, self.chunklen, self._tile = tile, tile[0], tile
        self._phases, self.phase = phases, phases[0]
        self._counts = [-(-(n + phase) // side) for n, phase, side in zip(shape, phases, tile)]
        coding = _coding(tile, dtype, True)
        self._pitch = _HEADER + coding.room
        self.read_overhead, self.write_overhead = coding.memory(), coding.memory(encodes=True)

    def open(self, folder: str, name: str | None) -> None:
        """Compression is worth its time once the disk is short, or slower than the page cache."""
        super().open(folder, name)
        self._compresses = self.nbytes > min(usable_memory(), shutil.disk_usage(folder).free // 2)

    def __reduce__(self) -> tuple[Any, ...]:
        return TiledScratch, (self.shape, self.dtype, self._tile, self._phases), self.path or None

    def _tiles(self, corner: Corner, shape: Corner) -> Iterator[tuple[int, Corner, Any, Any]]:
        """Of each that a box meets: its offset and shape, and their overlap in it and the box."""
        for index, box, place in cells(tuple(map(add, corner, self._phases)), shape, self._tile):
            number, sides, inside = 0, [], []
            for at, cut, side, phase, n in zip(index, box, self._tile, self._phases, self.shape):
                low = 0 if at else phase
                sides.append(min(side, n + phase - at * side) - low)
                inside.append(slice(cut.start - low, cut.stop - low))
            for axis in (*range(1, len(index)), 0):
                number = number * self._counts[axis] + index[axis]
            yield number * self._pitch, tuple(sides), tuple(inside), place

    def write(self, start: int, rows: np.ndarray) -> None:
        self.write_box((start, *[0] * (rows.ndim - 1)), rows)

    def write_box(self, corner: Corner, block: np.ndarray) -> None:
        for offset, shape, _, place in self._tiles(corner, block.shape):
            assert block[place].shape == shape
            data = _coding(shape, self.dtype, self._compresses).encode(block[place], block)
            size = len(data) * self._compresses
            write_at(self._fd, memoryview(size.to_bytes(_HEADER, "little")), offset)
            write_at(self._fd, data, offset + _HEADER)

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        self.read_box((start, *[0] * (out.ndim - 1)), out)

    def read_box(self, corner: Corner, out: np.ndarray) -> None:
        header, buffers = memoryview(bytearray(_HEADER)), workspace(2 * (self._pitch - _HEADER))
        try:
            for offset, shape, box, place in self._tiles(corner, out.shape):
                fill(self._fd, header, offset)
                size, part = int.from_bytes(header, "little"), out[place]
                coding = _coding(shape, self.dtype, size > 0)
                if not size and coding.is_plain(part):
                    fill(self._fd, bytes_of(part), offset + _HEADER)
                else:
                    data = buffers[: size or math.prod(shape) * self.dtype.itemsize]
                    fill(self._fd, data, offset + _HEADER)
                    coding.decode(data, buffers, box, part)
        except DamageError as problem:
            raise Error(f"a tile of the temporary file {self.path} is damaged: {problem}") from None
