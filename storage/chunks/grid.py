"""Cutting a box along a regular grid, and choosing the grid of a new array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ooc.errors import FormatError
from ooc.storage.chunks.blosc import MAX_BYTES
from ooc.storage.protocols import Corner, Grid, WriteOptions

# A chunk's index in the grid; where a box meets it, within the chunk and within the box.
Cell = tuple[Any, ...]
_WIDEST_ROW = 16  # in `chunk_bytes`; wider rows are cut


def cells(corner: Corner, shape: Sequence[int], chunks: Sequence[int]) -> Iterator[Cell]:
    """In C order. Only the axes after the first are listed beforehand."""
    if not all(shape):
        return
    first, *others = map(_cuts, corner, shape, chunks)
    rest = [list(cuts) for cuts in others]
    for head in first:
        for tail in itertools.product(*rest):
            yield tuple(zip(head, *tail))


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


def in_lanes(work: Callable[[Iterable[Cell]], object], todo: Iterator[Cell], lanes: int) -> None:
    """Share the cells out between threads, which hides the time that each request takes."""
    if lanes == 1:
        work(todo)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(lanes) as pool:
        while batch := list(itertools.islice(todo, 16 * lanes)):
            list(pool.map(work, (batch[lane::lanes] for lane in range(min(lanes, len(batch))))))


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
