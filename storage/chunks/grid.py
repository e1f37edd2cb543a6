"""Cutting a box along a regular grid, and choosing the grid of a new array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from operator import add, floordiv, le, mod
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.chunks.blosc import MAX_BYTES
from ooc.storage.protocols import Corner, Grid, WriteOptions

# A chunk's index in the grid; where a box meets it, within the chunk and within the box.
Cell = tuple[Any, ...]
_WIDEST_ROW = 16  # in `chunk_bytes`; wider rows are cut


def cells(corner: Corner, shape: Sequence[int], chunks: Sequence[int]) -> Iterable[Cell]:
    """In C order. Only the axes after the first are listed beforehand."""
    if not all(shape):
        return ()
    low = tuple(map(mod, corner, chunks))
    high = tuple(map(add, low, shape))
    if not all(map(le, high, chunks)):
        return _many_cells(corner, shape, chunks)
    index, place = map(floordiv, corner, chunks), map(slice, itertools.repeat(0), shape)
    return [(tuple(index), tuple(map(slice, low, high)), tuple(place))]


def _many_cells(corner: Corner, shape: Sequence[int], chunks: Sequence[int]) -> Iterator[Cell]:
    rest = [list(zip(*cuts)) for cuts in map(_cuts, corner[1:], shape[1:], chunks[1:])]
    for head in _cuts(corner[0], shape[0], chunks[0]):
        # One product for each part of a cell, so that no Python runs for each cell.
        parts = ([[head[part]], *[axis[part] for axis in rest]] for part in range(3))
        yield from zip(*[itertools.product(*part) for part in parts])


def _cuts(start: int, length: int, chunk: int) -> Iterator[tuple[int, slice, slice]]:
    index, low = divmod(start, chunk)
    done = 0
    while done < length:
        size = min(chunk - low, length - done)
        yield index, slice(low, low + size), slice(done, done + size)
        index, low, done = index + 1, 0, done + size


def lanes_for(chunk_bytes: int) -> int:
    """How many chunks of a remote store to have under way at once."""
    return min(max((4 << 20) // chunk_bytes, 1), 16)


def in_lanes(
    work: Callable[[Iterable[Cell], np.ndarray], object],
    todo: Iterable[Cell],
    box: np.ndarray,
    lanes: int,
) -> None:
    """Share the cells out between threads, which hides the time that each request takes."""
    todo = iter(todo)
    with futures.ThreadPoolExecutor(lanes) as pool:
        while batch := list(itertools.islice(todo, 16 * lanes)):
            shares = [batch[lane::lanes] for lane in range(min(lanes, len(batch)))]
            list(pool.map(work, shares, itertools.repeat(box)))


def new_chunks(
    shape: tuple[int, ...], itemsize: int, options: WriteOptions, grid: Grid = None
) -> tuple[int, ...]:
    """The rows that the user asks for; else `grid`; else whole rows, unless those are very wide."""
    if not shape:
        return ()
    row = [max(size, 1) for size in shape[1:]]
    if options.chunklen is None and options.shards is None:
        if grid:
            hinted = tuple(max(min(side, size or side), 1) for side, size in zip(grid, shape))
            if math.prod(hinted) * itemsize <= MAX_BYTES:
                return hinted
        most = max(min(options.chunk_bytes, MAX_BYTES // _WIDEST_ROW), itemsize)
        if math.prod(row) * itemsize > _WIDEST_ROW * most:
            while math.prod(row) * itemsize > 2 * most:
                row[row.index(max(row))] = -(-max(row) // 2)
    row_bytes = math.prod(row) * itemsize
    # A power of two lines up with other arrays. Short chunks are padded, so small arrays get less.
    wanted = min(options.chunk_bytes, max(2 * shape[0] * row_bytes, 64 << 10))
    rows = options.chunklen or 1 << max(wanted // row_bytes, 1).bit_length() - 1
    if rows * row_bytes > MAX_BYTES:
        raise FormatError(f"chunks of {rows} rows of {row_bytes} bytes exceed the limit of 2 GiB")
    return (rows, *row)
