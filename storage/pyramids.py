"""The levels of an image, each half as high and wide as the one before, written along with it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ooc.storage.chunks.grid import cells
from ooc.storage.protocols import BoxSource, Corner, Sink, Source

_AT_ONCE = 1 << 16  # pixels of a result; their sums stay in the cache
_SUMS_BYTES = 128 * _AT_ONCE // 2
_LARGEST_BOX = 8  # in `chunk_bytes`


def halved_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return (*shape[:-2], *[-(-length // 2) for length in shape[-2:]])


class Halving(NamedTuple):
    """Each square of four pixels gives their mean, without the missing ones, or else the first."""

    is_mean: bool
    marker: float | None = None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if not self.is_mean:
            return np.ascontiguousarray(values[..., ::2, ::2])
        out = np.empty(halved_shape(values.shape), values.dtype)
        sides, room = list[int](), _AT_ONCE
        for length in reversed(out.shape):
            sides.insert(0, max(min(length, room), 1))
            room //= sides[0]
        for _, _, place in cells((0,) * out.ndim, out.shape, sides):
            part = values[*place[:-2], *[slice(2 * cut.start, 2 * cut.stop) for cut in place[-2:]]]
            if any(odd := [length % 2 for length in part.shape[-2:]]):
                part = np.pad(part, [(0, n) for n in [*[0] * (part.ndim - 2), *odd]], "edge")
            with np.errstate(all="ignore"):
                out[place] = self._mean(part)
        return out

    def _mean(self, values: np.ndarray) -> np.ndarray:
        kind, size = values.dtype.kind, values.dtype.itemsize
        is_marked = self.marker is not None and bool((values == self.marker).any())
        if kind in "iu" and size < 8 and not is_marked:
            total = _sums(values, f"{kind}{2 * size}")
            total += 2
            total >>= 2
            return total
        wide = np.float64 if size < 8 or kind == "f" else np.longdouble
        mean = _sums(values, wide) / 4
        if is_marked or np.isnan(mean).any():
            is_valid = (values == values) & (values != self.marker if is_marked else True)
            count = _sums(is_valid, np.uint8)
            mean = _sums(np.where(is_valid, values, 0), wide) / count
            mean = np.where(count > 0, mean, values[..., ::2, ::2])
        return mean if kind == "f" else np.floor(mean + 0.5)


def _sums(values: np.ndarray, dtype: Any) -> np.ndarray:
    rows = np.add(values[..., ::2, :], values[..., 1::2, :], dtype=dtype)
    return rows[..., ::2] + rows[..., 1::2]


class PyramidSink(Sink):
    """Takes boxes of one level that make whole chunks of it and of the next few.

    So it keeps nothing between two writes. `levels` are those that it reaches.
    """

    def __init__(
        self,
        sinks: Sequence[Sink],
        shape: tuple[int, ...],
        itemsize: int,
        halving: Halving,
        chunk_bytes: int,
    ) -> None:
        self._halving = halving
        for count, box in enumerate(_boxes(sinks, shape), 1):
            if count > 1 and math.prod(box) * itemsize > _LARGEST_BOX * chunk_bytes:
                break
            self.levels, self._box = list(sinks[:count]), box
        self.chunklen = self._box[0]
        self.chunk_shape = self._box if self._box[1:] != shape[1:] else None
        self.write_overhead = max(sink.write_overhead for sink in self.levels)
        if self.levels[1:]:
            nbytes = math.prod(self._box) * itemsize
            self.write_overhead += nbytes // 2 + min(_SUMS_BYTES, 16 * nbytes)

    def write(self, start: int, rows: np.ndarray) -> None:
        self.write_box((start, *[0] * (rows.ndim - 1)), rows)

    def write_box(self, corner: Corner, block: np.ndarray) -> None:
        self.levels[0].write_box(corner, block)
        for _, _, place in cells(corner, block.shape, self._box):
            at, values = tuple(map(add, corner, [cut.start for cut in place])), block[place]
            for sink in self.levels[1:]:
                at, values = halved_shape(at), self._halving(values)
                sink.write_box(at, values)

    def check(self) -> None:
        self.levels[0].check()


def _boxes(sinks: Sequence[Sink], shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The smallest that makes whole chunks of one level, of two, and so on."""
    box = [1] * len(shape)
    for level, sink in enumerate(sinks):
        grid = sink.chunk_shape or (sink.chunklen, *shape[1:])
        for axis, side in enumerate(grid):
            side <<= level * (axis >= len(shape) - 2)
            box[axis] = (
                min(math.lcm(box[axis], side), shape[axis])
                if box[axis] < shape[axis]
                else box[axis]
            )
        yield tuple(box)


class HalvedSource(BoxSource):
    """The level after one that is stored, from its row `first` on."""

    def __init__(self, finer: Source, halving: Halving, first: int = 0) -> None:
        self._finer, self._halving, self._first = finer, halving, first
        self.name, self.dtype, self.attrs = f"half of {finer.name}", finer.dtype, {}
        rows, *others = halved_shape(finer.shape)
        self.shape = (rows - first, *others)
        sides = finer.chunk_shape
        self.set_grid((*sides[:-2], *[math.lcm(side, 2) // 2 for side in sides[-2:]]))
        nbytes = math.prod(self.chunk_shape) * self.dtype.itemsize
        self.read_overhead = finer.read_overhead + 5 * nbytes + min(_SUMS_BYTES, 64 * nbytes)

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        corner = (corner[0] + self._first, *corner[1:])
        for _, _, place in cells(corner, out.shape, self.chunk_shape):
            factors = [*[1] * (out.ndim - 2), 2, 2]
            low = [(at + cut.start) * n for at, cut, n in zip(corner, place, factors)]
            sides = zip(low, out[place].shape, factors, self._finer.shape)
            values = np.empty([min(side * n, end - at) for at, side, n, end in sides], self.dtype)
            self._finer.read_box(tuple(low), values)
            out[place] = self._halving(values)

    def fingerprint(self) -> str:
        return repr((self._finer.fingerprint(), self._halving, self._first))


def copy(source: Source, sink: Sink) -> None:
    """On this thread, for a writer that has no engine."""
    sides = sink.chunk_shape or (sink.chunklen, *source.shape[1:])
    for _, _, place in cells((sink.phase, *[0] * len(sides[1:])), source.shape, sides):
        corner = tuple(cut.start for cut in place)
        source.read_box(corner, box := np.empty([c.stop - c.start for c in place], source.dtype))
        sink.write_box(corner, box)
