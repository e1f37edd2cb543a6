"""What Zarr and HDF5 have in common: named members, tables as groups, and N-dimensional chunks."""

from __future__ import annotations

import copy
import itertools
import math
import os
import re
from abc import abstractmethod
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ooc.errors import Error, FormatError
from ooc.storage.protocols import Source, WriteOptions, check_destination

COLUMNS = "ooc_columns"  # the attribute that makes a group a table: its column names, in order
Region = tuple[Any, ...]  # of slices

_TILE_BYTES, _TILE_CHUNKS = 1 << 20, 128
_BOOKKEEPING = 8 << 10  # what either library holds for each chunk of a request
_successors: dict[tuple[str, Hashable], tuple[Hashable, Collection[str]]] = {}


def member_path(member: str | None) -> list[str]:
    parts = [part for part in (member or "").split("/") if part]
    if {".", ".."} & set(parts):
        raise ValueError(f"member {member!r} must not contain '.' or '..' as a part")
    return parts


def only_member(name: str, members: Sequence[str]) -> str:
    if len(members) != 1:
        raise FormatError(f"{name} holds {len(members)} arrays: {_choose(members)}")
    return members[0]


def no_such_member(name: str, member: str | None, members: Sequence[str]) -> KeyError:
    return KeyError(f"{name} has no member {member!r}: {_choose(members)}")


def _choose(members: Sequence[str]) -> str:
    if not members:
        return "there is nothing to open"
    return "name a member, one of " + ", ".join(members[:100]) + ", ..." * (len(members) > 100)


def column_nodes(names: Sequence[str]) -> list[str]:
    """Names under which columns can be stored, also where file names ignore case."""
    nodes: dict[str, str] = {}
    for index, name in enumerate(names):
        unsafe = r"[%/\\\x00-\x1f]|^\.|^_(?=_)|\.(?=json$|__lock$)"
        node = re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", name)
        if not node or node.casefold() in nodes or len(node.encode()) > 200:
            node = f"{node[:40]}%%{index}"
        nodes[node.casefold()] = node
    return list(nodes.values())


def new_chunks(shape: tuple[int, ...], itemsize: int, options: WriteOptions) -> tuple[int, ...]:
    """Chunks of whole rows."""
    if not shape:
        return ()
    row = tuple(max(size, 1) for size in shape[1:])
    row_bytes = math.prod(row) * itemsize
    # A power of two lines up with other arrays. Short chunks are padded, so small arrays get less.
    wanted = min(options.chunk_bytes, max(2 * shape[0] * row_bytes, 64 << 10))
    rows = options.chunklen or 1 << max(wanted // row_bytes, 1).bit_length() - 1
    if rows * row_bytes >= 2**31 - 16:
        raise FormatError(f"chunks of {rows} rows of {row_bytes} bytes exceed the limit of 2 GiB")
    return (rows, *row)


class Tiling:
    """Cuts requests into blocks of chunks, since the libraries hold a whole request at once."""

    def __init__(
        self,
        chunks: tuple[int, ...],
        shape: tuple[int, ...],
        itemsize: int,
        most: int = _TILE_CHUNKS,
    ) -> None:
        self.chunks = chunks
        chunk_bytes = math.prod(chunks) * itemsize
        room = min(max(_TILE_BYTES // chunk_bytes, 1), most)
        self.steps = list(chunks)
        for axis in reversed(range(len(chunks))):
            taken = min(room, max(-(-shape[axis] // chunks[axis]), 1))
            self.steps[axis] *= taken
            room //= taken
        count = math.prod(self.steps) // math.prod(chunks)
        # Stored, between two codecs, decoded, and put in order.
        self.overhead = count * (4 * chunk_bytes + _BOOKKEEPING)

    def cut(self, region: Region) -> Iterator[tuple[Region, Region]]:
        """Each tile of `region`: where it is in the store, and where in the region."""
        axes = [
            [
                (slice(low, high), slice(low - part.start, high - part.start))
                for edge in range(part.start - part.start % chunk, part.stop, step)
                if (low := max(edge, part.start)) < (high := min(edge + step, part.stop))
            ]
            for part, chunk, step in zip(region, self.chunks, self.steps)
        ]
        for tile in itertools.product(*axes):
            yield tuple(pair[0] for pair in tile), tuple(pair[1] for pair in tile)


def row_region(start: int, shape: tuple[int, ...]) -> Region:
    """Where whole rows of `shape` lie when they begin at row `start`."""
    return (slice(start, start + shape[0]), *(slice(0, size) for size in shape[1:]))


def file_stamp(path: str) -> tuple[int, int, int] | None:
    """Changes when the file is written or replaced, and is the same on every machine."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def record_successor(file: str, old: Hashable, new: Hashable, intact: Collection[str]) -> None:
    """Keep Sources of the members `intact` usable, after a write that left their rows alone."""
    _successors[file, old] = new, intact


class MemberSource(Source):
    """An array whose library reads by path, so that each read must prove it met the same store."""

    def __init__(
        self, shape: tuple[int, ...], chunks: tuple[int, ...], file: str, member: str, stamp: Any
    ) -> None:
        self.shape, self._file, self._member, self._stamp = shape, file, member, stamp
        self._window = row_region(0, shape)[1:] if shape else ()
        self._tiling = Tiling(chunks, shape, self.dtype.itemsize)
        self.chunklen = chunks[0] if chunks else 1
        if any(chunk < size for chunk, size in zip(chunks[1:], shape[1:])):
            self.column_chunks = chunks[1:]
        self.read_overhead = self._tiling.overhead

    @abstractmethod
    def _fill(self, tiles: Iterator[tuple[Region, Region]], out: np.ndarray) -> None: ...

    @abstractmethod
    def _current_stamp(self) -> Hashable: ...

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        check_destination(out, (stop - start) * math.prod(self.shape[1:]) * self.dtype.itemsize)
        out = (
            out.reshape(-1).view(self.dtype).reshape(self.shape and (stop - start, *self.shape[1:]))
        )
        region = (slice(start, stop), *self._window) if self.shape else ()
        try:
            self._fill(self._tiling.cut(region), out)
        finally:
            self.check()  # after a failure too, as replacement explains it best

    def narrow(self, columns: Region) -> Source:
        narrowed = copy.copy(self)
        padded = itertools.chain(columns, itertools.repeat(slice(None)))
        spans = [range(old.start, old.stop)[new] for old, new in zip(self._window, padded)]
        narrowed._window = tuple(slice(span.start, span.start + len(span)) for span in spans)
        narrowed.shape = (self.shape[0], *map(len, spans))
        return narrowed

    def _expected_stamp(self) -> Hashable:
        stamp = self._stamp
        while (step := _successors.get((self._file, stamp))) and self._member in step[1]:
            stamp = step[0]
        self._stamp = stamp
        return stamp

    def check(self) -> None:
        if self._current_stamp() != self._expected_stamp():
            raise Error(f"{self.name} was replaced or removed since it was opened, or is not here")

    def __getstate__(self) -> dict[str, Any]:
        self._expected_stamp()  # other processes know no successors
        return self.__dict__
