"""The chunks and filters of a new dataset, and writing its values."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc.storage import containers
from ooc.storage.containers import Tiling, row_region
from ooc.storage.formats import cast_exactly
from ooc.storage.hdf5.source import LIBRARY_BYTES, chunk_shape
from ooc.storage.protocols import Grid, Sink, WriteOptions

_FILTERS = {"zlib": "gzip", "gzip": "gzip", "lzf": "lzf", "none": None}


class Hdf5Sink(Sink):
    shared = False

    def __init__(self, dataset: Any, dtype: np.dtype, offset: int) -> None:
        self._dataset, self._dtype, self._offset = dataset, dtype, offset
        self._tiling = Tiling(chunk_shape(dataset), dataset.shape, dtype.itemsize)
        self.chunklen = dataset.chunks[0] if dataset.chunks else 1
        self.phase = offset % self.chunklen
        self.write_overhead = 2 * self._tiling.overhead + LIBRARY_BYTES

    def write(self, start: int, rows: np.ndarray) -> None:
        dataset = self._dataset
        region = row_region(self._offset + start, rows.shape) if dataset.shape else ()
        rows = rows if region else rows.reshape(())
        for stored, inside in self._tiling.cut(region):
            tile = cast_exactly(rows[*inside, ...], self._dtype)
            if self._dtype.kind == "U":
                tile = np.strings.encode(tile, "utf-8").astype(f"S{self._dtype.itemsize}")
            dataset[stored] = tile.view(dataset.dtype)


def check_options(options: WriteOptions) -> str | None:
    codec = options.codec or ("zlib" if options.level else "none")
    if codec not in _FILTERS or options.level not in (None, *range(10)):
        raise ValueError(f"HDF5 takes the codecs {', '.join(_FILTERS)}, and levels 0 to 9")
    return _FILTERS[codec]


def compression_of(dataset: Any) -> dict[str, Any]:
    """What a dataset that replaces this one takes over."""
    return {key: getattr(dataset, key) for key in ("compression", "compression_opts", "shuffle")}


def new_layout(
    shape: tuple[int, ...],
    dtype: np.dtype,
    options: WriteOptions,
    grid: Grid,
    replaced: dict[str, Any] | None,
) -> dict[str, Any]:
    """Arguments for h5py's `create_dataset`."""
    if not shape or 0 in shape[1:]:
        return {}
    name = check_options(options)
    layout = {
        "chunks": containers.new_chunks(shape, dtype.itemsize, options),
        "maxshape": (None, *shape[1:]),
        "compression": name,
        "compression_opts": options.level if name == "gzip" else None,
        "shuffle": bool(name) and options.byte_shuffle is not False,
    }
    unasked = (options.codec, options.level, options.byte_shuffle) == (None, None, None)
    return layout | (replaced if replaced and unasked else {})
