"""What one write does to a Zarr store, whether that is in a folder or remote."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import cast

import numpy as np

from ooc.errors import Error, FormatError
from ooc.storage import containers, conventions
from ooc.storage.chunks.writing import warn_unlike
from ooc.storage.containers import COLUMNS
from ooc.storage.conventions import DIMENSIONS
from ooc.storage.formats import warn_ignored
from ooc.storage.protocols import Grid, Sink, Source, TableSource, WriteOptions
from ooc.storage.updating import origin_in
from ooc.storage.zarr import arrays, groups, metadata, ome
from ooc.storage.zarr.layout import ZarrLayout
from ooc.storage.zarr.location import Location
from ooc.storage.zarr.metadata import ZarrNode
from ooc.storage.zarr.sink import ZarrSink
from ooc.storage.zarr.source import ZarrSource, open_node

Parts = tuple[str, ...]  # of a path


def _checked_path(member: str | None) -> Parts:
    parts = containers.member_path(member)
    if any(part in (*metadata.KEYS, ".zattrs", ".zmetadata") for part in parts):
        raise ValueError(f"Zarr reserves the name {member!r}")
    return tuple(parts)


class Draft:
    """The arrays and groups that a write makes or changes. Their paths are counted from `top`."""

    def __init__(self, path: str, options: WriteOptions) -> None:
        root = Location.of(path, options.storage_options)
        self.path = root.path
        if (outer := groups.enclosing(root, options.zarr_format)) != root:
            member = f"{root.path.removeprefix(outer.path)}/{options.member or ''}"
            root, options = outer, options._replace(member=member)
        self.root, self.options, self.parts = root, options, _checked_path(options.member)
        self.groups: list[ZarrNode] = []  # those that exist on the way to the member
        for depth in range(len(self.parts)):
            at = root.join(*self.parts[:depth])
            if not (node := metadata.load(at)):
                break
            if node.is_array or node.is_table:
                raise FormatError(f"{at.path} is an array or a table, and so takes no members")
            self.groups.append(node)
        # What appears when the write is published: the member, or the first group that it lacks.
        self.top = root.join(*self.parts[: len(self.groups)])
        self.inner = self.parts[len(self.groups) :]
        self.version = self.groups[0].version if self.groups else options.zarr_format or 3
        if self.version not in (2, 3) or options.zarr_format not in (None, self.version):
            raise ValueError(f"zarr_format must be 2 or 3, and that of the group at {root.path}")
        if options.shards is not None and self.version == 2:
            raise ValueError("shards needs zarr_format 3")
        arrays.compression(options)  # for its refusals
        self.old: ZarrNode | None = None  # at `top`
        self.arrays: dict[Parts, ZarrNode] = {}
        self.updated: dict[Parts, ZarrNode] = {}  # those among them that were there, as they were
        self._columns: list[str] = []
        self.copies: list[tuple[Source, Sink]] = []  # see Output.copies

    def is_own(self, group: ZarrNode) -> bool:
        """Whether this group is written as one array, so that it can be replaced or extended."""
        return False

    @property
    def is_update(self) -> bool:
        return bool(self.old and self.options.updates)

    def inspect(self) -> None:
        """Look at what is about to be replaced or changed."""
        options, name = self.options, self.top.path
        try:
            self.old = old = metadata.load(self.top)
        except Error:  # damaged, which is a good reason to overwrite it
            if not options.overwrite:
                raise
            return
        if not old:
            return
        if self.inner:
            raise Error(f"{name} was just created by another writer")
        is_group = not (old.is_array or old.is_table or self.is_own(old))
        if not options.updates:
            if is_group and self.parts:
                raise FileExistsError(f"{name} is a group, whose members are left alone")
            return
        if options.groups is not None and not is_group:
            raise FormatError(f"cannot write a group of arrays into {name}, an array or a table")
        if options.groups is None and is_group and ome.level_paths(old):
            raise FormatError(f"{name} is an image, which takes only appends, and as .ome.zarr")
        if options.groups is None and (is_group or (old.is_table and options.append)):
            raise FormatError(
                f"cannot {'append to' if options.append else 'write into'} {name}, a Zarr group or "
                "table: name an array, or keep tables in bcolz"
            )
        if options.zarr_format not in (None, old.version):
            warn_ignored(name, ["zarr_format"], "the store keeps its layout", options)
        self.version = old.version

    def _path_of(self, column: str | None) -> Parts:
        old = self.old if self.is_update else None
        if old and old.is_array != (column is None):
            kinds = ("a table", "the array") if old.is_array else ("an array", "the table")
            raise ValueError(f"cannot add {kinds[0]} to {kinds[1]} {self.top.path}")
        if column is None:
            return self.inner
        self._columns.append(column)
        if self.options.groups is not None:
            return (*self.inner, *_checked_path(column))
        names = old.attrs[COLUMNS] if old else self._columns
        if column not in names:
            raise ValueError(f"{self.top.path} has no column {column!r}")
        return (*self.inner, containers.column_nodes(names)[names.index(column)])

    def add(
        self,
        staging: Location,
        column: str | None,
        shape: tuple[int, ...],
        dtype: np.dtype,
        grid: Grid,
    ) -> Sink:
        path, options = self._path_of(column), self.options
        if not self.is_update:
            conventions.check_dims(options.dims, shape)
            node = self.arrays[path] = self._new_array(path, column, shape, dtype, grid)
            return ZarrSink(staging.join(*path), node, shape, dtype, staging)
        at = self.top.join(*path)
        old = metadata.load(at) if path else self.old
        if not (old and old.is_array):
            raise ValueError(f"{self.top.path} has no array {column!r} to add to")
        stored = open_node(at, old)
        assert isinstance(stored, ZarrSource)
        origin = origin_in(stored, shape, dtype, options)
        warn_unlike(stored, options, stored.coding.coders, stored.describe().get("shards"))
        node = self.updated[path] = old
        if options.append:
            grown = [origin[0] + shape[0], *shape[1:]]
            node, attrs = (
                old._replace(document=old.document | {"shape": grown}),
                options.attrs_of(column),
            )
            if given := attrs.get(DIMENSIONS):
                node = self._named(node, path, given, old.dimensions or [])
            node = metadata.with_attrs(node, attrs, new=False)
        self.arrays[path] = node
        return ZarrSink(staging.join(*path), node, shape, dtype, staging, stored, origin)

    def _new_array(
        self, path: Parts, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid
    ) -> ZarrNode:
        old, replaced, others = self.old, None, list[str]()
        if old and old.is_array and self.parts:
            with suppress(Error):  # damage is a good reason to replace it
                replaced = ZarrLayout(old.version, old.document, "").coding.coders
        if column is not None and self.options.groups is None:
            others = ["row", *[""] * (len(shape) - 1)]
        elif column is None and old and old.document.get("shape") == list(shape):
            others = old.dimensions or []
        options, attrs = self.options, self.options.attrs_of(column)
        document = arrays.new_document(self.version, shape, dtype, options, grid, replaced, column)
        node = ZarrNode("zarr.json" if self.version == 3 else ".zarray", document, {})
        # xarray opens no group with an array that lacks names.
        if (given := attrs.get(DIMENSIONS)) or path or self.parts:
            node = self._named(node, path, given, others)
        return metadata.with_attrs(node, attrs, new=True)

    def _named(self, node: ZarrNode, path: Parts, given: object, others: list[str]) -> ZarrNode:
        name, ndim = ("data", *self.parts, *path)[-1], len(node.document["shape"])
        return metadata.with_dimensions(node, conventions.named(given, others, name, ndim))

    def nodes(self) -> dict[Parts, ZarrNode]:
        """All that is new or changed, with each group after its members."""
        if self.is_update:
            return dict(self.arrays)
        given = {
            (*self.inner, *_checked_path(p)): a for p, a in (self.options.groups or {}).items()
        }
        if self._columns and self.options.groups is None:
            given[self.inner] = {**(self.options.attrs or {}), COLUMNS: self._columns}
        paths = _above([*self.arrays, *given])
        order = sorted({*paths, *given}, key=lambda path: (-len(path), path))
        return self.arrays | {p: metadata.new_group(self.version, given.get(p, {})) for p in order}

    def describe(self, location: Location) -> list[str]:
        """Store the metadata at `location`, which stands for `top`. Gives the keys that count."""
        if self.options.region is not None:  # the same in new files, by which readers notice
            keys = ["/".join([*path, node.key]) for path, node in self.updated.items()]
            keys += ["/".join([*p, groups.summary_key(self.version)]) for p in _above(self.updated)]
            texts = {key: text for key in keys if (text := self.top.get(key))}
            for key, text in texts.items():
                location.put(key, text)
            return list(texts)
        nodes, keys = self.nodes(), []
        for path, node in nodes.items():
            if self.options.groups is not None and path == self.inner:
                groups.store_summarised(location.join(*path), node, _within(path, nodes))
            else:
                node.store(location.join(*path))
            keys += ["/".join([*path, key]) for key in node.documents()]
        if not self.is_update:
            return keys
        for path in _above(nodes):
            key = "/".join([*path, groups.summary_key(self.version)])
            if location != self.top and (text := self.top.get(key)):
                location.put(key, text)
                keys.append(key)
            groups.consolidate(location.join(*path), self.version, None, _within(path, nodes))
        return keys

    def summarise(self, nodes: dict[Parts, ZarrNode], sibling: str | None = None) -> None:
        """Bring the enclosing groups' summaries up to date, for `top` or a sibling of it."""
        for depth in range(len(self.groups)):
            top = [*self.parts[depth : len(self.groups)]]
            top[-1] = sibling or top[-1]
            entries = {"/".join([*top, *path]): node for path, node in nodes.items()}
            replaced = None if self.is_update else "/".join(top)
            groups.consolidate(self.root.join(*self.parts[:depth]), self.version, replaced, entries)

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Settles the dimensions before the member appears, and tells its group afterwards."""
        is_dataset_update = self.is_update and self.options.groups is not None
        with groups.locked(self.root) if self.groups or is_dataset_update else nullcontext():
            if self.options.region is not None:
                yield
                return
            if is_dataset_update:
                self._check_grown_together()
            group, siblings = self.root.join(*self.parts[:-1]), {}
            if self.groups and () in self.arrays:
                siblings = groups.settled(group, self.groups[-1], self.parts[-1], self.arrays[()])
                self.arrays[()] = siblings.pop(self.parts[-1])
            yield
            self.summarise(self.nodes())
            for name, node in siblings.items():
                node.store(at := group.join(name))
                containers.record_successor(at.path, node.stamp, at.stamp(node.key), [""])
                self.summarise({(): node}, name)

    def _check_grown_together(self) -> None:
        """xarray opens no group in which a dimension has two lengths."""
        for parent in {path[:-1] for path in self.arrays}:
            grown = {path[-1]: node for path, node in self.arrays.items() if path[:-1] == parent}
            groups.check_grown(self.top.join(*parent), grown)

    def check_unchanged(self) -> None:
        for path, old in self.updated.items():
            if (at := self.top.join(*path)).stamp(old.key) != old.stamp:
                raise Error(f"{at.path} was changed by another writer, so nothing was written")

    def finish(self) -> Source | TableSource:
        for path, old in self.updated.items() if self.options.append else ():
            if (stamp := (at := self.top.join(*path)).stamp(old.key)) != old.stamp:
                containers.record_successor(at.path, old.stamp, stamp, [""])
        if self.options.groups is None:
            return self._open(self.inner)
        members = {name: self._open(path) for name, path in zip(self._columns, self.arrays)}
        return TableSource(cast("dict[str, Source]", members), {})

    def _open(self, path: Parts) -> Source | TableSource:
        if (node := metadata.load(at := self.top.join(*path))) is None:
            raise Error(f"{at.path} was removed by another writer")
        return open_node(at, node)


def _above(paths: Iterable[Parts]) -> list[Parts]:
    """The groups on the way to these, each after those in it."""
    return sorted({path[:depth] for path in paths for depth in range(len(path))}, reverse=True)


def _within(group: Parts, nodes: dict[Parts, ZarrNode]) -> dict[str, ZarrNode]:
    depth = len(group)
    return {
        "/".join(p[depth:]): node for p, node in nodes.items() if p[:depth] == group and p[depth:]
    }
