"""The chunks and filters of a new dataset, and writing its values."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ooc.errors import Error
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.grid import new_chunks
from ooc.storage.chunks.writing import ChunkedSink, warn_unlike
from ooc.storage.formats import warn_ignored
from ooc.storage.hdf5 import filters
from ooc.storage.hdf5.dataset import library_chunks
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.hdf5.files import LIBRARY_BYTES
from ooc.storage.protocols import Corner, Grid, WriteOptions

_FILTERS = {"zlib": "gzip", "gzip": "gzip", "lzf": "lzf", "none": None}


class Hdf5Sink(ChunkedSink):
    """Chunks are encoded on the calling thread. Only storing them takes h5py's one lock."""

    shared = False

    def __init__(self, dataset: Any, dtype: np.dtype, offset: int) -> None:
        if dataset.dtype.shape:
            raise ValueError(f"cannot append to {dataset.name}, which has a subarray type")
        super().__init__(dataset.shape, dtype, library_chunks(dataset), offset)
        self._dataset, self._stored = dataset, np.lib.format.drop_metadata(dataset.dtype)
        self._name = f"cannot write {dataset.name}"
        steps = filters.steps_of(dataset) if dataset.chunks else None
        self._coding = None if steps is None else Coding(self._grid, self._stored, steps)
        # Another program may have told HDF5 to leave chunks at the edges unfiltered.
        available = all(h5py.h5z.filter_avail(code) for code, _ in filters.pipeline(dataset))
        self._leaves_edges = bool(offset) and available
        self._fill = np.array(dataset.fillvalue, self._stored)  # shows if the dataset is extended
        nbytes = math.prod(self._grid) * dtype.itemsize
        self.write_overhead = self._coding.memory(encodes=True) if self._coding else 4 * nbytes
        self.write_overhead += self.own_overhead(nbytes) + LIBRARY_BYTES
        self.write_overhead += 3 * nbytes * (dtype.kind == "U" or bool(offset))

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError) as error:
            if code := getattr(error, "errno", None):
                raise OSError(code, f"{self._name}: {os.strerror(code)}") from None
            raise Error(f"{self._name}: {error}") from None

    def read_old(self, corner: Corner, out: np.ndarray) -> None:
        with self._translated():
            old = self._dataset[_region(corner, out.shape)]
        out[...] = (
            np.strings.decode(old, "utf-8") if out.dtype.kind == "U" else old.astype(out.dtype)
        )

    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        if self._dtype.kind == "U":
            values = np.strings.encode(values, "utf-8").astype(self._stored)
        elif self._dtype.kind in "mM":
            values = values.astype(self._dtype, copy=False).view(np.int64)
        corner = tuple(map(math.prod, zip(index, self._grid)))
        coding = None if self._leaves_edges and values.shape != self._grid else self._coding
        data = coding and coding.encode(values, self._fill)
        with self._translated():
            if data:
                self._dataset.id.write_direct_chunk(corner, data)
            elif self._dataset.shape:
                self._dataset[_region(corner, values.shape)] = values.astype(self._dataset.dtype)
            else:
                self._dataset[()] = values.astype(self._dataset.dtype).reshape(())


def _region(corner: Corner, shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(corner, shape))


def check_options(options: WriteOptions) -> str | None:
    """Gives h5py's name of the filter."""
    codec = options.codec or ("zlib" if options.level else "none")
    if codec not in _FILTERS or options.level not in (None, *range(10)):
        raise ValueError(f"HDF5 takes the codecs {', '.join(_FILTERS)}, and levels 0 to 9")
    return _FILTERS[codec]


def check_append(name: str, dataset: Any, options: WriteOptions) -> None:
    warn_unlike(name, options, dataset.chunks[0], filters.steps_of(dataset) or [])


def compression_of(dataset: Any) -> dict[str, Any]:
    """What a dataset that replaces this one takes over: no filter that can lose digits."""
    kept = {key: getattr(dataset, key) for key in ("compression", "compression_opts", "shuffle")}
    if kept["compression"] not in ("gzip", "lzf", "szip"):
        kept |= {"compression": None, "compression_opts": None}
    for code, values in filters.pipeline(dataset):
        if code in (filters.BLOSC, filters.LZ4, filters.ZSTD):
            kept |= {"compression": code, "compression_opts": values, "allow_unknown_filter": True}
    return kept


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
    name, chunks = check_options(options), new_chunks(shape, dtype.itemsize, options, grid)
    layout = {
        "chunks": chunks,
        "maxshape": (None, *shape[1:]),
        "compression": name,
        "compression_opts": options.level if name == "gzip" else None,
        "shuffle": bool(name) if options.byte_shuffle is None else bool(options.byte_shuffle),
        "fletcher32": options.checksum is not False,
    }
    if options.level and name != "gzip":
        warn_ignored("HDF5", ["level"], f"the codec {options.codec} has none", options)
    if not replaced or options.names_codec:
        return layout
    layout |= replaced
    if layout["compression"] == filters.BLOSC:  # whose parameters repeat the sizes
        old = replaced["compression_opts"]
        sizes = dtype.itemsize if dtype.itemsize < 256 else 1, math.prod(chunks) * dtype.itemsize
        layout["compression_opts"] = (*old[:2], *sizes, *old[4:])
    return layout
