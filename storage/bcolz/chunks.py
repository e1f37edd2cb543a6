"""One chunk file: bcolz's header, a Blosc frame, and ooc's trailer (see docs/format.md).

These functions run for every chunk of every job, so they keep the time under the GIL short.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from ooc.errors import FormatError
from ooc.storage.chunks import blosc
from ooc.storage.chunks.files import DamageError, bytes_of, workspace
from ooc.storage.protocols import Statistics

VERSION = 1
FILE_HEADER = b"blpk\x01\0\0\0" + (1).to_bytes(8, "little")
_HEADERS = struct.Struct("<4s14xBBIII")  # magic, flags, typesize, nbytes, block size, frame size
MAGIC = b"oocT"
# store, index, decoded bytes, CRC of the body, statistics, version, magic; its own CRC follows
_TRAILER = struct.Struct("<QQII22sH4s")
_TRAILER_BYTES = _TRAILER.size + 4
_CRC_OF_SEALED = 0x48674BC7  # CRC-32C of any bytes that are followed by their own
_STATISTICS = {
    kind: struct.Struct(f"<{code}{code}IH") for kind, code in zip("fiMmub", "dqqqQQ", strict=True)
}
_NO_STATISTICS = bytes(22)
_NAT = -(2**63)
_READ = os.O_RDONLY | os.O_NONBLOCK  # a pipe in a chunk's place must not hang the job

FILE_OVERHEAD = _HEADERS.size + _TRAILER_BYTES  # no file exceeds its decoded size by more


def unwrap(file: memoryview, store: int, index: int) -> tuple[memoryview, int, bool]:
    """A file's frame, the bytes that it claims to decode to, and whether a checksum covered it."""
    if len(file) < _HEADERS.size:
        raise DamageError(f"it is cut short, at {len(file)} bytes")
    magic, _, _, nbytes, _, frame_bytes = _HEADERS.unpack_from(file)
    size, end = len(file), 16 + frame_bytes
    if magic != b"blpk":
        raise DamageError("it is not a bcolz chunk")
    if size < end:
        raise DamageError(f"it has {size} bytes, and its header says {end}")
    # A damaged frame size can swallow the trailer, which then shows by the array's identifier.
    if size > end or (store and file[-_TRAILER_BYTES:][:8] == store.to_bytes(8, "little")):
        _check_trailer(file, end, store, index)
    return file[16:end], nbytes, size > end


def _fields(trailer: bytes | memoryview) -> tuple[Any, ...] | None:
    """None unless the trailer is intact."""
    is_intact = len(trailer) == _TRAILER_BYTES and crc32c(trailer) == _CRC_OF_SEALED
    return _TRAILER.unpack_from(trailer) if is_intact else None


def _check_trailer(file: memoryview, end: int, store: int, index: int) -> None:
    if not (fields := _fields(file[-_TRAILER_BYTES:])):
        raise DamageError("its trailer is cut short or fails its checksum")
    its_store, its_index, _, body_crc, _, version, magic = fields
    if magic == MAGIC and version > VERSION:
        raise FormatError(f"its trailer has version {version}, which needs a newer ooc")
    if end + _TRAILER_BYTES != len(file) or crc32c(file[:end]) != body_crc:
        raise DamageError("it fails its checksum")
    if store and its_store != store:
        raise DamageError("it belongs to another array")
    if its_index != index:
        raise DamageError(f"it is in the wrong place, being chunk {its_index}")


def block_size(path: str) -> int:
    """The size of the Blosc blocks in a chunk file; 0 if that cannot be read."""
    try:
        with open(os.open(path, _READ), "rb", buffering=0) as file:
            return int(_HEADERS.unpack(file.read(_HEADERS.size))[4])
    except (OSError, struct.error):
        return 0


