"""The JSON documents of Zarr's two versions, with xarray's conventions.

ooc reads and writes them itself, so that an array can appear after its chunks, and so that types
which tensorstore lacks (times, text, records) can be shown to it as integers or plain bytes.
"""

from __future__ import annotations

import base64
import json
import math
import os
import re
import struct
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.storage.containers import COLUMNS, new_chunks
from ooc.storage.protocols import WriteOptions
from ooc.storage.zarr.location import Location, tensorstore, translated

KEYS = ("zarr.json", ".zarray", ".zgroup")
DIMENSIONS = "_ARRAY_DIMENSIONS"
_CODECS = ("lz4", "lz4hc", "blosclz", "zlib", "zstd")
_TEXT = {"fixed_length_utf32": "U", "null_terminated_bytes": "S", "raw_bytes": "V"}


class Node(NamedTuple):
    """An array or a group."""

    key: str
    document: dict[str, Any]  # without the attributes
    attrs: dict[str, Any]
    stamp: Hashable = None

    @property
    def version(self) -> int:
        return 3 if self.key == "zarr.json" else 2

    @property
    def is_array(self) -> bool:
        return "shape" in self.document

    @property
    def is_table(self) -> bool:
        return not self.is_array and COLUMNS in self.attrs

    @property
    def dimensions(self) -> list[str] | None:
        return self.document.get("dimension_names") or self.attrs.get(DIMENSIONS)

    def documents(self) -> dict[str, Any]:
        """By key, with the one that makes the node exist last."""
        if self.version == 3:
            return {self.key: {**self.document, "attributes": self.attrs}}
        return {".zattrs": self.attrs, self.key: self.document}

    def store(self, location: Location) -> None:
        for key, document in self.documents().items():
            text = json.dumps(document, indent=2) + "\n"
            if location.remote:  # S3 tells versions apart by content, so random blanks mark ours
                text += "".join(" \t"[byte & 1] for byte in os.urandom(64))
            location.put(key, text.encode())


def parse(text: bytes | None, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(b"{}" if text is None else text))
    except (ValueError, TypeError) as error:
        raise CorruptError(f"{name} is not valid Zarr metadata: {error}") from None


def load(location: Location) -> Node | None:
    for key in KEYS:
        if stamp := location.stamp(key):
            document = parse(location.get(key), f"{location.path}/{key}")
            if key == "zarr.json":
                attrs = document.pop("attributes", None) or {}
            else:
                attrs = parse(location.get(".zattrs"), f"{location.path}/.zattrs")
            return Node(key, document, attrs, stamp)
    return None


def stored_dtype(node: Node) -> np.dtype:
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

    kind = node.document.get("data_type" if node.version == 3 else "dtype")
    try:
        dtype = convert(kind)
        swapped = node.version == 3 and '"endian": "big"' in json.dumps(node.document["codecs"])
        if dtype.hasobject or not dtype.itemsize or (swapped and dtype.kind in "UV"):
            raise TypeError
    except (TypeError, KeyError):
        raise ValueError(f"the type {kind} is not supported, only those of fixed size") from None
    return dtype


class Handle:
    """An array as tensorstore sees it, opened without touching the store."""

    def __init__(self, location: Location, node: Node) -> None:
        self.location, self._node, self._store = location, node, None
        with translated(location.path, FormatError):
            stored = stored_dtype(node)
        self.dtype = stored if stored.kind in "SUV" else stored.newbyteorder("=")
        self._stored = stored
        document = node.document
        self.shape = self.store.shape[: len(document["shape"])]  # the library checks the document
        if node.version == 2:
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
        version, dtype = self._node.version, self._stored
        document = dict(self._node.document)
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


def user_attrs(node: Node, dtype: np.dtype | None = None) -> dict[str, Any]:
    """Attributes as xarray shows them when it decodes nothing."""
    attrs = {key: value for key, value in node.attrs.items() if key not in (DIMENSIONS, COLUMNS)}
    if dtype is None or dtype.kind not in "iuf":
        return attrs
    fill = node.document.get("fill_value")
    if node.version == 2 and DIMENSIONS in node.attrs and fill is not None:
        attrs["_FillValue"] = float(fill) if dtype.kind == "f" else fill
    elif re.fullmatch("[A-Za-z0-9+/]{11}=", text := str(attrs.get("_FillValue"))):
        attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(text))[0]
    return attrs


