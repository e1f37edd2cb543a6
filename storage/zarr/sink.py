"""Writing the chunks of a Zarr array."""

from __future__ import annotations

import numpy as np

from ooc.errors import Error
from ooc.storage.containers import Tiling, row_region
from ooc.storage.formats import cast_exactly
from ooc.storage.protocols import Sink
from ooc.storage.zarr.arrays import Handle
from ooc.storage.zarr.direct import BloscChunks
from ooc.storage.zarr.location import Location, translated
from ooc.storage.zarr.metadata import Node

UNFINISHED = ".ooc-unfinished"  # marks the chunks beside it as a write's own


class ZarrSink(Sink):
    def __init__(self, location: Location, node: Node, offset: int, staging: Location) -> None:
        handle = Handle(location, node.version, node.document)
        self._direct = BloscChunks.of(handle, node)
        self._handle, self._offset, self._staging = handle, offset, staging
        self._tiling = Tiling(handle.shards, handle.shape, handle.dtype.itemsize)
        self.chunklen = handle.shards[0] if handle.shape else 1
        self.phase = offset % self.chunklen
        per_shard = np.prod(handle.shards) // np.prod(handle.chunks)
        self.write_overhead = 2 * self._tiling.overhead + 4096 * int(per_shard)

    def write(self, start: int, rows: np.ndarray) -> None:
        handle = self._handle
        region = row_region(self._offset + start, rows.shape) if handle.shape else ()
        rows = rows if handle.shape else rows.reshape(())
        with translated(handle.location.path):
            for stored, inside in self._tiling.cut(region):
                tile = cast_exactly(rows[*inside, ...], handle.dtype)
                if self._direct and self._direct.write(stored[0].start, tile):
                    continue
                # With no cache, tensorstore lets go of the tile once it is written.
                handle.store[stored].write(
                    handle.view(tile), can_reference_source_data_indefinitely=True
                ).result()

    def copy_last_rows(self, location: Location, old: Node) -> None:
        """Give the chunks that an append completes the rows that they have in the array `old`."""
        handle, before = self._handle, Handle(location, old.version, old.document).store
        region = row_region(self._offset - self.phase, (self.phase, *handle.shape[1:]))
        with translated(location.path):
            for tile, _ in self._tiling.cut(region):
                handle.store[tile].write(before[tile].read().result()).result()

    def check(self) -> None:
        if not self._staging.stamp(UNFINISHED):
            raise Error(f"this process cannot see {self._staging.path}")
