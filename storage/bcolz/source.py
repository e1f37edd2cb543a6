"""Reading bcolz and BLZ stores."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.bcolz import chunks, metadata
from ooc.storage.chunks.codecs import Coder
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.files import DamageError
from ooc.storage.chunks.reading import ChunkedSource, Index
from ooc.storage.formats import BCOLZ
from ooc.storage.protocols import Source, Statistics, TableSource
from ooc.storage.system import descriptor

_OPEN_ATTEMPTS = 100


def _stamp(path: str) -> tuple[int, ...] | None:
    """Differs for a file that was replaced or rewritten, even if its inode number was reused."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.lru_cache(maxsize=256)
def _coding(shape: tuple[int, ...], dtype: np.dtype, is_checked: bool = False) -> Coding:
    coding = Coding(shape, dtype, [Coder("blosc")])
    coding.is_checked = is_checked
    return coding


class BcolzSource(ChunkedSource):
    """One carray. It holds no file open, so each read makes sure that the store is the same."""

    def __init__(self, root: str, name: str) -> None:
        self.root, self.name = root, name
        self._stamp = _stamp(f"{root}/meta/storage")  # written at creation, and for each region
        self.layout = metadata.read_layout(root)
        self.sizes = metadata.read_sizes(root, self.layout)
        self.attrs = metadata.read_attrs(root) if self.sizes.attrs is None else self.sizes.attrs
        self.shape, self.dtype = self.sizes.shape, self.layout.dtype
        self.chunklen = self.layout.chunklen
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.coding = _coding((min(self.chunklen, self.shape[0] or 1), *self.shape[1:]), self.dtype)
        self.read_overhead = self.coding.memory()
        self.grid = (self.chunklen, *self.shape[1:])
        self.limit = self.chunklen * self._row_bytes + chunks.FILE_OVERHEAD + (64 << 10)

    @property
    def chunk_count(self) -> int:
        return -(-self.shape[0] // self.chunklen)

    def chunk_path(self, index: Index) -> str:
        return f"{self.root}/data/__{index[0]}.blp"

    def _rows_in(self, chunk: int) -> int:
        return min(self.chunklen, self.shape[0] - chunk * self.chunklen)

    def unwrap(self, index: Index, data: memoryview) -> tuple[memoryview, Coding]:
        """The last chunk is not padded, but may have gained rows through an append."""
        frame, nbytes, is_checked = chunks.unwrap(data, self.layout.store, index[0])
        wanted = self._rows_in(index[0])
        rows, rest = divmod(nbytes, self._row_bytes)
        if rest or not wanted <= rows <= self.chunklen:
            expected = wanted * self._row_bytes
            raise DamageError(f"it decodes to {nbytes} bytes, where {expected} are expected")
        return frame, _coding((rows, *self.shape[1:]), self.dtype, is_checked)

    def _missing(self, index: int, count: int = 1) -> CorruptError:
        more = f", as are the next {count - 1} chunks" if count > 1 else ""
        return self.damage((index,), f"it is missing{more}", count)

    def check(self) -> None:
        stamp = _stamp(f"{self.root}/meta/storage")
        if stamp is None:
            raise Error(f"{self.root} was removed after it was opened, or cannot be seen from here")
        if stamp != self._stamp and not (
            self.layout.store and self.layout == metadata.read_layout(self.root)
        ):
            raise Error(f"{self.name} was replaced after it was opened: open it again")

    def statistics(self, first: int, stop: int) -> Statistics | None:
        if not chunks.has_statistics(self.dtype):
            return None
        records, store = bytearray(), self.layout.store
        index = first
        try:
            with descriptor(f"{self.root}/data", os.O_RDONLY | os.O_DIRECTORY) as folder:
                for index in range(first, stop):
                    nbytes = self._rows_in(index) * self._row_bytes
                    records += chunks.recorded_statistics(folder, store, index, nbytes)
        except (FileNotFoundError, NotADirectoryError):
            if first < stop:
                raise self._missing(index) from None
        self.check()
        return chunks.parse_statistics(bytes(records), self.dtype)

    def fingerprint(self, first_chunk: int = 0) -> str:
        import hashlib

        digest = hashlib.sha256(repr((self.shape, self.layout)).encode())
        for index in range(first_chunk, self.chunk_count):  # bcolz changes chunks in place
            stamp = _stamp(self.chunk_path((index,)))
            if stamp is None:
                raise self._missing(index)
            digest.update(repr(stamp[1:]).encode())
        self.check()
        return digest.hexdigest()

    def _stored_chunks(self) -> list[int]:
        folder = f"{self.root}/data"
        names = os.listdir(folder) if os.path.isdir(folder) else []
        found = (re.fullmatch(r"__(0|[1-9][0-9]*)\.blp", name) for name in names)
        return sorted(int(match[1]) for match in found if match)

    def audit(self) -> Iterator[bool | CorruptError]:
        """A gap is one finding."""
        count, expected = self.chunk_count, 0
        for index in [*(i for i in self._stored_chunks() if i < count), count]:
            if gap := index - expected:
                yield self._missing(expected, gap)
            expected = index + 1
            if index < count:
                yield self.audit_chunk((index, *[0] * len(self.shape[1:])))

    def describe(self) -> dict[str, Any]:
        cparams = self.layout.cparams
        stamps = (
            _stamp(self.chunk_path((i,))) for i in self._stored_chunks() if i < self.chunk_count
        )
        facts: dict[str, Any] = {
            "format": "blz" if cparams is None else "bcolz",
            "stored_bytes": sum(stamp[1] for stamp in stamps if stamp),
        }
        if cparams is not None:
            facts["codec"] = cparams.get("cname", "blosclz")
            facts["level"] = cparams.get("clevel")
            facts["shuffle"] = {"0": "none", "False": "none", "2": "bit"}.get(
                str(cparams.get("shuffle")), "byte"
            )
        return facts


def _open_table(root: str, name: str) -> TableSource:
    names = metadata.read_names(root)
    columns = [BcolzSource(f"{root}/{column}", f"{name}::{column}") for column in names]
    if not columns:
        return TableSource({}, metadata.read_attrs(root))
    # An append extends the first column last, so its length is the table's. Another column may
    # be longer only through an append that is unfinished, or that finished a moment ago.
    lead = columns[0]
    rows = lead.shape[0]
    for column, label in zip(columns, names):
        length, grew_from = column.shape[0], column.sizes.table_rows
        if length != rows and not (
            length > rows
            and (grew_from == rows or metadata.read_sizes(lead.root, lead.layout).shape[0] > rows)
        ):
            raise CorruptError(
                f"{column.root}/meta/sizes: column {label!r} has {length} rows, "
                f"and column {names[0]!r} has {rows}"
            )
        column.shape = (rows, *column.shape[1:])
    attrs = lead.sizes.attrs
    if attrs is not None:  # they are the table's
        lead.attrs = metadata.read_attrs(lead.root)
    return TableSource(
        dict(zip(names, columns)), metadata.read_attrs(root) if attrs is None else attrs
    )


def salvage(path: str) -> Iterator[Source | CorruptError]:
    """Each column of a table on its own, or why it does not open. Nothing if there is no table."""
    try:
        names = metadata.read_names(path)
    except CorruptError:
        return
    for name in names:
        try:
            yield BcolzSource(f"{os.path.realpath(path)}/{name}", f"{path}::{name}")
        except CorruptError as damage:
            yield damage


def open_store(path: str, member: str | None = None) -> Source | TableSource:
    root = os.path.realpath(path)
    markers = (f"{root}/__rootdirs__", f"{root}/meta/storage")
    for _ in range(_OPEN_ATTEMPTS):  # until the store is not replaced while its files are read
        before = [_stamp(marker) for marker in markers]
        outcome: Source | TableSource | Error
        try:
            if before[0]:
                outcome = _open_table(root, path)
            elif not BCOLZ.marks(root):
                outcome = FormatError(f"{path} is not a bcolz store: it has no meta/storage")
            elif member is not None:
                outcome = FormatError(f"{path} is a single array, with no member {member!r}")
            else:
                outcome = BcolzSource(root, path)
        except Error as error:
            outcome = error
        if before == [_stamp(marker) for marker in markers]:
            if isinstance(outcome, Error):
                raise outcome
            return outcome
    raise Error(f"{path} is being replaced faster than it can be opened")