def with_attrs(node: Node, attrs: Mapping[str, Any]) -> Node:
    """The inverse of `user_attrs`, added to what `node` has."""
    document, attrs = dict(node.document), {**node.attrs, **attrs}
    kind, fill = stored_dtype(node).kind, attrs.get("_FillValue")
    if node.version == 3:
        if names := attrs.pop(DIMENSIONS, None):
            document["dimension_names"] = names
        if "dimension_names" in document and kind == "f" and isinstance(fill, int | float):
            attrs["_FillValue"] = base64.b64encode(struct.pack("<d", fill)).decode()
    elif DIMENSIONS in attrs and kind in "iuf" and isinstance(fill, int | float):
        dtype = stored_dtype(node)
        if kind == "f":
            document["fill_value"] = fill if math.isfinite(fill) else json.dumps(fill)
        elif np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max and fill == int(fill):
            document["fill_value"] = int(fill)
    return Node(node.key, document, attrs)


def new_group(version: int, attrs: Mapping[str, Any]) -> Node:
    if version == 3:
        return Node("zarr.json", {"zarr_format": 3, "node_type": "group"}, dict(attrs))
    return Node(".zgroup", {"zarr_format": 2}, dict(attrs))


def blosc_settings(options: WriteOptions) -> dict[str, Any]:
    codec, level = options.codec or "lz4", 5 if options.level is None else options.level
    if codec not in _CODECS:
        raise ValueError(f"unknown codec {codec!r} for Zarr: choose from {', '.join(_CODECS)}")
    if level not in range(10):
        raise ValueError(f"level must be 0 to 9, not {level!r}")
    return {"cname": codec, "clevel": int(level), "blocksize": 0}


def new_array(version: int, shape: tuple[int, ...], dtype: np.dtype, options: WriteOptions) -> Node:
    """Little-endian, compressed by Blosc, in chunks of whole rows."""
    if dtype.kind not in "biufcmMSU" or dtype.char in "gG" or not dtype.itemsize:
        raise FormatError(f"Zarr output cannot hold {dtype}; save records as a Table")
    chunks = new_chunks(shape, dtype.itemsize, options)
    blosc, shuffle = blosc_settings(options), options.byte_shuffle is not False
    fields: dict[str, Any]
    common = {"zarr_format": version, "shape": list(shape)}
    if version == 2:  # with no fill value, which xarray would take for missing
        compressor = {"id": "blosc", "shuffle": int(shuffle), **blosc}
        fields = {"chunks": list(chunks), "dtype": dtype.newbyteorder("<").str, "order": "C"}
        fields |= {"compressor": compressor, "filters": None, "fill_value": None}
        return Node(".zarray", common | fields, {})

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
    return Node("zarr.json", common | fields, {})


def _unit_bytes(dtype: np.dtype) -> int:
    return {"S": 1, "U": 4}.get(dtype.kind, dtype.itemsize)


def consolidate(group: Location, version: int, prefix: str, nodes: Mapping[str, Node]) -> None:
    """Make a group's summary of its members, if it has one, list just `nodes` under `prefix`.

    xarray trusts the summary, and would decode new chunks by old metadata.
    """
    key = "zarr.json" if version == 3 else ".zmetadata"
    while True:
        with translated(group.path):
            found = group.kvstore.read(key).result()
        document = parse(found.value or None, f"{group.path}/{key}")
        summary = document.get("consolidated_metadata") if version == 3 else document
        if not summary:
            return
        entries = summary["metadata"]
        for stale in [name for name in entries if f"{name}/".startswith(f"{prefix}/")]:
            del entries[stale]
        for path, node in nodes.items():
            for name, entry in node.documents().items():
                entries[path if version == 3 else f"{path}/{name}"] = entry
        with translated(group.path):
            text = json.dumps(document, indent=2)
            written = group.kvstore.write(key, text, if_equal=found.stamp.generation).result()
        if written.generation:  # else the writer of another member came between
            return
