"""Writing HDF5. It has no transactions, so a member goes into a copy that replaces its file."""

from __future__ import annotations

import fcntl
import io
import json
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ooc.errors import Error, FormatError, exists_error
from ooc.storage import containers, conventions
from ooc.storage.chunks.writing import warn_unlike
from ooc.storage.containers import COLUMNS, file_stamp
from ooc.storage.conventions import DIMENSIONS
from ooc.storage.formats import check_appendable
from ooc.storage.hdf5 import attributes, dimensions, encoding, filters, sink
from ooc.storage.hdf5.dataset import Hdf5Source
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.hdf5.files import limit_cache, opened
from ooc.storage.hdf5.source import is_table, members, open_store
from ooc.storage.protocols import Grid, Sink, Source, TableSource
from ooc.storage.staging import StagedOutput
from ooc.warning import warn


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
        self._stamp, self._columns = file_stamp(path), list[str]()
        self._intact: set[str] = set()  # the datasets whose rows this write leaves as they are
        filled = self.exists and self.target.stat().st_size > 0
        self._copying = filled and bool(self._member or options.append)
        self._extending, self._old_shape = False, None
        self._replaced: dict[str, Any] | None = None  # the compression of the old dataset
        self._netcdf = self.target.suffix.lower() in (".nc", ".nc4")
        dimensions.check_names(options.attrs_of(None).get(DIMENSIONS) or ())
        if self._copying:
            with opened(path, path) as file:
                self._inspect_member(file)

    def _inspect_member(self, file: Any) -> None:
        """Refuse a write that would harm another member."""
        options, path = self.options, str(self.target)
        with open(path, "rb") as probe:  # HDF5's writers hold this lock, also in this process
            try:
                fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Error(f"{path} is open for writing elsewhere: close it first") from None
            except OSError:
                pass  # a file system without locks
        if not self._member and not is_table(file):
            self._member = containers.only_member(path, members(file))
        node, name = file, f"{path}::{self._member}".removesuffix("::")
        for part in containers.member_path(self._member):
            if not isinstance(node, h5py.Group) or is_table(node):
                raise FormatError(f"{name} would lie inside an array or a table")
            if (link := node.get(part, getlink=True)) is None:
                return
            if not isinstance(link, h5py.HardLink):
                raise FormatError(f"{name} is reached through a link: name what it points to")
            node = node[part]
        is_array = isinstance(node, h5py.Dataset)
        if is_array and dimensions.is_placeholder(node) and not dimensions.is_foreign(node):
            return
        if not (options.overwrite or options.append):
            raise exists_error(name)
        if not (is_table(node) or is_array):
            raise FileExistsError(f"{name} is a group, whose members are left alone")
        for dataset in node.values() if is_table(node) else [node]:
            shared = dimensions.scales(dataset)[:1] if options.append else [dataset]
            if any(scale is not None and dimensions.is_foreign(scale) for scale in shared):
                raise FormatError(f"{name} shares a dimension with other members: use a new name")
            if options.append and dataset.maxshape[:1] != (None,):
                raise FormatError(f"cannot append to {name}, which was created with a fixed size")
        self._extending = options.append
        if is_array and not options.append:
            self._old_shape, self._replaced = node.shape, sink.compression_of(node)

    def _prepare(self, table: bool) -> None:
        """Open the staged file, and take out of it the member that is replaced."""
        if self.dry and self._extending:
            self._file = h5py.File(self.target)
        elif self.dry:
            self._file = h5py.File(io.BytesIO(), "w")
        else:
            if self._copying:
                shutil.copyfile(self.target, self.staged)
            # netCDF's library can change only files that track the order of creation.
            mode = "r+" if self._copying else "w"
            self._file = h5py.File(
                self.staged, mode, rdcc_nbytes=0, track_order=True, locking=False
            )
            limit_cache(self._file)
        file = self._file
        self._member = self._member or ("/" if table else "data")
        if self.dry:
            return
        parts = containers.member_path(self._member)
        for depth in range(1, len(parts)):
            self._require_group("/".join(parts[:depth]))
        self._labels = dimensions.Labels(file["/" + "/".join(parts[:-1])])
        old = file.get(self._member) if self._copying else None
        if self._extending and is_table(old) != table:
            raise ValueError(f"cannot append between an array and a table, in {self.target}")
        if old is not None and not self._extending:
            if isinstance(old, h5py.Dataset):
                dimensions.detach(old)
            del file[self._member]
        file.visit(lambda name: self._intact.add(f"/{name}"))
        if table:
            self._require_group(self._member)

    def _require_group(self, name: str) -> None:
        if name not in self._file:
            self._file.create_group(name, track_order=True)

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        if not self._file:
            self._prepare(column is not None)
        name = self._member
        if column is not None:
            self._columns.append(column)
            name = f"{name.rstrip('/')}/{containers.column_nodes(self._columns)[-1]}"
        if self._extending:
            if name not in self._file:
                raise ValueError(f"cannot append the column {column!r}, which {self.target} lacks")
            dataset = self._file[name]
            old = Hdf5Source(str(self.staged), str(self.target), dataset, None)
            check_appendable(old.name, old, shape, dtype)
            warn_unlike(old.name, self.options, old.chunklen, filters.coders_of(dataset) or [])
            if not self.dry:
                dataset.resize(old.shape[0] + shape[0], axis=0)
            return sink.Hdf5Sink(dataset, old.dtype, old.shape[0])
        dtype = dtype.newbyteorder("=")
        layout = sink.new_layout(shape, dtype, self.options, grid, self._replaced)
        attrs = self.options.attrs_of(column)
        if (fill := conventions.stored_fill(attrs, dtype)) is not None:
            with np.errstate(over="ignore"):
                layout["fillvalue"] = dtype.type(fill)
        create = partial(encoding.create_dataset, self._file, name, shape, dtype, self._netcdf)
        try:
            dataset = create(layout)
        except ValueError as error:
            # szip refuses some values, and netCDF4 installs plugins that h5py cannot write with.
            if (codec := layout.get("compression")) in (None, "gzip"):
                raise
            warn(f"{self.target}::{name} gets zlib, as HDF5 refuses its filter {codec}: {error}")
            dataset = create(layout | {"compression": "gzip", "compression_opts": None})
        if column is not None:
            attributes.write_attrs(dataset, attrs, self._netcdf)
        else:  # only to refuse bad names before the work
            conventions.named(attrs.get(DIMENSIONS), [], name, len(shape))
        return sink.Hdf5Sink(dataset, dtype, 0)

    def _name_dimensions(self, node: Any, given: Any) -> None:
        if not self._member.strip("/"):
            return
        name = containers.member_path(self._member)[-1]
        old = self._labels.names.get(name, [])
        if not self._extending and getattr(node, "shape", ()) != self._old_shape:
            self._labels.names.pop(name, None)
        elif old and given and not set(given) <= set(map(conventions.wanted, old)):
            given = None  # other words for the axes of the variable that it replaces
        self._labels.apply(name, given, self._netcdf)

    def publish(self) -> Source | TableSource:
        node, path = self._file[self._member], str(self.target)
        attrs = self.options.attrs_of(None)
        attributes.write_attrs(node, attrs, self._netcdf)
        self._name_dimensions(node, attrs.get(DIMENSIONS))
        if self._columns and not self._extending:
            node.attrs[COLUMNS] = json.dumps(self._columns)
        elif self._columns and set(self._columns) != set(held := json.loads(node.attrs[COLUMNS])):
            raise ValueError(f"cannot append columns {self._columns} to a table of {held}")
        self._file.close()
        if self._copying and file_stamp(path) != self._stamp:
            raise Error(f"{path} was changed by another program meanwhile, and is left as it is")
        self.swap_in()
        containers.record_successor(path, self._stamp, file_stamp(path), self._intact)
        return open_store(path, self._member)

    def close(self) -> None:
        if self._file:
            with suppress(OSError, RuntimeError):  # what failed to be written is about to go
                self._file.close()
        super().close()
