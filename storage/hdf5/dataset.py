"""Reading a dataset. h5py says where its bytes are, and itself reads only what is unusual."""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.files import Files
from ooc.storage.chunks.grid import new_chunks
from ooc.storage.chunks.reading import ChunkedSource, Extent, Index
from ooc.storage.chunks.strings import OBJECT_BYTES
from ooc.storage.containers import Tiling, file_stamp
from ooc.storage.flat import Flat, FlatSource
from ooc.storage.hdf5 import attributes, dimensions, encoding, filters
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.hdf5.files import LIBRARY_BYTES, limit_cache, opened, virtual_files
from ooc.storage.protocols import Corner, WriteOptions

# The index has 32 bytes for each chunk. With more chunks than this, each must be worth that.
_MANY_CHUNKS, _SMALL_CHUNK = 1 << 16, 16 << 10
_FEW_CHUNKS = 64  # listing them takes less time than opening the file again
_lengths: dict[Hashable, int] = {}  # of dimensions, as finding one opens all of its variables
_shared_tiling = functools.lru_cache(64)(Tiling)  # one for thousands of files
_indexing = threading.Lock()
os.register_at_fork(
    before=_indexing.acquire, after_in_parent=_indexing.release, after_in_child=_indexing.release
)


def library_chunks(dataset: Any) -> tuple[int, ...]:
    whole_rows = (1, *(max(size, 1) for size in dataset.shape[1:]))[: dataset.ndim]
    return (*(dataset.chunks or whole_rows), *dataset.dtype.shape)


def _full_shape(dataset: Any, scales: list[Any], stamp: Hashable) -> tuple[int, ...]:
    """In netCDF, a variable is as long as its unlimited dimensions, whatever was written to it."""
    shape = list(dataset.shape)
    for axis, scale in enumerate(scales):
        if scale is None or dataset.maxshape[axis] is not None:
            continue
        if "_Netcdf4Dimid" in scale.attrs or "_NCProperties" in dataset.file.attrs:
            key = dataset.file.filename, stamp, scale.name
            if dataset.file.mode != "r" or (length := _lengths.get(key)) is None:
                if len(_lengths) > 256:
                    _lengths.clear()
                length = _lengths[key] = dimensions.length(scale)
            shape[axis] = max(shape[axis], length)
    return tuple(shape)


class _Unusual(Exception):
    """The chunks turn out to be such that only HDF5 itself can read them."""


@functools.lru_cache(maxsize=8)  # a cluster's worker gets a new source with each task
def _load_index(path: str, name: str, member: str, stamp: Hashable) -> filters.ChunkIndex:
    with opened(path, name) as file:
        limit_cache(file)
        index = filters.ChunkIndex(file[member])
    if file_stamp(path) != stamp:
        raise Error(f"{name} was replaced while it was read")
    return index


