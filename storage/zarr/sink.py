"""Writing the chunks of a Zarr array."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

import numpy as np

from ooc.errors import Error, FormatError
from ooc.storage.chunks.grid import cells, lanes_for
from ooc.storage.chunks.writing import ChunkedSink
from ooc.storage.formats import checked
from ooc.storage.protocols import Corner, Grid, Sink, WriteOptions
from ooc.storage.staging import write_file
from ooc.storage.zarr import arrays
from ooc.storage.zarr.layout import Shard, ZarrLayout
from ooc.storage.zarr.location import Location
from ooc.storage.zarr.metadata import ZarrNode
from ooc.storage.zarr.source import ABSENT, ZarrSource

UNFINISHED = ".ooc-unfinished"  # marks the chunks beside it as a write's own


class ZarrSink(ChunkedSink):
    """Every chunk is stored, so that none is mistaken for one that another write left."""

    def __init__(
        self,
        location: Location,
        node: ZarrNode,
        shape: tuple[int, ...],
        dtype: np.dtype,
        staging: Location,
        old: ZarrSource | None = None,
        origin: Corner = (),
    ) -> None:
        self._location, self._staging = location, staging
        self._layout = layout = ZarrLayout(node.version, node.document, location.path)
        if not all(coder.is_writable for coder in layout.coding.coders):
            raise FormatError("cannot write into an array whose codecs may change values: copy it")
        super().__init__(shape, layout.dtype, layout.file_shape, old, origin)
        nbytes = math.prod(layout.file_shape) * layout.dtype.itemsize
        self.write_overhead = layout.coding.memory(encodes=True) + self.own_overhead(nbytes, dtype)
        for shard in layout.shards:  # which grows in memory, by an eighth at a time
            self.write_overhead += math.prod(shard.table.shape) // 2 * (layout.coding.room + 48)
            self.write_overhead += nbytes // 8
        if location.remote:
            self.write_overhead += 2 * nbytes
            self.lanes = lanes_for(self.write_overhead)
            self.write_overhead *= self.lanes

    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        key, data = self._layout.key(index), self._encode(values, self._layout.shards)
        if self._location.remote:
            self._location.put(key, bytes(data))
            return
        path = f"{self._location.path}/{key}"
        try:
            write_file(path, data)
        except FileNotFoundError:
            self.check()  # a write that is over must not get its folder back
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_file(path, data)

    def _encode(self, values: np.ndarray, shards: Sequence[Shard]) -> memoryview:
        if not shards:
            return self._layout.coding.encode(values, self._layout.fill)
        shard = shards[0]
        index = np.full(shard.table.shape, ABSENT, np.uint64)
        data = bytearray(shard.index_bytes if shard.index_first else 0)
        for at, _, place in cells((0,) * values.ndim, values.shape, shard.inner):
            chunk = self._encode(values[place], shards[1:])
            index[at] = len(data), len(chunk)
            data += chunk
        start = 0 if shard.index_first else len(data)
        data[start : start + shard.index_bytes] = shard.table.encode(index, index)
        return memoryview(data)

    def check(self) -> None:
        if not self._staging.stamp(UNFINISHED):
            raise Error(f"this process cannot see {self._staging.path}")


def assumed_sink(shape: tuple[int, ...], itemsize: int, options: WriteOptions, grid: Grid) -> Sink:
    """That of a new array with these chunks, to plan with where no output is named."""
    chunking = WriteOptions(chunklen=options.chunklen, chunk_bytes=options.chunk_bytes)
    chunking = chunking._replace(chunks=options.chunks, shards=options.shards, dims=options.dims)
    dtype, nowhere = np.dtype(f"S{itemsize or 1}"), Location("")
    document = arrays.new_document(3, shape, dtype, checked(chunking), grid)
    return ZarrSink(nowhere, ZarrNode("zarr.json", document, {}), shape, dtype, nowhere)
