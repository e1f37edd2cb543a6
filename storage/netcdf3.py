"""netCDF-3: the classic, 64-bit offset and CDF-5 formats. They are only read.

A header is followed by the variables of fixed size, and then by records. Each record holds one row
of every variable that runs along the unlimited dimension. Nothing is compressed.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Container
from typing import Any, BinaryIO, NamedTuple, NoReturn

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.storage import containers, conventions
from ooc.storage.conventions import Group, Member
from ooc.storage.flat import Flat, FlatSource
from ooc.storage.protocols import Contents, Source, WriteOptions

_VERSIONS = {b"CDF\1": "classic", b"CDF\2": "64-bit offset", b"CDF\5": "CDF-5"}
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12  # the tags of a header's lists
_TYPES = dict(enumerate(["i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"], 1))
_LONGEST_HEADER, _LONGEST_NAME, _MOST_AXES = 128 << 20, 4096, 32
_Attrs = dict[str, tuple[np.dtype, bytes]]


def _padded(size: int) -> int:
    return size + -size % 4


class _Variable(NamedTuple):
    dimensions: list[str]
    shape: tuple[int, ...]  # with 0 for the unlimited dimension
    dtype: np.dtype
    attrs: _Attrs
    begin: int

    @property
    def in_records(self) -> bool:
        return self.shape[:1] == (0,)

    @property
    def nbytes(self) -> int:
        """Of all of it, or of its part of one record."""
        return math.prod(self.shape[self.in_records :]) * self.dtype.itemsize


class _Header:
    def __init__(self, path: str) -> None:
        self.path = path
        if not os.path.isfile(path):
            raise FormatError(f"{path} is not a netCDF-3 file")
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            self.size = status.st_size
            self.stamp = status.st_ino, status.st_size, status.st_mtime_ns
            try:
                self._read(file)
            except ValueError as error:
                raise CorruptError(f"{path} has a damaged header: {error}") from None

    def _read(self, file: BinaryIO) -> None:
        self._file, self._left, magic = file, min(self.size - 4, _LONGEST_HEADER), file.read(4)
        if magic not in _VERSIONS:
            raise FormatError(f"{self.path} is not a netCDF-3 file")
        self.version = _VERSIONS[magic]
        self._count_bytes = 8 if self.version == "CDF-5" else 4
        self.records = self._count()
        self.lengths = self._list(_DIMENSIONS, self._count)
        self.attrs = self._list(_ATTRIBUTES, self._attribute)
        self.variables: dict[str, _Variable] = self._list(_VARIABLES, self._variable)
        if list(self.lengths.values()).count(0) > 1:
            raise ValueError("it has several unlimited dimensions")
        self._lay_out(file.tell())

    def _lay_out(self, end: int) -> None:
        """Find the size and the number of the records, and see that no two variables overlap."""
        fixed = [(v.begin, v.nbytes) for v in self.variables.values() if not v.in_records]
        rows = sorted((v.begin, v.nbytes) for v in self.variables.values() if v.in_records)
        # The records of a lone variable are not padded.
        self.pitch = rows[0][1] if len(rows) == 1 else sum(_padded(size) for _, size in rows)
        if self.records == 256**self._count_bytes - 1:  # written to a stream, and never counted
            self.records = max(-((rows[0][0] - self.size) // self.pitch), 0) if rows else 0
        if rows and self.records:
            _check_apart([*rows, (rows[0][0] + self.pitch, 0)])
            fixed.append((rows[0][0], self.records * self.pitch))
        _check_apart([(0, end), *sorted(fixed)])

    def _bytes(self, size: int) -> bytes:
        self._left -= _padded(size)
        if self._left < 0:
            raise ValueError("it runs past the end of the file")
        return self._file.read(_padded(size))[:size]

    def _count(self, size: int = 0) -> int:
        return int.from_bytes(self._bytes(size or self._count_bytes), "big")

    def _list(self, tag: int, read_item: Callable[[], Any]) -> dict[str, Any]:
        found, count, items = self._count(4), self._count(), {}
        if found != tag and (found or count):
            raise ValueError(f"a list is tagged {found}, where {tag} is expected")
        for _ in range(count):
            if not 0 < (length := self._count()) <= _LONGEST_NAME:
                raise ValueError(f"a name has {length} bytes")
            name = self._bytes(length).decode(errors="replace")
            if name in items and tag != _ATTRIBUTES:
                raise ValueError(f"{name!r} is defined twice")
            items[name] = read_item()
        return items

    def _type(self) -> np.dtype:
        if (code := self._count(4)) not in _TYPES:
            raise ValueError(f"no type has the number {code}")
        return np.dtype(">" + _TYPES[code])

    def _attribute(self) -> tuple[np.dtype, bytes]:
        dtype = self._type()
        return dtype, self._bytes(self._count() * dtype.itemsize)

    def _variable(self) -> _Variable:
        known, ndim = list(self.lengths), self._count()
        ids = [self._count() for _ in range(min(ndim, _MOST_AXES))]
        if ndim > _MOST_AXES or any(at >= len(known) for at in ids):
            raise ValueError("a variable has dimensions that the file lacks")
        names = [known[at] for at in ids]
        attrs, dtype = self._list(_ATTRIBUTES, self._attribute), self._type()
        claimed, begin = self._count(), self._count(4 if self.version == "classic" else 8)
        variable = _Variable(
            names, tuple(map(self.lengths.__getitem__, names)), dtype, attrs, begin
        )
        size = variable.nbytes
        # The size is stated again, unless it is too large for that or there are no records yet.
        if not 0 < size < 2**63 or (size < 2**31 and claimed not in (0, size, _padded(size))):
            raise ValueError(f"a variable of shape {variable.shape} claims {claimed} bytes")
        return variable

    def shape(self, variable: _Variable) -> tuple[int, ...]:
        return tuple(length or self.records for length in variable.shape)


def _check_apart(extents: list[tuple[int, int]]) -> None:
    for (begin, size), (following, _) in itertools.pairwise(extents):
        if begin + size > following:
            raise ValueError(f"what begins at byte {begin} overlaps what begins at {following}")


def _values(attrs: _Attrs) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, (dtype, data) in attrs.items():
        if dtype.kind == "S":  # programs in C store the NUL that ends their text
            values[key] = data.rstrip(b"\0").decode(errors="replace")
        else:
            numbers = np.frombuffer(data, dtype).tolist()
            values[key] = numbers[0] if len(numbers) == 1 else numbers
    return values


def _types(attrs: _Attrs) -> dict[str, str]:
    """Those that Python's own numbers would lose."""
    names = {key: dtype.name for key, (dtype, _) in attrs.items() if dtype.kind != "S"}
    return {key: name for key, name in names.items() if name not in ("int64", "float64")}


