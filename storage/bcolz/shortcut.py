"""Decides which arrays the generated code of `native.py` can read or write, and binds it to one."""

from __future__ import annotations

import functools
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np

from ooc.kernels.commands import Command
from ooc.kernels.linking import Entry, link
from ooc.storage.bcolz import blosc, chunks, metadata
from ooc.storage.bcolz.metadata import Layout

_MANY_CHUNKS = 512  # for fewer, loading compiled code takes longer than it saves
_TRAILER_READERS = 4  # threads; these small reads wait for the device more than they compute
_NAME_FORMAT = b"__%d.blp\0"


@functools.cache
def _entry(name: str, *arguments: Any) -> Entry:
    def write_modules() -> list[str]:
        from ooc.storage.bcolz import native

        return getattr(native, name)(*arguments)

    source = Path(__file__).with_name("native.py").read_text()
    return link(f"{name} {arguments} {chunks.RECORD} {chunks.VERSION} {source}", write_modules)


@functools.cache
def _is_arm_crc() -> bool | None:
    """Which instruction computes CRC-32C here, if any does."""
    from ooc.kernels.native import cpu

    features = cpu()[1].split(",")
    return False if "+sse4.2" in features else True if "+crc" in features else None


def read_trailers(folder: int, first: int, stop: int) -> list[bytes] | None:
    """As `chunks.read_trailers` but far sooner, or None."""
    if stop - first < _MANY_CHUNKS or not os.access(f"__{stop - 1}.blp", os.F_OK, dir_fd=folder):
        return None
    from concurrent.futures import ThreadPoolExecutor

    ends, entry = np.zeros(stop - first, f"V{chunks.RECORD.itemsize}"), _entry("trailer_reader")

    def read(start: int) -> bool:
        part = ends[start - first :][:share]
        arrays = part, np.frombuffer(_NAME_FORMAT, np.uint8)
        return Command(entry, arrays, struct.pack("q", folder))(start, start + len(part))

    share = -(-len(ends) // _TRAILER_READERS)
    with ThreadPoolExecutor(_TRAILER_READERS) as pool:
        return ends.tolist() if all(pool.map(read, range(first, stop, share))) else None


def encoder_of(layout: Layout) -> chunks.Encoder:
    cparams = layout.cparams or {}
    codec, level, shuffle = cparams.get("cname", "blosclz"), cparams["clevel"], cparams["shuffle"]
    typesize = metadata.typesize(layout.dtype)
    return chunks.Encoder(layout.store, codec, int(level), int(shuffle), typesize)


class Shortcut:
    """Reads or writes the full chunks, of `nbytes` each, of an array that ooc made."""

    def __init__(self, folder: str, layout: Layout, nbytes: int, writes: bool) -> None:
        self._layout, self._nbytes, self._writes = layout, nbytes, writes
        path_format = os.fsencode(folder).replace(b"%", b"%%") + b"/data/" + _NAME_FORMAT
        self._path = np.frombuffer(path_format, np.uint8)

    @functools.cached_property
    def _numbers(self) -> bytes | None:
        """What the kernel needs to know of the array, if it is of the usual kind."""
        layout, nbytes, dtype = self._layout, self._nbytes, self._layout.dtype
        measurable = dtype.isnative and dtype.char in "hHiIlLqQfd"
        if not layout.store or nbytes < blosc.WORTH_COMPILING or (self._writes and not measurable):
            return None
        store, codec, level, shuffle, typesize, block = encoder_of(layout)
        if (codec, shuffle, typesize) != ("lz4", 1, dtype.itemsize) or _is_arm_crc() is None:
            return None
        header = blosc.lz4_header(level, typesize, nbytes, block)
        numbers = struct.pack("4Q16s", 10 - level, store, layout.chunklen, nbytes, header)
        return numbers if blosc.is_usual(header, nbytes) else None

    def command(self, rows: np.ndarray) -> Command | None:
        """For whole chunks that this thread reads into `rows`, or writes from them."""
        if len(rows) % self._layout.chunklen or not self._numbers:
            return None
        name, kind = ("writer", rows.dtype.kind) if self._writes else ("reader", "u")
        entry = _entry(name, f"{kind}{rows.itemsize}", _is_arm_crc())
        arrays = rows, chunks.file_buffer(self._nbytes), blosc.scratch.block, self._path
        lz4 = blosc.lz4_address(self._writes).to_bytes(8, "little")
        return Command(entry, arrays, lz4 + self._numbers)
