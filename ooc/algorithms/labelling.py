"""The connected objects of a mask, numbered in the order of their first pixels.

Tiles share their outermost pixels, so any two neighbours lie in one tile. One pass records each
tile's mask as bits, and finds its pieces of objects. It lists each piece's first pixel, and pixels
that it shares. That list is sorted by pixel. Going through it joins the pieces, and meets the
objects in the order of their labels. Any tile of the result is then painted from its record.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, constant
from ooc.algorithms.sorting import sorted_pairs
from ooc.algorithms.summaries import ImageTiles, Records, Summary, summarised
from ooc.graph.kinds import Fold, State, deferred, leaf
from ooc.graph.node import Limits, Node, Shape, make
from ooc.graph.rowwise import field
from ooc.kernels import components
from ooc.storage.chunks.grid import cells
from ooc.storage.protocols import BoxSource, Corner

_LISTED = np.dtype([("pixel", np.int32), ("piece", np.int32)])
_PLACED = np.dtype([("pixel", INDEX), ("piece", INDEX)])
_PIXELS_EACH = 64  # for each row that a record has room for at first


@dataclasses.dataclass(frozen=True)
class Pieces(Summary):
    tiles: ImageTiles
    structure: bytes  # 3 booleans along each axis, symmetric about the centre
    name = "label"
    row = _LISTED

    @property
    def fixed_bytes(self) -> int:  # type: ignore[override]
        return -(-math.prod(self.tiles.sides) // 64) * 8

    @property
    def usual_rows(self) -> int:
        sides, shared = self.tiles.sides, self.tiles.shared
        return 16 + math.prod(sides) // _PIXELS_EACH + 2 * shared[-1] * math.prod(sides[:-1])

    @functools.cached_property
    def _joins_lines(self) -> bool:
        return bool(self.structure[len(self.structure) // 2 - 1])

    @functools.cached_property
    def _neighbours(self) -> np.ndarray:
        touches = np.frombuffer(self.structure, bool).reshape(-1, 3)
        offsets = np.array([*np.ndindex((3,) * (len(self.tiles.shape) - 1))], INDEX) - 1
        earlier = np.hstack([offsets, touches])[: len(touches) // 2]
        return earlier[earlier[:, -3:].any(1)]

    def most_runs(self, sides: Shape) -> int:
        return math.prod(sides[:-1]) * (-(-sides[-1] // 2) if self._joins_lines else sides[-1])

    def workspace(self, room: int) -> int:
        sides = self.tiles.sides
        return 24 * self.most_runs(sides) + 16 * (math.prod(sides[:-1]) + room)

    def runs(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their starts and stops in the flat tile, their pieces, and the first of each line."""
        lines = mask.reshape(-1, mask.shape[-1])
        edges = np.empty(2 * self.most_runs(mask.shape) + 2, np.int32)
        firsts = np.empty(len(lines) + 1, np.int32)
        components.find_runs(lines, self._joins_lines, edges, firsts)
        runs, pieces = edges[: 2 * firsts[-1]].reshape(-1, 2), np.empty(firsts[-1], np.int32)
        place = np.zeros(mask.ndim, INDEX)
        components.join_runs(runs, firsts, np.array(mask.shape), self._neighbours, place, pieces)
        return runs, pieces, firsts

    def fill(self, tiles: list[np.ndarray], fixed: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
        (mask,), (_, tile, shared) = tiles, self.tiles
        bits = np.packbits(mask)
        fixed[: len(bits)] = bits
        runs, pieces, firsts = self.runs(mask)
        if not len(runs):
            return 0, 0
        # A run in a shared line is the same in both tiles, so its first pixel is enough.
        is_shared = np.zeros(mask.shape[:-1], bool)
        for axis in np.flatnonzero(shared[:-1]):
            np.moveaxis(is_shared, axis, 0)[:: tile[axis]] = True
        starts = np.repeat(is_shared.ravel(), np.diff(firsts))
        highest, stops = np.maximum.accumulate(pieces), np.zeros(len(runs), bool)
        starts[0] = True
        starts[1:] |= highest[1:] > highest[:-1]
        if shared[-1]:
            starts |= runs[:, 0] % mask.shape[-1] == 0
            stops = (runs[:, 1] - 1) % mask.shape[-1] == tile[-1]
        count = int(np.count_nonzero(starts) + np.count_nonzero(stops))
        if count <= len(rows):
            rows["pixel"][:count] = np.concatenate([runs[starts, 0], runs[stops, 1] - 1])
            rows["piece"][:count] = np.concatenate([pieces[starts], pieces[stops]])
        return count, int(highest[-1]) + 1

    def place(self, rows: np.ndarray, corner: Shape, earlier: int) -> np.ndarray:
        inside = np.unravel_index(rows["pixel"], self.tiles.sides_at(corner))
        placed = np.empty(len(rows), _PLACED)
        positions = [at + low for at, low in zip(inside, corner)]
        placed["pixel"] = np.ravel_multi_index(positions, self.tiles.shape)
        placed["piece"] = rows["piece"].astype(INDEX) + earlier
        return placed


class Joining(Fold):
    """The label of each piece, from pixels in order and the pieces that have them."""

    pieces: int
    dtype: np.dtype
    in_order = True

    def label(self) -> str:
        return "join objects"

    def start(self) -> State:
        ranks, parent = np.full(self.pieces, -1, self.dtype), np.zeros(self.pieces, self.dtype)
        return [ranks, parent, np.array([0, -1, 0], INDEX)]

    def state_bytes(self, node: Node) -> int:
        return node.nbytes  # beside the ranks, which become the result

    def workspace(self, node: Node, rows: int) -> int:
        return rows * _PLACED.itemsize

    def update(self, state: State, *blocks: np.ndarray) -> None:
        components.join_pieces(*map(np.ascontiguousarray, blocks), *state)

    def finish(self, state: State) -> np.ndarray:
        components.number_pieces(state[0], state[1])
        return state[0]


class PaintedLabels(BoxSource):
    """As a store, it is planned like one: panels follow its tiles, and share them."""

    name = "labels"

    def __init__(self, pieces: Pieces, records: Records, labels: Any, dtype: np.dtype) -> None:
        self._pieces, self._records, self._labels = pieces, records, labels
        self.shape, self.dtype, self.attrs = pieces.tiles.shape, dtype, {}
        self.set_grid(pieces.tiles.tile)
        pixels = math.prod(pieces.tiles.sides)
        self.read_overhead = pieces.workspace(0) + pixels * (2 + dtype.itemsize)

    def fingerprint(self) -> str:
        raise NotImplementedError("a job is known by the mask")

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        tiles, records = self._pieces.tiles, self._records
        for index, box, place in cells(corner, out.shape, tiles.tile):
            number = int(np.ravel_multi_index(index, tiles.counts))
            if not records.objects[number]:
                out[place] = 0
                continue
            sides = tiles.sides_at(tiles.corner(number))
            mask = np.unpackbits(records.fixed(number), count=math.prod(sides)).view(bool)
            runs, pieces, _ = self._pieces.runs(mask.reshape(sides))
            labels = self._labels[records.earlier[number] :][pieces].astype(self.dtype, copy=False)
            painted = np.zeros(len(mask), self.dtype)
            components.paint_runs(runs, labels, painted)
            out[place] = painted.reshape(sides)[box]


def _joined(node: Node, limits: Limits, values: Any, pieces: Pieces) -> Node:
    records = Records(pieces, values and values[0])
    count, rows = int(records.objects.sum()), records.listed()
    if not count:
        return constant(0, (1,), np.int32)
    ordered = sorted_pairs(field(rows, "pixel"), field(rows, "piece"))
    dtype = np.dtype(np.int32 if count < 2**31 else INDEX)
    return make(Joining(count, dtype), ordered, (count,), dtype)


def _painted(node: Node, limits: Limits, values: Any, pieces: Pieces) -> Node:
    data, labels = values or (None, None)
    if values and (count := int(values[1].max())) > np.iinfo(node.dtype).max:
        raise RuntimeError(f"there are {count:,} objects, which {node.dtype} cannot number")
    return leaf(PaintedLabels(pieces, Records(pieces, data), labels, node.dtype))


def _counted(node: Node, limits: Limits, values: Any) -> Node:
    return constant(values[0].max() if values else 1, (), INDEX)


def joined_axes(structure: np.ndarray) -> list[int]:
    """Those along which an object can extend."""
    return [axis for axis in range(structure.ndim) if np.take(structure, 0, axis).any()]


def labelled(mask: Node, structure: np.ndarray, tile: Shape, dtype: np.dtype) -> tuple[Node, Node]:
    """The labels and their number. The mask is not empty."""
    joined = joined_axes(structure)
    shared = tuple([int(axis in joined and tile[axis] < n) for axis, n in enumerate(mask.shape)])
    pieces = Pieces(ImageTiles(mask.shape, tile, shared), structure.tobytes())
    records = summarised(pieces, [mask])
    labels = deferred(_joined, [records], [], (None,), INDEX, pieces, borrows=True)
    return (
        deferred(_painted, [records, labels], [], mask.shape, dtype, pieces, borrows=True),
        deferred(_counted, [labels], [], (), INDEX, borrows=True),
    )
