"""What Zarr and HDF5 have in common: named members, tables as groups, and N-dimensional chunks."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.chunks.files import Files
from ooc.storage.chunks.grid import cells
from ooc.storage.protocols import BoxSource, Corner, Source, TableSource

COLUMNS = "ooc_columns"  # the attribute that makes a group a table: its column names, in order
Region = tuple[Any, ...]  # of slices

_TILE_BYTES, _TILE_CHUNKS = 1 << 20, 128
_BOOKKEEPING = 8 << 10  # what a library holds for each chunk of a request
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


class NoLevelError(ValueError):
    """Unlike the ValueErrors that tifffile raises for damage."""


def level_number(level: Any, count: int, name: str) -> int:
    """Of an image's resolutions, from the finest. A negative one counts from the coarsest."""
    if level is not None and (isinstance(level, bool) or level not in range(-count, count)):
        known = f"the levels 0 to {count - 1}" if count > 1 else "only level 0"
        raise NoLevelError(f"{name} has {known}, and not {level!r}")
    return int(level or 0) % count


class NoMemberError(KeyError):
    """Unlike the KeyErrors that h5py raises for damage."""


def no_such_member(name: str, member: str | None, members: Sequence[str]) -> KeyError:
    return NoMemberError(f"{name} has no member {member!r}: {_choose(members)}")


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


def open_table(
    name: str, names: Sequence[str], open_column: Callable[[str], Source], attrs: dict[str, Any]
) -> TableSource:
    """`open_column` is given the name under which each is stored."""
    columns = dict(zip(names, map(open_column, column_nodes(names))))
    if len({column.shape[:1] for column in columns.values()}) > 1:
        raise CorruptError(f"{name}: its columns differ in length")
    return TableSource(columns, attrs)


class Tiling:
    """Cuts requests into blocks of chunks, since other libraries hold a whole request at once."""

    def __init__(self, chunks: tuple[int, ...], shape: tuple[int, ...], itemsize: int) -> None:
        chunk_bytes = math.prod(chunks) * itemsize
        room = min(max(_TILE_BYTES // chunk_bytes, 1), _TILE_CHUNKS)
        self.steps = list(chunks)
        for axis in reversed(range(len(chunks))):
            taken = min(room, max(-(-shape[axis] // chunks[axis]), 1))
            self.steps[axis] *= taken
            room //= taken
        count = math.prod(self.steps) // math.prod(chunks)
        # Stored, between two codecs, decoded, and put in order.
        self.overhead = count * (4 * chunk_bytes + _BOOKKEEPING)

    def cut(self, corner: Corner, shape: tuple[int, ...]) -> Iterator[tuple[Region, Region]]:
        """Each tile of a box: where it is in the store, and where in the box."""
        for _, _, place in cells(corner, shape, self.steps):
            yield (
                tuple(slice(at + cut.start, at + cut.stop) for at, cut in zip(corner, place)),
                place,
            )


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


class MemberSource(BoxSource):
    """An array in a container, which stays usable while ooc writes the container's others."""

    def __init__(self, file: str, member: str, stamp: Any) -> None:
        self._file, self._member, self._stamp = file, member, stamp

    def _current_stamp(self) -> Hashable:
        return file_stamp(self._file)

    def _descriptor(self, files: Files) -> tuple[int, Hashable]:
        """Of the file that was opened, or of a later one in which this array is the same."""
        try:
            fd, stamp = files.descriptor(self._file)
        except (FileNotFoundError, NotADirectoryError):
            raise self.replaced() from None
        if stamp != self._stamp and stamp != self._expected_stamp():
            raise self.replaced()
        return fd, stamp

    def _expected_stamp(self) -> Hashable:
        stamp = self._stamp
        while (step := _successors.get((self._file, stamp))) and self._member in step[1]:
            stamp = step[0]
        self._stamp = stamp
        return stamp

    def check(self) -> None:
        if self._current_stamp() != self._expected_stamp():
            raise self.replaced()

    def replaced(self) -> Error:
        return Error(
            f"{self.name} was changed or replaced after it was opened, or was removed or cannot be "
            "seen from here: open it again"
        )

    def __getstate__(self) -> dict[str, Any]:
        self._expected_stamp()  # other processes know no successors
        return self.__dict__
