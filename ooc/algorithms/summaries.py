"""A record for each tile of an image, with a list of rows whose number the data decides.

Records have room for as many rows as images mostly need. If one has more, all are made again with
room for that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.algorithms.building import mapped
from ooc.algorithms.overlap import Recalling
from ooc.graph.kinds import deferred
from ooc.graph.node import Limits, Link, Links, Node, Op, Shape, make
from ooc.runtime.readers import Reader
from ooc.runtime.worker import Worker
from ooc.storage.scratch import Scratch

_BYTE = np.dtype(np.uint8)
_HEAD = 16  # bytes: the numbers of rows and of objects


class ImageTiles(NamedTuple):
    """Along an axis where `shared` is 1, a tile also has the first position of the next."""

    shape: Shape
    tile: Shape
    shared: Shape

    @property
    def counts(self) -> Shape:
        return tuple([-(-length // side) for length, side in zip(self.shape, self.tile)])

    @property
    def sides(self) -> Shape:
        """Of a whole tile."""
        return tuple([side + more for side, more in zip(self.tile, self.shared)])

    def corner(self, number: int) -> Shape:
        index = np.unravel_index(number, self.counts)
        return tuple([int(at) * side for at, side in zip(index, self.tile)])

    def sides_at(self, corner: Shape) -> Shape:
        return tuple([min(side, n - at) for side, n, at in zip(self.sides, self.shape, corner)])


class Summary:
    """What is recorded of a tile: `fixed_bytes` of its own choice, and rows of dtype `row`."""

    name: str
    tiles: ImageTiles
    fixed_bytes = 0  # a multiple of 8

    @property
    def row(self) -> np.dtype:
        raise NotImplementedError

    @property
    def usual_rows(self) -> int:
        raise NotImplementedError

    def workspace(self, room: int) -> int:
        raise NotImplementedError

    def fill(self, tiles: list[np.ndarray], fixed: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
        """Gives the numbers of rows and of objects. If `rows` is short, only the first matters."""
        raise NotImplementedError

    def place(self, rows: np.ndarray, corner: Shape, earlier: int) -> np.ndarray:
        """A tile's rows as those of the whole image. The tiles before it have `earlier` objects."""
        raise NotImplementedError


class Summarised(Op):
    summary: Summary

    def label(self) -> str:
        return self.summary.name

    def along(self, node: Node, axis: int) -> Links | None:
        if axis == node.ndim - 1:
            return None
        tiles = self.summary.tiles
        return (Link(axis, 0, tiles.tile[axis], tiles.sides[axis]),) * len(node.args)

    def held_bytes(self, node: Node) -> int:
        rows = self.summary.tiles.sides[0]
        return max(node.row_bytes, *[min(rows, x.rows) * x.row_bytes for x in node.args])

    def rewrite(self, node: Node, limits: Limits) -> Node:
        cost = max(limits.chunk_bytes, self.held_bytes(node))
        return mapped(SummaryRows, node.args, node.shape, node.dtype, self.summary, cost=cost)


