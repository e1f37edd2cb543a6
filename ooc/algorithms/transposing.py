"""Shuffles that change which axis is outermost: tiles go to temporary space, and rows come back.

Each tile is stored with the new axis 0 outermost, so a band of rows is one read from every tile.
Inputs whose chunks are long and thin take the same way, with their axes left as they are.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import choice, mapped
from ooc.algorithms.rows import sliced
from ooc.graph.kinds import Input, leaf, resident, staged
from ooc.graph.node import Limits, Node, make
from ooc.runtime.readers import Chunked, Reader, spans
from ooc.runtime.worker import Worker
from ooc.storage.protocols import Source

Axes = tuple[int, ...]
_CACHED_BYTES = 256 << 10  # transposed at once
_LARGEST_TILE = 16 << 20  # beyond this, only the number of tiles is a reason to grow them


class _Grid:
    """Tiles of shape `tile` over `shape`. Each takes a whole tile's room, also at the edges."""

    def __init__(self, shape: Sequence[int], tile: Axes) -> None:
        self.shape, self.tile, self.size = shape, tile, math.prod(tile)
        self.counts = [-(-length // side) for length, side in zip(shape, tile)]

    def box(self, place: Sequence[Any]) -> tuple[slice, ...]:
        sides = zip(map(int, place), self.tile, self.shape)
        return tuple(slice(at * side, min((at + 1) * side, length)) for at, side, length in sides)


class Tiles(Chunked):
    """The tiles as a flat array, each with its axes in the new order."""

    def __init__(self, node: Node, inputs: list[Reader], tile: Axes, order: Axes) -> None:
        self.grid, self.order = _Grid(inputs[0].shape, tile), order
        super().__init__(node, inputs, self.grid.size)
        self.step = min(tile[0], max(inputs[0].grain, _CACHED_BYTES // inputs[0].row_bytes))

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        box = self.grid.box(np.unravel_index(start // self.chunklen, self.grid.counts))
        lengths = [side.stop - side.start for side in box]
        out[math.prod(lengths) :] = np.zeros((), out.dtype)
        tile = out[: math.prod(lengths)].reshape([lengths[axis] for axis in self.order])
        self.read_box(box, tile.transpose(np.argsort(self.order)), worker)

    def read_box(self, box: tuple[slice, ...], out: np.ndarray, worker: Worker) -> None:
        first = box[0].start
        for start, stop in spans(first, box[0].stop, self.step):
            worker.check()
            _copy_in_cache(
                out[start - first : stop - first], self.inputs[0].read(start, stop, worker)
            )

    def workspace(self) -> int:
        return self.inputs[0].memory(self.step)


def _copy_in_cache(out: np.ndarray, rows: np.ndarray) -> None:
    """NumPy copies in the order of `out`, so bound how many rows it jumps between."""
    step = max(32, _CACHED_BYTES // max(1, rows[:1].nbytes))
    for start in range(0, len(rows), step):
        out[start : start + step] = rows[start : start + step]


class SourceTiles(Tiles):
    def __init__(
        self, node: Node, inputs: list[Reader], tile: Axes, order: Axes, rows: range
    ) -> None:
        super().__init__(node, inputs, tile, order)
        self.source: Source = inputs[0].chunked.source  # type: ignore[attr-defined]
        self.first, self.grid = rows.start, _Grid((len(rows), *self.source.shape[1:]), tile)
        self.coverage = len(rows) / self.source.shape[0]

    def read_box(self, box: tuple[slice, ...], out: np.ndarray, worker: Worker) -> None:
        self.source.narrow(box[1:]).read(self.first + box[0].start, self.first + box[0].stop, out)

    def workspace(self) -> int:
        return 0

    def read_overhead(self) -> int:
        corner = self.source.narrow(self.grid.box([0] * len(self.grid.tile))[1:])
        return corner.read_overhead


class Untiled(Chunked):
    def __init__(
        self, node: Node, inputs: list[Reader], tile: Axes, order: Axes, band: int
    ) -> None:
        super().__init__(node, inputs, band)
        self.grid, self.order = _Grid([node.shape[at] for at in np.argsort(order)], tile), order

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        grid, outer = self.grid, self.order[0]
        places = [range(count) for count in grid.counts]
        places[outer] = range(start // grid.tile[outer], (stop - 1) // grid.tile[outer] + 1)
        strides = [grid.size * math.prod(grid.counts[axis + 1 :]) for axis in range(len(places))]
        for place in itertools.product(*places):
            worker.check()
            box = grid.box(place)
            rows, *columns = (box[axis] for axis in self.order)
            first, end = max(start, rows.start), min(stop, rows.stop)
            part = out[(slice(first - start, end - start), *columns)]
            offset = sum(at * stride for at, stride in zip(place, strides))
            offset += (first - rows.start) * part[0].size
            part[...] = self.inputs[0].read(offset, offset + part.size, worker).reshape(part.shape)

    def workspace(self) -> int:
        per_row = self.grid.size // self.grid.tile[self.order[0]]
        return self.inputs[0].memory(min(self.grid.size, self.chunklen * per_row))


class Permuted(Reader):
    """Of a value in memory."""

    def __init__(self, node: Node, inputs: list[Reader], order: Axes) -> None:
        super().__init__(node, inputs)
        self.order = order

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        whole = self.inputs[0].read(0, self.inputs[0].shape[0], worker)
        return worker.contiguous(whole.transpose(self.order)[start:stop])

    def memory(self, rows: int, aligned: bool = False) -> int:
        return rows * self.row_bytes


def _tile_bytes(x: Node, limits: Limits) -> int:
    """Pieces are tile * band / total bytes, and should not be much under 256 KiB."""
    return min(limits.band_bytes, max(_LARGEST_TILE, math.isqrt(x.nbytes << 18)))


def _through_tiles(like: Node, tiles: Node, tile: Axes, order: Axes, limits: Limits) -> Node:
    band, step = max(1, _tile_bytes(like, limits) // like.row_bytes), limits.step(like)
    band -= band % step if band > step else 0
    return mapped(Untiled, [staged(tiles)], like.shape, like.dtype, tile, order, band)


def _flat_shape(shape: Sequence[int], tile: Axes) -> tuple[int]:
    grid = _Grid(shape, tile)
    return (math.prod(grid.counts) * grid.size,)


def _choose_transposition(node: Node, limits: Limits, order: Axes) -> Node:
    (x,) = node.args
    if limits.fits(x) or x.rows == 1:
        return mapped(Permuted, [resident(x)], node.shape, node.dtype, order)
    count = -(-x.rows // max(1, _tile_bytes(x, limits) // x.row_bytes))
    tile = (-(-x.rows // count), *x.shape[1:])
    tiles = mapped(Tiles, [x], _flat_shape(x.shape, tile), x.dtype, tile, order)
    return _through_tiles(node, tiles, tile, order, limits)


def transposed(x: Node, order: Axes) -> Node:
    return choice(
        _choose_transposition, [x], tuple(x.shape[axis] for axis in order), x.dtype, order
    )


class TiledInput(Input):
    """A source whose chunks cut the trailing axes too. `rows` are the whole chunks in use."""

    rows: range

    def key(self) -> Any:
        return super().key(), self.rows

    def rewrite(self, node: Node, limits: Limits) -> Node:
        source, whole = self.data, leaf(self.data)
        assert isinstance(source, Source) and source.column_chunks
        tile = [min(source.chunklen, node.rows), *map(min, source.column_chunks, source.shape[1:])]
        if tile[0] * node.row_bytes <= limits.band_bytes or tuple(tile[1:]) == node.shape[1:]:
            return sliced(whole, self.rows.start, len(self.rows))
        for axis in reversed(range(1, node.ndim)):
            room = _tile_bytes(node, limits) // (math.prod(tile) * node.dtype.itemsize)
            tile[axis] = min(tile[axis] * max(1, room), node.shape[axis])
        box, order = tuple(tile), tuple(range(node.ndim))
        shape = _flat_shape(node.shape, box)
        tiles = mapped(SourceTiles, [whole], shape, node.dtype, box, order, self.rows)
        return _through_tiles(node, tiles, box, order, limits)


def stored(source: Source, rows: range | None = None) -> Node:
    """The node that reads a source."""
    if not source.column_chunks:
        return leaf(source)
    rows = range(source.shape[0]) if rows is None else rows
    return make(TiledInput(source, rows), (), (len(rows), *source.shape[1:]), source.dtype)
