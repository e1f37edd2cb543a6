"""The JSON files of a bcolz store: read with suspicion, and written as bcolz requires."""

from __future__ import annotations

import json
import math
import os
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.storage.bcolz.chunks import VERSION, crc32c
from ooc.storage.chunks import blosc

MAX_FILE_BYTES = 16 << 20
_MAX_DTYPE_TEXT = 1 << 16
_MAX_AXES = 32


class BcolzLayout(NamedTuple):
    """`meta/storage`: what stays fixed for the life of an array."""

    dtype: np.dtype
    chunklen: int
    cparams: dict[str, Any] | None  # None in a BLZ store
    store: int  # random, and repeated in each trailer; 0 unless ooc created the array
    row_shape: tuple[int, ...] | None  # known here only if ooc created the array
    revision: int = 0  # counts the regions that were written, if ooc created the array


class Sizes(NamedTuple):
    """`meta/sizes`: what an append changes. Replacing this file is what publishes the rows."""

    shape: tuple[int, ...]
    cbytes: int = 0
    table_rows: int | None = None  # the table's length when this column last grew
    attrs: dict[str, Any] | None = None  # attributes published with the rows, on their way out


def read_json(path: str) -> dict[str, Any]:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_FILE_BYTES:
                raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
            value = json.loads(file.read(size) or b"")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise CorruptError(f"{path} is missing") from None
    except (ValueError, RecursionError) as error:
        raise CorruptError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise CorruptError(f"{path} is not a JSON object")
    return value


def _checksum(document: dict[str, Any]) -> int:
    unsealed = document | {"ooc": document["ooc"] | {"crc": 0}}
    return crc32c(json.dumps(unsealed, sort_keys=True, separators=(",", ":")).encode())


def _seal(document: dict[str, Any], **extension: Any) -> bytes:
    document["ooc"] = {"version": VERSION, **extension}
    document["ooc"]["crc"] = _checksum(document)
    return to_json(document)


