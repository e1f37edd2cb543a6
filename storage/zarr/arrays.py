"""The document of a new array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.chunks import blosc
from ooc.storage.chunks.codecs import CODECS, Coder, chosen
from ooc.storage.chunks.grid import asked, new_chunks
from ooc.storage.formats import warn_ignored
from ooc.storage.protocols import Grid, WriteOptions
from ooc.storage.zarr.layout import TEXT


def compression(options: WriteOptions) -> list[Coder]:
    coder = chosen("zarr", options, "lz4")
    if options.byte_shuffle and not (coder and coder.name == "blosc"):
        raise ValueError(f"in Zarr, byte_shuffle needs a codec of Blosc's, not {options.codec!r}")
    return [coder] if coder else []


def _kept(replaced: Sequence[Coder]) -> list[Coder] | None:
    """Without filters that can change values. None if ooc cannot write its compressor."""
    coders = [coder for coder in replaced if not coder.is_checksum]
    return [s for s in coders if s.is_writable] if not coders or coders[-1].is_writable else None


def _named(name: str, **configuration: Any) -> dict[str, Any]:
    return {"name": name, "configuration": configuration}


def _entry(version: int, coder: Coder, dtype: np.dtype) -> dict[str, Any]:
    sizes = dict.fromkeys({"typesize", "elementsize"} & set(coder.settings), blosc.typesize(dtype))
    settings = dict(Coder.of(coder.name, {**coder.settings, **sizes}, dtype).settings)
    name = CODECS[coder.name].zarr[0]
    if version == 2:
        settings.pop("typesize", None)
        return {"id": name.removeprefix("numcodecs."), **settings}
    if name == "blosc":
        settings["shuffle"] = blosc.SHUFFLES[settings["shuffle"]]
    return _named(name, **({"level": 0, "checksum": False} if name == "zstd" else {}) | settings)


def _sharded(
    shape: tuple[int, ...], chunks: tuple[int, ...], options: WriteOptions, column: str | None
) -> tuple[tuple[int, ...], list[int]] | None:
    """The sides of a shard and of its chunks. Sides that ooc chose give way to the user's."""
    ndim = len(shape)
    fixed = asked("chunks", options, column, ndim)
    if options.chunklen:
        fixed[:1] = [options.chunklen]
    if not isinstance(options.shards, int):
        given = asked("shards", options, column, ndim)
    elif shape and not fixed[0] and options.shards > chunks[0]:  # they stay a power of two
        given = [options.shards // chunks[0] * chunks[0]]
    else:
        given = [options.shards] if shape else []
    if not any(given):
        return None
    outer, inner = list(chunks), list(chunks)
    for axis, side in enumerate(given):
        if side == -1:
            outer[axis] *= max(-(-shape[axis] // chunks[axis]), 1)
        elif side:
            outer[axis] = side
            if side % chunks[axis] and fixed[axis]:
                raise ValueError(f"shards={options.shards} is not a multiple of chunks of {chunks}")
            inner[axis] = _nearest_divisor(side, chunks[axis])
    return tuple(outer), inner


def _nearest_divisor(number: int, wanted: int) -> int:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return min(small + [number // n for n in small], key=lambda n: max(n / wanted, wanted / n))


def new_document(
    version: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    options: WriteOptions,
    grid: Grid = None,
    replaced: Sequence[Coder] | None = None,
    column: str | None = None,
) -> dict[str, Any]:
    """Little-endian. Unless the options say how to compress it, as the `replaced` array was."""
    if dtype.kind not in "biufcmMSU" or dtype.char in "gG" or not dtype.itemsize:
        raise FormatError(f"Zarr output cannot hold {dtype}; save records as a Table")
    chunks = new_chunks(shape, dtype.itemsize, options, grid, column)
    coders = None if replaced is None or options.names_codec else _kept(replaced)
    codecs = [
        _entry(version, s, dtype) for s in (compression(options) if coders is None else coders)
    ]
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
        name = next(name for name, code in TEXT.items() if code == dtype.kind)
        kind = _named(name, length_bytes=dtype.itemsize)
    as_bytes, checksum = _named("bytes", endian="little"), {"name": "crc32c"}
    codecs = [as_bytes, *codecs, *[checksum] * (options.checksum is not False)]
    if sharded := _sharded(shape, chunks, options, column):
        chunks, inner = sharded
        settings = {"chunk_shape": inner, "codecs": codecs, "index_codecs": [as_bytes, checksum]}
        codecs = [_named("sharding_indexed", **settings)]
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
