"""NumPy's .npy files, streamed with positioned reads and writes."""

from __future__ import annotations

import io
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.chunks.files import Files
from ooc.storage.flat import TILE_BYTES, Flat, FlatSource
from ooc.storage.formats import cast_memory, check_appendable
from ooc.storage.protocols import Grid, Sink, Source
from ooc.storage.spool import Spool
from ooc.storage.staging import StagedOutput, copy_range, write_at
from ooc.warning import warn

_MAX_HEADER = 1 << 16
_GROWING = ",\t}"  # ends the header in place of ", }", which reads the same
_LENGTH_DIGITS = 21  # the room that NumPy too leaves in a header, for axis 0 to grow


class _Preamble(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    size: int
    is_growing: bool = False  # whether what lies past the end is an unfinished append's

    @classmethod
    def read(cls, fd: int, name: str) -> _Preamble:
        start = os.pread(fd, 12, 0)
        if len(start) < 12 or start[:6] != npy.MAGIC_PREFIX or start[6] not in (1, 2, 3):
            raise FormatError(f"{name} is not a .npy file")
        offset = 10 if start[6] == 1 else 12
        length = int.from_bytes(start[8:offset], "little")
        try:
            if length > _MAX_HEADER:
                raise ValueError(f"it claims {length} bytes")
            # NumPy has no public reader for version 3, which only differs in being UTF-8.
            text = os.pread(fd, length, offset).decode("utf-8" if start[6] == 3 else "latin-1")
            plain = text.encode("ascii", "backslashreplace")
            stream = io.BytesIO(len(plain).to_bytes(4, "little") + plain)
            shape, fortran, dtype = npy.read_array_header_2_0(stream, max_header_size=len(plain))
            if dtype.shape or min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) >> 63:
                raise ValueError(f"shape {shape} of {dtype} is impossible")
        except Exception as error:  # NumPy and the parser raise a dozen kinds between them
            raise CorruptError(f"{name} has a damaged header: {error!s:.200}") from None
        if dtype.hasobject:
            raise FormatError(f"{name}: object arrays hold pickles, which ooc never loads")
        fortran = fortran and sum(n > 1 for n in shape) > 1
        return cls(shape, fortran, dtype, offset + length, text.rstrip().endswith(_GROWING))

    def encode(self) -> bytes:
        """A C-order header: of `size` bytes if that is set, else with room for any length."""
        descr = npy.dtype_to_descr(self.dtype)
        text = f"{{'descr': {descr!a}, 'fortran_order': False, 'shape': {self.shape}"
        text += _GROWING if self.is_growing else ", }"
        room = _LENGTH_DIGITS - len(str(self.shape[0])) if self.shape else 0
        size = self.size or ((11 + len(text) + room) // 64 + 1) * 64
        if not 11 + len(text) <= size <= _MAX_HEADER:
            raise FormatError(f"the .npy header has no room for shape {self.shape} and its dtype")
        start = npy.magic(1, 0) + (size - 10).to_bytes(2, "little")
        return start + text.ljust(size - 11).encode() + b"\n"

    @property
    def end(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize


class NpySource(FlatSource):
    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise FormatError(f"{path} is not a .npy file")
        with Files() as files:
            fd, stamp = files.descriptor(path)
            self.header = header = _Preamble.read(fd, path)
            # `numpy.save` to an open file adds another array each time, and a pickle may follow.
            self.rest = os.pread(fd, len(npy.MAGIC_PREFIX), min(header.end, stamp[1]))
        if stamp[1] < header.end:
            raise CorruptError(
                f"{path} is cut short: shape {header.shape} needs {header.end} bytes, "
                f"and it has {stamp[1]}"
            )
        super().__init__(os.path.realpath(path), "", stamp)
        self.name, self.shape, self.dtype, self.attrs = path, header.shape, header.dtype, {}
        self.set_flat(Flat(header.size, self.shape, self.dtype, header.fortran))

    def fingerprint(self) -> str:
        self.check()
        return repr((self.header, self._stamp[1:]))

    def describe(self) -> dict[str, Any]:
        order = "F" if self.header.fortran else "C"
        return {"format": "npy", "order": order, "stored_bytes": self.header.end}


class NpyOutput(StagedOutput):
    """The new rows are staged as a .npy file, which is swapped in or copied to the target's end."""

    growable = True

    def is_store(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return npy.MAGIC_PREFIX.startswith(file.read(6))

    def begin(self) -> None:
        if self.options.attrs or self.options.member is not None:
            raise ValueError(".npy files hold no attributes or members: use .bcolz or .zarr")
        if self.target.is_dir():
            raise FileExistsError(f"{self.target} is a folder")
        self._old = NpySource(str(self.target)) if self.appending else None
        if self._old and self._old.header.fortran:
            raise FormatError(f"cannot append to {self.target}, which is in Fortran order")
        if self._old and self._old.rest and not self._old.header.is_growing:
            raise FormatError(
                f"cannot append to {self.target}, which holds several arrays, or other data after "
                "its array: save a copy of that first"
            )

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        if column is not None:
            raise ValueError("a .npy file holds one array: save a table as .bcolz or .parquet")
        if dtype.hasobject:
            raise TypeError(f"ooc does not store dtype {dtype}, which needs pickles")
        header = _Preamble(
            tuple(map(int, shape)), False, self._old.dtype if self._old else dtype, 0
        )
        if self._old:
            check_appendable(self._old.name, self._old, header.shape, dtype)
        self._header = header = header._replace(size=len(header.encode()))
        sink = Spool(self.staged, header.shape, header.dtype, header.size)
        sink.write_overhead = sink.box_overhead + cast_memory(TILE_BYTES, dtype, header.dtype)
        if not self.dry:
            self.staged.touch()
        return sink

    def set_length(self, rows: int) -> None:
        self._header = self._header._replace(shape=(rows, *self._header.shape[1:]))

    def publish(self) -> Source:
        header = self._header
        with open(self.staged, "r+b", buffering=0) as staged:
            write_at(staged.fileno(), header.encode(), 0)
            if os.fstat(staged.fileno()).st_size != header.end:
                raise Error(f"not all rows of {self.target} were written")
            if self._old:
                self._append(self._old, staged.fileno(), header)
        if not self._old:
            self.swap_in()
        return NpySource(str(self.target))

    def _append(self, old: NpySource, staged: int, new: _Preamble) -> None:
        """Rows past the end are not seen until the header, a single small write, counts them."""
        shape = (old.shape[0] + new.shape[0], *old.shape[1:])
        grown = old.header._replace(shape=shape, is_growing=False).encode()
        old.check()
        self.seal()
        with open(self.target, "r+b", buffering=0) as target:
            write_at(target.fileno(), old.header._replace(is_growing=True).encode(), 0)
            os.ftruncate(target.fileno(), old.header.end)  # what an interrupted append left
            copy_range(staged, target.fileno(), new.size, new.end, old.header.end - new.size)
            self.flush(self.target)
            write_at(target.fileno(), grown, 0)
            self.flush(self.target)


def open_store(path: str, member: str | None = None) -> Source:
    if member is not None:
        raise FormatError(f"{path} is a single array, with no member {member!r}")
    if (source := NpySource(path)).rest == npy.MAGIC_PREFIX:
        warn(f"{path} holds several arrays, one after another: only the first is read")
    return source


create_output = NpyOutput
