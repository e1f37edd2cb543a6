"""Reading formats that give their rows only in sequence, by way of temporary files."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ooc.errors import CorruptError, Error
from ooc.storage.containers import file_stamp
from ooc.storage.protocols import Source, check_destination
from ooc.storage.spool import Spool
from ooc.storage.tables.columns import as_text, pa, pc, to_arrow, to_numpy
from ooc.storage.tables.partitions import Constant, Key
from ooc.storage.temporary import TemporaryFolder

STEP_BYTES = 128 << 10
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
        self.fields: dict[str, Any] = {}  # of `schema`, by the names that the columns get
        self.column_attrs: dict[str, dict[str, Any]] = {}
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
        found: dict[str, Source] = {name: UnpackedColumn(self, name) for name in self.dtypes}
        for name, key in self._partition.items():
            found.setdefault(name, Constant(f"{self.name}::{name}", key, self.rows))
        return {name: found[name] for name in self._chosen or found}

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


class UnpackedColumn(Source):
    chunklen = 1

    def __init__(self, table: TableFile, column: str) -> None:
        self._table, self._column = table, column
        self.name, self.attrs = f"{table.name}::{column}", dict(table.column_attrs[column])
        self.shape, self.dtype = (table.rows,), table.dtypes[column]
        self.field: Any = table.fields.get(column)
        self.file_schema = table.schema
        self.read_overhead = 0 if table.is_unpacked(column) else table.overhead
        if self.dtype.kind in "SU":
            self.read_overhead += 4 * max(STEP_BYTES, self.dtype.itemsize)

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        check_destination(out, (stop - start) * self.dtype.itemsize)
        if start == stop:
            return
        path = self._table.unpacked(self._column)
        if self.dtype.kind not in "SU":
            Spool(path, self.shape, self.dtype).read(start, stop, out)
            return
        step = max(STEP_BYTES // (self.dtype.itemsize + 32), 1)  # each is a Python object at first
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