class Netcdf3Source(FlatSource):
    def __init__(self, header: _Header, member: str) -> None:
        super().__init__(os.path.realpath(header.path), member, header.stamp)
        variable, self.name = header.variables[member], f"{header.path}::{member}"
        self.shape, self.dtype = header.shape(variable), variable.dtype.newbyteorder("=")
        self.attrs, self.attr_types = _values(variable.attrs), _types(variable.attrs)
        fill = conventions.stored_fill(self.attrs, self.dtype)
        self.fill_value = conventions.default_fill(self.dtype) if fill is None else fill or None
        self._dimensions, self._version = variable.dimensions, header.version
        rows, pitch = (header.records, header.pitch) if variable.in_records else (1, 0)
        if rows and (end := variable.begin + (rows - 1) * pitch + variable.nbytes) > header.size:
            raise CorruptError(
                f"{self.name} is cut short: it ends at byte {end}, and the file has {header.size}"
            )
        self.set_flat(Flat(variable.begin, self.shape, variable.dtype, pitch=pitch))

    def fingerprint(self) -> str:
        self.check()
        return repr((self._member, self.shape, self._stamp[1:]))

    def dimensions(self) -> list[str] | None:
        return list(self._dimensions) or None

    def describe(self) -> dict[str, Any]:
        return {"format": "netcdf3", "version": self._version}


def open_store(path: str, member: str | None = None) -> Source:
    header = _Header(path)
    names = list(header.variables)
    name = "/".join(containers.member_path(member)) or containers.only_member(path, names)
    if name not in names:
        raise containers.no_such_member(path, member, names)
    return Netcdf3Source(header, name)


def list_members(path: str) -> list[str]:
    return list(_Header(path).variables)


def open_contents(path: str, member: str | None, only: Container[str] | None) -> Contents | None:
    if containers.member_path(member):
        return None
    header, contents = _Header(path), Contents()
    contents.groups.append("")
    for name in header.variables:
        if only is None or name in only:
            contents.stores[name] = Netcdf3Source(header, name)
    return contents


def open_group(path: str, member: str | None) -> Group | None:
    """The file is its only group."""
    if containers.member_path(member):
        return None
    header = _Header(path)
    members = {name: Member(v.dimensions, header.shape(v)) for name, v in header.variables.items()}
    unlimited = {name for name, length in header.lengths.items() if not length}
    return Group(members, _values(header.attrs), _types(header.attrs), unlimited)


def create_output(path: str, options: WriteOptions, dry: bool) -> NoReturn:
    if os.path.exists(path):
        raise FileExistsError(
            f"{path} is left alone, as ooc only reads netCDF-3: save to a new file, or convert it"
        )
    raise FormatError(f"{path}: ooc only reads netCDF-3. The format 'hdf5' writes netCDF-4")
