"""Reading bcolz and BLZ stores."""

from __future__ import annotations

import errno
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ooc.errors import CorruptError, Error, FormatError
from ooc.kernels.commands import Command
from ooc.storage.bcolz import blosc, chunks, metadata, shortcut
from ooc.storage.formats import BCOLZ
from ooc.storage.protocols import Corner, Source, Statistics, TableSource, check_destination
from ooc.storage.system import ReadAhead

_OPEN_ATTEMPTS = 100


def _stamp(path: str) -> tuple[int, ...] | None:
    """Differs for a file that was replaced or rewritten, even if its inode number was reused."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class BcolzSource(Source):
    """One carray. It holds no file open, so each read makes sure that the store is the same."""

    def __init__(self, root: str, name: str) -> None:
        self.root, self.name = root, name
        self._stamp = _stamp(f"{root}/meta/storage")  # bcolz too writes this only at creation
        self.layout = metadata.read_layout(root)
        self.sizes = metadata.read_sizes(root, self.layout)
        self.attrs = metadata.read_attrs(root) if self.sizes.attrs is None else self.sizes.attrs
        self.shape, self.dtype = self.sizes.shape, self.layout.dtype
        self.chunklen = self.layout.chunklen
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        full = self.chunklen * self._row_bytes
        self._shortcut = shortcut.Shortcut(root, self.layout, full, writes=False)
        self._read_ahead = ReadAhead()
        largest = min(self.chunklen, self.shape[0]) * self._row_bytes
        self.read_overhead = largest + chunks.FILE_OVERHEAD + blosc.decode_memory(largest)

    @property
    def chunk_count(self) -> int:
        return -(-self.shape[0] // self.chunklen)

    def chunk_path(self, index: int) -> str:
        return f"{self.root}/data/__{index}.blp"

    def command(self, out: np.ndarray) -> Command | None:
        return self._shortcut.command(out)

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        check_destination(out, (stop - start) * self._row_bytes)
        command = (
            self.command(out) if len(out) == stop - start and out.dtype == self.dtype else None
        )
        if not (command and command(start, stop)):
            self._read(start, stop, out)

    def _read(self, start: int, stop: int, out: np.ndarray) -> bool:
        """True if checksums covered all of it."""
        chunklen, row_bytes, store = self.chunklen, self._row_bytes, self.layout.store
        check_destination(out, (stop - start) * row_bytes)
        assert start == stop or (start % chunklen == 0 and stop <= self.shape[0])
        address, full, checked = out.ctypes.data, chunklen * row_bytes, True
        for row in range(start, stop, chunklen):
            index, wanted = row // chunklen, min(chunklen, stop - row) * row_bytes
            try:
                checked &= chunks.read(self.chunk_path(index), store, index, address, wanted, full)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                raise self._damage(index, "it is missing") from None
            except chunks.DamageError as problem:
                raise self._damage(index, str(problem)) from None
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
                raise self._damage(index, "the device cannot read it") from error
            address += wanted
        if not (checked and store):  # otherwise the trailers have vouched for the store
            self.check()
        return checked

    def _damage(self, index: int, problem: str, count: int = 1) -> CorruptError:
        self.check()  # a replaced store is not a damaged one
        first, stop = index * self.chunklen, min((index + count) * self.chunklen, self.shape[0])
        return CorruptError(
            f"{self.chunk_path(index)} (rows {first} to {stop - 1}) is damaged: {problem}"
        )

    def check(self) -> None:
        stamp = _stamp(f"{self.root}/meta/storage")
        if stamp is None:
            raise Error(f"{self.root} was removed after it was opened, or cannot be seen from here")
        if stamp != self._stamp and not (
            self.layout.store and self.layout.store == metadata.read_layout(self.root).store
        ):
            raise Error(f"{self.name} was replaced after it was opened: open it again")

    def _trailers(self, first: int, stop: int) -> list[bytes]:
        folder = os.open(f"{self.root}/data", os.O_RDONLY | os.O_DIRECTORY)
        try:
            ends = shortcut.read_trailers(folder, first, stop)
            return ends or chunks.read_trailers(folder, first, stop)
        finally:
            os.close(folder)

    def statistics(self, first: int, stop: int) -> Statistics | None:
        if not chunks.has_statistics(self.dtype):
            return None
        try:
            ends = self._trailers(first, stop)
        except (FileNotFoundError, NotADirectoryError):
            ends = []
        if len(ends) < stop - first:
            raise self._damage(first + len(ends), "it is missing")
        self.check()
        rows = np.minimum(self.shape[0] - np.arange(first, stop) * self.chunklen, self.chunklen)
        nbytes = rows * self._row_bytes
        return chunks.parse_statistics(ends, self.layout.store, first, nbytes, self.dtype)

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:
        start, stop = corner[0], corner[0] + shape[0]
        if self._read_ahead.is_needed():
            for index in range(start // self.chunklen, -(-stop // self.chunklen)):
                self._read_ahead.start(self.chunk_path(index))

    def fingerprint(self, first_chunk: int = 0) -> str:
        import hashlib

        digest = hashlib.sha256(repr((self.shape, self.layout)).encode())
        for index in range(first_chunk, self.chunk_count):  # bcolz changes chunks in place
            stamp = _stamp(self.chunk_path(index))
            if stamp is None:
                raise self._damage(index, "it is missing")
            digest.update(repr(stamp[1:]).encode())
        self.check()
        return digest.hexdigest()

    def _stored_chunks(self) -> list[int]:
        folder = f"{self.root}/data"
        names = os.listdir(folder) if os.path.isdir(folder) else []
        found = (re.fullmatch(r"__(0|[1-9][0-9]*)\.blp", name) for name in names)
        return sorted(int(match[1]) for match in found if match)

    def audit(self) -> Iterator[bool | CorruptError]:
        """For each chunk, whether a checksum covered it, or its damage. A gap is one finding."""
        out = np.empty(min(self.chunklen, self.shape[0]) * self._row_bytes, np.uint8)
        count, expected = self.chunk_count, 0
        for index in [*(i for i in self._stored_chunks() if i < count), count]:
            if gap := index - expected:
                more = f", as are the next {gap - 1} chunks" if gap > 1 else ""
                yield self._damage(expected, f"it is missing{more}", gap)
            expected = index + 1
            if index < count:
                start = index * self.chunklen
                stop = min(start + self.chunklen, self.shape[0])
                try:
                    yield self._read(start, stop, out[: (stop - start) * self._row_bytes])
                except CorruptError as damage:
                    yield damage

    def describe(self) -> dict[str, Any]:
        cparams = self.layout.cparams
        stamps = (_stamp(self.chunk_path(i)) for i in self._stored_chunks() if i < self.chunk_count)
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


def open_columns(path: str) -> Iterator[Source | CorruptError]:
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
