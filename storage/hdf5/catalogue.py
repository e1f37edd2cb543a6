"""An open file's metadata, asked of HDF5 once.

Each of h5py's properties is a few calls of the library, and describing one netCDF variable needs
those of its dimensions and their other variables too. Across thousands of files that adds up.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from ooc.storage.hdf5.encoding import h5py
from ooc.storage.hdf5.files import opened

_MOST_TYPES = 256  # each length of text is one
_known_types: dict[bytes, tuple[np.dtype, Any] | None] = {}


def _types(stored: Any) -> tuple[np.dtype, Any] | None:
    """NumPy's and HDF5's for the values in memory. None where h5py does more than to read them."""
    if (key := stored.encode()) in _known_types:
        return _known_types[key]
    dtype = stored.dtype
    text = h5py.check_string_dtype(dtype)
    types = (
        None if dtype.shape or (text and not text.length) else (dtype, h5py.h5t.py_create(dtype))
    )
    if len(_known_types) < _MOST_TYPES:
        _known_types[key] = types
    return types


class _Attributes(Mapping[str, Any]):
    def __init__(self, node: Any) -> None:
        self._id, self._stored = node.id, h5py.AttributeManager(node)
        self._values: dict[str, Any] = {}
        self._present: dict[object, bool] = {}

    @cached_property
    def _names(self) -> dict[str, None]:
        return dict.fromkeys(self._stored)

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            if key not in self:  # which takes less time than HDF5's own error
                raise KeyError(key)
            self._values[key] = self._read(key)
        return self._values[key]

    def _read(self, key: str | bytes) -> Any:
        attribute = h5py.h5a.open(self._id, key if isinstance(key, bytes) else key.encode())
        shape, types = attribute.shape, _types(attribute.get_type())
        if shape is None or types is None:
            return self._stored[key]
        values = np.zeros(shape, types[0])
        attribute.read(values, mtype=types[1])
        return values[()]

    def __contains__(self, key: object) -> bool:
        if "_names" in vars(self):
            return key in self._names
        if key not in self._present:
            self._present[key] = key in self._stored
        return self._present[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Entry(h5py.Dataset):
    """A dataset that does not change."""

    attrs = cached_property(_Attributes)
    chunks = cached_property(h5py.Dataset.chunks.fget)
    dtype = cached_property(h5py.Dataset.dtype.fget)
    fillvalue = cached_property(h5py.Dataset.fillvalue.fget)
    maxshape = cached_property(h5py.Dataset.maxshape.fget)
    name = cached_property(h5py.Dataset.name.fget)
    ndim = cached_property(h5py.Dataset.ndim.fget)
    shape = cached_property(h5py.Dataset.shape.fget)
    file: Any = None


class Catalogue:
    """Stands for an h5py file that is open for reading, as the `file` of its datasets."""

    def __init__(self, file: Any) -> None:
        self.file, self.mode, self.filename = file, file.mode, file.filename
        self.id, self.fileno, self.attrs = file.id, file.id.fileno, _Attributes(file)
        self._entries: dict[Any, _Entry] = {}

    @cached_property
    def userblock_size(self) -> int:
        return int(self.file.userblock_size)

    def entry(self, identifier: Any) -> Any:
        if (found := self._entries.get(identifier)) is None:
            found = self._entries[identifier] = _Entry(identifier, readonly=True)
            found.file = self
        return found

    def get(self, group: Any, name: str) -> Any:
        """As `group.get`, but a dataset of this file comes as its entry."""
        with suppress(KeyError):
            identifier = h5py.h5o.open(group.id, name.encode())
            is_own = isinstance(identifier, h5py.h5d.DatasetID) and identifier.fileno == self.fileno
            return self.entry(identifier) if is_own else group[name]
        return None

    def __getitem__(self, key: Any) -> Any:
        is_reference = isinstance(key, h5py.Reference)
        identifier = h5py.h5r.dereference(key, self.id) if is_reference else None
        is_dataset = isinstance(identifier, h5py.h5d.DatasetID)
        return self.entry(identifier) if is_dataset else self.file[key]


@contextmanager
def catalogued(path: str, name: str) -> Iterator[Catalogue]:
    with opened(path, name) as file:
        catalogue = Catalogue(file)
        try:
            yield catalogue
        finally:
            catalogue._entries.clear()  # h5py goes through all living objects when a file closes
