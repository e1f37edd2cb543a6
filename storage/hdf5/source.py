"""Reading HDF5. A file is open only during a read: any number can be in use, none is locked."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.storage import containers
from ooc.storage.containers import COLUMNS, MemberSource, Region, Tiling, file_stamp
from ooc.storage.formats import pick_member
from ooc.storage.hdf5 import attributes, encoding
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.live import DatasetSource
from ooc.storage.protocols import Source, TableSource

LIBRARY_BYTES = 2 << 20  # the cache of an open file's metadata


@contextmanager
def opened(path: str, name: str) -> Iterator[Any]:
    try:
        with h5py.File(path, "r", rdcc_nbytes=0) as file:
            yield file
    except (OSError, RuntimeError) as error:
        if getattr(error, "errno", None) or isinstance(error, FileExistsError):
            raise
        if not h5py.is_hdf5(path):
            raise FormatError(
                f"{name} is not an HDF5 or netCDF-4 file (`nccopy -k nc4` converts netCDF-3)"
            ) from None
        raise CorruptError(f"{name}: {error}") from None


def limit_cache(file: Any) -> None:
    """HDF5 counts its index of chunks as stored, and holds it at ten times that size."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.min_size = config.initial_size = config.max_size = LIBRARY_BYTES // 16
    file.id.set_mdc_config(config)


def chunk_shape(dataset: Any) -> tuple[int, ...]:
    return dataset.chunks or (1, *(max(size, 1) for size in dataset.shape[1:]))[: dataset.ndim]


class Hdf5Source(MemberSource):
    def __init__(self, path: str, name: str, dataset: Any, stamp: Hashable) -> None:
        self.name = f"{name}::{dataset.name.lstrip('/')}"
        self.dtype = encoding.presented_dtype(dataset, self.name)
        self.attrs = attributes.read_attrs(dataset)
        super().__init__(dataset.shape, chunk_shape(dataset), path, dataset.name, stamp)
        if not dataset.chunks:  # read in place, with nothing to hold for each chunk
            self._tiling = Tiling(self._tiling.chunks, self.shape, self.dtype.itemsize, sys.maxsize)
            self.read_overhead = 0
        if self.dtype.kind == "U":
            self.read_overhead += 4 * math.prod(self._tiling.steps) * self.dtype.itemsize
        self.read_overhead += LIBRARY_BYTES
        layout = dataset.id.get_create_plist()
        for code, *_ in map(layout.get_filter, range(layout.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise FormatError(f"{self.name} needs HDF5 filter {code}: import hdf5plugin first")
        # Values that lie in other files can change while this one does not.
        self._self_contained = not (dataset.is_virtual or dataset.external)
        self._facts = {
            "format": "hdf5",
            "chunks": dataset.chunks and list(dataset.chunks),
            "codec": dataset.compression,
        }

    def _fill(self, tiles: Iterator[tuple[Region, Region]], out: np.ndarray) -> None:
        self.check()  # so that h5py is never asked for a member that went with its file
        out.reshape(-1).view(np.uint8).fill(0)  # with filling off, HDF5 skips what is unwritten
        with opened(self._file, self.name) as file:
            limit_cache(file)
            dataset = file[self._member]
            for stored, inside in tiles:
                dataset.read_direct(out.view(dataset.dtype), stored or None, inside or None)
                if self.dtype.kind == "U":
                    tile = out[*inside, ...]
                    tile[...] = np.strings.decode(tile.view(dataset.dtype), "utf-8")

    def _current_stamp(self) -> Hashable:
        return file_stamp(self._file)

    def fingerprint(self) -> str:
        self.check()
        if not self._self_contained:
            return os.urandom(16).hex()
        return repr((self._member, self._window, self._stamp[1:]))

    def dimensions(self) -> list[str] | None:
        self.check()
        # A dataset that was copied from another file refers to dimensions that are not there.
        with opened(self._file, self.name) as file, suppress(RuntimeError, KeyError):
            dataset = file[self._member]
            scales = [axis.values() or [dataset] * dataset.is_scale for axis in dataset.dims]
            names = [found[0].name.rpartition("/")[2] for found in scales if found]
            if names and len(set(names)) == len(self.shape):
                return names
        return None

    def describe(self) -> dict[str, Any]:
        return self._facts | ({"dimensions": names} if (names := self.dimensions()) else {})


def is_table(node: Any) -> bool:
    return isinstance(node, h5py.Group) and COLUMNS in node.attrs


def _is_array(node: Any) -> bool:
    """netCDF stores a dimension that has no coordinates as a dataset with no values."""
    return isinstance(node, h5py.Dataset) and not (
        node.is_scale and "is a netCDF dimension but not" in str(node.attrs.get("NAME"))
    )


def members(group: Any) -> list[str]:
    found: list[str] = []

    def visit(name: str, node: Any) -> None:
        if is_table(node) or (_is_array(node) and not is_table(node.parent)):
            found.append(name)

    group.visititems(visit)
    return found


def open_store(path: str, member: str | None = None) -> Source | TableSource:
    real = os.path.realpath(path)
    stamp = file_stamp(real)
    with opened(real, path) as file:
        node = file
        if (parts := containers.member_path(member)) and not is_table(file):
            node = file.get("/".join(parts))
            if not (isinstance(node, h5py.Group) or _is_array(node)):
                raise containers.no_such_member(path, member, members(file))
        if isinstance(node, h5py.Group) and not is_table(node):
            node = node[containers.only_member(path, members(node))]
        if node.file != file:  # an external link
            return open_store(node.file.filename, node.name)
        if not is_table(node):
            return Hdf5Source(real, path, node, stamp)
        names = json.loads(node.attrs[COLUMNS])
        columns: dict[str, Source] = {
            name: Hdf5Source(real, path, node[stored], stamp)
            for name, stored in zip(names, containers.column_nodes(names))
        }
        if len({column.shape[:1] for column in columns.values()}) > 1:
            raise CorruptError(f"{path}: its columns differ in length")
        table = TableSource(columns, attributes.read_attrs(node))
        return pick_member(table, member if parts and is_table(file) else None, path)


def wrap_dataset(dataset: Any) -> Source:
    """By path where that gives the same values, since h5py's objects cannot be pickled."""
    file, name = dataset.file, f"{dataset.file.filename}::{dataset.name}"
    if file.mode == "r" and file.driver == "sec2" and dataset.name:
        path = os.path.realpath(file.filename)
        if (stamp := file_stamp(path)) and stamp[0] == os.fstat(file.id.get_vfd_handle()).st_ino:
            return Hdf5Source(path, file.filename, dataset, stamp)
    encoding.presented_dtype(dataset, name)  # for its refusals
    dtype = np.lib.format.drop_metadata(dataset.dtype)
    return DatasetSource(dataset, name, chunk_shape(dataset), dtype, attributes.read_attrs(dataset))
