"""Shuffles that change which axis is outermost: tiles go to temporary space, and rows come back.

Each tile is stored with the new axis 0 outermost, so a band of rows is one read from every tile.
Where those reads would be too many and too small, the tiles are first cut anew, shorter and wider.
An input whose chunks are long and thin takes the same way, if something needs its rows whole.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.algorithms.building import Same, choice, mapped
from ooc.graph.boxes import chunking
from ooc.graph.kinds import resident, row_cost, staged
from ooc.graph.node import Limits, Node, Op, fan_in, make, power_of_two
from ooc.runtime.readers import Chunked, Reader, spans
from ooc.runtime.worker import Worker
from ooc.storage.protocols import Source

Axes = tuple[int, ...]
Box = tuple[slice, ...]
_CACHED_BYTES = 256 << 10  # moved at once


class _Grid(NamedTuple):
    """Tiles over the result, stored in a row. Each takes a whole tile's room, also at the edges."""

    shape: Axes
    tile: Axes

    @property
    def size(self) -> int:
        return math.prod(self.tile)

    @property
    def counts(self) -> list[int]:
        return [-(-length // side) for length, side in zip(self.shape, self.tile)]

    @property
    def finest(self) -> int:
        """The trailing axis with the most tiles."""
        return 1 + int(np.argmax(self.counts[1:]))

    def box(self, place: Sequence[Any]) -> Box:
        sides = zip(map(int, place), self.tile, self.shape)
        return tuple(slice(at * side, min((at + 1) * side, length)) for at, side, length in sides)

    def batches(self, box: Box, most: int) -> Iterator[tuple[Box, int]]:
        """The box cut into runs of up to `most` equal pieces of tiles, along the finest axis."""
        axis = self.finest
        side, start, stop = self.tile[axis], box[axis].start, box[axis].stop
        cuts = [spans(at.start, at.stop, length) for at, length in zip(box, self.tile)]
        whole = stop - stop % side
        cuts[axis] = itertools.chain(spans(start, whole, most * side), spans(whole, stop, side))
        for ends in itertools.product(*cuts):
            yield tuple(slice(*end) for end in ends), -(-(ends[axis][1] - ends[axis][0]) // side)

    def batch_size(self, rows: int, itemsize: int) -> tuple[int, int]:
        """How many pieces of `rows` rows to move at once, and their bytes."""
        piece = min(rows, self.tile[0]) * math.prod(self.tile[1:]) * itemsize
        most = max(1, min(_CACHED_BYTES // piece, self.counts[self.finest]))
        return most, most * (piece + 32)

    def assemble(self, tiles: Reader, box: Box, out: np.ndarray, worker: Worker) -> None:
        """Fill `out` from a box that cuts through tiles only along axis 0."""
        axis, counts = self.finest, self.counts
        strides = [self.size * math.prod(counts[at + 1 :]) for at in range(len(counts))]
        for batch, count in self.batches(box, self.batch_size(len(out), out.itemsize)[0]):
            worker.check()
            part = out[*(slice(b.start - o.start, b.stop - o.start) for b, o in zip(batch, box))]
            part = part.reshape(*part.shape[:axis], count, -1, *part.shape[axis + 1 :])
            part = np.moveaxis(part, axis, 0)
            first = sum(b.start // side * n for b, side, n in zip(batch, self.tile, strides))
            first += batch[0].start % self.tile[0] * part[0, 0].size
            starts, pieces = (
                first + np.arange(count) * strides[axis],
                tiles.empty(part.size, worker),
            )
            tiles.read_ranges(starts, np.full(count, part[0].size), pieces, worker)
            part[...] = pieces.reshape(part.shape)


class _Tiles(Chunked):
    """The tiles of a grid, as a flat array."""

    def __init__(self, node: Node, inputs: list[Reader], grid: _Grid) -> None:
        super().__init__(node, inputs, grid.size)
        self.grid = grid

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        box = self.grid.box(np.unravel_index(start // self.chunklen, self.grid.counts))
        lengths = [side.stop - side.start for side in box]
        out[math.prod(lengths) :] = np.zeros((), out.dtype)
        self.read_box(box, out[: math.prod(lengths)].reshape(lengths), worker)

    def read_box(self, box: Box, out: np.ndarray, worker: Worker) -> None:
        raise NotImplementedError


class Transposed(_Tiles):
    """Each tile is some whole rows of the input."""

    def __init__(
        self, node: Node, inputs: list[Reader], grid: _Grid, order: Axes, step: int
    ) -> None:
        super().__init__(node, inputs, grid)
        self.order, self.step = order, step

    def read_box(self, box: Box, out: np.ndarray, worker: Worker) -> None:
        rows, out = box[self.order.index(0)], out.transpose(np.argsort(self.order))
        for start, stop in spans(rows.start, rows.stop, self.step):
            worker.check()
            part = out[start - rows.start : stop - rows.start]
            _copy_in_cache(part, self.inputs[0].read(start, stop, worker))

    def workspace(self) -> int:
        return self.inputs[0].memory(self.step, aligned=True)

    def prefetch(self, start: int, stop: int) -> None:
        (rows,), side = self.inputs, self.grid.tile[self.order.index(0)]
        first, end = start // self.chunklen * side, -(-stop // self.chunklen) * side
        rows.prefetch(first, min(end, rows.shape[0]))


def _copy_in_cache(out: np.ndarray, rows: np.ndarray) -> None:
    """NumPy copies in the order of `out`, so bound how many rows it jumps between."""
    step = max(32, _CACHED_BYTES // max(1, rows[:1].nbytes))
    for start in range(0, len(rows), step):
        out[start : start + step] = rows[start : start + step]


class SourceTiles(_Tiles):
    def __init__(self, node: Node, inputs: list[Reader], grid: _Grid) -> None:
        super().__init__(node, inputs, grid)
        self.source: Source = inputs[0].chunked.source  # type: ignore[attr-defined]

    def read_box(self, box: Box, out: np.ndarray, worker: Worker) -> None:
        self.source.read_box(tuple([side.start for side in box]), out)

    def workspace(self) -> int:
        return 0


class Retiled(_Tiles):
    def __init__(self, node: Node, inputs: list[Reader], grid: _Grid, earlier: _Grid) -> None:
        super().__init__(node, inputs, grid)
        self.earlier = earlier

    def read_box(self, box: Box, out: np.ndarray, worker: Worker) -> None:
        self.earlier.assemble(self.inputs[0], box, out, worker)

    def workspace(self) -> int:
        return self.earlier.batch_size(self.grid.tile[0], self.dtype.itemsize)[1]


class Untiled(Chunked):
    def __init__(self, node: Node, inputs: list[Reader], grid: _Grid, band: int) -> None:
        super().__init__(node, inputs, band)
        self.grid = grid

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        box = (slice(start, stop), *(slice(0, length) for length in self.shape[1:]))
        self.grid.assemble(self.inputs[0], box, out, worker)

    def workspace(self) -> int:
        return self.grid.batch_size(self.chunklen, self.dtype.itemsize)[1]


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


def _tiled(reader: type[_Tiles], x: Node, grid: _Grid, *parameters: Any) -> Node:
    shape = (math.prod(grid.counts) * grid.size,)
    return staged(mapped(reader, [x], shape, x.dtype, grid, *parameters))


def _untiled(like: Node, tiles: Node, grid: _Grid, limits: Limits) -> Node:
    band = _band(like, limits)
    most = fan_in(limits.shuffle_bytes(like))
    while grid.tile[0] > band and math.prod(grid.counts[1:]) > most:
        tile, axis = list(grid.tile), grid.finest
        joined = min(most, grid.counts[axis], tile[0])
        tile[0], tile[axis] = tile[0] // joined, min(tile[axis] * joined, like.shape[axis])
        earlier, grid = grid, _Grid(like.shape, tuple(tile))
        tiles = _tiled(Retiled, tiles, grid, earlier)
    return mapped(Untiled, [tiles], like.shape, like.dtype, grid, band)


def _band(x: Node, limits: Limits) -> int:
    """Rows to hold at once. As a power of two, they line up with steps and chunks."""
    return power_of_two(limits.shuffle_bytes(x) // x.row_bytes)


def _choose_transposition(node: Node, limits: Limits, order: Axes) -> Node:
    (x,) = node.args
    if limits.fits(x) or x.rows == 1:
        return mapped(Permuted, [resident(x)], node.shape, node.dtype, order)
    band = min(_band(x, limits), x.rows)
    grid = _Grid(node.shape, tuple(x.shape[axis] if axis else band for axis in order))
    step = min(band, limits.rows_per_step(row_cost(x)))
    return _untiled(node, _tiled(Transposed, x, grid, order, step), grid, limits)


def transposed(x: Node, order: Axes) -> Node:
    return choice(
        _choose_transposition, [x], tuple(x.shape[axis] for axis in order), x.dtype, order
    )


class AsStored(Op):
    """Its argument is an input that is read in whatever boxes suit its chunks."""


def in_whole_rows(x: Node, limits: Limits) -> Node:
    """A stored input, staged first if its chunks are too long and thin to hold a band of them."""
    tile = [min(size, length) for (size, _), length in zip(chunking(x), x.shape)]
    if not x.nbytes or tuple(tile[1:]) == x.shape[1:] or tile[0] == 1:
        return x
    if tile[0] * x.row_bytes <= max(4 * limits.band_bytes, 4 * math.prod(tile) * x.dtype.itemsize):
        return x
    for axis in reversed(range(1, x.ndim)):
        room = limits.shuffle_bytes(x) // (math.prod(tile) * x.dtype.itemsize)
        count = -(-x.shape[axis] // tile[axis])
        rounds = -(-count // max(1, room))  # equal tiles leave the least padding
        tile[axis] = min(tile[axis] * -(-count // rounds), x.shape[axis])
    grid, stored = _Grid(x.shape, tuple(tile)), make(AsStored(), (x,), x.shape, x.dtype)
    rows = _untiled(x, _tiled(SourceTiles, stored, grid), grid, limits)
    return mapped(Same, [rows], x.shape, x.dtype, cost=x.op.cost)
