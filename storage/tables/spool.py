"""Rows in any order for formats that go only in sequence, by way of temporary files."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.containers import file_stamp
from ooc.storage.protocols import Grid, Sink, Source, TableSource, check_destination
from ooc.storage.staging import StagedOutput, write_at
from ooc.storage.tables.columns import as_text, pa, pc, to_arrow, to_numpy, writable_dtype
from ooc.storage.tables.partitions import Constant, Key
from ooc.storage.temporary import TemporaryFolder

_STEP_BYTES = 128 << 10
_lock = threading.RLock()  # one unpacking at a time, so that their memory does not add up
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class TableFile(ABC):
    """A file whose columns are unpacked when first read, and kept for as long as it is in use.

    Numbers are unpacked as they lie in memory, text as UTF-8 with a second file of offsets.
    Another file has a byte for each row, up to the last null.
    """

    format: str
    rows: int
    dtypes: dict[str, np.dtype]
    overhead: int  # bytes held while unpacking
    schema: Any = None  # Arrow's, if the file declares one

    def __init__(self, path: str, partition: Mapping[str, Key] | None = None) -> None:
        self.name, self.path = path, os.path.realpath(path)
        self._partition, self._chosen = dict(partition or {}), list[str]()
        self.stamp = file_stamp(self.path)
        self._unpacked: dict[str, str] = {}
        self._folders: list[TemporaryFolder] = []

    @abstractmethod
    def batches(self, column: str) -> Iterator[dict[str, Any]]:
        """Arrow arrays of `column`, and of any others that come at no cost."""

    def recipe(self) -> str:
        """What the values depend on, beside the file."""
        return ""

    def choose(self, member: str | None, columns: Any, stored: Collection[str]) -> list[str] | None:
        """The stored columns that are asked for, if any are named. Those go before a folder's."""
        names = columns if member is None else member
        if names is None:
            return None
        self._chosen = list(dict.fromkeys([names] if isinstance(names, str) else names))
        self._partition = {k: key for k, key in self._partition.items() if k not in stored}
        if unknown := [n for n in self._chosen if n not in stored and n not in self._partition]:
            known = ", ".join([*stored, *self._partition])
            raise KeyError(f"{self.name} has no column {unknown[0]!r}; it has {known}")
        self._partition = {k: key for k, key in self._partition.items() if k in self._chosen}
        return [name for name in self._chosen if name in stored]

    def columns(self) -> dict[str, Source]:
        found: dict[str, Source] = {name: SpooledColumn(self, name) for name in self.dtypes}
        for name, key in self._partition.items():
            found.setdefault(name, Constant(f"{self.name}::{name}", key, self.rows))
        return {name: found[name] for name in self._chosen or found}

    def attrs_of(self, column: str) -> dict[str, Any]:
        return {}

    def field(self, column: str) -> Any:
        """The Arrow field that the file declares, if it does."""
        return None

    def checksums(self, column: str) -> list[bool]:
        """For each stored part of a column, whether it has any."""
        return [False]

    def check(self) -> None:
        if file_stamp(self.path) != self.stamp:
            raise Error(f"{self.name} was replaced or removed since it was opened, or is not here")

    def is_unpacked(self, column: str) -> bool:
        return os.path.exists(self._unpacked.get(column, ""))  # a pickled copy may outlive it

    def unpacked(self, column: str) -> str:
        if not self.is_unpacked(column):
            with _lock:
                if not self.is_unpacked(column):
                    self.check()
                    self._unpack(column)
        return self._unpacked[column]

    def _unpack(self, column: str) -> None:
        folder = TemporaryFolder()
        files: dict[str, str] = {}
        start = 0
        try:
            for batch in self.batches(column):
                for name, array in batch.items():
                    path = files.setdefault(name, f"{folder.path}/{len(files)}")
                    _append(path, start, array, self.dtypes[name])
                start += len(batch[column])
        finally:
            self.check()
        self._folders.append(folder)
        self._unpacked.update(files)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_folders": []}  # a copy reads the files, and does not own them


