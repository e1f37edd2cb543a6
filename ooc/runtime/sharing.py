"""Decoded chunks that panels share, because each needs the edges of its neighbours'."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable
from typing import Any

import numpy as np

from ooc.graph.boxes import Box
from ooc.storage.chunks.grid import Cell, cells
from ooc.storage.protocols import Corner, Source


def track(source: Source, box: Box) -> Hashable:
    """What a window has in common with those that it becomes in other panels."""
    return source, *[
        range(s.start // chunk, -(-s.stop // chunk)) if s.cut is None else (s.cut, s.pace)
        for s, chunk in zip(box, source.chunk_shape)
    ]


class _Berth:
    def __init__(self, memory: np.ndarray) -> None:
        self.lock, self._memory = threading.Lock(), memory
        self.index: Corner | None = None  # of the chunk that it has
        self.parts: dict[Hashable, np.ndarray] = {}

    def clear(self) -> None:
        self.index, self.parts = None, {}

    def new_part(self, key: Hashable, shape: Corner) -> np.ndarray:
        free = self._memory[sum([part.size for part in self.parts.values()]) :]
        self.parts[key] = free[: math.prod(shape)].reshape(shape)
        return self.parts[key]


class ChunkRing:
    """Room for a box of chunks, which wraps round on every axis.

    Each chunk has one place, so it stays until the panels have moved on by a whole side. Given any
    `rims`, it keeps only so much of both ends of each axis, and a chunk's own panel decodes it
    again. `decoded_bytes` is what the plan expects to be decoded.
    """

    def __init__(self, source: Source, sides: Corner, rims: Corner, decoded_bytes: int) -> None:
        self.source, self._sides, self._rims = source, sides, rims
        self._chunk = tuple(map(min, source.chunk_shape, source.shape))
        size, itemsize = math.prod(self._chunk), source.dtype.itemsize
        self._kept = sum([2 * rim * size // side for rim, side in zip(rims, self._chunk)]) or size
        self.nbytes, self.decoded_bytes = math.prod(sides) * self._kept * itemsize, decoded_bytes
        self.thread_bytes = size * itemsize * any(rims)
        self._lock, self._berths = threading.Lock(), dict[Corner, _Berth]()

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkRing, (self.source, self._sides, self._rims, self.decoded_bytes)

    def close(self) -> None:
        self._berths = {}

    def read_box(self, corner: Corner, out: np.ndarray) -> None:
        with self._lock:
            if not self._berths:
                memory = np.empty((*self._sides, self._kept), self.source.dtype)
                self._berths = {at: _Berth(memory[at]) for at in np.ndindex(self._sides)}
        todo = cells(corner, out.shape, self._chunk)
        # What another thread is decoding is left until last.
        for cell in [cell for cell in todo if not self._copy(cell, out, wait=False)]:
            self._copy(cell, out, wait=True)

    def _copy(self, cell: Cell, out: np.ndarray, wait: bool) -> bool:
        index, box, place = cell
        corner = tuple([at * side for at, side in zip(index, self._chunk)])
        sides = zip(self._chunk, self.source.shape, corner)
        shape = tuple([min(side, length - at) for side, length, at in sides])
        if not (found := self._part_with(box, shape)):
            self.source.read_box(tuple([at + s.start for at, s in zip(corner, box)]), out[place])
            return True
        berth = self._berths[tuple([at % side for at, side in zip(index, self._sides)])]
        if not berth.lock.acquire(wait):
            return False
        try:
            if berth.index != index:
                self._decode(berth, corner, shape)
                berth.index = index
            out[place] = berth.parts[found[0]][found[1]]
        finally:
            berth.lock.release()
        return True

    def _part_with(self, box: tuple[slice, ...], shape: Corner) -> tuple[Hashable, Any] | None:
        """The key of a part of the chunk that is kept, and the box within that."""
        if not any(self._rims):
            return None, box
        for axis, (rim, length, side) in enumerate(zip(self._rims, shape, box)):
            for start in 0, max(0, length - rim):
                if start <= side.start and side.stop <= start + rim:
                    moved = slice(side.start - start, side.stop - start)
                    return (axis, start), (*box[:axis], moved, *box[axis + 1 :])
        return None

    def _decode(self, berth: _Berth, corner: Corner, shape: Corner) -> None:
        berth.clear()
        if not any(self._rims):
            self.source.read_box(corner, berth.new_part(None, shape))
            return
        self.source.read_box(corner, values := np.empty(shape, self.source.dtype))
        for axis, (rim, length) in enumerate(zip(self._rims, shape)):
            for start in {0, max(0, length - rim)} if rim else ():
                part = values[(slice(None),) * axis + (slice(start, start + rim),)]
                berth.new_part((axis, start), part.shape)[...] = part
