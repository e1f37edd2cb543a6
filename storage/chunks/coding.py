"""From one chunk's stored bytes to its values, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.errors import Error
from ooc.storage.chunks import blosc
from ooc.storage.chunks.codecs import CODECS, Checksum, Coder, Transforms
from ooc.storage.chunks.files import DamageError, bytes_of, workspace

Box = tuple[slice, ...]


class Coding:
    """A chunk's shape and type, the order of its axes, and its codecs as a writer applies them.

    The work goes back and forth between two buffers of `room` bytes. `growth` is how many times
    larger than the values a filter can make them.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype,
        coders: Sequence[Coder],
        order: Sequence[int] | None = None,
        growth: int = 1,
    ) -> None:
        self.shape, self.dtype, self.coders, self._growth = shape, dtype, tuple(coders), growth
        self._order = tuple(range(len(shape)) if order is None else order)
        self._in_order = list(self._order) == sorted(self._order)
        self._stored_shape = tuple(shape[axis] for axis in self._order)
        self._axes = tuple(map(self._order.index, range(len(shape))))
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.room = (self.nbytes * growth * 17 // 16 + 1024) & -64  # for data that will not shrink
        self._rows = [(CODECS[name].work, settings) for name, settings in coders]
        self.is_checked = any(isinstance(row, Checksum) or row.checks for row, _ in self._rows)
        codecs = [coder.name for coder in coders if not coder.is_checksum]
        self._needs_buffers = bool(codecs)
        # Whether the last step of decoding gives the values, and so can write them in their place.
        self._ends_in_values = bool(codecs) and codecs[0] == coders[0].name
        self._by_blocks = self._ends_in_values and codecs[0] == "blosc"
        self.joins = [coder.name for coder in coders] == ["zstd"]  # whose frames can be joined

    def __reduce__(self) -> tuple[Any, ...]:
        return Coding, (self.shape, self.dtype, self.coders, self._order, self._growth)

    def grown(self, factor: int) -> Coding:
        return Coding(self.shape, self.dtype, self.coders, self._order, factor * self._growth)

    def memory(self, encodes: bool = False) -> int:
        """The most that `decode` or `encode` holds, the two buffers included."""
        codecs = [(row, settings) for row, settings in self._rows if isinstance(row, Transforms)]
        own = (row.memory(self.room, settings if encodes else None) for row, settings in codecs)
        rounding = 2 << 20 if self.room >= 2 << 20 else 0  # NumPy gives such buffers huge pages
        return 2 * self.room + rounding + max(own, default=0)

    def is_plain(self, values: np.ndarray) -> bool:
        """Whether the memory of `values` is laid out as a whole chunk is."""
        fits = values.shape == self.shape and values.dtype == self.dtype
        return fits and self._in_order and values.flags.c_contiguous

    def _view(self, data: memoryview) -> np.ndarray:
        return np.ndarray(self._stored_shape, self.dtype, data).transpose(self._axes)

    def decode(self, data: memoryview, buffers: memoryview, box: Box, out: np.ndarray) -> None:
        """Fill `out` with a box of the chunk. `data` may lie in the first of the `buffers`."""
        if len(buffers) < 2 * self.room and self._needs_buffers:
            buffers = np.empty(2 * self.room, np.uint8).data
        free, used = buffers[len(buffers) // 2 :], buffers[: len(buffers) // 2]
        in_place = self._ends_in_values and self.is_plain(out)
        try:
            for number in range(len(self._rows) - 1, -1, -1):
                row, settings = self._rows[number]
                if isinstance(row, Checksum):
                    data = row.verify(data)
                elif not number and in_place:
                    data = row.decode(data, bytes_of(out), settings)
                elif not number and self._by_blocks and out.shape != self.shape:
                    cuts = [box[axis] for axis in self._order]
                    data = blosc.decode_part(data, free[: self.nbytes], cuts, self._stored_shape)
                else:
                    data, free, used = row.decode(data, free, settings), used, free
        except (DamageError, Error, ImportError):
            raise
        except Exception as error:  # each library has its own, and a wrong size can be MemoryError
            raise DamageError(f"it does not decode ({error!s:.200})") from None
        if len(data) != self.nbytes:
            raise DamageError(f"it decodes to {len(data)} bytes, where {self.nbytes} are expected")
        if not in_place:
            out[...] = self._view(data)[box]

    def decode_all(self, data: memoryview, out: np.ndarray) -> bool:
        """Several chunks that lie end to end, if the coding `joins`. False if any is damaged."""
        ((row, settings),) = self._rows
        assert isinstance(row, Transforms)
        try:
            return len(row.decode(data, bytes_of(out), settings)) == out.nbytes
        except Exception:
            return False

    def encode(self, values: np.ndarray, fill: np.ndarray) -> memoryview:
        """Pads `values` to a chunk. The result is valid until this thread next codes a chunk."""
        buffers = workspace(2 * self.room)
        free, used = buffers[self.room :], buffers[: self.room]
        is_ours = not self.is_plain(values)  # whether `data` starts `used`, with room after it
        if is_ours:
            data = used[: self.nbytes]
            chunk = self._view(data)
            if values.shape != self.shape:
                chunk[...] = fill
            chunk[tuple(map(slice, values.shape))] = values
        else:
            data = bytes_of(values)
        for row, settings in self._rows:
            if isinstance(row, Checksum):
                size = len(data)
                if not is_ours:
                    np.copyto(np.asarray(used[:size]), np.asarray(data))
                used[size : size + 4] = row.compute(used[:size]).to_bytes(4, "little")
                data = used[: size + 4]
            else:
                data, free, used = row.encode(data, free, settings), used, free
            is_ours = True
        return data
