"""Reading Zarr arrays, groups and tables."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.storage import containers
from ooc.storage.containers import COLUMNS, MemberSource, Region
from ooc.storage.formats import pick_member
from ooc.storage.protocols import Source, TableSource
from ooc.storage.zarr import metadata
from ooc.storage.zarr.arrays import Handle
from ooc.storage.zarr.direct import BloscChunks
from ooc.storage.zarr.location import Location, tensorstore, translated
from ooc.storage.zarr.metadata import Node


class ZarrSource(MemberSource):
    def __init__(self, location: Location, node: Node) -> None:
        self._location, self._node = location, node
        self._handle = handle = Handle(location, node.version, node.document)
        self._direct = BloscChunks.of(handle, node)
        self.name, self.dtype = location.path, handle.dtype
        self.attrs = metadata.user_attrs(node, self.dtype)
        super().__init__(handle.shape, handle.chunks, location.path, "", node.stamp)
        # A shard's index has 16 bytes a chunk, and is held stored and decoded.
        self.read_overhead += 32 * math.prod(handle.shards) // math.prod(handle.chunks)

    def _fill(self, tiles: Iterator[tuple[Region, Region]], out: np.ndarray) -> None:
        direct = self._direct if self.shape == self._handle.shape else None  # unless narrowed
        for stored, inside in tiles:
            tile = out[*inside, ...]
            if not (direct and direct.read(stored[0].start, tile)):
                with translated(self.name, CorruptError):
                    target = tensorstore().array(self._handle.view(tile), copy=False, write=True)
                    target.write(self._handle.store[stored]).result()

    def _current_stamp(self) -> Hashable:
        return self._location.stamp(self._node.key)

    def fingerprint(self) -> str:
        # Other writers change chunks in place and leave the metadata alone.
        digest = hashlib.sha256(repr((self.shape, self._window)).encode())
        for key in self._location.listing():
            digest.update(repr((key, self._location.stamp(key))).encode())
        return digest.hexdigest()

    def dimensions(self) -> list[str] | None:
        names = self._node.dimensions
        return names if names and all(names) and len(names) == len(self.shape) else None

    def describe(self) -> dict[str, Any]:
        document, handle = self._node.document, self._handle
        facts = {
            "format": "zarr",
            "zarr_format": self._node.version,
            "chunks": list(handle.chunks),
            "shards": list(handle.shards) if handle.shards != handle.chunks else None,
            "codecs": document.get("codecs") or document.get("compressor"),
            "dimensions": self._node.dimensions,
        }
        return {key: value for key, value in facts.items() if value is not None}


def members(group: Location) -> list[str]:
    """Paths of the arrays and tables in a group, at any depth."""
    if group.remote:
        names = {key.partition("/")[0] for key in group.listing() if "/" in key}
    else:
        names = set(os.listdir(group.path))
    found = []
    for name in sorted(names):
        if node := metadata.load(group.join(name)):
            leaf = node.is_array or node.is_table
            found += [name] if leaf else [f"{name}/{inner}" for inner in members(group.join(name))]
    return found


def open_node(location: Location, node: Node) -> Source | TableSource:
    if node.is_array:
        return ZarrSource(location, node)
    if not node.is_table:
        member = containers.only_member(location.path, members(location))
        return _open_member(location, member)
    names = node.attrs[COLUMNS]
    columns: dict[str, Source] = {}
    for name, stored in zip(names, containers.column_nodes(names)):
        column = metadata.load(location.join(stored))
        if column is None:
            raise CorruptError(f"{location.join(stored).path}: the column {name!r} is missing")
        columns[name] = ZarrSource(location.join(stored), column)
    if len({column.shape[:1] for column in columns.values()}) > 1:
        raise CorruptError(f"{location.path}: its columns differ in length")
    if location.stamp(node.key) != node.stamp:  # columns of two tables must not be mixed
        return _open_member(location, None)
    return TableSource(columns, metadata.user_attrs(node))


def _open_member(root: Location, member: str | None) -> Source | TableSource:
    location = root.join(*containers.member_path(member))
    if node := metadata.load(location):
        return open_node(location, node)
    if member and metadata.load(root):
        raise containers.no_such_member(root.path, member, members(root))
    if root.remote:
        raise FileNotFoundError(f"{root.path}: there is no Zarr array or group")
    raise FormatError(f"{root.path} is not a Zarr store: it has no {' or '.join(metadata.KEYS)}")


def open_store(
    path: str, member: str | None, *, storage_options: Mapping[str, Any] | None = None
) -> Source | TableSource:
    root = Location.of(path, storage_options)
    if member and (node := metadata.load(root)) and node.is_table:
        return pick_member(open_node(root, node), member, path)
    return _open_member(root, member)
