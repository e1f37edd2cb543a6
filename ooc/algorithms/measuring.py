"""What each tile has of each labelled object, as rows that combine by sums and extremes."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX
from ooc.algorithms.summaries import ImageTiles, Records, Summary, summarised
from ooc.graph.kinds import deferred
from ooc.graph.node import Limits, Node, Shape
from ooc.kernels import components

_PIXELS_EACH = 4  # for each byte of a record, at first


def row_dtype(ndim: int, labels: np.dtype, image: np.dtype | None) -> np.dtype:
    """`sums` are of 1, each coordinate and any values. `bounds` are the starts, and the -stops."""
    fields: list[Any] = [
        ("sums", np.float64, (1 + ndim + (image is not None),)),
        ("bounds", INDEX, (2 * ndim,)),
        ("label", labels),
    ]
    return np.dtype(fields + [(name, image) for name in ("min", "max") if image is not None], True)


@dataclasses.dataclass(frozen=True)
class Measures(Summary):
    tiles: ImageTiles
    dtype: np.dtype
    name = "measure"

    @property
    def row(self) -> np.dtype:
        return self.dtype

    @property
    def usual_rows(self) -> int:
        return 4 + math.prod(self.tiles.tile) // (_PIXELS_EACH * self.row.itemsize)

    def workspace(self, room: int) -> int:
        return 12 * math.prod(self.tiles.tile) + room * (16 + self.row.itemsize)

    def fill(self, tiles: list[np.ndarray], fixed: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
        labels, *images = tiles
        slots = np.full(2 << len(rows).bit_length(), -1, np.int32)
        found, runs = np.empty(len(rows), labels.dtype), np.empty((labels.size, 3), np.int32)
        counts = np.full(2, -1)
        components.list_objects(labels.reshape(-1, labels.shape[-1]), slots, found, runs, counts)
        count, runs = int(counts[0]), runs[: counts[1]]
        if count < 0:
            del runs
            return len(np.unique(labels)), 0
        rows, place = rows[:count], np.zeros(labels.ndim, INDEX)
        sums, bounds = np.zeros(rows["sums"].shape), np.full(rows["bounds"].shape, labels.size)
        components.measure_shapes(runs, np.array(labels.shape), place, sums, bounds)
        for image in images:
            totals, (lows, highs) = np.zeros(count), np.empty((2, count), image.dtype)
            components.measure_values(runs, image.reshape(-1), totals, lows, highs)
            sums[:, -1], rows["min"], rows["max"] = totals, lows, highs
        rows["label"], rows["sums"], rows["bounds"] = found[:count], sums, bounds
        return count, count

    def place(self, rows: np.ndarray, corner: Shape, earlier: int) -> np.ndarray:
        rows, low = rows.copy(), np.array(corner)
        rows["sums"][:, 1 : 1 + len(low)] += rows["sums"][:, :1] * low
        rows["bounds"] += np.concatenate([low, -low])
        return rows


def _listed(node: Node, limits: Limits, values: Any, measures: Measures) -> Node:
    return Records(measures, values and values[0]).listed()


def measured(images: list[Node], tile: Shape, row: np.dtype) -> Node:
    """Of the labels, and any values. They are not empty."""
    measures = Measures(ImageTiles(images[0].shape, tile, (0,) * len(tile)), row)
    records = summarised(measures, images)
    return deferred(_listed, [records], [], (None,), row, measures, borrows=True)
