"""Python functions of blocks and of tiles: users' own, and SciPy's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ooc.algorithms.overlap import Depths, Margin, TileFunction, inside
from ooc.graph.node import Shape


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "the function")


def _checked(
    function: Callable[..., Any], blocks: list[np.ndarray], shape: Shape, dtype: np.dtype
) -> np.ndarray:
    """A user's function, held to the shape and dtype that it declared."""
    result, name = np.asarray(function(*blocks)), _name(function)
    if result.shape != shape:
        raise ValueError(
            f"{name} returned shape {result.shape}, not {shape}: keep the rows, and set row_shape"
        )
    if not np.can_cast(result.dtype, dtype, "same_kind") or (
        dtype.kind in "SU" and result.itemsize > dtype.itemsize
    ):
        raise TypeError(f"{name} returned {result.dtype}, which {dtype} cannot hold: set dtype")
    return result


def call_on_blocks(*arguments: Any) -> np.ndarray:
    """On copies, which the function may change."""
    *blocks, function, row_shape, dtype = arguments
    copies = [rows.copy() for rows in blocks]
    return _checked(function, copies, (len(blocks[0]), *row_shape), dtype)


@dataclasses.dataclass(frozen=True)
class UserFunction(TileFunction):
    """It is given copies with their whole depth, which `numpy.pad` makes up at the edges."""

    function: Callable[..., Any]
    operands: int
    depths: Depths
    mode: Any
    options: tuple[tuple[str, Any], ...]
    is_exact = False

    def label(self) -> str:
        return _name(self.function)

    def workspace(self, tile: Shape, itemsize: int) -> int:
        return (self.operands + 1) * math.prod(tile) * itemsize

    def __call__(self, tiles: list[np.ndarray], margins: list[Margin], out: np.ndarray) -> None:
        depths = [depth or 0 for depth in self.depths]
        lacking = [(d - before, d - after) for d, (before, after) in zip(depths, margins)]
        blocks = [
            np.pad(
                tile, (lacking + [(0, 0)] * tile.ndim)[: tile.ndim], self.mode, **dict(self.options)
            )
            if any(map(any, lacking))
            else tile.copy()
            for tile in tiles
        ]
        shape = tuple([n + 2 * depth for n, depth in zip(out.shape, depths)])
        result = _checked(self.function, blocks, shape, out.dtype)
        out[...] = result[inside(shape, [Margin(depth, depth) for depth in depths])]


@dataclasses.dataclass(frozen=True, eq=False)
class ScipyFilter(TileFunction):
    """It takes every side of a tile for an edge, which spoils only the margins that are cut off.

    A second operand is its `mask`. `footprint` is the shape of the neighbourhood.
    """

    function: Callable[..., np.ndarray]
    options: Mapping[str, Any]
    footprint: Shape

    def label(self) -> str:
        return _name(self.function)

    def workspace(self, tile: Shape, itemsize: int) -> int:
        # SciPy lists the offsets of a neighbourhood for each way in which an edge can cut it.
        offsets = 8 * math.prod(self.footprint) * math.prod(map(min, self.footprint, tile))
        return offsets + 4 * math.prod(tile) * itemsize

    def __call__(self, tiles: list[np.ndarray], margins: list[Margin], out: np.ndarray) -> None:
        first, *masks = map(np.ascontiguousarray, tiles)
        result = self.function(first, **dict(zip(["mask"], masks)), **self.options)
        out[...] = result[inside(result.shape, margins)]
