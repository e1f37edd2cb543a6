"""Reading Zarr arrays, groups and tables."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Container, Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import floordiv, mod, mul
from typing import Any

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.storage import containers
from ooc.storage.chunks.files import DamageError, Files
from ooc.storage.chunks.grid import cells, lanes_for
from ooc.storage.chunks.reading import ChunkedSource, Extent, Index
from ooc.storage.containers import COLUMNS, MemberSource, NoMemberError, Tiling
from ooc.storage.formats import pick_member
from ooc.storage.protocols import Contents, Corner, Source, TableSource
from ooc.storage.zarr import metadata, ome
from ooc.storage.zarr.layout import Shard, ZarrLayout, has_variable_strings
from ooc.storage.zarr.location import Location
from ooc.storage.zarr.metadata import ZarrNode
from ooc.storage.zarr.remote import Objects

ABSENT = 2**64 - 1  # in the index of a shard
_KEPT_INDEX_BYTES, _USUAL_READ = 256 << 10, 1 << 20
_SMALL_INDEX = 64 << 10  # bytes; fetching it costs no more than asking whether it has changed
_MOST_STRING_BYTES = 2 << 30  # of one chunk


class ZarrSource(ChunkedSource, MemberSource):
    def __init__(self, location: Location, node: ZarrNode, growth: int = 1) -> None:
        MemberSource.__init__(self, location.path, "", node.stamp)
        self._location, self._node, self.name = location, node, location.path
        self._layout = layout = ZarrLayout(
            node.version, node.document, f"{self.name}/{node.key}", node.width
        )
        self.variable_strings = has_variable_strings(node.document)
        self.shape, self.dtype = layout.shape, layout.dtype
        self.coding, self.fill = layout.coding.grown(growth), layout.fill
        self.attrs = metadata.user_attrs(node, self.dtype)
        self.fill_value = metadata.fill_value(node, self.dtype)
        self.set_grid(self.grid)
        # How many chunks make a file along each axis, and how many an entry of each shard's index.
        self._per_file = tuple(map(floordiv, layout.file_shape, self.grid))
        self._levels = [(s, tuple(map(floordiv, s.inner, self.grid))) for s in layout.shards]
        self._indexes: dict[Hashable, np.ndarray] = {}
        self.read_overhead = self.coding.memory()
        for shard in layout.shards:
            self.read_overhead += _KEPT_INDEX_BYTES + 3 * shard.index_bytes
        if location.remote:
            across = math.prod(-(-n // side) for n, side in zip(self.shape[1:], self.grid[1:]))
            in_a_read = max(across, _USUAL_READ // self.coding.nbytes, 1)
            self.is_remote, count = True, min(lanes_for(self.coding.nbytes), in_a_read)
            self.fetch_in_batches(count)
            # tensorstore holds each answer, and copies the one that is taken.
            self.read_overhead += 2 * self.coding.room + count * _SMALL_INDEX
        elif layout.shards:
            self.fetch_in_batches()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_indexes": {}}

    def open_files(self) -> Files:
        return Objects(self._location) if self._location.remote else Files()

    def chunk_path(self, index: Index) -> str:
        if self._levels:
            index = tuple(map(floordiv, index, self._per_file))
        return f"{self.name}/{self._layout.key(index)}"

    def prepare(self, files: Files, indexes: list[Index]) -> None:
        if isinstance(files, Objects) and self._levels:
            shard = self._layout.shards[0]
            size = shard.index_bytes if shard.index_bytes <= _SMALL_INDEX else 0
            for index in indexes:
                files.ask_version(self.chunk_path(index), 0 if shard.index_first else -size, size)

    def locate(self, files: Files, index: Index) -> Extent | None:
        path, start, size = self.chunk_path(index), 0, None
        if self._levels and (version := files.version(path)) is None:
            return None
        for shard, unit in self._levels:
            table = self._indexes.get(key := (path, version, start, size))
            if table is None:
                if len(self._indexes) * (shard.index_bytes + 512) > _KEPT_INDEX_BYTES:
                    self._indexes.clear()
                table = self._indexes[key] = _read_index(files, shard, Extent(path, start, size))
            place = tuple(map(mod, map(floordiv, index, unit), table.shape))
            offset, size = table[place].tolist()
            if offset == size == ABSENT:
                return None
            start += offset
        return Extent(path, start, size)

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:
        if not self._location.remote:
            super().prefetch(corner, shape)

    def _current_stamp(self) -> Hashable:
        return self._location.stamp(self._node.key)

    def fingerprint(self) -> str:
        # Other writers change chunks in place and leave the metadata alone.
        digest = hashlib.sha256(repr((self.shape, self._node.document)).encode())
        for key, stamp in self._stamps():
            digest.update(repr((key, stamp)).encode())
        return digest.hexdigest()

    def _stamps(self) -> Iterator[tuple[str, Hashable]]:
        location, shape = self._location, self.shape or (1,)
        if location.can_list:
            keys = iter(location.listing())
        else:
            files = cells((0,) * len(shape), shape, self._layout.file_shape)
            keys = (self._layout.key(index) for index, _, _ in files)
        if not location.remote:
            yield from ((key, location.stamp(key)) for key in keys)
            return
        with ThreadPoolExecutor(64) as pool:
            while batch := list(itertools.islice(keys, 1024)):
                yield from zip(batch, pool.map(location.stamp, batch))

    def dimensions(self) -> list[str] | None:
        names = self._node.dimensions
        return names if names and all(names) and len(names) == len(self.shape) else None

    def describe(self) -> dict[str, Any]:
        document, layout = self._node.document, self._layout
        facts = {
            "format": "zarr",
            "zarr_format": self._node.version,
            "chunks": list(self.grid[: len(self.shape)]),
            "shards": list(layout.file_shape) if layout.file_shape != self.grid else None,
            "codecs": document.get("codecs") or document.get("compressor"),
            "dimensions": self._node.dimensions,
        }
        return {key: value for key, value in facts.items() if value is not None}


class LevelSource(ZarrSource):
    """One resolution of an OME-Zarr image."""

    is_image = True

    def __init__(self, image: Location, group: ZarrNode, level: int | None) -> None:
        paths = ome.level_paths(group)
        self._image, self._group = image, group
        self._number = containers.level_number(level, len(paths), image.path)
        location = image.join(*containers.member_path(paths[self._number]))
        if not (node := metadata.load(location)) or not node.is_array:
            raise CorruptError(f"{image.path}: its level {paths[self._number]!r} is missing")
        super().__init__(location, node)
        self._dims, attrs = ome.read_level(group, self._number, node, image.path)
        self.attrs |= attrs

    def dimensions(self) -> list[str] | None:
        return self._dims

    def coarser(self) -> list[Source]:
        numbers = range(self._number + 1, len(ome.level_paths(self._group)))
        levels: list[Source] = [LevelSource(self._image, self._group, n) for n in numbers]
        self.check()
        return levels


def measured(location: Location, node: ZarrNode) -> ZarrNode:
    """With the width of its longest string, if those vary. Finding that reads them all."""
    if not has_variable_strings(node.document):
        return node
    lengths, growth = ZarrSource(location, node), 1
    shape, longest = lengths.shape or (1,), max(int(lengths.fill or 0), 1)
    step = Tiling(lengths.grid, shape, lengths.dtype.itemsize).steps
    for index, box, _ in cells((0,) * len(shape), shape, step):
        out = np.empty([cut.stop for cut in box], lengths.dtype)
        while True:
            try:
                lengths.read_box(tuple(map(mul, index, step)), out)
                break
            except CorruptError:  # or too little room, as nothing says how much a chunk needs
                if lengths.coding.room > _MOST_STRING_BYTES // 8:
                    raise
                lengths = ZarrSource(location, node, growth := 8 * growth)
        longest = max(longest, int(out.max()))
    return node._replace(width=longest)


def _read_index(files: Files, shard: Shard, extent: Extent) -> np.ndarray:
    size, table = shard.index_bytes, np.empty(shard.table.shape, np.uint64)
    offset = extent.offset + (0 if shard.index_first else (extent.size or 0) - size)
    data = files.read(extent.path, offset, size, memoryview(b""), size)
    try:
        shard.table.decode(data or memoryview(b""), memoryview(b""), (), table)
    except DamageError as problem:
        raise DamageError(f"as for its index, {problem}") from None
    return table


def members(location: Location, group: ZarrNode) -> list[str]:
    """Paths of the arrays and tables in a group, at any depth."""
    found = []
    for name, node in metadata.children(location, group).items():
        if node.is_array or node.is_table:
            found.append(name)
        else:
            found += [f"{name}/{inner}" for inner in members(location.join(name), node)]
    return found


def list_members(
    path: str, *, storage_options: Mapping[str, Any] | None = None, level: int | None = None
) -> list[str]:
    if level is not None:  # which names one
        return []
    node = metadata.load(root := Location.of(path, storage_options))
    return members(root, node) if node and not (node.is_array or node.is_table) else []


def open_contents(
    path: str,
    member: str | None,
    only: Container[str] | None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    level: int | None = None,
) -> Contents | None:
    top, contents = Location.of(path, storage_options), Contents()

    def visit(location: Location, group: ZarrNode, prefix: str) -> None:
        contents.groups.append(prefix.removesuffix("/"))
        for name, node in metadata.children(location, group).items():
            if not (node.is_array or node.is_table):
                visit(location.join(name), node, f"{prefix}{name}/")
            elif only is None or prefix + name in only:
                contents.add(prefix + name, partial(open_node, location.join(name), node))

    node = metadata.load(top := top.join(*containers.member_path(member)))
    if not node or node.is_array or node.is_table or level is not None:
        return None
    contents.is_image = bool(_only_image(top, node))
    visit(top, node, "")
    return contents


def _only_image(location: Location, group: ZarrNode) -> tuple[Location, ZarrNode] | None:
    """bioformats2raw puts even a single image in a group of its own."""
    if ome.level_paths(group):
        return location, group
    if "bioformats2raw.layout" in ome.section(group):
        first, second = metadata.load_all([location.join("0"), location.join("1")])
        if first and ome.level_paths(first) and not second:
            return location.join("0"), first
    return None


def open_node(location: Location, node: ZarrNode, level: int | None = None) -> Source | TableSource:
    if image := _only_image(location, node):
        return LevelSource(*image, level)
    containers.level_number(level, 1, location.path)
    if node.is_array:
        return ZarrSource(location, measured(location, node))
    if not node.is_table:
        return _open_member(
            location, containers.only_member(location.path, members(location, node))
        )

    def open_column(stored: str) -> Source:
        if not (column := metadata.load(at := location.join(stored))):
            raise CorruptError(f"{at.path}: this column is missing")
        return ZarrSource(at, measured(at, column))

    attrs = metadata.user_attrs(node)
    table = containers.open_table(location.path, node.attrs[COLUMNS], open_column, attrs)
    is_replaced = location.stamp(node.key) != node.stamp  # columns of two tables must not be mixed
    return _open_member(location, None) if is_replaced else table


def _open_member(
    root: Location, member: str | None, level: int | None = None
) -> Source | TableSource:
    location = root.join(*containers.member_path(member))
    nodes = metadata.load_all([root, location] if location != root else [root])
    outer, node = nodes[0], nodes[-1]
    if member and outer and outer.is_table:
        return pick_member(open_node(root, outer), member, root.path)
    if node:
        return open_node(location, node, level)
    if member and outer:
        try:
            known = members(root, outer)
        except FormatError:
            raise NoMemberError(f"{root.path} has no member {member!r}") from None
        raise containers.no_such_member(root.path, member, known)
    if root.remote:
        raise FileNotFoundError(f"{root.path}: there is no Zarr array or group")
    raise FormatError(f"{root.path} is not a Zarr store: it has no {' or '.join(metadata.KEYS)}")


def open_store(
    path: str,
    member: str | None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    level: int | None = None,
) -> Source | TableSource:
    return _open_member(Location.of(path, storage_options), member, level)