class Encoder(NamedTuple):
    """Turns rows into the contents of a chunk file."""

    store: int
    settings: Mapping[str, Any]  # Blosc's

    def encode(self, index: int, rows: np.ndarray) -> memoryview:
        """The result is valid until this thread next reads or encodes a chunk."""
        store, nbytes = self.store, rows.nbytes
        view = workspace(nbytes + FILE_OVERHEAD)
        statistics = _measure(rows, view) if has_statistics(rows.dtype) else _NO_STATISTICS
        end = 16 + len(blosc.encode(bytes_of(rows), view[16:], self.settings))
        view[:16] = FILE_HEADER
        body_crc = crc32c(view[:end])
        fields = _TRAILER.pack(store, index, nbytes, body_crc, statistics, VERSION, MAGIC)
        view[end : end + _TRAILER_BYTES] = fields + crc32c(fields).to_bytes(4, "little")
        return view[: end + _TRAILER_BYTES]

    def with_blocks_of(self, size: int, nbytes: int) -> Encoder:
        """An encoder whose chunks of `nbytes` have blocks of `size`, if Blosc can be led to that.

        bcolz overruns a buffer on an array with unequal blocks, and releases of Blosc choose
        differently. Blosc multiplies a requested size by the typesize for some codecs.
        """
        typesize = self.settings["typesize"]
        probe = np.zeros(min(nbytes, 2 << 20) // typesize, f"V{typesize}")
        for request in (0, size // typesize, size):
            encoder = Encoder(self.store, {**self.settings, "blocksize": request})
            if _HEADERS.unpack_from(encoder.encode(0, probe))[4] == size:
                return encoder
        return self

    def memory(self, nbytes: int, dtype: np.dtype) -> int:
        """The most that `encode` holds for `nbytes` of rows."""
        measuring = {"f": 5 * nbytes if dtype.itemsize == 2 else nbytes // 4}.get(dtype.kind, 0)
        measuring = max(measuring, nbytes // 8) + (0 if dtype.isnative else 192 << 10)
        compressing = blosc.memory(nbytes, self.settings)
        return nbytes + FILE_OVERHEAD + measuring + compressing


def has_statistics(dtype: np.dtype) -> bool:
    return dtype.kind in _STATISTICS and dtype.itemsize <= 8


def _measure(rows: np.ndarray, scratch: memoryview) -> bytes:
    """The trailer's statistics of `rows`."""
    kind, nans = rows.dtype.kind, 0
    values = rows
    if kind in "Mm":
        values = rows.view(rows.dtype.byteorder + "i8")
    elif kind == "f" and rows.itemsize == 2:
        values = rows.astype(np.float32)  # NumPy compares halves one at a time
    low = np.minimum.reduce(values, None).item()
    if kind == "f" and low != low:
        nans = int(np.count_nonzero(np.isnan(values)))
        quiet = np.ndarray(rows.shape, rows.dtype.type, scratch) if values is rows else values
        with np.errstate(invalid="ignore"):
            np.multiply(values, 1, out=quiet)  # fmin does not skip signalling NaNs, such as R's NA
        low, high = np.fmin.reduce(quiet, None), np.fmax.reduce(quiet, None)
    else:
        high = np.maximum.reduce(values, None).item()
        if kind in "Mm" and low == _NAT:
            nans = int(np.count_nonzero(values == _NAT))
            low = np.fmin.reduce(rows, None).astype(np.int64)
    return _STATISTICS[kind].pack(low, high, nans, True)


def recorded_statistics(folder: int, store: int, index: int, nbytes: int) -> bytes:
    """Those of a chunk file in an open folder; zeros unless its trailer is intact and its own."""
    fd, fields = os.open(f"__{index}.blp", _READ, dir_fd=folder), None
    try:
        with suppress(OSError):  # too short to have a trailer
            os.lseek(fd, -_TRAILER_BYTES, os.SEEK_END)
            fields = _fields(os.read(fd, _TRAILER_BYTES))
    finally:
        os.close(fd)
    if fields and fields[:3] == (store, index, nbytes) and fields[5:] == (VERSION, MAGIC):
        return fields[4]
    return _NO_STATISTICS


def parse_statistics(records: bytes, dtype: np.dtype) -> Statistics:
    wide = _STATISTICS[dtype.kind].format[:2]
    found = np.frombuffer(records, f"{wide},{wide},<u4,<u2")
    low, high = (found[end].astype(dtype.newbyteorder("=")) for end in ("f0", "f1"))
    return Statistics(found["f3"] == 1, low, high, found["f2"].astype(np.int64))
