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
    """Each object that h5py makes takes longer than the call behind it, so this asks for few."""

    def __init__(self, node: Any) -> None:
        self._id, self._stored = node.id, h5py.AttributeManager(node)
        self._values: dict[str, Any] = {}
        found: list[tuple[int, bytes, int]] = []

        def note(name: bytes, info: Any) -> None:
            found.append((info.corder if info.corder_valid else 0, name, info.data_size))

        h5py.h5a.iterate(self._id, note, info=True)
        self._sizes = {_decoded(name): size for _, name, size in sorted(found)}

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = self._read(key, self._sizes[key])
        return self._values[key]

    def _read(self, key: str | bytes, size: int) -> Any:
        attribute = h5py.h5a.open(self._id, key if isinstance(key, bytes) else key.encode())
        if not size or (types := _types(attribute.get_type())) is None:
            return self._stored[key]
        dtype, in_memory = types
        is_one_text = dtype.kind == "S" and size == dtype.itemsize
        values = np.zeros(() if is_one_text else attribute.shape, dtype)
        attribute.read(values, mtype=in_memory)
        return values[()]

    def __contains__(self, key: object) -> bool:
        return key in self._sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)


def _decoded(name: bytes) -> Any:
    """As h5py gives it, which is as bytes unless it is UTF-8."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name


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
        self.id, self.fileno = file.id, file.id.fileno
        self.attrs = h5py.AttributeManager(file)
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
