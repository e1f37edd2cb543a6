"""The table of codecs, for all formats and both directions.

Each works from one buffer into another that it is given, without the GIL, and returns the part of
that which it filled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from ooc.errors import FormatError, require
from ooc.kernels.shuffling import shuffle
from ooc.storage.chunks import blosc
from ooc.storage.chunks.files import DamageError, bytes_of

Settings = Mapping[str, Any]
Transform = Callable[[memoryview, memoryview, Settings], memoryview]
_library: Any = imagecodecs  # loads each codec when it is first used


def _small_tables(_: int, settings: Settings | None) -> int:
    return 64 << 10 if settings is None else 1 << 20


class Codec(NamedTuple):
    decode: Transform
    encode: Transform
    # What it allocates for so many bytes: to encode with the settings, or to decode if None.
    memory: Callable[[int, Settings | None], int] = _small_tables
    checks: bool = False  # whether it carries a checksum of its own


class Checksum(NamedTuple):
    """Four little-endian bytes after the data."""

    compute: Callable[[memoryview], int]
    also_right: Callable[[int], int] = int  # another form in which it may be stored

    def verify(self, data: memoryview) -> memoryview:
        body, stored = data[:-4], int.from_bytes(data[-4:], "little")
        if not body or stored not in (right := self.compute(body), self.also_right(right)):
            raise DamageError("it fails its checksum")
        return body


class Step(NamedTuple):
    """A codec as one array uses it."""

    name: str
    settings: Settings = {}  # noqa: RUF012


def _call(name: str, level: Callable[[Any], Any] | None = None, **options: Any) -> Transform:
    """`level` turns the level in the settings into the library's, if that takes one."""

    def transform(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
        given = (level(settings.get("level")),) if level else ()
        return getattr(_library, name)(data, *given, out=out, **options)

    return transform


def _deflate_level(level: int | None) -> int:
    """libdeflate's level that gives about the size that zlib's does, at least twice as fast."""
    return (0, 1, 1, 1, 1, 2, 5, 6, 8, 9)[level if level in range(10) else 6]  # type: ignore[index]


def _shuffle(undo: bool, data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    if len(data) > len(out):
        raise DamageError(f"it decodes to {len(data)} bytes, which is too many")
    shuffle(data, out[: len(data)], settings["elementsize"], undo)
    return out[: len(data)]


def _numcodecs(way: str, data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    result = getattr(numcodec(settings), way)(np.asarray(data))
    if isinstance(result, np.ndarray):
        result = bytes_of(result.ravel("A"))
    out[: len(result)] = result
    return out[: len(result)]


def numcodec(settings: Settings) -> Any:
    """One of those that only rearrange numbers and bytes. Others run code, as pickle does."""
    if settings["id"] not in NUMCODECS:
        raise FormatError(f"ooc has no codec {settings['id']!r:.80}")
    return require("numcodecs", "zarr").get_codec(dict(settings))


def _zstd_encode(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    if settings.get("checksum"):  # which imagecodecs cannot add
        return _numcodecs("encode", data, out, {**settings, "id": "zstd"})
    return _library.zstd_encode(data, settings.get("level"), out=out)


def _zstd_memory(nbytes: int, settings: Settings | None) -> int:
    if settings is None:
        return 192 << 10
    level = settings.get("level") or 3
    return (
        (512 << 10)
        + nbytes * bool(settings.get("checksum"))
        + min(20 * nbytes, (2 if level <= 3 else 48 if level <= 12 else 768) << 20)
    )


def _numcodecs_memory(nbytes: int, settings: Settings | None) -> int:
    """Its filters compute in float64, and LZMA's dictionary is large."""
    return 6 * nbytes + ((10 if settings is None else 100) << 20)


def _swap_pairs(value: int) -> int:
    """HDF5 before 1.6.3 stored its checksum so, and its later releases still accept that."""
    return (value & 0x00FF00FF) << 8 | value >> 8 & 0x00FF00FF


CODECS: dict[str, Codec | Checksum] = {
    "blosc": Codec(blosc.decode, blosc.encode, blosc.memory),
    "zstd": Codec(_call("zstd_decode"), _zstd_encode, _zstd_memory),
    "zlib": Codec(_call("deflate_decode"), _call("deflate_encode", _deflate_level), checks=True),
    "gzip": Codec(_call("gzip_decode"), _call("gzip_encode", _deflate_level), checks=True),
    "lz4": Codec(_call("lz4_decode", header=True), _call("lz4_encode", header=True)),
    "hdf5-lz4": Codec(_call("lz4h5_decode"), _call("lz4h5_encode")),
    "lzf": Codec(_call("lzf_decode"), _call("lzf_encode")),
    "shuffle": Codec(functools.partial(_shuffle, True), functools.partial(_shuffle, False)),
    "numcodecs": Codec(
        functools.partial(_numcodecs, "decode"),
        functools.partial(_numcodecs, "encode"),
        _numcodecs_memory,
    ),
    "crc32c": Checksum(crc32c),
    "fletcher32": Checksum(lambda data: _library.h5checksum_fletcher32(data), _swap_pairs),
}

# What the row "numcodecs" stands for, and whether each gives back exactly what it was given.
NUMCODECS = {
    **dict.fromkeys(["bz2", "lzma", "zstd"], True),
    **dict.fromkeys(["adler32", "crc32", "crc32c", "jenkins_lookup3"], True),
    **dict.fromkeys(["astype", "bitround", "delta", "fixedscaleoffset", "packbits"], False),
    **dict.fromkeys(["pcodec", "quantize", "zfpy"], False),
}
