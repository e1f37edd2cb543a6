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
    """A moment is the sum of the pixels' positions along an axis."""
    fields: list[Any] = [("label", labels), ("size", INDEX)]
    for axis in range(ndim):
        fields += [(f"moment {axis}", float), (f"start {axis}", INDEX), (f"stop {axis}", INDEX)]
    if image is not None:
        fields += [("sum", float), ("min", image), ("max", image)]
    return np.dtype(fields, align=True)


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
        rows, ndim = rows[:count], labels.ndim
        sizes, moments = np.zeros(count, INDEX), np.zeros((count, ndim))
        starts, stops = np.full((count, ndim), labels.size), np.zeros((count, ndim), INDEX)
        shape, place = np.array(labels.shape), np.zeros(ndim, INDEX)
        components.measure_shapes(runs, shape, place, sizes, moments, starts, stops)
        rows["label"], rows["size"] = found[:count], sizes
        for name, values in ("moment", moments), ("start", starts), ("stop", stops):
            for axis in range(ndim):
                rows[f"{name} {axis}"] = values[:, axis]
        for image in images:
            totals, (lows, highs) = np.zeros(count), np.empty((2, count), image.dtype)
            components.measure_values(runs, image.reshape(-1), totals, lows, highs)
            rows["sum"], rows["min"], rows["max"] = totals, lows, highs
        return count, count

    def place(self, rows: np.ndarray, corner: Shape, earlier: int) -> np.ndarray:
        rows = rows.copy()
        for axis, low in enumerate(corner):
            rows[f"moment {axis}"] += rows["size"] * float(low)
            rows[f"start {axis}"] += low
            rows[f"stop {axis}"] += low
        return rows


def _listed(node: Node, limits: Limits, values: Any, measures: Measures) -> Node:
    return Records(measures, values and values[0]).listed()


def measured(images: list[Node], tile: Shape, row: np.dtype) -> Node:
    """Of the labels, and any values. They are not empty."""
    measures = Measures(ImageTiles(images[0].shape, tile, (0,) * len(tile)), row)
    records = summarised(measures, images)
    return deferred(_listed, [records], [], (None,), row, measures, borrows=True)
