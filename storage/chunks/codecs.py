"""The table of codecs. One row says how a codec works, and what each format calls it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from ooc.errors import require
from ooc.kernels.shuffling import shuffle
from ooc.storage.chunks import blosc, pictures, strings
from ooc.storage.chunks.files import DamageError, bytes_of
from ooc.storage.formats import warn_ignored
from ooc.storage.protocols import WriteOptions

Settings = Mapping[str, Any]
# From one buffer into another, without the GIL. Returns the part of that which it filled.
Transform = Callable[[memoryview, memoryview, Settings], memoryview]
_library: Any = imagecodecs  # loads each codec when it is first used


def _small_tables(_: int, settings: Settings | None) -> int:
    return 64 << 10 if settings is None else 1 << 20


class Transforms(NamedTuple):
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


class Codec(NamedTuple):
    """A row of `CODECS`. Its key there is numcodecs' name, which Zarr 2 uses, if it has one."""

    work: Transforms | Checksum
    zarr: tuple[str, ...] = ()  # its names in Zarr 3; the first is written
    hdf5: int | None = None  # the number of its filter
    parameters: tuple[str, ...] = ()  # the settings that this filter lists, in their order
    tiff: tuple[int, ...] = ()  # its numbers as TIFF's compression; the first is written
    offered: Mapping[str, tuple[str, ...]] = {}  # by format, the values of `codec=` that choose it
    levels: tuple[int, int] | None = None  # the usual one and the highest
    settle: Callable[[Settings, int], Settings] | None = (
        None  # completes settings, given a typesize
    )
    is_exact: bool = True  # whether it gives back exactly what it was given


class Coder(NamedTuple):
    """A codec as one array uses it."""

    name: str
    settings: Settings = {}  # noqa: RUF012

    @classmethod
    def of(cls, name: str, settings: Settings, dtype: np.dtype) -> Coder:
        """From settings as a file or a user gives them."""
        settle = CODECS[name].settle
        return cls(name, settle(settings, blosc.typesize(dtype)) if settle else settings)

    @property
    def is_checksum(self) -> bool:
        return isinstance(CODECS[self.name].work, Checksum)

    @property
    def is_writable(self) -> bool:
        """Whether ooc can write chunks so, and every value would come back as it was."""
        return CODECS[self.name].is_exact and self.settings.get("cname", "lz4") in blosc.CODECS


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


def numcodec(name: str, settings: Settings) -> Any:
    return require("numcodecs", "zarr").get_codec({**settings, "id": name})


def _by_numcodecs(
    name: str, way: str, data: memoryview, out: memoryview, settings: Settings
) -> memoryview:
    result = getattr(numcodec(name, settings), way)(np.asarray(data))
    if isinstance(result, np.ndarray):
        result = bytes_of(result.ravel("A"))
    out[: len(result)] = result
    return out[: len(result)]


def _borrowed(name: str, is_exact: bool = True) -> Codec:
    """One of numcodecs' that only rearrange numbers and bytes. Others run code, as pickle does."""

    def check(settings: Settings, _: int) -> Settings:
        numcodec(name, settings)
        return settings

    decode, encode = (partial(_by_numcodecs, name, way) for way in ("decode", "encode"))
    work = Transforms(decode, encode, _numcodecs_memory)
    return Codec(work, zarr=(f"numcodecs.{name}",), settle=check, is_exact=is_exact)


