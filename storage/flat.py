"""Values that lie in a file as they would in memory, read and written by position.

A memory map would count against the process's memory, and crash it if the file shrank.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ooc.errors import CorruptError
from ooc.kernels.transfers import transfer
from ooc.storage.chunks.files import DamageError, Files, bytes_of, fill, workspace
from ooc.storage.containers import MemberSource
from ooc.storage.formats import cast_exactly
from ooc.storage.protocols import Corner
from ooc.storage.staging import write_at
from ooc.storage.system import ReadAhead

_RUN_BYTES = 8 << 10  # less is not worth a read of its own
_ROW_BYTES = 64 << 10  # narrower rows are not worth cutting
TILE_BYTES = 256 << 10  # rearranged at once
_MOST_RUNS = 4096  # in one step
_FEW_RUNS = 16  # not worth loading compiled code for


class Flat:
    """An array from byte `offset` of a file on. Shape () is one row.

    `pitch` is the distance from row to row, where other data lies between them.
    """

    def __init__(
        self,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        fortran: bool = False,
        pitch: int = 0,
    ) -> None:
        self._offset, self._dtype, self._way = offset, dtype, -1 if fortran else 1
        self._shape = (shape or (1,))[:: self._way]  # as in the file, like all else here
        sizes = [math.prod(self._shape[axis:]) * dtype.itemsize for axis in range(len(shape) + 2)]
        self._strides = sizes[1 : len(self._shape) + 1]
        # Axes from here on are read whole, as skipping parts of them would save nothing.
        self._whole = sum(size > _RUN_BYTES for size in sizes[: len(self._shape)])
        self._has_gaps = pitch > self._strides[0]
        if self._has_gaps:
            self._strides[0], self._whole = pitch, max(self._whole, 1)
        self.overhead = max(TILE_BYTES, dtype.itemsize) + 32 * _MOST_RUNS

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """The smallest box that is worth a read."""
        if self._way == 1 and self._strides[0] <= _ROW_BYTES:
            return (1, *self._shape[1:])
        sides = [-(-_RUN_BYTES // max(stride, 1)) for stride in self._strides]
        return tuple(map(min, sides, self._shape))[:: self._way]

    def read(self, fd: int, corner: Corner, out: np.ndarray) -> None:
        if not out.nbytes:
            return
        if self._has_gaps and self._strides[0] <= _RUN_BYTES:
            self._read_with_gaps(fd, corner, out)
            return
        out = out if self._way == 1 else out.T
        for at, part, is_plain in self._pieces(corner[:: self._way], out, self._whole):
            if is_plain:
                self._move("pread", fd, at, part)
                continue
            whole = self._whole
            shape = (*part.shape[:whole], *self._shape[whole:])
            tile = np.ndarray(shape, self._dtype, workspace(math.prod(shape) * part.itemsize))
            self._move("pread", fd, at[:whole], tile)
            cuts = [slice(low, low + size) for low, size in zip(at, part.shape)]
            part[...] = tile[(slice(None),) * whole + tuple(cuts[whole:])]

    def _read_with_gaps(self, fd: int, corner: Corner, out: np.ndarray) -> None:
        step = TILE_BYTES // self._strides[0]
        for first in range(0, len(out), step):
            part = out[first : first + step]
            start, size = self._span((corner[0] + first, *corner[1:]), part.shape)
            fill(fd, tile := workspace(size), start)
            part[...] = np.ndarray(part.shape, self._dtype, tile, strides=self._strides)

    def write(self, fd: int, corner: Corner, block: np.ndarray) -> None:
        """A C-contiguous box, into a file in C order."""
        if block.nbytes:
            for at, part, _ in self._pieces(corner, block, len(self._shape)):
                self._move("pwrite", fd, at, cast_exactly(part, self._dtype))

    def byte_ranges(self, corner: Corner, shape: tuple[int, ...]) -> list[tuple[int, int]]:
        """The offset and size of what to load ahead for a box: nothing, if it is scattered."""
        start, size = self._span(corner[:: self._way], shape[:: self._way])
        return [(start, size)] if 0 < size <= 2 * math.prod(shape) * self._dtype.itemsize else []

    def _span(self, corner: Corner, shape: tuple[int, ...]) -> tuple[int, int]:
        """The offset of a box's first byte, and the distance to its end."""
        last = sum((n - 1) * stride for n, stride in zip(shape, self._strides))
        start = self._offset + sum(map(math.prod, zip(corner, self._strides)))
        return start, last + self._dtype.itemsize

    def _pieces(
        self, corner: Corner, box: np.ndarray, whole: int
    ) -> Iterator[tuple[Corner, np.ndarray, bool]]:
        """Halve a box until it fits a tile, or is plain: laid out as the ranges that it covers."""
        wide = (*box.shape[:whole], *self._shape[whole:])
        is_plain = wide == box.shape and box.flags.c_contiguous and box.dtype == self._dtype
        fits = is_plain or math.prod(wide) * self._dtype.itemsize <= TILE_BYTES
        axis = next((axis for axis in range(whole) if wide[axis] > 1), None)
        if axis is None or (fits and math.prod(wide[: self._run_axis(wide)]) <= _MOST_RUNS):
            yield corner, box, is_plain
            return
        half, before = box.shape[axis] // 2, (slice(None),) * axis
        yield from self._pieces(corner, box[*before, :half], whole)
        corner = (*corner[:axis], corner[axis] + half, *corner[axis + 1 :])
        yield from self._pieces(corner, box[*before, half:], whole)

    def _run_axis(self, shape: tuple[int, ...]) -> int:
        """The file is contiguous from the last axis that a box cuts."""
        cut = (axis for axis in range(1, len(shape)) if shape[axis] != self._shape[axis])
        return max(cut, default=int(self._has_gaps))

    def _move(self, call: str, fd: int, corner: Corner, box: np.ndarray) -> None:
        start = self._offset + sum(map(math.prod, zip(corner, self._strides)))
        offsets = np.array([start], np.int64)
        for length, stride in zip(box.shape[: self._run_axis(box.shape)], self._strides):
            offsets = np.add.outer(offsets, np.arange(length) * stride).ravel()
        data, run = bytes_of(box), box.nbytes // len(offsets)
        if len(offsets) > _FEW_RUNS and transfer(
            call, fd, box, offsets, np.full_like(offsets, run)
        ):
            return
        move = fill if call == "pread" else write_at
        for number, offset in enumerate(offsets):
            move(fd, data[number * run : (number + 1) * run], int(offset))


class FlatSource(MemberSource):
    """An array that lies in its file as it would in memory, once `set_flat` has said where."""

    def set_flat(self, values: Flat) -> None:
        self._values, self.flat, self.read_overhead = values, True, values.overhead
        self._read_ahead = ReadAhead()
        self.set_grid(values.chunk_shape)

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        try:
            with Files() as files:
                self._values.read(self._descriptor(files)[0], corner, out)
        except DamageError as problem:
            raise CorruptError(f"{self.name} is damaged: {problem}") from None

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:
        if self.shape and self._read_ahead.is_needed():
            for offset, size in self._values.byte_ranges(corner, shape):
                self._read_ahead.start(self._file, offset, size)