class Hdf5Source(ChunkedSource, FlatSource):
    _is_direct = False  # whether ooc decodes the chunks
    _index: tuple[Hashable, filters.ChunkIndex] | None = None

    def __init__(self, path: str, name: str, dataset: Any, stamp: Hashable) -> None:
        FlatSource.__init__(self, path, dataset.name, stamp)
        self.name = f"{name}::{dataset.name.lstrip('/')}"
        self.dtype = encoding.presented_dtype(dataset, self.name)
        is_time = self.dtype.kind in "Mm"
        self._held = (is_time and encoding.recorded_dtype(dataset)) or self.dtype
        self.variable_strings = encoding.has_variable_strings(dataset)
        self.attrs = attributes.read_attrs(dataset)
        self.attr_types = attributes.attr_types(dataset)
        self.fill_value = attributes.fill_value(dataset)
        self._stored_shape = (*dataset.shape, *dataset.dtype.shape)
        scales = dimensions.scales(dataset)
        self.shape = (*_full_shape(dataset, scales, stamp), *dataset.dtype.shape)
        self._dimensions = tuple(map(sys.intern, dimensions.names_of(scales)))
        if math.prod(n or 1 for n in self.shape) * self.dtype.itemsize >> 63:
            raise CorruptError(f"{self.name} has an impossible shape: {self.shape}")
        if self.variable_strings:
            self._padding = np.array(
                (dataset.fillvalue or b"").decode(errors="replace"), self.dtype
            )
        elif self.shape != self._stored_shape:
            self._padding = np.array(self.fill_value or dataset.fillvalue, dataset.dtype.base)
        # Values that lie in other files can change while this one does not.
        self._self_contained = not (dataset.is_virtual or dataset.external)
        self._sources = virtual_files(dataset, self.name) if dataset.is_virtual else set()
        chunks = library_chunks(dataset)
        # Without chunks HDF5 holds nothing for each row, so tiles are cut only for their size.
        itemsize = self.dtype.itemsize + OBJECT_BYTES * self.variable_strings
        cut = chunks if dataset.chunks else new_chunks(self.shape, itemsize, WriteOptions())
        self._tiling = _shared_tiling(cut or (1,), self.shape or (1,), itemsize)
        self.set_grid(chunks)
        self.read_overhead = 2 * self._tiling.overhead + LIBRARY_BYTES
        creation = dataset.id.get_create_plist()
        pipeline = filters.pipeline(creation)
        self._choose_way(dataset, chunks, creation, pipeline)
        for code, _ in () if self._is_direct else pipeline:
            if not h5py.h5z.filter_avail(code):
                raise FormatError(f"{self.name} needs HDF5 filter {code}: import hdf5plugin first")
        self._chunks, self._codec = dataset.chunks, dataset.compression if pipeline else None

    def _choose_way(
        self, dataset: Any, chunks: tuple[int, ...], creation: Any, pipeline: filters.Pipeline
    ) -> None:
        # A file that this process also has open for writing may lack values that HDF5 still holds.
        if self.dtype.kind == "U" or dataset.file.mode != "r" or not self._self_contained:
            return
        if not filters.is_like_numpy(dataset):
            return
        if self.dtype.kind in "mM" and not (dataset.dtype.isnative and self._held == self.dtype):
            return
        if not dataset.chunks:
            if dataset.id.get_storage_size() and (offset := dataset.id.get_offset()) is not None:
                self.set_flat(Flat(offset, self._stored_shape, self.dtype))
            return
        if (coding := filters.coding_of(pipeline, chunks, dataset.dtype, self.dtype)) is None:
            return
        count = math.prod(-(-size // side) for size, side in zip(self._stored_shape, chunks))
        if not filters.can_index(dataset) or (
            count > _MANY_CHUNKS and coding.nbytes < _SMALL_CHUNK
        ):
            return
        self._is_direct, self.coding = True, coding
        if count <= _FEW_CHUNKS:
            self._index = self._stamp, filters.ChunkIndex(dataset)
        self.fill = np.zeros((), self.dtype)  # which h5py gives where filling is off
        if creation.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED and (
            creation.get_fill_time() != h5py.h5d.FILL_TIME_NEVER
        ):
            self.fill = np.array(dataset.fillvalue, dataset.dtype.base).view(self.dtype)
        self.read_overhead = coding.memory() + LIBRARY_BYTES
        self.fetch_in_batches()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_index": None}

    def chunk_path(self, index: Index) -> str:
        return self.name

    def locate(self, files: Files, index: Index) -> Extent | None:
        stamp, known = self._descriptor(files)[1], self._index
        if not known or known[0] != stamp:
            with _indexing:
                known = self._index = stamp, _load_index(self._file, self.name, self._member, stamp)
        if not (found := known[1].find(index)):
            return None
        offset, size, skipped = found
        coding = self.coding
        if size == coding.nbytes and not skipped and coding.coders and self._is_at_edge(index):
            raise _Unusual  # HDF5 can be told to leave such chunks unfiltered, and marks none
        if skipped:
            coders = [coder for bit, coder in enumerate(coding.coders) if not skipped >> bit & 1]
            coding = Coding(coding.shape, coding.dtype, coders)
        return Extent(self._file, offset, size, coding)

    def _is_at_edge(self, index: Index) -> bool:
        sides = zip(index, self.grid, self._stored_shape)
        return any((at + 1) * side > size for at, side, size in sides)

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        if self.shape != self._stored_shape:
            held = [max(size - at, 0) for at, size in zip(corner, self._stored_shape)]
            if any(map(int.__lt__, held, out.shape)):
                out.view(self._padding.dtype)[...] = self._padding
                out = out[tuple(map(slice, held))]
        stamp = self._stamp
        try:
            if self.flat:
                FlatSource._read_box(self, corner, out)
            elif self._is_direct:
                super()._read_box(corner, out)
            else:
                self._read_by_library(corner, out)
        except _Unusual:
            self._read_by_library(corner, out)
        if self._expected_stamp() != stamp:  # an append in place may have moved the last chunks
            self._read_box(corner, out)

    def _read_by_library(self, corner: Corner, out: np.ndarray) -> None:
        self.check()  # so that h5py is never asked for a member that went with its file
        with opened(self._file, self.name) as file:
            limit_cache(file)
            dataset = file[self._member]
            for stored, place in self._tiling.cut(corner, out.shape):
                # Zeros, since HDF5 skips what is unwritten when filling is off.
                tile = np.zeros(out[place].shape[: dataset.ndim], dataset.dtype)
                space = dataset.id.get_space()
                starts = tuple(cut.start for cut in stored[: dataset.ndim])
                counts = tile.shape[: dataset.ndim]
                if counts:
                    space.select_hyperslab(starts, counts)
                memory = h5py.h5s.create_simple(counts)
                dataset.id.read(memory, space, tile, h5py.h5t.py_create(dataset.dtype))
                tile = tile[..., *stored[dataset.ndim :]] if dataset.dtype.shape else tile
                if self.dtype.kind == "U":
                    tile = encoding.decoded(tile)
                elif self.dtype.kind in "Mm":
                    tile = encoding.in_saved_unit(tile.astype(self._held), self.dtype, self.name)
                out[place] = tile

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:
        if self._is_direct and self._index and self.shape == self._stored_shape:
            with suppress(_Unusual):
                super().prefetch(corner, shape)
        elif self.flat:
            FlatSource.prefetch(self, corner, shape)

    def audit_chunk(self, index: Index) -> bool | CorruptError:
        try:
            return super().audit_chunk(index)
        except _Unusual:
            corner = tuple(map(math.prod, zip(index, self.grid)))
            try:
                self.read_box(corner, np.empty([1] * len(corner), self.dtype))
            except CorruptError as damage:
                return damage
            return False

    def audit(self) -> Iterator[bool | CorruptError] | None:
        return super().audit() if self._is_direct and self.shape == self._stored_shape else None

    def _current_stamp(self) -> Hashable:
        return file_stamp(self._file) if all(map(os.path.isfile, self._sources)) else None

    def fingerprint(self) -> str:
        self.check()
        if not self._self_contained:
            return os.urandom(16).hex()
        return repr((self._member, self.shape, self._stamp[1:]))

    def dimensions(self) -> list[str] | None:
        names = list(self._dimensions)
        return names if names and len(names) == len(self.shape) else None

    def describe(self) -> dict[str, Any]:
        chunks = self._chunks and list(self._chunks)
        facts = {"format": "hdf5", "chunks": chunks, "codec": self._codec}
        return facts | ({"dimensions": names} if (names := self.dimensions()) else {})
