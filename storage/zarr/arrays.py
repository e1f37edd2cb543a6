"""What a Zarr array's document says of its type, chunks and codecs."""

from __future__ import annotations

import base64
import json
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.containers import new_chunks
from ooc.storage.protocols import Grid, WriteOptions
from ooc.storage.zarr.location import Location, tensorstore, translated

_CODECS = ("lz4", "lz4hc", "blosclz", "zlib", "zstd")
_TEXT = {"fixed_length_utf32": "U", "null_terminated_bytes": "S", "raw_bytes": "V"}


def stored_dtype(version: int, document: dict[str, Any]) -> np.dtype:
    """In the byte order of the chunks, if that is part of the type."""

    def convert(kind: Any) -> np.dtype:
        if isinstance(kind, str):
            return np.dtype(kind)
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

    kind = document.get("data_type" if version == 3 else "dtype")
    try:
        dtype = convert(kind)
        swapped = version == 3 and '"endian": "big"' in json.dumps(document["codecs"])
        if dtype.hasobject or not dtype.itemsize or (swapped and dtype.kind in "UV"):
            raise TypeError
    except (TypeError, KeyError):
        raise ValueError(f"the type {kind} is not supported, only those of fixed size") from None
    return dtype


class Handle:
    """An array as tensorstore sees it, opened without touching the store."""

    def __init__(self, location: Location, version: int, document: dict[str, Any]) -> None:
        self.location, self._store = location, None
        self.version, self.document = version, document
        with translated(location.path, FormatError):
            stored = stored_dtype(version, document)
        self.dtype = stored if stored.kind in "SUV" else stored.newbyteorder("=")
        self._stored = stored
        self.shape = self.store.shape[: len(document["shape"])]  # the library checks the document
        if version == 2:
            self.chunks = self.shards = tuple(document["chunks"])
            return
        self.chunks = self.shards = tuple(document["chunk_grid"]["configuration"]["chunk_shape"])
        if isinstance(codec := document["codecs"][0], dict) and codec["name"] == "sharding_indexed":
            self.chunks = tuple(codec["configuration"]["chunk_shape"])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_store": None}

    @property
    def store(self) -> Any:
        library = tensorstore()
        if self._store is None:
            with translated(self.location.path, FormatError):
                self._store = library.open(
                    self._spec(), kvstore=self.location.kvstore, open=True, assume_metadata=True
                ).result()
        return self._store

    def _spec(self) -> dict[str, Any]:
        version, dtype = self.version, self._stored
        document = dict(self.document)
        document.pop("dimension_names", None)  # tensorstore wants them distinct
        spec: dict[str, Any] = {"driver": "zarr3" if version == 3 else "zarr", "metadata": document}
        type_key, fill = "data_type" if version == 3 else "dtype", document.get("fill_value")
        if dtype.kind in "mM":
            document[type_key] = "int64" if version == 3 else dtype.str[0] + "i8"
            document["fill_value"] = -(2**63) if fill in ("NaT", None) else fill
        elif dtype.kind in "SUV":
            document[type_key] = f"r{8 * dtype.itemsize}" if version == 3 else f"|V{dtype.itemsize}"
            if dtype.kind == "U":
                raw = np.array(fill or "", dtype).tobytes()
            else:
                raw = base64.b64decode(fill or "").ljust(dtype.itemsize, b"\0")
            document["fill_value"] = base64.b64encode(raw).decode()
            spec["open_as_void"] = True
        if version == 2:
            document["filters"] = document.get("filters") or None
            if compressor := document.get("compressor"):  # settings that only writers use
                unknown = ("checksum", "typesize")
                document["compressor"] = {k: v for k, v in compressor.items() if k not in unknown}
        # An absent chunk must not be mistaken for one that another write left.
        return {**spec, "store_data_equal_to_fill_value": True}

    def view(self, values: np.ndarray) -> np.ndarray:
        """The same memory, in the type that tensorstore was shown."""
        if self.dtype.kind in "SUV":
            return values[..., None].view(np.uint8).view(self.store.dtype.numpy_dtype)
        return values.view(np.int64) if self.dtype.kind in "mM" else values


def check_options(options: WriteOptions) -> dict[str, Any]:
    codec, level = options.codec or "lz4", 5 if options.level is None else options.level
    if codec not in _CODECS:
        raise ValueError(f"unknown codec {codec!r} for Zarr: choose from {', '.join(_CODECS)}")
    if level not in range(10):
        raise ValueError(f"level must be 0 to 9, not {level!r}")
    return {"cname": codec, "clevel": int(level), "blocksize": 0}


def new_document(
    version: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    options: WriteOptions,
    grid: Grid = None,
    replaced: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Little-endian, compressed by Blosc, in chunks of whole rows."""
    if dtype.kind not in "biufcmMSU" or dtype.char in "gG" or not dtype.itemsize:
        raise FormatError(f"Zarr output cannot hold {dtype}; save records as a Table")
    chunks = new_chunks(shape, dtype.itemsize, options)
    blosc, shuffle = check_options(options), options.byte_shuffle is not False
    fields: dict[str, Any]
    common = {"zarr_format": version, "shape": list(shape)}
    if version == 2:  # with no fill value, which xarray would take for missing
        compressor = {"id": "blosc", "shuffle": int(shuffle), **blosc}
        fields = {"chunks": list(chunks), "dtype": dtype.newbyteorder("<").str, "order": "C"}
        fields |= {"compressor": compressor, "filters": None, "fill_value": None}
        return common | fields

    def named(name: str, **configuration: Any) -> dict[str, Any]:
        return {"name": name, "configuration": configuration}

    kind: Any = dtype.name
    if dtype.kind in "mM":
        unit, count = np.datetime_data(dtype)
        kind = named("numpy." + kind.partition("[")[0], unit=unit, scale_factor=count)
    elif dtype.kind in "SU":
        name = next(name for name, code in _TEXT.items() if code == dtype.kind)
        kind = named(name, length_bytes=dtype.itemsize)
    blosc |= {"shuffle": "shuffle" if shuffle else "noshuffle", "typesize": _unit_bytes(dtype)}
    codecs = [named("bytes", endian="little"), named("blosc", **blosc)]
    if options.shards and shape:
        if options.chunklen and options.shards % options.chunklen:
            raise ValueError(f"shards={options.shards} is not a multiple of chunklen")
        rows = min(chunks[0], options.shards)
        index = [named("bytes", endian="little"), {"name": "crc32c"}]
        inner = [rows, *chunks[1:]]
        codecs = [named("sharding_indexed", chunk_shape=inner, codecs=codecs, index_codecs=index)]
        chunks = (options.shards // rows * rows, *chunks[1:])
    fills = {"b": False, "c": [0, 0], "S": "", "U": "", "m": -(2**63), "M": -(2**63)}
    fields = {
        "node_type": "array",
        "data_type": kind,
        "chunk_grid": named("regular", chunk_shape=list(chunks)),
        "chunk_key_encoding": named("default", separator="."),  # "/" makes a folder per chunk
        "fill_value": fills.get(dtype.kind, 0),
        "codecs": codecs,
    }
    return common | fields


def _unit_bytes(dtype: np.dtype) -> int:
    return {"S": 1, "U": 4}.get(dtype.kind, dtype.itemsize)
