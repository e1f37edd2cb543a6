"""Blosc 1 frames: a header, the offset of each block, and blocks that are compressed one by one."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import imagecodecs
import numpy as np

from ooc.storage.chunks.files import DamageError

CODECS = ("lz4", "lz4hc", "blosclz", "zlib", "zstd")
SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
_NUMBERED = dict(enumerate(["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"]))  # in HDF5
MAX_BYTES = 2**31 - 17
HEADER = struct.Struct("<2xBBIII")  # flags, typesize, decoded size, block size, frame size
_MAX_BLOCK = 1 << 20  # of the sizes that Blosc chooses
_STORED_RAW, _UNSPLIT = 0x02, 0x10
_library: Any = imagecodecs


def typesize(dtype: np.dtype) -> int:
    """What a shuffle takes apart. With any other size, bcolz's slices are silently wrong."""
    return {"S": 1, "U": 4}.get(dtype.kind, dtype.itemsize if dtype.itemsize < 256 else 1)


def settle(given: Mapping[str, Any], typesize: int) -> dict[str, Any]:
    """All that `encode` needs, from settings as any format spells them."""
    settings = {"cname": "blosclz", "clevel": 5, "blocksize": 0, "shuffle": 1, **given}
    size, shuffle = int(given.get("typesize") or typesize), settings["shuffle"]
    if shuffle in SHUFFLES:
        shuffle = SHUFFLES.index(shuffle)
    elif shuffle == -1:  # numcodecs' automatic choice
        shuffle = 2 if size == 1 else 1
    name = _NUMBERED.get(settings["cname"], settings["cname"])
    return settings | {"cname": name, "shuffle": shuffle, "typesize": size}


def _header(frame: memoryview, room: int) -> tuple[int, int, int, int]:
    """Blosc itself believes the frame size. Bytes after the frame are padding."""
    if len(frame) < HEADER.size:
        raise DamageError(f"it is cut short, at {len(frame)} bytes")
    flags, _, nbytes, block, size = HEADER.unpack_from(frame)
    if not HEADER.size <= size <= len(frame):
        raise DamageError(f"it has {len(frame)} bytes, and its header says {size}")
    if nbytes > room:
        raise DamageError(f"it decodes to {nbytes} bytes, which is too many")
    return flags, nbytes, block, size


def decode(frame: memoryview, out: memoryview, _: object = None) -> memoryview:
    _, nbytes, _, size = _header(frame, len(out))
    return _library.blosc_decode(frame[:size], numthreads=1, out=out[:nbytes])


def decode_part(
    frame: memoryview, out: memoryview, box: Iterable[slice], shape: tuple[int, ...]
) -> memoryview:
    """Decode the blocks that hold a box of a chunk, each to its place in `out`. Spoils `frame`.

    Its header and offsets are rewritten to those of a frame with just one range of the blocks.
    """
    flags, nbytes, block, size = _header(frame, len(out))
    count = -(-nbytes // max(block, 1))
    if flags & _STORED_RAW or count < 2 or nbytes != len(out) or HEADER.size + 4 * count > size:
        return decode(frame, out)
    offsets = bytes(frame[HEADER.size : HEADER.size + 4 * count])
    for first, stop in _block_ranges(box, shape, nbytes, block):
        part = out[first * block : stop * block]
        if len(part) < block:  # Blosc refuses that, but reads a short block as an unsplit one
            frame[2], frame[8:12] = flags | _UNSPLIT, len(part).to_bytes(4, "little")
        frame[4:8] = len(part).to_bytes(4, "little")
        frame[HEADER.size : HEADER.size + 4 * (stop - first)] = offsets[4 * first : 4 * stop]
        if len(decode(frame, part)) != len(part):
            raise DamageError("it does not decode")
    return out


def _block_ranges(
    box: Iterable[slice], shape: tuple[int, ...], nbytes: int, block: int
) -> list[list[int]]:
    """The first and the stop of each run of blocks that the box touches."""
    starts, span, stride = [0], 0, nbytes
    for cut, length in zip(box, shape):
        stride //= length
        if stride > block:  # a step along this axis may pass over a block
            starts = [at + step * stride for at in starts for step in range(cut.start, cut.stop)]
        else:
            starts = [at + cut.start * stride for at in starts]
            span += (cut.stop - cut.start - 1) * stride
    runs: list[list[int]] = []
    for start in starts:
        first, stop = start // block, -(-(start + span + stride) // block)
        if runs and first <= runs[-1][1]:
            runs[-1][1] = stop
        else:
            runs.append([first, stop])
    return runs


def encode(data: memoryview, out: memoryview, settings: Mapping[str, Any]) -> memoryview:
    typesize = settings["typesize"] if len(data) % settings["typesize"] == 0 else 1
    return _library.blosc_encode(
        np.frombuffer(data, f"V{typesize}"),  # its items set the typesize
        settings["clevel"],
        compressor=settings["cname"],
        shuffle=settings["shuffle"],
        typesize=typesize,
        blocksize=settings["blocksize"],
        numthreads=1,
        out=out[: len(data) + HEADER.size],
    )


def memory(nbytes: int, settings: Mapping[str, Any] | None) -> int:
    """Three blocks and zstd's state to decode; with `settings`, two and the tables to encode."""
    block = min(nbytes, _MAX_BLOCK)
    if settings is None:
        return 3 * block + (192 << 10)
    tables = {"lz4": 32 << 10, "zstd": (20 if settings["clevel"] > 3 else 4) * block + (512 << 10)}
    return 2 * block + tables.get(settings["cname"], block + (512 << 10))
