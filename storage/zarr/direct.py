"""A short cut for local chunks that are one Blosc frame of whole rows, as those of bcolz are.

tensorstore passes each chunk between its threads and copies it, which about doubles the time of
a simple job. Whatever is unusual, such as an absent or damaged chunk, is still left to it.
"""

from __future__ import annotations

import os
import struct
from typing import NamedTuple

import numpy as np

from ooc.storage.bcolz import blosc
from ooc.storage.staging import write_at
from ooc.storage.zarr.arrays import Handle, stored_dtype
from ooc.storage.zarr.metadata import Node

_HEADER = struct.Struct("<4xI4xI")  # of a frame: its bytes when decoded, and as stored
_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}


class BloscChunks(NamedTuple):
    prefix: str  # a chunk's path is its index between these two
    suffix: str
    chunks: tuple[int, ...]
    dtype: np.dtype
    codec: str
    level: int
    shuffle: int
    typesize: int

    @classmethod
    def of(cls, handle: Handle, node: Node) -> BloscChunks | None:
        document, dtype = node.document, stored_dtype(node.version, node.document)
        whole_rows = handle.shape and handle.chunks[1:] == handle.shape[1:]
        if handle.location.remote or not whole_rows or not dtype.isnative:
            return None
        if node.version == 2:
            settings, start = document["compressor"] or {}, ""
            separator = document.get("dimension_separator") or "."
            if settings.get("id") != "blosc" or document["order"] != "C":
                return None
        else:
            codecs, keys = document["codecs"], document["chunk_key_encoding"]
            if not all(isinstance(part, dict) for part in (*codecs, keys)):
                return None
            if [codec["name"] for codec in codecs] != ["bytes", "blosc"]:
                return None
            if codecs[0].get("configuration", {}).get("endian") == "big":
                return None
            settings, usual = codecs[1]["configuration"], keys["name"] == "default"
            separator = keys.get("configuration", {}).get("separator", "/" if usual else ".")
            start = f"c{separator}" * usual
        shuffle = settings.get("shuffle", 1)
        return cls(
            f"{handle.location.path}/{start}",
            f"{separator}0" * len(handle.shape[1:]),
            handle.chunks,
            dtype,
            settings.get("cname", "lz4"),
            settings.get("clevel", 5),
            abs(_SHUFFLES.get(shuffle, shuffle)),  # -1 leaves the choice to the writer
            settings.get("typesize", dtype.itemsize),
        )

    def _path(self, row: int) -> str:
        return f"{self.prefix}{row // self.chunks[0]}{self.suffix}"

    def read(self, start: int, out: np.ndarray) -> bool:
        """Fill `out`, which is contiguous, from row `start` on; False if that needs tensorstore."""
        rows = self.chunks[0]
        if start % rows:
            return False
        for at in range(0, len(out), rows):
            part = out[at : at + rows]
            chunk = part if len(part) == rows else np.empty(self.chunks, self.dtype)
            try:
                frame = np.fromfile(self._path(start + at), np.uint8)
            except FileNotFoundError:
                return False
            if len(frame) < 16 or _HEADER.unpack_from(frame.data) != (chunk.nbytes, len(frame)):
                return False
            if not blosc.decode(frame.ctypes.data, len(frame), chunk.ctypes.data, chunk.nbytes):
                return False
            if chunk is not part:
                part[...] = chunk[: len(part)]
        return True

    def write(self, start: int, values: np.ndarray) -> bool:
        """Store whole, contiguous chunks in a staged array; False if that needs tensorstore."""
        rows = self.chunks[0]
        if start % rows or len(values) % rows or not values.flags.c_contiguous:
            return False
        for at in range(0, len(values), rows):
            chunk = values[at : at + rows]
            frame = np.empty(chunk.nbytes + 16, np.uint8)
            settings = self.codec, self.level, self.shuffle, self.typesize
            size = blosc.encode(chunk.ctypes.data, chunk.nbytes, frame.ctypes.data, *settings)
            try:  # not truncated first, so that a late repeat of this write never shortens it
                fd = os.open(self._path(start + at), os.O_WRONLY | os.O_CREAT, 0o666)
            except FileNotFoundError:  # its folder is yet to be made
                return False
            try:
                write_at(fd, frame[:size].data, 0)
                os.ftruncate(fd, size)
            finally:
                os.close(fd)
        return True
