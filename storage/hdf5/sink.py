"""The chunks and filters of a new dataset, and writing its values."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ooc.errors import Error, FormatError
from ooc.storage.chunks.codecs import CODECS, chosen
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.writing import ChunkedSink
from ooc.storage.formats import cast_exactly
from ooc.storage.hdf5 import filters
from ooc.storage.hdf5.dataset import library_chunks
from ooc.storage.hdf5.encoding import h5py, recorded_dtype
from ooc.storage.hdf5.files import LIBRARY_BYTES
from ooc.storage.protocols import Corner, Source, WriteOptions

_FIRST_PLUGIN = 256  # lower numbers are HDF5's own filters


class Hdf5Sink(ChunkedSink):
    """Chunks are encoded on the calling thread. Only storing them takes h5py's one lock."""

    shared = False

    def __init__(
        self,
        dataset: Any,
        shape: tuple[int, ...],
        dtype: np.dtype,
        old: Source | None = None,
        origin: Corner = (),
    ) -> None:
        if dataset.dtype.shape:
            raise ValueError(f"cannot append to {dataset.name}, which has a subarray type")
        self._held = (recorded_dtype(dataset) or dtype).newbyteorder("=")
        meant = old.dtype if old else self._held
        super().__init__(shape, meant, library_chunks(dataset), old, origin)
        self._dataset, self._stored = dataset, np.lib.format.drop_metadata(dataset.dtype)
        self._name = f"cannot write {dataset.name}"
        coders = filters.coders_of(dataset) if dataset.chunks else None
        self._coding = None if coders is None else Coding(self._grid, self._stored, coders)
        # Another program may have told HDF5 to leave chunks at the edges unfiltered.
        available = all(
            h5py.h5z.filter_avail(code)
            for code, _ in filters.pipeline(dataset.id.get_create_plist())
        )
        self._leaves_edges = bool(old) and available
        self._fill = np.array(dataset.fillvalue, self._stored)  # shows if the dataset is extended
        nbytes = math.prod(self._grid) * meant.itemsize
        self.write_overhead = self._coding.memory(encodes=True) if self._coding else 4 * nbytes
        self.write_overhead += self.own_overhead(nbytes, dtype) + LIBRARY_BYTES
        self.write_overhead += 2 * nbytes  # HDF5's copies, which each thread's allocator keeps
        self.write_overhead += 3 * nbytes * (dtype.kind == "U" or bool(old))

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError) as error:
            if code := getattr(error, "errno", None):
                raise OSError(code, f"{self._name}: {os.strerror(code)}") from None
            raise Error(f"{self._name}: {error}") from None

    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        if self._dtype.kind == "U":
            values = np.strings.encode(values, "utf-8").astype(self._stored)
        elif self._dtype.kind in "mM":
            values = cast_exactly(values, self._held).view(np.int64)
        corner = tuple(map(math.prod, zip(index, self._grid)))
        coding = None if self._leaves_edges and values.shape != self._grid else self._coding
        data = coding and coding.encode(values, self._fill)
        # h5py's direct write skips the lock that keeps its other calls out of HDF5 meanwhile.
        with self._translated(), h5py._objects.phil:
            if data:
                self._dataset.id.write_direct_chunk(corner, data)
                return
            region = _region(corner, values.shape) if self._dataset.shape else ()
            values = values.astype(self._dataset.dtype).reshape(values.shape[: len(region)])
            self._dataset[region] = values
            # A filter such as scale-offset rounds, and a type such as 12-bit integers clips.
            is_exact = self._coding or _same_bytes(self._dataset[*region, ...], values)
        if not is_exact:
            raise FormatError(f"{self._name}: its type or filters would change values, so copy it")


def _same_bytes(first: np.ndarray, second: np.ndarray) -> bool:
    if names := first.dtype.names:  # padding between fields holds anything
        return all(_same_bytes(first[name], second[name]) for name in names)
    if first.dtype.char in "gG":  # as does that of long doubles
        return np.array_equal(first, second, equal_nan=True)
    return first.tobytes() == second.tobytes()


def _region(corner: Corner, shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(corner, shape))


def compression(options: WriteOptions) -> dict[str, Any]:
    """As h5py takes it, which knows deflate only by name."""
    if not (coder := chosen("hdf5", options, "zlib" if options.level else "none")):
        return {}
    if coder.name == "zlib":
        return {"compression": "gzip", "compression_opts": coder.settings["level"]}
    values = tuple(coder.settings[key] for key in CODECS[coder.name].parameters)
    return {"compression": CODECS[coder.name].hdf5, "compression_opts": values}


def compression_of(dataset: Any) -> dict[str, Any]:
    """What a dataset that replaces this one takes over: no filter that can lose digits."""
    kept = {key: getattr(dataset, key) for key in ("compression", "compression_opts", "shuffle")}
    if kept["compression"] not in ("gzip", "szip"):
        kept |= {"compression": None, "compression_opts": None}
    for code, values in filters.pipeline(dataset.id.get_create_plist()):
        if code >= _FIRST_PLUGIN and code in filters.NAMES:
            kept |= {"compression": code, "compression_opts": values, "allow_unknown_filter": True}
    return kept


def new_layout(
    chunks: tuple[int, ...],
    limits: tuple[int | None, ...],
    dtype: np.dtype,
    options: WriteOptions,
    replaced: dict[str, Any] | None,
) -> dict[str, Any]:
    """Arguments for h5py's `create_dataset`. `limits` says how far each axis may grow."""
    if not chunks or 0 in limits:
        return {}
    codec = compression(options)
    chunks = tuple(min(side, limit or side) for side, limit in zip(chunks, limits))
    layout = {
        "chunks": chunks,
        "maxshape": limits,
        **codec,
        "shuffle": bool(codec if options.byte_shuffle is None else options.byte_shuffle),
        "fletcher32": options.checksum is not False,
    }
    if not replaced or options.names_codec:
        return layout
    layout |= replaced
    if layout["compression"] == CODECS["blosc"].hdf5:  # whose parameters repeat the sizes
        old = replaced["compression_opts"]
        sizes = dtype.itemsize if dtype.itemsize < 256 else 1, math.prod(chunks) * dtype.itemsize
        layout["compression_opts"] = (*old[:2], *sizes, *old[4:])
    return layout
