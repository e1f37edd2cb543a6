"""Zarr's names for types, and the document of a new array."""

from __future__ import annotations

import copy
import re
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.chunks import blosc
from ooc.storage.chunks.grid import new_chunks
from ooc.storage.formats import warn_ignored
from ooc.storage.protocols import Grid, WriteOptions

# Codecs that are used without Blosc: Zarr's name, the usual level, and the highest.
_PLAIN = {"plain-zstd": ("zstd", 1, 22), "gzip": ("gzip", 5, 9), "none": (None, 0, 0)}
_KEPT = ("blosc", "zstd", "gzip", "zlib", "lz4", "shuffle", "bz2", "lzma")  # of a replaced array
_TEXT = {"fixed_length_utf32": "U", "null_terminated_bytes": "S", "raw_bytes": "V"}


def stored_dtype(version: int, document: dict[str, Any]) -> np.dtype:
    """In version 3, a codec gives the byte order of the chunks."""

    def convert(kind: Any) -> np.dtype:
        if isinstance(kind, str):
            is_raw = version == 3 and re.fullmatch(r"r\d+", kind) and int(kind[1:]) % 8 == 0
            return np.dtype(f"V{int(kind[1:]) // 8}" if is_raw else kind)
        if isinstance(kind, list):
            return np.dtype([(name, convert(inner), *rest) for name, inner, *rest in kind])
        name, settings = kind["name"], kind["configuration"]
        if name in _TEXT:
            length = settings["length_bytes"] // (4 if _TEXT[name] == "U" else 1)
            return np.dtype(f"{_TEXT[name]}{length}")
        if name == "structured":
            return convert(settings["fields"])
        unit = f"{settings['scale_factor']}{settings['unit']}"
        return np.dtype(f"{name.removeprefix('numpy.')}[{unit}]")

    kind = document["data_type" if version == 3 else "dtype"]
    try:
        dtype = convert(kind)
        if dtype.hasobject or not dtype.itemsize or dtype.shape:
            raise TypeError
    except (TypeError, KeyError, SyntaxError):
        raise FormatError(f"only types of fixed size are supported, not {kind!s:.200}") from None
    return dtype


def unit_bytes(dtype: np.dtype) -> int:
    """The size of what a byte shuffle should take apart."""
    return {"S": 1, "U": 4}.get(dtype.kind, dtype.itemsize)


def check_options(options: WriteOptions) -> None:
    codec = options.codec or "lz4"
    if codec not in (known := (*blosc.CODECS, *_PLAIN)):
        raise ValueError(f"unknown codec {codec!r} for Zarr: choose from {', '.join(known)}")
    highest = _PLAIN[codec][2] if codec in _PLAIN else 9
    if options.level not in (None, *range(highest + 1)):
        raise ValueError(f"level must be 0 to {highest} for {codec}, not {options.level!r}")
    if codec in _PLAIN and options.byte_shuffle:
        raise ValueError(f"in Zarr, byte_shuffle needs one of Blosc's codecs, not {codec!r}")


def _named(name: str, **configuration: Any) -> dict[str, Any]:
    return {"name": name, "configuration": configuration}


def _compressors(version: int, dtype: np.dtype, options: WriteOptions) -> list[dict[str, Any]]:
    codec, shuffle = options.codec or "lz4", options.byte_shuffle is not False
    name, level, _ = _PLAIN.get(codec, ("blosc", 5, 9))
    level = level if options.level is None else int(options.level)
    settings: dict[str, Any] = {"level": level}
    if name == "blosc":
        settings = {"cname": codec, "clevel": level, "blocksize": 0, "shuffle": int(shuffle)}
    if name is None or version == 2:
        return [{"id": name, **settings}] if name else []
    if name == "blosc":
        settings |= {
            "shuffle": "shuffle" if shuffle else "noshuffle",
            "typesize": unit_bytes(dtype),
        }
    return [_named(name, **settings, **({"checksum": False} if name == "zstd" else {}))]


def _kept(version: int, dtype: np.dtype, old: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The compression of a replaced array, without filters that depend on its values or type."""
    try:
        if version == 2:
            given = [*(old.get("filters") or ()), *filter(None, [old["compressor"]])]
        else:
            given = old["codecs"]
            while sharding := [codec for codec in given if "sharding_indexed" in str(codec)]:
                given = sharding[0]["configuration"]["codecs"]
        kept = []
        for codec in copy.deepcopy([codec for codec in given if isinstance(codec, dict)]):
            name = codec["id" if version == 2 else "name"].removeprefix("numcodecs.")
            settings = codec if version == 2 else codec.get("configuration", {})
            if name in _KEPT and settings.get("cname", "lz4") in blosc.CODECS:
                sizes = {"typesize", "elementsize"} & set(settings)
                settings |= dict.fromkeys(sizes, unit_bytes(dtype))
                kept.append(codec)
            elif name not in ("bytes", "transpose", "crc32c") and codec == given[-1]:
                return None  # a compressor that ooc cannot write
    except (LookupError, TypeError, AttributeError):  # damage is a good reason to replace it
        return None
    return kept


def new_document(
    version: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    options: WriteOptions,
    grid: Grid = None,
    replaced: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Little-endian. Unless the options say how to compress it, as the `replaced` array was."""
    if dtype.kind not in "biufcmMSU" or dtype.char in "gG" or not dtype.itemsize:
        raise FormatError(f"Zarr output cannot hold {dtype}; save records as a Table")
    chunks = new_chunks(shape, dtype.itemsize, options, grid)
    codecs = _kept(version, dtype, replaced) if replaced and not options.names_codec else None
    codecs = _compressors(version, dtype, options) if codecs is None else codecs
    fields: dict[str, Any]
    common = {"zarr_format": version, "shape": list(shape)}
    if version == 2:  # with no fill value, which xarray would take for missing
        if options.checksum:
            warn_ignored("Zarr", ["checksum"], "only version 3 has checksums", options)
        fields = {"chunks": list(chunks), "dtype": dtype.newbyteorder("<").str, "order": "C"}
        fields |= {"compressor": codecs.pop() if codecs else None, "filters": codecs or None}
        return common | fields | {"fill_value": None}
    kind: Any = dtype.name
    if dtype.kind in "mM":
        unit, count = np.datetime_data(dtype)
        kind = _named("numpy." + kind.partition("[")[0], unit=unit, scale_factor=count)
    elif dtype.kind in "SU":
        name = next(name for name, code in _TEXT.items() if code == dtype.kind)
        kind = _named(name, length_bytes=dtype.itemsize)
    as_bytes, checksum = _named("bytes", endian="little"), {"name": "crc32c"}
    codecs = [as_bytes, *codecs, *[checksum] * (options.checksum is not False)]
    if options.shards and shape:
        if options.chunklen and options.shards % options.chunklen:
            raise ValueError(f"shards={options.shards} is not a multiple of chunklen")
        rows = min(chunks[0], options.shards)
        inner = {"chunk_shape": [rows, *chunks[1:]], "codecs": codecs}
        codecs = [_named("sharding_indexed", **inner, index_codecs=[as_bytes, checksum])]
        chunks = (options.shards // rows * rows, *chunks[1:])
    fills = {"b": False, "c": [0, 0], "S": "", "U": "", "m": -(2**63), "M": -(2**63)}
    fields = {
        "node_type": "array",
        "data_type": kind,
        "chunk_grid": _named("regular", chunk_shape=list(chunks)),
        "chunk_key_encoding": _named("default", separator="."),  # "/" makes a folder per chunk
        "fill_value": fills.get(dtype.kind, 0),
        "codecs": codecs,
    }
    return common | fields
