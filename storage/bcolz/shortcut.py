"""Decides which arrays the generated code of `native.py` can read or write, and binds it to one."""

from __future__ import annotations

import functools
import os
import struct

import numpy as np

from ooc.kernels.commands import Command
from ooc.kernels.linking import Entry, link
from ooc.storage.bcolz import blosc, chunks, metadata
from ooc.storage.bcolz.metadata import Layout


@functools.cache
def _entry(writes: bool, dtype: np.dtype) -> Entry | None:
    from ooc.kernels.native import cpu

    features, arm = cpu()[1].split(","), os.uname().machine in ("aarch64", "arm64")
    if ("+crc" if arm else "+sse4.2") not in features:
        return None

    def write_modules() -> list[str]:
        from ooc.storage.bcolz import native

        return (native.writer if writes else native.reader)(dtype, arm)

    with open(os.path.join(os.path.dirname(__file__), "native.py")) as source:
        return link(
            f"{writes} {dtype} {chunks.RECORD} {chunks.VERSION} {source.read()}", write_modules
        )


def encoder_of(layout: Layout) -> chunks.Encoder:
    cparams = layout.cparams or {}
    codec, level, shuffle = cparams.get("cname", "blosclz"), cparams["clevel"], cparams["shuffle"]
    typesize = metadata.typesize(layout.dtype)
    return chunks.Encoder(layout.store, codec, int(level), int(shuffle), typesize)


class Shortcut:
    """For the full chunks of one array, as `encoder` makes them. It starts no work until used."""

    def __init__(
        self,
        folder: str,
        encoder: chunks.Encoder,
        dtype: np.dtype,
        chunklen: int,
        nbytes: int,
        writes: bool,
    ) -> None:
        self._encoder, self._chunklen, self._nbytes, self._writes = (
            encoder,
            chunklen,
            nbytes,
            writes,
        )
        self._path = np.frombuffer(
            os.fsencode(folder).replace(b"%", b"%%") + b"/data/__%d.blp\0", "u1"
        )
        has_code = dtype.itemsize in (2, 4, 8) and (
            not writes or (dtype.isnative and dtype.char in "hHiIlLqQfd")
        )
        self._dtype = np.dtype(f"u{dtype.itemsize}") if has_code and not writes else dtype
        usual = (encoder.codec, encoder.shuffle, encoder.typesize) == ("lz4", 1, dtype.itemsize)
        self._applies = has_code and usual and encoder.store and nbytes >= blosc.WORTH_COMPILING

    @functools.cached_property
    def _numbers(self) -> bytes | None:
        store, _, level, _, typesize, block = self._encoder
        header = blosc.lz4_header(level, typesize, self._nbytes, block)
        if not blosc.is_usual(header, self._nbytes):
            return None
        return (
            struct.pack("4Q", 10 - level, store, self._chunklen, self._nbytes) + header + bytes(4)
        )

    def command(self, rows: np.ndarray) -> Command | None:
        """For whole chunks, read into or written from `rows`, by this thread."""
        if not self._applies or len(rows) % self._chunklen or not self._numbers:
            return None
        entry = _entry(self._writes, self._dtype)
        arrays = rows, chunks.file_buffer(self._nbytes), blosc.scratch.block, self._path
        return entry and Command(
            entry, arrays, blosc.lz4_address(self._writes).to_bytes(8, "little") + self._numbers
        )
