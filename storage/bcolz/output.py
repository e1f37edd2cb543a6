"""Writing bcolz stores and appending to them."""

from __future__ import annotations

import itertools
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage import conventions
from ooc.storage.bcolz import chunks, metadata
from ooc.storage.bcolz.metadata import BcolzLayout, Sizes
from ooc.storage.bcolz.source import BcolzSource, open_store
from ooc.storage.chunks import blosc
from ooc.storage.chunks.codecs import Coder, chosen
from ooc.storage.chunks.writing import ChunkedSink, warn_unlike
from ooc.storage.formats import BCOLZ, warn_ignored
from ooc.storage.protocols import Corner, Grid, Sink, Source, TableSource
from ooc.storage.staging import StagedOutput, write_file
from ooc.storage.updating import origin_in


class BcolzSink(ChunkedSink):
    """Stages the chunk files of one carray under their final numbers."""

    growable = True

    old: BcolzSource | None

    def __init__(
        self,
        folder: str,
        layout: BcolzLayout,
        shape: tuple[int, ...],
        dtype: np.dtype,
        old: BcolzSource | None = None,
        origin: Corner = (),
    ) -> None:
        self.folder, self.layout = folder, layout
        grid = old.grid if old else (layout.chunklen, *shape[1:])
        super().__init__(shape, layout.dtype, grid, old, origin)
        row_bytes = math.prod(grid[1:]) * layout.dtype.itemsize
        self._encoder = chunks.Encoder(layout.store, _coder(layout).settings)
        if old and old.shape[0] >= self.chunklen:
            size = chunks.block_size(old.chunk_path((0,)))
            self._encoder = self._encoder.with_blocks_of(size, self.chunklen * row_bytes)
        # A length of 0 may be one that `set_length` has yet to give.
        rows = (old.shape[0] if old else 0) + (shape[0] or self.chunklen)
        nbytes = min(self.chunklen, rows) * row_bytes
        self.write_overhead = self._encoder.memory(nbytes, layout.dtype)
        self.write_overhead += self.own_overhead(nbytes, dtype)

    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        contents = self._encoder.encode(index[0], np.ascontiguousarray(values, self.layout.dtype))
        write_file(f"{self.folder}/data/__{index[0]}.blp", contents)

    def check(self) -> None:
        if not os.path.isdir(self.folder):
            raise Error(f"{self.folder} cannot be seen from here: workers need a shared disk")

    def new_chunks(self) -> range:
        stop = -(-(self.origin[0] + self.shape[0]) // self.chunklen)
        return range(self.origin[0] // self.chunklen if self.shape[0] else stop, stop)

    def sizes(self) -> Sizes:
        """The array's sizes with the new rows. A chunk that was never written fails this."""
        rows = self.origin[0] + self.shape[0]
        cbytes = self.old.sizes.cbytes if self.old else 0
        for index in self.new_chunks():
            size = os.stat(f"{self.folder}/data/__{index}.blp").st_size
            cbytes += size if index < rows // self.chunklen else 0  # bcolz counts only full ones
        return Sizes((rows, *self.shape[1:]), cbytes)


def _coder(layout: BcolzLayout) -> Coder:
    given = layout.cparams or {}
    settings = {key: value for key, value in given.items() if key in ("cname", "clevel", "shuffle")}
    return Coder.of("blosc", settings, layout.dtype)


def _check_extensible(source: BcolzSource) -> None:
    if (cparams := source.layout.cparams) is None:
        raise FormatError(f"{source.name} is a BLZ store: convert it before changing it")
    is_known = cparams.get("cname", "blosclz") in blosc.CODECS
    if not (is_known and cparams.get("clevel") in range(10) and cparams.get("shuffle") in range(3)):
        raise FormatError(f"cannot append to {source.name}: ooc cannot write with {cparams}")


def _columns(store: Source | TableSource) -> dict[str | None, BcolzSource]:
    columns = store.columns if isinstance(store, TableSource) else {None: store}
    return cast("dict[str | None, BcolzSource]", columns)


class BcolzOutput(StagedOutput):
    """A new store is swapped in whole. An append moves chunks in, and then changes the length.

    A region's chunks replace the old ones.
    """

    growable = True

    def is_store(self, path: Path) -> bool:
        return BCOLZ.marks(path)

    def begin(self) -> None:
        options = self.options
        if options.member is not None:
            raise ValueError("bcolz output takes no member: save a Table to name its columns")
        if options.checksum is False and not self.updating:
            warn_ignored(self.target, ["checksum"], "bcolz chunks always carry one", options)
        if self.exists and (self.target.parent / "__rootdirs__").exists():
            raise ValueError(f"{self.target} is a column of a table: write the whole table")
        self._codec = cast(Coder, chosen("bcolz", options, "lz4"))
        self._sinks: dict[str | None, BcolzSink] = {}
        self._old: dict[str | None, BcolzSource] = {}
        self._attrs = dict(options.attrs or {})
        if self.updating:
            store = open_store(str(self.target))
            if isinstance(store, Source):
                self._attrs = options.attrs_of(None)
            elif self.appending and options.dims is not None:
                warn_ignored(self.target, ["dims"], "the columns keep their attributes", options)
            self._old, self._attrs = _columns(store), store.attrs | self._attrs
            self._changes_attrs = bool(options.attrs) or self._attrs.keys() != store.attrs.keys()
            for source in self._old.values():
                _check_extensible(source)
                coders = [_coder(source.layout), Coder("crc32c")]
                warn_unlike(source, options, coders)
            self._old_ends = self._ends(store)
        self._attrs_json = metadata.to_json(self._attrs)

    @staticmethod
    def _ends(store: Source | TableSource) -> list[str]:
        """Identifies the part of a store that an append builds on."""
        return [c.fingerprint(max(c.chunk_count - 1, 0)) for c in _columns(store).values()]

    def resume_key(self) -> str:
        return super().resume_key() + (repr(self._old_ends) if self.updating else "")

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        folder = str(self.staged) if column is None else f"{self.staged}/{column}"
        if self.updating:
            if column not in self._old:
                raise self._mismatch("an array" if column is None else f"column {column!r}")
            old = self._old[column]
            origin = origin_in(old, shape, dtype, self.options)
            sink = BcolzSink(folder, old.layout, shape, dtype, old, origin)
        else:
            if column is not None:
                self._check_name(column)
            conventions.check_dims(self.options.dims, shape)
            sink = BcolzSink(folder, self._new_layout(folder, shape, dtype), shape, dtype)
        self._sinks[column] = sink
        if self.dry:
            return sink
        os.makedirs(f"{folder}/data", exist_ok=True)
        os.makedirs(f"{folder}/meta", exist_ok=True)
        if not self.updating:
            write_file(f"{folder}/meta/storage.new", metadata.layout_json(sink.layout, shape[0]))
            os.rename(f"{folder}/meta/storage.new", f"{folder}/meta/storage")  # resume reads it
        return sink

    def _mismatch(self, what: str) -> ValueError:
        held = "is an array" if None in self._old else f"is a table with columns {list(self._old)}"
        verb = "append" if self.appending else "write"
        return ValueError(f"cannot {verb} {what} to {self.target}, which {held}")

    def _check_name(self, column: str) -> None:
        if not metadata.is_inside(column) or column.split("/")[0] in ("__attrs__", "__rootdirs__"):
            raise ValueError(f"{column!r} cannot name a bcolz column, which is a folder")
        folder = self.staged / column
        taken = folder.exists()  # also by another spelling, where the file system ignores case
        for other, sink in self._sinks.items():
            nested = column.startswith(f"{other}/") or str(other).startswith(f"{column}/")
            if nested or (taken and folder.samefile(sink.folder)):
                raise ValueError(f"columns {other!r} and {column!r} would share a folder")

    def _new_layout(self, folder: str, shape: tuple[int, ...], dtype: np.dtype) -> BcolzLayout:
        chunklen = self.options.chunklen
        if chunklen is None:  # a power of two, so that the chunks of different arrays line up
            rows = self.options.chunk_bytes // max(math.prod(shape[1:]) * dtype.itemsize, 1)
            chunklen = 1 << max(rows.bit_length() - 1, 0)
        metadata.check_storable(shape, dtype, chunklen)
        store = int.from_bytes(os.urandom(8)) >> 11 or 1  # exact in any JSON parser
        with suppress(CorruptError):
            store = metadata.read_layout(folder).store  # that of the chunks being resumed
        return BcolzLayout(
            dtype, chunklen, {**self._codec.settings, "quantize": 0}, store, shape[1:]
        )

    def set_length(self, rows: int) -> None:
        for sink in self._sinks.values():
            sink.shape = (rows, *sink.shape[1:])

    def publish(self) -> Source | TableSource:
        if len({sink.shape[0] for sink in self._sinks.values()}) != 1:
            raise ValueError("a table needs at least one column, and all of one length")
        if self.updating and self._ends(open_store(str(self.target))) != self._old_ends:
            raise Error(f"{self.target} was changed by another program during the write")
        if self.appending:
            self._append()
        elif self.updating:
            self._replace_chunks()
        else:
            for column, sink in self._sinks.items():
                sizes = metadata.sizes_json(sink.sizes(), sink.layout)
                write_file(f"{sink.folder}/meta/sizes", sizes)
                attrs = metadata.to_json(self.options.attrs_of(column))
                write_file(f"{sink.folder}/__attrs__", attrs)
            if None not in self._sinks:
                names = metadata.to_json({"names": list(self._sinks)})
                write_file(self.staged / "__rootdirs__", names)
                write_file(self.staged / "__attrs__", self._attrs_json)
            self.swap_in()
        return open_store(str(self.target))

    def _replace_chunks(self) -> None:
        revised = {f"{sink.folder}/meta/storage": self._old[c] for c, sink in self._sinks.items()}
        for path, old in revised.items():
            write_file(path, metadata.revised_json(old.root))
        self.merge_in([os.path.relpath(path, self.staged) for path in revised])

    def _append(self) -> None:
        if self._sinks.keys() != self._old.keys():
            raise self._mismatch(f"columns {list(self._sinks)}")
        stages, stale = self._stage_append()
        self.seal()
        for number, moves in enumerate(stages):
            for staged, final in moves:
                os.rename(staged, final)
            if number == 0:
                for path in stale:
                    os.unlink(path)
            self.flush(*dict.fromkeys(os.path.dirname(final) for _, final in moves))

    def _stage_append(self) -> tuple[list[list[tuple[str, str]]], list[str]]:
        """Write the new metadata. Returns groups of renames, in order, and files past the end.

        The store is whole after each rename, and shows the new rows from that of the first
        column's sizes on. Until then they lie past its end, where no reader looks.
        """
        numbers = itertools.count()

        def stage(final: str, contents: bytes) -> tuple[str, str]:
            staged = f"{self.staged}/meta-{next(numbers)}"
            while os.path.isdir(staged):  # a column of that name
                staged += "_"
            write_file(staged, contents)
            return staged, final

        def stage_sizes(old: BcolzSource, sizes: Sizes) -> tuple[str, str]:
            return stage(f"{old.root}/meta/sizes", metadata.sizes_json(sizes, old.layout))

        undo, moves, lengths = [], [], []
        stale: list[str] = []
        for column, old in self._old.items():
            sink = self._sinks[column]
            if old.sizes.shape != old.shape:  # left longer than its table by an interrupted append
                undo.append(stage_sizes(old, Sizes(old.shape, old.sizes.cbytes)))
            new = sink.new_chunks()
            moves += [(f"{sink.folder}/data/__{i}.blp", old.chunk_path((i,))) for i in new]
            beyond = map(old.chunk_path, zip(itertools.count(new.stop)))
            stale += reversed(list(itertools.takewhile(os.path.lexists, beyond)))
            os.makedirs(f"{old.root}/data", exist_ok=True)  # git drops an empty one
            table_rows = None if column is None else old.shape[0]
            lengths.append((old, sink.sizes()._replace(table_rows=table_rows)))
        (lead, sizes), *others = lengths
        stages = [undo, moves, [stage_sizes(*other) for other in others]]
        if self._changes_attrs or lead.sizes.attrs is not None:
            # Two files cannot change at once, so the attributes travel with the length at first.
            stages.append([stage_sizes(lead, sizes._replace(attrs=self._attrs))])
            stages.append([stage(f"{self.target}/__attrs__", self._attrs_json)])
        return [*stages, [stage_sizes(lead, sizes)]], stale
