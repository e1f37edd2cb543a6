"""Writing HDF5. It has no transactions, so a member goes into a copy of its file.

That copy replaces the file, or if it is sparse says how to patch it: see `patching`.
"""

from __future__ import annotations

import fcntl
import io
import json
import posixpath
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from ooc.errors import Error, FormatError, exists_error
from ooc.storage import containers, conventions
from ooc.storage.chunks.grid import new_chunks
from ooc.storage.chunks.writing import warn_unlike
from ooc.storage.containers import COLUMNS, file_stamp
from ooc.storage.conventions import DIMENSIONS, UNLIMITED
from ooc.storage.hdf5 import attributes, dimensions, encoding, filters, patching, sink
from ooc.storage.hdf5.dataset import Hdf5Source
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.hdf5.files import limit_cache, opened
from ooc.storage.hdf5.source import is_table, members, open_store
from ooc.storage.protocols import Grid, Sink, Source, TableSource
from ooc.storage.staging import StagedOutput
from ooc.storage.updating import origin_in
from ooc.warning import warn

_PROVENANCE = f"version=2,hdf5={h5py.version.hdf5_version},h5py={h5py.version.version}"


def _path(*members: str | None) -> str:
    return "/" + "/".join(part for member in members for part in containers.member_path(member))


class Hdf5Output(StagedOutput):
    _file: Any = None

    def is_store(self, path: Path) -> bool:
        return path.is_file() and (not path.stat().st_size or h5py.is_hdf5(path))

    def adds_member(self) -> bool:
        return bool(containers.member_path(self.options.member))

    def begin(self) -> None:
        options, path = self.options, str(self.target)
        if options.resume:
            raise ValueError("HDF5 files cannot be resumed: use bcolz or Zarr")
        sink.compression(options)  # for its refusals
        self._member = "/".join(containers.member_path(options.member))
        self._stamp = file_stamp(path)
        self._paths: dict[str | None, str] = {}  # of the datasets that are written, by column
        self._intact: set[str] = set()  # the datasets whose rows this write leaves as they are
        self._labels: dict[str, dimensions.Labels] = {}  # by group
        filled = self.exists and self.target.stat().st_size > 0
        self._copying = filled and bool(self._member or options.append)
        self._extending, self._old_shape = False, None
        self._replaced: dict[str, Any] | None = None  # the compression of the old dataset
        self._netcdf = self.target.suffix.lower() in (".nc", ".nc4")
        if self._copying:
            with opened(path, path) as file:
                changing = self._inspect_member(file)
                if not self.dry:
                    self._holes = patching.untouched(file, changing, self._extending)

    def _inspect_member(self, file: Any) -> list[Any]:
        """Refuse a write that would harm another member. Gives the datasets that it may change."""
        options, path = self.options, str(self.target)
        with open(path, "rb") as probe:  # HDF5's writers hold this lock, also in this process
            try:
                fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Error(f"{path} is open for writing elsewhere: close it first") from None
            except OSError:
                pass  # a file system without locks
        is_dataset = options.groups is not None
        if not (self._member or is_dataset or is_table(file)):
            self._member = containers.only_member(path, members(file))
        node, name = file, f"{path}::{self._member}".removesuffix("::")
        for part in containers.member_path(self._member):
            if not isinstance(node, h5py.Group) or is_table(node):
                raise FormatError(f"{name} would lie inside an array or a table")
            if (link := node.get(part, getlink=True)) is None:
                return []
            if not isinstance(link, h5py.HardLink):
                raise FormatError(f"{name} is reached through a link: name what it points to")
            node = node[part]
        is_array = isinstance(node, h5py.Dataset)
        if is_array and dimensions.is_placeholder(node) and not dimensions.is_foreign(node):
            return []
        if not (options.overwrite or options.append):
            raise exists_error(name)
        self._extending = options.append
        if options.append and is_dataset:  # whose members grow together
            if is_array or is_table(node):
                raise FormatError(f"cannot append a group of arrays to {name}, an array or a table")
            found: list[Any] = []
            node.visititems(lambda _, inner: found.append(inner))
            return found
        if not (is_table(node) or is_array):
            raise FileExistsError(f"{name} is a group, whose members are left alone")
        datasets = [*node.values()] if is_table(node) else [node]
        for dataset in datasets:
            shared = dimensions.scales(dataset)[:1] if options.append else [dataset]
            if any(scale is not None and dimensions.is_foreign(scale) for scale in shared):
                raise FormatError(f"{name} shares a dimension with other members: use a new name")
        if is_array and not options.append:
            self._old_shape, self._replaced = node.shape, sink.compression_of(node)
        return datasets

    def _open_staged(self) -> Any:
        if self.dry:
            return h5py.File(self.target) if self._extending else h5py.File(io.BytesIO(), "w")
        if self._copying:
            self._copy = patching.SparseCopy(self.target, self.staged, self._holes)
        # netCDF's library can change only files that track the order of creation.
        mode = "r+" if self._copying else "w"
        file = h5py.File(self.staged, mode, rdcc_nbytes=0, track_order=True, locking=False)
        limit_cache(file)
        if self._netcdf and not self._copying:
            file.attrs["_NCProperties"] = np.bytes_(_PROVENANCE)
        return file

    def _prepare(self, is_array: bool) -> None:
        """Open the staged file, and take out of it the member that is replaced."""
        file = self._file = self._open_staged()
        self._member = member = _path(self._member or ("data" if is_array else ""))
        if self._extending and isinstance(file[member], h5py.Dataset) != is_array:
            raise ValueError(f"cannot append between an array and a table, in {self.target}")
        if self._copying and not (self._extending or self.dry):
            self._labels_of(posixpath.dirname(member))
            if isinstance(old := file.get(member), h5py.Dataset):
                dimensions.detach(old)
            if old is not None:
                # While it is open its space is not reused, which would make the patch a large one.
                self._held = old if self._copy.is_sparse else None
                del file[member], old
        file.visit(lambda name: self._intact.add(f"/{name}"))

    def _labels_of(self, group: str) -> dimensions.Labels:
        """Creates the group, and those on its way."""
        if group not in self._labels:
            parts = containers.member_path(group)
            for depth in range(1, len(parts) + 1):
                if (path := _path(*parts[:depth])) not in self._file:
                    self._file.create_group(path, track_order=True)
            unlimited = ["time"] if self._netcdf else []
            if self.options.groups is not None:
                unlimited = [n for a in self.options.groups.values() for n in a.get(UNLIMITED, ())]
            self._labels[group] = dimensions.Labels(self._file[group], self._netcdf, unlimited)
        return self._labels[group]

    def _path_of(self, column: str | None) -> str:
        if column is None or self.options.groups is not None:
            return _path(self._member, column)
        names = [*cast("list[str]", self._paths), column]
        if self._extending:
            names = json.loads(self._file[self._member].attrs[COLUMNS])
            if column not in names:
                raise ValueError(f"cannot append the column {column!r}, which {self.target} lacks")
        return _path(self._member, containers.column_nodes(names)[names.index(column)])

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        if not self._file:
            self._prepare(column is None)
        path = self._paths[column] = self._path_of(column)
        attrs = self.options.attrs_of(column)
        if not self._extending:
            conventions.check_dims(self.options.dims, shape)
        conventions.named(attrs.get(DIMENSIONS), [], path, len(shape))  # for its refusal
        dimensions.check_names(attrs.get(DIMENSIONS) or ())
        if self._extending:
            made = self._extended(path, shape, dtype)
        else:
            dtype = dtype.newbyteorder("=")
            made = sink.Hdf5Sink(self._created(path, column, shape, dtype, grid), shape, dtype)
        if not (self._extending and (self.dry or self._is_table)):
            attributes.write_attrs(self._file[path], attrs, self._netcdf)
        return made

    @property
    def _is_table(self) -> bool:
        return self.options.groups is None and None not in self._paths

    def _extended(self, path: str, shape: tuple[int, ...], dtype: np.dtype) -> Sink:
        with opened(target := str(self.target), target) as file:
            if not isinstance(file.get(path), h5py.Dataset):
                raise FormatError(f"{target} has no array {path[1:]!r} to append to")
            old = Hdf5Source(target, target, file[path], self._stamp)
        dataset, origin = self._file[path], origin_in(old, shape, dtype, self.options)
        if not dataset.chunks or origin[0] + shape[0] > (dataset.maxshape[0] or np.inf):
            raise FormatError(f"cannot append to {old.name}, which was created with a fixed size")
        warn_unlike(old, self.options, filters.coders_of(dataset) or [])
        if not self.dry:
            self._labels_of(posixpath.dirname(path))
            dataset.resize((origin[0] + shape[0], *shape[1 : dataset.ndim]))
        return sink.Hdf5Sink(dataset, shape, dtype, old, origin)

    def _created(
        self, path: str, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid
    ) -> Any:
        (group, name), attrs = posixpath.split(path), self.options.attrs_of(column)
        chunks = new_chunks(shape, dtype.itemsize, self.options, grid, column)
        limits = self._labels_of(group).limits(name, attrs.get(DIMENSIONS), shape, sum(chunks[:1]))
        layout = sink.new_layout(chunks, limits, dtype, self.options, self._replaced)
        if (fill := conventions.stored_fill(attrs, dtype)) is not None:
            with np.errstate(over="ignore"):
                layout["fillvalue"] = dtype.type(fill)
        create = partial(encoding.create_dataset, self._file, path, shape, dtype, self._netcdf)
        try:
            return create(layout)
        except ValueError as error:
            # szip refuses some values, and netCDF4 installs plugins that h5py cannot write with.
            if (codec := layout.get("compression")) in (None, "gzip"):
                raise
            warn(
                f"{self.target}::{path[1:]} gets zlib, as HDF5 refuses its filter {codec}: {error}"
            )
            return create(layout | {"compression": "gzip", "compression_opts": None})

    def _describe_groups(self) -> None:
        if self._is_table:
            table, columns = self._file[self._member], list(self._paths)
            attributes.write_attrs(table, self.options.attrs or {}, self._netcdf)
            if not self._extending:
                table.attrs[COLUMNS] = json.dumps(columns)
            elif set(columns) != set(held := json.loads(table.attrs[COLUMNS])):
                raise ValueError(f"cannot append columns {columns} to a table of {held}")
        for group, attrs in () if self._extending else (self.options.groups or {}).items():
            self._labels_of(path := _path(self._member, group))
            attributes.write_attrs(self._file[path], attrs, self._netcdf)

    def _name_dimensions(self) -> None:
        written: dict[str, dict[str, Any]] = defaultdict(dict)
        for column, path in self._paths.items():
            group, name = posixpath.split(path)
            names, given = self._labels[group].names, self.options.attrs_of(column).get(DIMENSIONS)
            old, shape = names.get(name, []), self._file[path].shape
            if not self._extending and shape != self._old_shape:
                names.pop(name, None)
            elif old and given and not set(given) <= set(map(conventions.wanted, old)):
                # Unless the user gave them, other words for the axes of the variable it replaces.
                given = self.options.dims and given
            if self._is_table and self._netcdf and not given:
                given = ["row", *[None] * len(shape[1:])]
            written[group][name] = given
        for group, labels in self._labels.items():
            labels.apply(written[group])

    def publish(self) -> Source | TableSource:
        if not self._file:  # a dataset of no arrays
            self._prepare(is_array=False)
        self._describe_groups()
        self._name_dimensions()
        self._file.close()
        path = str(self.target)
        if self._copying and file_stamp(path) != self._stamp:
            raise Error(f"{path} was changed by another program meanwhile, and is left as it is")
        if not (self._copying and self._copy.patch(self.durable)):
            if self._copying:
                self._copy.complete()
            self.swap_in()
        containers.record_successor(path, self._stamp, file_stamp(path), self._intact)
        if self.options.groups is None:
            return open_store(path, self._member)
        opened_members = {name: open_store(path, member) for name, member in self._paths.items()}
        return TableSource(cast("dict[str, Source]", opened_members), {})

    def close(self) -> None:
        if self._file:
            with suppress(OSError, RuntimeError):  # what failed to be written is about to go
                self._file.close()
        super().close()