class SummaryRows(Reader):
    def __init__(self, node: Node, inputs: list[Reader], summary: Summary) -> None:
        self.summary, self.tiles, rows = summary, summary.tiles, summary.tiles.tile[0]
        super().__init__(
            node, [Recalling(x, rows, 1) if self.tiles.shared[0] else x for x in inputs], 1
        )
        self.band = -(-max([x.band for x in inputs]) // rows)

    def label(self) -> str:
        return self.summary.name

    def _range(self, start: int, stop: int) -> tuple[int, int]:
        side, shared = self.tiles.tile[0], self.tiles.shared[0]
        return start * side, min(stop * side + shared, self.inputs[0].shape[0])

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        out, summary = self.empty(stop - start, worker), self.summary
        out[...] = 0
        for row, records in enumerate(out, start):
            blocks = [x.read(*self._range(row, row + 1), worker) for x in self.inputs]
            for index in np.ndindex(records.shape[:-1]):
                worker.check()
                sides = zip(index, self.tiles.tile[1:], self.tiles.sides[1:])
                box = [slice(at * step, at * step + side) for at, step, side in sides]
                head, fixed, rows = np.split(records[index], [_HEAD, _HEAD + summary.fixed_bytes])
                tiles = [np.ascontiguousarray(each[:, *box]) for each in blocks]
                head.view(np.int64)[:] = summary.fill(tiles, fixed, rows.view(summary.row))
        return out

    def memory(self, rows: int, aligned: bool = False) -> int:
        sides, shared = self.tiles.sides, self.tiles.shared
        reads = [x.memory(min(sides[0], x.shape[0]), not shared[0]) for x in self.inputs]
        copies = math.prod(sides) * sum([x.dtype.itemsize for x in self.inputs])
        workspace = self.summary.workspace(self.shape[-1] // self.summary.row.itemsize)
        return rows * self.row_bytes + sum(reads) + copies + workspace

    def prefetch(self, start: int, stop: int) -> None:
        for x in self.inputs:
            x.prefetch(*self._range(start, stop))


def _with_room(summary: Summary, images: Sequence[Node], room: int) -> Node:
    shape = (*summary.tiles.counts, _HEAD + summary.fixed_bytes + room * summary.row.itemsize)
    return make(Summarised(summary), tuple(images), shape, _BYTE)


def summarised(summary: Summary, images: Sequence[Node]) -> Node:
    """The records, for a Deferred node to borrow and give to `Records`."""
    first = _with_room(summary, images, summary.usual_rows)
    shape = (*first.shape[:-1], None)
    return deferred(_complete, [first], images, shape, _BYTE, summary, borrows=True)


def _complete(node: Node, limits: Limits, values: Any, summary: Summary) -> Node:
    first, *images = node.args
    most = int(Records(summary, values and values[0]).rows.max())
    return first if most <= summary.usual_rows else _with_room(summary, images, most)


class Records:
    """`rows` and `objects` count those of each tile. Without `data`, it assumes one."""

    def __init__(self, summary: Summary, data: np.ndarray | Scratch | None) -> None:
        self.summary, count = summary, math.prod(summary.tiles.counts)
        heads = np.ones((count, 2), np.int64)
        if data is not None:
            self._size, flat = data.shape[-1], (count * data.shape[-1],)
            self._data = data.reshaped(flat) if isinstance(data, Scratch) else data.reshape(flat)
            for number in range(count):
                heads[number] = self._bytes(number, 0, _HEAD).view(np.int64)
        self.rows, self.objects = heads.T
        self.earlier = np.cumsum(self.objects) - self.objects

    def _bytes(self, number: int, offset: int, size: int) -> np.ndarray:
        start, data = number * self._size + offset, self._data
        return data.rows(start, start + size) if isinstance(data, Scratch) else data[start:][:size]

    def fixed(self, number: int) -> np.ndarray:
        return self._bytes(number, _HEAD, self.summary.fixed_bytes)

    def placed(self, number: int, start: int, count: int) -> np.ndarray:
        """Some rows of a tile."""
        summary, size = self.summary, self.summary.row.itemsize
        data = self._bytes(number, _HEAD + summary.fixed_bytes + start * size, count * size)
        corner, earlier = summary.tiles.corner(number), int(self.earlier[number])
        return summary.place(data.view(summary.row), corner, earlier)

    def listed(self) -> Node:
        """The placed rows of all tiles."""
        summary = self.summary
        like = summary.place(np.empty(0, summary.row), summary.tiles.corner(0), 0)
        return mapped(ListedRows, [], (int(self.rows.sum()),), like.dtype, self)


class ListedRows(Reader):
    def __init__(self, node: Node, inputs: list[Reader], records: Records) -> None:
        super().__init__(node, inputs)
        self.records, self.ends = records, np.cumsum(records.rows)

    def label(self) -> str:
        return "of each tile"

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        out, at = self.empty(stop - start, worker), start
        while at < stop:
            number = int(self.ends.searchsorted(at, "right"))
            end, rows = int(self.ends[number]), int(self.records.rows[number])
            count = min(stop, end) - at
            out[at - start :][:count] = self.records.placed(number, at - end + rows, count)
            at += count
        return out

    def memory(self, rows: int, aligned: bool = False) -> int:
        return rows * (3 * self.row_bytes + 16 * len(self.records.summary.tiles.shape))