def _read_sealed(path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's contents, and ooc's extension in it: empty if bcolz wrote the file."""
    document = read_json(path)
    if "ooc" not in document:
        return document, {}
    extension = document["ooc"]
    if not isinstance(extension, dict) or extension.get("crc") != _checksum(document):
        raise CorruptError(f"{path} fails its checksum")
    if extension.get("version") != VERSION:
        raise FormatError(f"{path} has version {extension.get('version')}: it needs a newer ooc")
    return document, extension


def to_json(value: Any) -> bytes:
    text = json.dumps(value).encode("ascii") + b"\n"
    if len(text) > MAX_FILE_BYTES:
        raise ValueError(f"attributes and names are limited to {MAX_FILE_BYTES >> 20} MiB of JSON")
    return text


def _is_count(value: Any, least: int = 0, limit: int = 2**63) -> bool:
    return type(value) is int and least <= value < limit


def _parse_dtype(text: Any, path: str) -> np.dtype:
    try:
        if not isinstance(text, str) or len(text) > _MAX_DTYPE_TEXT:
            raise TypeError
        if text.startswith(("[", "{")):
            import ast

            dtype = np.dtype(ast.literal_eval(text))
        else:
            dtype = np.dtype(text)
    except Exception:  # NumPy and the parser raise a dozen kinds between them
        raise FormatError(f"{path} has an unknown dtype: {text!r:.80}") from None
    if dtype.hasobject:
        raise FormatError(f"{path}: object arrays hold pickles, which ooc never loads")
    if dtype.itemsize <= 0 or dtype.shape:
        raise FormatError(f"{path} has an unsupported dtype: {text!r:.80}")
    return dtype


def read_layout(root: str) -> BcolzLayout:
    path = f"{root}/meta/storage"
    document, extension = _read_sealed(path)
    dtype = _parse_dtype(document.get("dtype"), path)
    chunklen, cparams = document.get("chunklen"), document.get("cparams")
    store, row_shape = extension.get("store", 0), extension.get("row_shape")
    if not _is_count(chunklen, 1):
        raise CorruptError(f"{path} has an impossible chunklen: {chunklen!r:.80}")
    if not (
        _is_count(store)
        and isinstance(row_shape, list | None)
        and _is_count(extension.get("revision", 0))
    ):
        raise CorruptError(f"{path} has a malformed 'ooc' entry")
    return BcolzLayout(
        dtype,
        document["chunklen"],
        cparams if isinstance(cparams, dict) else None,
        store,
        None if row_shape is None else tuple(row_shape),
        extension.get("revision", 0),
    )


def read_sizes(root: str, layout: BcolzLayout) -> Sizes:
    path = f"{root}/meta/sizes"
    document, extension = _read_sealed(path)
    shape = document.get("shape")
    if not (
        isinstance(shape, list)
        and 1 <= len(shape) <= _MAX_AXES
        and _is_count(shape[0])
        and all(_is_count(length, 1) for length in shape[1:])
        and _is_count(math.prod(shape) * layout.dtype.itemsize)
    ):
        raise CorruptError(f"{path} has an impossible shape: {shape!r:.80}")
    if layout.row_shape not in (None, tuple(shape[1:])):
        raise CorruptError(f"{path} has shape {shape}, but rows are of shape {layout.row_shape}")
    if extension.get("store", layout.store) != layout.store:
        raise CorruptError(f"{path} and {root}/meta/storage belong to different arrays")
    if layout.chunklen * math.prod(shape[1:]) * layout.dtype.itemsize > blosc.MAX_BYTES:
        raise CorruptError(f"{path}: shape {shape} and chunklen {layout.chunklen} exceed 2 GiB")
    cbytes, attrs = document.get("cbytes"), extension.get("attrs")
    return Sizes(
        tuple(shape),
        document["cbytes"] if _is_count(cbytes) else 0,
        extension.get("table_rows"),
        attrs if isinstance(attrs, dict) else None,
    )


def read_attrs(root: str) -> dict[str, Any]:
    path = f"{root}/__attrs__"
    return read_json(path) if os.path.lexists(path) else {}


def is_inside(name: Any) -> bool:
    """Whether a column's name, which is also its folder, stays inside the table."""
    if not isinstance(name, str) or "\0" in name:
        return False
    parts = name.encode(errors="replace").split(b"/")
    surrogates = any("\ud800" <= letter <= "\udfff" for letter in name)
    return not surrogates and all(p not in (b"", b".", b"..") and len(p) < 256 for p in parts)


def read_names(root: str) -> list[str]:
    path = f"{root}/__rootdirs__"
    names = read_json(path).get("names")
    if not isinstance(names, list):
        raise CorruptError(f"{path} has no list of column names")
    for name in names:
        if not is_inside(name):
            raise FormatError(f"{path}: column name {name!r:.80} leads outside the table")
    if len(set(names)) < len(names):
        raise CorruptError(f"{path} names a column twice")
    return names


def check_storable(shape: tuple[int, ...], dtype: np.dtype, chunklen: int) -> None:
    """Refuse an array that bcolz could not open."""
    if not shape:
        raise ValueError("bcolz has no 0-d arrays: reshape the result to (1,), or save it as .npy")
    if 0 in shape[1:] or len(shape) > _MAX_AXES:
        raise ValueError(
            f"bcolz cannot store shape {shape}: only axis 0 may be empty, of {_MAX_AXES} at most"
        )
    if dtype.hasobject or dtype.names is not None or not dtype.itemsize:
        hint = ": save its fields as a Table" if dtype.names else ""
        raise TypeError(f"bcolz cannot store dtype {dtype}{hint}")
    if chunklen * math.prod(shape[1:]) * dtype.itemsize > blosc.MAX_BYTES:
        raise ValueError(f"{chunklen} row(s) of shape {shape[1:]} exceed bcolz's 2 GiB to a chunk")


def layout_json(layout: BcolzLayout, expectedlen: int) -> bytes:
    document = {
        "dtype": str(layout.dtype),
        "cparams": layout.cparams,
        "chunklen": layout.chunklen,
        "expectedlen": expectedlen,
        "dflt": {"b": False, "f": 0.0, "S": "", "U": "", "V": ""}.get(layout.dtype.kind, 0),
    }
    return _seal(document, store=layout.store, row_shape=layout.row_shape)


def revised_json(root: str) -> bytes:
    """`meta/storage` again, by which open arrays notice that a region has changed."""
    document, extension = _read_sealed(f"{root}/meta/storage")
    if not extension:
        return to_json(document)
    return _seal(document, **extension | {"revision": extension.get("revision", 0) + 1})


def sizes_json(sizes: Sizes, layout: BcolzLayout) -> bytes:
    nbytes = math.prod(sizes.shape) * layout.dtype.itemsize
    optional = {"table_rows": sizes.table_rows, "attrs": sizes.attrs}
    return _seal(
        {"shape": sizes.shape, "nbytes": nbytes, "cbytes": sizes.cbytes},
        store=layout.store,
        **{key: value for key, value in optional.items() if value is not None},
    )
