"""Cutting a box along a regular grid, and choosing the grid of a new array."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from operator import add, floordiv, le, mod
from typing import Any

import numpy as np

from ooc.errors import FormatError, Message, Option
from ooc.storage.chunks.blosc import MAX_BYTES
from ooc.storage.conventions import DIMENSIONS
from ooc.storage.protocols import Corner, Grid, Sides, WriteOptions

# A chunk's index in the grid; where a box meets it, within the chunk and within the box.
Cell = tuple[Any, ...]
TILE = 512  # the side of an image's chunks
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


def by_axis(given: Sides | None, dims: Sequence[str | None], ndim: int) -> list[int | None]:
    """All None where `given` says nothing of an array with these dimensions."""
    if isinstance(given, Mapping):
        return [given.get(name or "") for name in dims] if len(dims) == ndim else [None] * ndim
    return list(given) if given is not None and len(given) == ndim else [None] * ndim


def asked(name: str, options: WriteOptions, column: str | None, ndim: int) -> list[int | None]:
    """The option "chunks" or "shards" for one new array. In a dataset it need suit only some."""
    given, columns = getattr(options, name), options.column_attrs or {}
    dims = options.attrs_of(column).get(DIMENSIONS) or ()
    if isinstance(given, Mapping):
        others = [attrs.get(DIMENSIONS) or () for attrs in columns.values()]
        known = dict.fromkeys(filter(None, itertools.chain(dims, *others)))
        for dimension in given.keys() - known:
            hint = f"the dimensions are {', '.join(known)}" if known else "the axes have no names"
            problem = f" names {dimension!r}, but {hint}. They are named by "
            raise ValueError(Message(Option(name), problem, Option("dims")))
    elif given is not None and len(given) != ndim and options.groups is None:
        raise ValueError(Message(Option(name), f" must have {ndim} sides, not {given}"))
    return by_axis(given, dims, ndim)


def tile_sides(shape: tuple[int, ...], rows: int, grid: Grid) -> list[int]:
    """Along an image's axis of rows and the next: those of `grid` if they suit a viewer."""
    plane, hinted = shape[rows : rows + 2], (grid or ())[rows : rows + 2]
    if hinted and all(TILE // 2 <= side <= 2 * TILE and side < n for side, n in zip(hinted, plane)):
        return list(hinted)
    return [min(TILE, length) for length in plane]


def new_chunks(
    shape: tuple[int, ...],
    itemsize: int,
    options: WriteOptions,
    grid: Grid = None,
    column: str | None = None,
) -> tuple[int, ...]:
    """The sides that are asked for; else `grid`; else whole rows, unless those are very wide."""
    given = asked("chunks", options, column, len(shape))
    if not shape:
        return ()
    if options.chunklen or (isinstance(options.shards, int) and not any(given)):
        given = [options.chunklen, *[-1] * len(shape[1:])]
    if grid and not any(given):
        hinted = tuple(max(min(side, size or side), 1) for side, size in zip(grid, shape))
        if math.prod(hinted) * itemsize <= MAX_BYTES:
            return hinted
    sides = [side if side and side > 0 else max(size, 1) for side, size in zip(given, shape)]
    sides[0] = sides[0] if given[0] else 1
    free = [axis for axis in range(1, len(shape)) if not given[axis]]
    most = max(min(options.chunk_bytes, MAX_BYTES // _WIDEST_ROW), itemsize)
    if free and math.prod(sides) * itemsize > _WIDEST_ROW * most:
        while math.prod(sides) * itemsize > 2 * most and max(sides[axis] for axis in free) > 1:
            longest = max(free, key=sides.__getitem__)
            sides[longest] = -(-sides[longest] // 2)
    if not given[0]:
        # A power of two lines up with other arrays. Short chunks are padded: small arrays get less.
        row_bytes = math.prod(sides) * itemsize
        wanted = min(options.chunk_bytes, max(2 * shape[0] * row_bytes, 64 << 10))
        sides[0] = 1 << max(wanted // row_bytes, 1).bit_length() - 1
    if math.prod(sides) * itemsize > MAX_BYTES:
        raise FormatError(f"chunks of {tuple(sides)} exceed the limit of 2 GiB")
    return tuple(sides)
