"""Writing Zarr: chunks go where no reader looks, and metadata comes last."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np

from ooc.errors import Error, FormatError, exists_error
from ooc.storage import containers, conventions
from ooc.storage.chunks.writing import warn_unlike
from ooc.storage.containers import COLUMNS
from ooc.storage.conventions import DIMENSIONS
from ooc.storage.formats import check_appendable, warn_ignored
from ooc.storage.protocols import Grid, Output, Sink, Source, TableSource, WriteOptions
from ooc.storage.staging import StagedOutput, remove
from ooc.storage.temporary import TemporaryFolder
from ooc.storage.zarr import arrays, groups, metadata
from ooc.storage.zarr.layout import ZarrLayout
from ooc.storage.zarr.location import Location
from ooc.storage.zarr.metadata import ZarrNode
from ooc.storage.zarr.sink import UNFINISHED, ZarrSink
from ooc.storage.zarr.source import ZarrSource, open_node

_REPLACEMENT = ".ooc-new"  # the suffix under which S3 holds what is to replace a store


class _Writer:
    """The part of a write that is the same in a folder and on S3."""

    def __init__(self, path: str, options: WriteOptions) -> None:
        root = Location.of(path, options.storage_options)
        self.path = root.path
        if (outer := groups.enclosing(root, options.zarr_format)) != root:
            member = f"{root.path.removeprefix(outer.path)}/{options.member or ''}"
            root, options = outer, options._replace(member=member)
        self.root, self.options = root, options
        self.parts = containers.member_path(options.member)
        if any(part in (*metadata.KEYS, ".zattrs", ".zmetadata") for part in self.parts):
            raise ValueError(f"Zarr reserves the name {options.member!r}")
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
        if options.shards is not None and (self.version == 2 or options.shards < 1):
            raise ValueError("shards is a positive number of rows, and needs zarr_format 3")
        arrays.compression(options)  # for its refusals
        self.old: ZarrNode | None = None
        self.arrays: dict[str | None, ZarrNode] = {}

    @property
    def _columns(self) -> list[str]:
        return [name for name in self.arrays if name is not None]

    def inspect(self) -> None:
        """Look at what is about to be replaced or appended to."""
        try:
            self.old = old = metadata.load(self.top)
        except Error:  # damaged, which is a good reason to overwrite it
            if not self.options.overwrite:
                raise
            return
        if old and self.inner:
            raise Error(f"{self.top.path} was just created by another writer")
        if old and not old.is_array and self.options.append:
            raise FormatError(
                f"cannot append to {self.top.path}, a Zarr group or table: "
                "name an array, or keep tables in bcolz"
            )
        if old and self.parts and not (old.is_array or old.is_table):
            raise FileExistsError(f"{self.top.path} is a group, whose members are left alone")

    def add(
        self,
        staging: Location,
        column: str | None,
        shape: tuple[int, ...],
        dtype: np.dtype,
        grid: Grid,
    ) -> Sink:
        old, offset, location = self.old, 0, staging.join(*self.inner)
        if self.options.append and old:
            if column is not None:
                raise ValueError(f"cannot append a table to the array {self.top.path}")
            stored = ZarrSource(self.top, old)
            check_appendable(stored.name, stored, shape, dtype)
            warn_unlike(stored.name, self.options, stored.chunklen, stored.coding.coders)
            if self.options.shards and "sharding_indexed" not in str(old.document.get("codecs")):
                warn_ignored(stored.name, ["shards"], "the store has none", self.options)
            offset = stored.shape[0]
            node = old._replace(document={**old.document, "shape": [offset + shape[0], *shape[1:]]})
        else:
            replaced = None
            with suppress(Error):  # damage is a good reason to replace it
                if old and old.is_array and self.parts:
                    replaced = ZarrLayout(old.version, old.document, "").coding.coders
            document = arrays.new_document(self.version, shape, dtype, self.options, grid, replaced)
            node = ZarrNode("zarr.json" if self.version == 3 else ".zarray", document, {})
        attrs = self.options.attrs_of(column)
        name = "".join(self.parts[-1:])
        if column is not None:
            name = containers.column_nodes([*self._columns, column])[-1]
            location = location.join(name)
        given, appending = attrs.get(DIMENSIONS), bool(self.options.append and old)
        if given or (name and not appending):  # xarray opens no group with an array that lacks them
            others = [] if column is None else ["row", *[""] * (len(shape) - 1)]
            if column is None and old and (appending or old.document.get("shape") == list(shape)):
                others = old.dimensions or []
            names = conventions.named(given, others, name or "data", len(shape))
            node = metadata.with_dimensions(node, names)
        self.arrays[column] = node = metadata.with_attrs(node, attrs, not appending)
        sink = ZarrSink(location, node, offset, staging)
        if old and sink.phase and location != self.top:
            sink.copy_last_rows(self.top, old)
        return sink

    def nodes(self) -> dict[tuple[str, ...], ZarrNode]:
        """All that is new, by its path from `top`, with each group after its members."""
        inner = tuple(self.inner)
        if None in self.arrays:
            nodes = {inner: self.arrays[None]}
        else:
            paths = [(*inner, stored) for stored in containers.column_nodes(self._columns)]
            nodes = dict(zip(paths, self.arrays.values()))
            attrs = {**(self.options.attrs or {}), COLUMNS: self._columns}
            nodes[inner] = metadata.new_group(self.version, attrs)
        for depth in reversed(range(len(inner))):
            nodes[inner[:depth]] = metadata.new_group(self.version, {})
        return nodes

    def describe(self, location: Location) -> None:
        for path, node in self.nodes().items():
            node.store(location.join(*path))

    def summarise(self, nodes: dict[tuple[str, ...], ZarrNode], sibling: str | None = None) -> None:
        """Bring the enclosing groups' summaries up to date, for `top` or a sibling of it."""
        for depth in range(len(self.groups)):
            top = self.parts[depth : len(self.groups)]
            top[-1] = sibling or top[-1]
            entries = {"/".join([*top, *path]): node for path, node in nodes.items()}
            group = self.root.join(*self.parts[:depth])
            groups.consolidate(group, self.version, "/".join(top), entries)

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Settles the dimensions before the member appears, and tells its group afterwards."""
        with groups.locked(self.root) if self.groups else nullcontext():
            group, siblings = self.root.join(*self.parts[:-1]), {}
            if self.groups and not self.inner and None in self.arrays:
                siblings = groups.settled(group, self.groups[-1], self.parts[-1], self.arrays[None])
                self.arrays[None] = siblings.pop(self.parts[-1])
            yield
            self.summarise(self.nodes())
            for name, node in siblings.items():
                node.store(at := group.join(name))
                containers.record_successor(at.path, node.stamp, at.stamp(node.key), [""])
                self.summarise({(): node}, name)

    def check_unchanged(self) -> None:
        if self.old and self.options.append and self.top.stamp(self.old.key) != self.old.stamp:
            raise Error(f"{self.top.path} was changed by another writer, so nothing was appended")

    def finish(self) -> Source | TableSource:
        location = self.top.join(*self.inner)
        node = metadata.load(location)
        if node is None:
            raise Error(f"{location.path} was removed by another writer")
        if self.options.append and self.old and node.stamp != self.old.stamp:
            containers.record_successor(location.path, self.old.stamp, node.stamp, [""])
        return open_node(location, node)


class FolderOutput(StagedOutput):
    def __init__(self, writer: _Writer, dry: bool) -> None:
        self._writer = writer
        super().__init__(writer.top.path, writer.options, dry)

    def is_store(self, path: Path) -> bool:
        return any((path / key).exists() for key in metadata.KEYS)

    def adds_member(self) -> bool:
        return bool(self._writer.inner)  # an empty folder may become the group

    def start(self, options: WriteOptions) -> None:
        if self._writer.arrays:  # one write is published, and another follows
            previous, self._writer = self._writer, _Writer(self._writer.path, options)
            if self._writer.top != previous.top:  # the group is there now, so lock only the member
                self.close()
                super().__init__(self._writer.top.path, options, dry=False)
                return
        super().start(options)

    def begin(self) -> None:
        self._writer.inspect()

    def resume_key(self) -> str:
        old = self._writer.old
        return repr(
            (super().resume_key(), self._writer.version, self.appending and old and old.stamp)
        )

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        staging = Location(str(self.staged))
        if not self.dry:
            staging.put(UNFINISHED, b"")
        return self._writer.add(staging, column, shape, dtype, grid)

    def publish(self) -> Source | TableSource:
        with self._writer.publishing():
            self._bring_in()
        return self._writer.finish()

    def _bring_in(self) -> None:
        writer = self._writer
        writer.describe(Location(str(self.staged)))
        remove(self.staged / UNFINISHED)
        if self.appending:
            writer.check_unchanged()
            self.seal()
            keys = Location(str(self.staged)).listing()
            self._move([key for key in keys if key not in metadata.KEYS])
            self._move([key for key in keys if key in metadata.KEYS])
        else:
            writer.summarise({})
            try:
                self.swap_in()
            except OSError:
                writer.summarise({(): writer.old} if writer.old else {})
                raise

    def _move(self, keys: list[str]) -> None:
        """Rows beyond the old shape are unseen, so chunks can enter the live array one by one."""
        for key in keys:
            (self.target / key).parent.mkdir(parents=True, exist_ok=True)
            os.rename(self.staged / key, self.target / key)
        self.flush(*{self.target / folder for key in keys for folder in Path(key).parents})


class S3Output(Output):
    """S3 has no rename and no lock; docs/formats.md says what readers can see."""

    def __init__(self, writer: _Writer, dry: bool) -> None:
        self._writer, self._published, self.dry = writer, False, dry
        options, top = writer.options, writer.top
        if options.resume:
            raise ValueError("resume is not supported on S3")
        writer.inspect()
        if writer.old and not (options.overwrite or options.append):
            raise exists_error(top.path)
        self._replacing = bool(writer.old and options.overwrite)
        if self._replacing and "/" not in top.path.removeprefix("s3://"):
            raise ValueError(f"cannot overwrite {top.path}: a whole bucket")
        self._staging = Location(top.path + _REPLACEMENT * self._replacing, top.options)
        self._in_place = bool(writer.old and options.append)
        if dry:
            return
        if not self._in_place and (keys := self._staging.listing()):
            if UNFINISHED not in keys:
                raise FileExistsError(f"{self._staging.path} holds other data, which is left alone")
            self._staging.clear()
        self._token = os.urandom(16).hex().encode()
        self._staging.put(UNFINISHED, self._token)
        self._temporary = TemporaryFolder()
        self.work_dir = Path(self._temporary.path)

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        return self._writer.add(self._staging, column, shape, dtype, grid)

    def reset(self) -> None:
        remove(self.work_dir)
        self.work_dir.mkdir()

    def publish(self) -> Source | TableSource:
        with self._writer.publishing():
            self._bring_in()
        return self._writer.finish()

    def _bring_in(self) -> None:
        writer, staging = self._writer, self._staging
        writer.check_unchanged()
        if staging.get(UNFINISHED) != self._token:
            raise Error(f"{writer.top.path} was taken over by another writer")
        self._published = True  # from here on a failure must leave the staged store alone
        writer.describe(staging)
        staging.put(UNFINISHED, None)
        if self._replacing:
            try:
                self._replace()
            except OSError as error:
                raise OSError(f"{error}; the new store is complete at {staging.path}") from None
            staging.clear()

    def _replace(self) -> None:
        writer, top = self._writer, self._writer.top
        writer.summarise({})
        top.put(UNFINISHED, b"")
        old = [key for key in top.listing() if key != UNFINISHED]
        for key in sorted(filter(_is_document, old), key=len):  # readers now fail, and mix nothing
            top.put(key, None)
        new = [key for key in self._staging.listing() if not _is_document(key)]
        for key in set(old) - set(new):
            top.put(key, None)
        for key in new:
            top.put(key, self._staging.get(key))
        writer.describe(top)
        top.put(UNFINISHED, None)

    def close(self) -> None:
        if self.dry:
            return
        self._temporary.close()
        if self._published:
            return
        self._published = True
        try:
            if self._staging.get(UNFINISHED) != self._token:
                return
            if self._in_place:
                self._staging.put(UNFINISHED, None)
            else:
                self._staging.clear()
        except OSError:
            pass  # it must not hide the write's own failure; the next writer clears what is left


def _is_document(key: str) -> bool:
    return key.rpartition("/")[2] in metadata.KEYS


def create_output(path: str, options: WriteOptions, dry: bool) -> Output:
    writer = _Writer(path, options)
    return S3Output(writer, dry) if writer.root.remote else FolderOutput(writer, dry)