def _append(path: str, start: int, array: Any, dtype: np.dtype) -> None:
    if array.null_count and dtype.kind in "fSU":
        with open(path + ".nulls", "ab") as file:
            file.truncate(start)
            file.write(array.is_null().to_numpy(zero_copy_only=False).tobytes())
    with open(path, "ab") as file:
        if dtype.kind not in "SU":
            file.write(to_numpy(array, dtype).tobytes())
            return
        array = as_text(array, dtype.kind)
        _, offsets, letters = array.buffers()
        ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
        with open(path + ".text", "ab") as text:
            file.write((ends[bool(file.tell()) :] - ends[0] + text.tell()).tobytes())
            text.write(letters[ends[0] : ends[-1]])


class SpooledColumn(Source):
    chunklen = 1

    def __init__(self, table: TableFile, column: str) -> None:
        self._table, self._column = table, column
        self.name, self.attrs = f"{table.name}::{column}", table.attrs_of(column)
        self.shape, self.dtype = (table.rows,), table.dtypes[column]
        self.field, self.file_schema = table.field(column), table.schema
        self.read_overhead = 0 if table.is_unpacked(column) else table.overhead
        if self.dtype.kind in "SU":
            self.read_overhead += 4 * max(_STEP_BYTES, self.dtype.itemsize)

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        check_destination(out, (stop - start) * self.dtype.itemsize)
        if start == stop:
            return
        path = self._table.unpacked(self._column)
        if self.dtype.kind not in "SU":
            with open(path, "rb") as file:
                file.seek(start * self.dtype.itemsize)
                if file.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
                    raise Error(f"{self.name} has fewer rows than it says")
            return
        step = max(_STEP_BYTES // (self.dtype.itemsize + 32), 1)  # each is a Python object at first
        for first in range(start, stop, step):
            array = self._text(path, first, min(step, stop - first))
            out[first - start : first - start + len(array)] = array.to_numpy(zero_copy_only=False)

    def _text(self, path: str, start: int, count: int) -> Any:
        kind = pa.large_string() if self.dtype.kind == "U" else pa.large_binary()
        ends = np.fromfile(path, np.int64, count + 1, offset=8 * start)
        text = np.fromfile(path + ".text", np.uint8, ends[-1] - ends[0], offset=ends[0])
        buffers = [None, pa.py_buffer(ends - ends[0]), pa.py_buffer(text)]
        return pa.Array.from_buffers(kind, count, buffers)

    def exactly(self, start: int, count: int) -> Any:
        """Some rows for Arrow, in which a null differs from NaN and from empty text."""
        path, nulls = self._table.unpacked(self._column), np.zeros(count, bool)
        with suppress(FileNotFoundError), open(path + ".nulls", "rb") as file:
            file.seek(start)
            file.readinto(nulls.data)
        if self.dtype.kind in "SU":
            return pc.if_else(nulls, None, self._text(path, start, count))
        self.read(start, start + count, values := np.empty(count, self.dtype))
        return pa.array(values, mask=nulls) if self.dtype.kind == "f" else to_arrow(values)

    def audit(self) -> Iterator[bool | CorruptError]:
        try:
            if self.shape[0]:
                self._table.unpacked(self._column)
                yield from self._table.checksums(self._column)
        except CorruptError as damage:
            yield damage

    def check(self) -> None:
        if not self._table.is_unpacked(self._column):
            self._table.check()

    def fingerprint(self) -> str:
        table = self._table
        return repr((self._column, self.dtype, table.stamp and table.stamp[1:], table.recipe()))

    def describe(self) -> dict[str, Any]:
        return {"format": self._table.format}

    def __getstate__(self) -> dict[str, Any]:
        if self.shape[0]:
            self._table.unpacked(self._column)  # once here, instead of once for every copy
        return self.__dict__


class _Matrix(Source):
    """The columns that a 2-D array was saved as, side by side again."""

    chunklen = 1

    def __init__(self, columns: Sequence[Source], name: str) -> None:
        self._columns, self.name, self.attrs = columns, name, {}
        self.shape, self.dtype = (columns[0].shape[0], len(columns)), columns[0].dtype
        self._step = max(_STEP_BYTES // self.dtype.itemsize, 1)
        self.read_overhead = self._step * self.dtype.itemsize + columns[0].read_overhead

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        for first in range(start, stop, self._step):
            values = np.empty(min(self._step, stop - first), self.dtype)
            for index, column in enumerate(self._columns):
                column.read(first, first + len(values), values)
                out[first - start : first - start + len(values), index] = values

    def fingerprint(self) -> str:
        return self._columns[0].fingerprint()


class _FlatSink(Sink):
    """Rows as they lie in memory."""

    chunklen = 1

    def __init__(self, path: Path, row: np.dtype) -> None:
        self.path, self.row = path, row
        path.touch()

    def write(self, start: int, rows: np.ndarray) -> None:
        with open(self.path, "r+b", buffering=0) as file:
            write_at(file.fileno(), rows.reshape(-1).view(np.uint8).data, start * self.row.itemsize)

    def check(self) -> None:
        if not self.path.exists():
            raise Error(f"this process cannot see {self.path}")


class SpooledOutput(StagedOutput):
    """Collects the rows in `work_dir`, and encodes them in order when they are published."""

    growable = True
    format: str
    kinds: str  # of the dtypes that the format can hold
    axes: int | None = None  # of the array that is saved; None for a table

    @abstractmethod
    def encode(self) -> None:
        """Write `batches` to `staged`."""

    @abstractmethod
    def reopen(self) -> TableSource:
        """The published file, whose `rows` and `dtypes` are known."""

    def begin(self) -> None:
        if self.appending:
            raise FormatError(f"{self.format} files cannot be appended to safely: use bcolz")
        if self.options.member is not None:
            raise ValueError(f"a {self.format} file is one table, and has no members")
        self.dtypes: dict[str, np.dtype] = {}
        self._sinks: list[_FlatSink] = []

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        what = "the array" if column is None else f"column {column!r}"
        stored = writable_dtype(dtype)
        if stored is None or dtype.kind not in self.kinds:
            raise FormatError(f"{self.format} cannot hold {what}, of {dtype}")
        if not 0 < len(shape) <= (2 if column is None else 1) or 0 in shape[1:]:
            raise FormatError(f"{self.format} cannot hold {what}, of shape {shape}")
        names = map(str, range(shape[1])) if shape[1:] else ["value" if column is None else column]
        self.dtypes |= dict.fromkeys(names, stored)
        self.rows, self.axes = shape[0], len(shape) if column is None else None
        path = self.work_dir / f"{self.staged.name}-{len(self._sinks)}"
        self._sinks.append(_FlatSink(path, np.dtype((dtype, shape[1:]))))
        return self._sinks[-1]

    def set_length(self, rows: int) -> None:
        self.rows = rows

    def batches(self, nbytes: int, rows: int | None = None) -> Iterator[dict[str, Any]]:
        """Arrow arrays of `rows`, or else about `nbytes` in all. One batch comes even if empty."""
        step = rows or max(nbytes // sum(sink.row.itemsize for sink in self._sinks), 1)
        for start in range(0, max(self.rows, 1), step):
            count, arrays = min(step, self.rows - start), list[Any]()
            for sink in self._sinks:
                block = np.fromfile(sink.path, sink.row, count, offset=start * sink.row.itemsize)
                if len(block) != count:
                    raise Error(f"not all rows of {self.target} were written")
                block = block.astype(writable_dtype(block.dtype), copy=False)
                arrays += map(to_arrow, block.T if sink.row.shape else [block])
            yield dict(zip(self.dtypes, arrays))

    def publish(self) -> Source | TableSource:
        if not self.dtypes:
            raise FormatError(f"{self.format} cannot hold a table with no columns")
        try:
            self.encode()
        except (UnicodeError, pa.ArrowInvalid) as error:
            encoding = f" in {self.options.encoding}" if self.options.encoding else ""
            raise FormatError(f"{self.target} cannot hold a value{encoding}: {error}") from None
        self.swap_in()
        table = self.reopen()
        if self.axes is None:
            return table
        columns = list(table.columns.values())
        array = columns[0] if self.axes == 1 else _Matrix(columns, str(self.target))
        array.attrs = array.attrs | table.attrs
        return array