def _zstd_encode(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    if settings.get("checksum"):  # which imagecodecs cannot add
        return _by_numcodecs("zstd", "encode", data, out, settings)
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


def _only_read(decode: Transform, *tiff: int, memory: Any = _small_tables) -> Codec:
    def refuse(*_: Any) -> memoryview:
        raise NotImplementedError

    return Codec(Transforms(decode, refuse, memory), tiff=tiff, is_exact=False)


def _swap_pairs(value: int) -> int:
    """HDF5 before 1.6.3 stored its checksum so, and its later releases still accept that."""
    return (value & 0x00FF00FF) << 8 | value >> 8 & 0x00FF00FF


def _settle_shuffle(settings: Settings, _: int) -> Settings:
    return {"elementsize": max(int(settings.get("elementsize", 4)), 1)}


CODECS = {
    "blosc": Codec(
        Transforms(blosc.decode, blosc.encode, blosc.memory),
        zarr=("blosc", "numcodecs.blosc"),
        hdf5=32001,
        parameters=("", "", "typesize", "", "clevel", "shuffle", "cname"),
        offered={"bcolz": blosc.CODECS, "zarr": blosc.CODECS},
        levels=(5, 9),
        settle=blosc.settle,
    ),
    "zstd": Codec(
        Transforms(_call("zstd_decode"), _zstd_encode, _zstd_memory),
        zarr=("zstd", "numcodecs.zstd"),
        hdf5=32015,
        parameters=("level",),
        tiff=(50000, 34926),
        offered={"zarr": ("plain-zstd",), "tiff": ("zstd",)},
        levels=(1, 22),
    ),
    "zlib": Codec(
        Transforms(_call("deflate_decode"), _call("deflate_encode", _deflate_level), checks=True),
        zarr=("numcodecs.zlib", "zlib"),
        hdf5=1,
        parameters=("level",),
        tiff=(8, 32946),
        offered={"hdf5": ("zlib", "gzip"), "tiff": ("zlib", "deflate")},
        levels=(4, 9),
    ),
    "gzip": Codec(
        Transforms(_call("gzip_decode"), _call("gzip_encode", _deflate_level), checks=True),
        zarr=("gzip", "numcodecs.gzip"),
        offered={"zarr": ("gzip",)},
        levels=(5, 9),
    ),
    "lz4": Codec(
        Transforms(_call("lz4_decode", header=True), _call("lz4_encode", header=True)),
        zarr=("numcodecs.lz4",),
    ),
    "hdf5-lz4": Codec(Transforms(_call("lz4h5_decode"), _call("lz4h5_encode")), hdf5=32004),
    "lzf": Codec(
        Transforms(_call("lzf_decode"), _call("lzf_encode")), hdf5=32000, offered={"hdf5": ("lzf",)}
    ),
    "shuffle": Codec(
        Transforms(partial(_shuffle, True), partial(_shuffle, False)),
        zarr=("numcodecs.shuffle",),
        hdf5=2,
        parameters=("elementsize",),
        settle=_settle_shuffle,
    ),
    "vlen-utf8": Codec(
        Transforms(strings.decode, strings.encode, strings.memory),
        zarr=("vlen-utf8", "numcodecs.vlen-utf8"),
        is_exact=False,  # so that nothing is written into such an array
    ),
    "lzw": Codec(
        Transforms(_call("lzw_decode"), _call("lzw_encode")), tiff=(5,), offered={"tiff": ("lzw",)}
    ),
    "tiff-runs": _only_read(_call("packbits_decode"), 32773),
    "tiff-lzma": _only_read(_call("lzma_decode"), 34925, memory=_numcodecs_memory),
    "tiff-differences": Codec(Transforms(pictures.add_up, pictures.subtract)),
    "tiff-floats": Codec(
        Transforms(
            partial(pictures.predict_floats, "decode"), partial(pictures.predict_floats, "encode")
        )
    ),
    "tiff-bits": Codec(Transforms(pictures.unpack, pictures.pack_booleans, pictures.memory)),
    "tiff-padding": _only_read(pictures.pad),
    "bitorder": _only_read(pictures.reverse_bits),
    **{
        name: _only_read(pictures.decode_picture, *numbers, memory=pictures.memory)
        for name, numbers in pictures.KINDS.items()
    },
    "crc32c": Codec(Checksum(crc32c), zarr=("crc32c", "numcodecs.crc32c")),
    "crc32c-first": _borrowed("crc32c"),
    "fletcher32": Codec(
        Checksum(lambda data: _library.h5checksum_fletcher32(data), _swap_pairs),
        zarr=("numcodecs.fletcher32",),
        hdf5=3,
    ),
    **{name: _borrowed(name) for name in ("bz2", "lzma", "adler32", "crc32", "jenkins_lookup3")},
    **{name: _borrowed(name, False) for name in ("astype", "bitround", "delta", "packbits")},
    **{name: _borrowed(name, False) for name in ("fixedscaleoffset", "pcodec", "quantize", "zfpy")},
}


def chosen(format: str, options: WriteOptions, default: str) -> Coder | None:
    """The compression that the options ask of a new array. `Coder.of` completes its settings."""
    offers = {word: key for key, row in CODECS.items() for word in row.offered.get(format, ())}
    words = [*offers, *["none"] * (format != "bcolz")]
    word, level = default if options.codec is None else options.codec, options.level
    if word not in words:
        raise ValueError(f"unknown codec {word!r} for {format}: choose from {', '.join(words)}")
    name = offers.get(word)
    if not (name and (levels := CODECS[name].levels)):
        warn_ignored(format, ["level"] * bool(level), f"the codec {word} has none", options)
        return Coder(name) if name else None
    if level not in (None, *range(levels[1] + 1)):
        raise ValueError(f"level must be from 0 to {levels[1]} for {word}, not {level!r}")
    level = levels[0] if level is None else int(level)
    if name != "blosc":
        return Coder(name, {"level": level})
    if (shuffle := options.byte_shuffle) not in (None, *range(3)):
        raise ValueError(f"byte_shuffle must be true or false, not {shuffle!r}")
    shuffle = True if shuffle is None else shuffle
    return Coder(name, {"cname": word, "clevel": level, "shuffle": int(shuffle)})
