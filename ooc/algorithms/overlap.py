"""Functions of tiles, where each result needs only the values within some depth of its place.

A tile comes with as much of that margin as the array has. What lies beyond the array's edge is for
the function to make up, so no padded copy of the array exists in the graph.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.algorithms.building import mapped
from ooc.graph.kinds import row_cost
from ooc.graph.node import Limits, Link, Links, Node, Op, Shape, power_of_two
from ooc.graph.rowwise import block
from ooc.runtime.readers import Chunked, Reader, spans
from ooc.runtime.worker import Chunk, Worker

Depths = tuple[int | None, ...]  # for each axis; None where a tile must have all of it
_ROWS_FOR_EACH = 8  # row of depth, so that little is done twice


class Margin(NamedTuple):
    """The positions that a tile has on each side of those whose results are wanted."""

    before: int = 0
    after: int = 0


class TileFunction:
    is_exact = True  # whether its results are the same to the bit for any tiles

    def label(self) -> str:
        raise NotImplementedError

    def workspace(self, tile: Shape, itemsize: int) -> int:
        """The bytes of its temporaries. The tile has its whole depth on every side."""
        raise NotImplementedError

    def __call__(self, tiles: list[np.ndarray], margins: list[Margin], out: np.ndarray) -> None:
        raise NotImplementedError


class Overlap(Op):
    """Along each axis, the result's first position is that of `skips` in the arguments."""

    function: TileFunction
    depths: Depths
    skips: tuple[int, ...]

    def label(self) -> str:
        return self.function.label()

    def along(self, node: Node, axis: int) -> Links | None:
        if (depth := self.depths[axis]) is None:
            return None
        return (Link(axis, self.skips[axis] - depth, 1, 2 * depth + 1),) * len(node.args)

    def moved(self, starts: Sequence[int]) -> Overlap:
        """For a box of the result from `starts` on, given just the boxes that it needs."""
        sides = zip(self.depths, self.skips, starts)
        skips = tuple([min(depth or 0, skip + start) for depth, skip, start in sides])
        return Overlap(self.function, self.depths, skips)

    def held_bytes(self, node: Node) -> int:
        rows = node.rows if self.depths[0] is None else 2 * self.depths[0] + 1
        return max(node.row_bytes, *[min(rows, x.rows) * x.row_bytes for x in node.args])

    def rewrite(self, node: Node, limits: Limits) -> Node:
        (depth, *others), function, x = self.depths, self.function, node.args[0]
        margins = tuple(
            Margin(skip, x.shape[axis] - skip - node.shape[axis]) if reach else Margin()
            for axis, (reach, skip) in enumerate(zip(others, self.skips[1:]), 1)
        )
        cost = max(node.row_bytes, *map(row_cost, node.args))
        rows = step = limits.rows_per_step(cost)
        if depth is None:
            rows = node.rows
        elif function.is_exact:
            rows = power_of_two(max(step, min(_ROWS_FOR_EACH * depth, limits.band(4 * cost))))
        elif depth:
            rows = -(-2 * depth // step) * step
        itemsize = max([each.dtype.itemsize for each in (node, *node.args)])
        sides = zip((min(rows, node.rows), *node.shape[1:]), self.depths)
        tile = tuple([length + 2 * (reach or 0) for length, reach in sides])
        itemsize *= -(-max([x.size // x.rows for x in node.args]) // math.prod(tile[1:]))
        call = _TileCall(function, margins, function.workspace(tile, itemsize))
        if depth == 0 and function.is_exact:
            copies = -(-call.workspace // (tile[0] * max(node.row_bytes, x.row_bytes)))
            like = node.shape[1:], node.dtype
            return block(call, node.args, node.shape, node.dtype, *like, copies=copies)
        parameters = call, depth or 0, self.skips[0], rows
        return mapped(OverlapRows, node.args, node.shape, node.dtype, *parameters, cost=cost)


@dataclasses.dataclass(frozen=True)
class _TileCall:
    function: TileFunction
    margins: tuple[Margin, ...]  # of the axes after the first
    workspace: int

    @property
    def __name__(self) -> str:
        return self.function.label()

    def __call__(self, *arguments: Any) -> np.ndarray:
        """On rows that need no others."""
        *tiles, row_shape, dtype = arguments
        out = np.empty((len(tiles[0]), *row_shape), dtype)
        self.function(tiles, [Margin(), *self.margins], out)
        return out


class Recalling(Reader):
    """For reads of `piece` new rows and `overlap` old ones. Its input only has to go forward.

    Unlike other readers' blocks, each of its own lasts only until the thread's next read.
    """

    pins = True

    def __init__(self, rows: Reader, piece: int, overlap: int) -> None:
        super().__init__(rows, [rows])
        self.piece, self.most, self.band = piece, min(piece + overlap, self.shape[0]), rows.band

    def label(self) -> str:
        return ""

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        last = worker.pins.pop(self, None) or worker.older_pins.pop(self, None)
        if last:
            ((first, held), (end, _)) = last.items()
        else:
            first, end, held = start, start, Chunk()
            held.rows = self.empty(self.most, worker)
        assert held.rows is not None
        out, gone = held.rows, start - first
        known = min(end, stop) - start if first <= start < end else 0
        if known and gone:  # NumPy moves the bytes of one axis in place, and copies those of more
            flat = out.reshape(-1).view(np.uint8)
            flat[: known * self.row_bytes] = flat[gone * self.row_bytes :][: known * self.row_bytes]
        for low, high in spans(start + known, stop, self.piece):
            worker.check()
            out[low - start : high - start] = self.inputs[0].read(low, high, worker)
        worker.pins[self] = {start: held, stop: held}
        return out[: stop - start]

    def memory(self, rows: int, aligned: bool = False) -> int:
        return self.most * self.row_bytes + self.inputs[0].memory(min(self.piece, self.shape[0]))

    def prefetch(self, start: int, stop: int) -> None:
        self.inputs[0].prefetch(start, stop)


class OverlapRows(Chunked):
    def __init__(
        self, node: Node, inputs: list[Reader], call: _TileCall, depth: int, skip: int, rows: int
    ) -> None:
        super().__init__(
            node, [Recalling(x, rows, 2 * depth) if depth else x for x in inputs], rows
        )
        self.call, self.depth, self.skip = call, depth, skip
        self.band = min(max(self.band, 2 * depth, *[x.band for x in inputs]), self.shape[0])

    def label(self) -> str:
        return self.call.function.label()

    def _range(self, start: int, stop: int) -> tuple[int, int]:
        low, high = start + self.skip - self.depth, stop + self.skip + self.depth
        return max(0, low), min(high, self.inputs[0].shape[0])

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        low, high = self._range(start, stop)
        margin = Margin(start + self.skip - low, high - stop - self.skip)
        tiles = [rows.read(low, high, worker) for rows in self.inputs]
        self.call.function(tiles, [margin, *self.call.margins], out)

    def workspace(self) -> int:
        rows = self.chunklen + 2 * self.depth
        return self.call.workspace + sum([x.memory(rows) for x in self.inputs])

    def prefetch(self, start: int, stop: int) -> None:
        for rows in self.inputs:
            rows.prefetch(*self._range(start, stop))


def inside(shape: Shape, margins: Sequence[Margin]) -> tuple[slice, ...]:
    return tuple([slice(before, n - after) for n, (before, after) in zip(shape, margins)])
