"""What the document of a Zarr array, of either version, says about its chunks."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.storage.chunks import strings
from ooc.storage.chunks.codecs import CODECS, Coder
from ooc.storage.chunks.coding import Coding

_KEYS = {
    *("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding"),
    *("fill_value", "codecs", "dimension_names", "storage_transformers"),
}
TEXT = {"fixed_length_utf32": "U", "null_terminated_bytes": "S", "raw_bytes": "V"}
_TO_BYTES = ("vlen-utf8", "numcodecs.pcodec", "numcodecs.zfpy")  # in the place of "bytes"
_INDEX = np.dtype("<u8")  # of a shard
_MAX_AXES, _MAX_INDEX_BYTES = 32, 1 << 32


def has_variable_strings(document: dict[str, Any]) -> bool:
    filters = document.get("filters") if document.get("dtype") == "|O" else None
    return document.get("data_type") == "string" or filters == [{"id": "vlen-utf8"}]


def stored_dtype(version: int, document: dict[str, Any]) -> np.dtype:
    """In version 3, a codec gives the byte order of the chunks."""
    if has_variable_strings(document):
        return np.dtype(str)

    def convert(kind: Any) -> np.dtype:
        if isinstance(kind, str):
            is_raw = version == 3 and re.fullmatch(r"r\d+", kind) and int(kind[1:]) % 8 == 0
            return np.dtype(f"V{int(kind[1:]) // 8}" if is_raw else kind)
        if isinstance(kind, list):
            return np.dtype([(name, convert(inner), *rest) for name, inner, *rest in kind])
        name, settings = kind["name"], kind["configuration"]
        if name in TEXT:
            length = settings["length_bytes"] // (4 if TEXT[name] == "U" else 1)
            return np.dtype(f"{TEXT[name]}{length}")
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
        raise FormatError(
            f"only strings and types of fixed size are supported, not {kind!s:.200}"
        ) from None
    return dtype


class Shard(NamedTuple):
    """A file, or a part of one, that holds smaller chunks and an index of them."""

    shape: tuple[int, ...]
    inner: tuple[int, ...]
    table: Coding  # of the index: an offset and a size for each inner chunk
    index_first: bool

    @property
    def index_bytes(self) -> int:
        return self.table.nbytes + 4 * len(self.table.coders)


class ZarrLayout:
    """Shape () has chunks of (1,). `shards` go from the outermost, which is a file, inward.

    Strings of variable length become text of `width` or, if that is 0, their lengths.
    """

    def __init__(self, version: int, document: dict[str, Any], name: str, width: int = 0) -> None:
        self.shards: list[Shard] = []
        self._width = width if has_variable_strings(document) else None
        try:
            if document["zarr_format"] != version:
                raise ValueError(f"zarr_format is {document['zarr_format']!r}")
            self.shape = _counts(document["shape"], 0)
            stored, fill = stored_dtype(version, document), document.get("fill_value")
            if self._width is not None:
                stored = np.dtype(f"U{width}") if width else strings.LENGTHS
                fill = fill if width else len(fill or "")
            self.dtype = stored if stored.kind in "SUV" else stored.newbyteorder("=")
            if math.prod(n or 1 for n in self.shape) * stored.itemsize >> 63:
                raise ValueError(f"shape {self.shape} is impossible")
            (self._read_version_2 if version == 2 else self._read_version_3)(document, stored)
            if self._separator not in ("/", ".") or self.coding.room >> 62:
                raise ValueError("its chunks are impossible")
            parts = [*self._prefix, *["%d"] * len(self.shape)]
            self._template = self._separator.join(parts) or "0"
            with np.errstate(over="ignore"):
                self.fill = _fill(fill, stored)
        except FormatError as error:
            raise FormatError(f"{name}: {error}") from None
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise CorruptError(f"{name} is not valid Zarr metadata: {problem!s:.200}") from None

    @property
    def file_shape(self) -> tuple[int, ...]:
        return self.shards[0].shape if self.shards else self.coding.shape

    def key(self, index: tuple[int, ...]) -> str:
        """Of the file at this place in the grid of files."""
        return self._template % index[: len(self.shape)]

    def _grid(self, sides: Any) -> tuple[int, ...]:
        if len(sides) != len(self.shape):
            raise ValueError(f"chunks {sides} do not suit shape {self.shape}")
        return _counts(sides, 1) or (1,)

    def _read_version_2(self, document: dict[str, Any], dtype: np.dtype) -> None:
        self._prefix: tuple[str, ...] = ()
        self._separator = document.get("dimension_separator") or "."
        chunks, way = self._grid(document["chunks"]), {"C": 1, "F": -1}[document["order"]]
        given = [*(document.get("filters") or ()), *filter(None, [document["compressor"]])]
        coders = [_coder(f"numcodecs.{settings['id']}", settings, dtype) for settings in given]
        if way < 0 and any(coder.name == "zfpy" for coder in coders):
            raise FormatError("ooc cannot read zfpy in Fortran order")
        self.coding = self._coding(chunks, dtype, coders, range(len(chunks))[::way])

    def _read_version_3(self, document: dict[str, Any], dtype: np.dtype) -> None:
        for key in set(document) - _KEYS:
            if not isinstance(document[key], dict) or document[key].get("must_understand", True):
                raise FormatError(f"ooc does not know the extension {key!r:.80}")
        grid, grid_settings = _named(document["chunk_grid"])
        keys, key_settings = _named(document["chunk_key_encoding"])
        if grid != "regular" or keys not in ("default", "v2"):
            raise FormatError(f"ooc does not know chunks that are {grid!r:.80} and {keys!r:.80}")
        if document.get("storage_transformers"):
            raise FormatError("ooc knows no storage transformers")
        if document["node_type"] != "array" or "fill_value" not in document:
            raise ValueError("it lacks an array's node_type or fill_value")
        self._prefix = ("c",) * (keys == "default")
        self._separator = key_settings.get("separator", "/" if self._prefix else ".")
        chunks = self._grid(grid_settings["chunk_shape"])
        self.coding = self._chain(document["codecs"], chunks, dtype, list(range(len(chunks))))

    def _chain(
        self, codecs: Any, shape: tuple[int, ...], dtype: np.dtype, order: list[int]
    ) -> Coding:
        """Of the innermost chunks. `order` lists the axes as earlier codecs left them."""
        rest = [_named(codec) for codec in codecs]
        coders: list[Coder] = []
        while rest and rest[0][0] == "transpose":
            moves = rest.pop(0)[1]["order"]
            if moves in ("C", "F"):  # as drafts of the specification had it
                moves = range(len(order))[:: 1 if moves == "C" else -1]
            if sorted(moves := moves or [0]) != list(range(len(order))):
                raise ValueError(f"{moves} is no order of its axes")
            order = [order[axis] for axis in moves]
        if [name for name, _ in rest] == ["sharding_indexed"]:
            return self._shard(rest[0][1], shape, dtype, order)
        is_bytes = False
        for name, settings in rest:
            if name in ("bytes", *_TO_BYTES):
                big = {"little": False, "big": True}[settings.get("endian") or "little"]
                if is_bytes or (big and coders):
                    raise FormatError("ooc cannot follow this order of codecs")
                is_bytes, dtype = True, dtype.newbyteorder(">") if big else dtype
            if name != "bytes":
                coders.append(_coder(name, settings, dtype))
                if not (is_bytes or name.startswith("numcodecs.")):
                    raise FormatError(f"ooc has no codec {name!r} for this place in the chain")
        if not is_bytes:
            raise ValueError("no codec turns its values into bytes")
        return self._coding(shape, dtype, coders, order)

    def _coding(
        self, shape: tuple[int, ...], dtype: np.dtype, coders: list[Coder], order: Sequence[int]
    ) -> Coding:
        places = [at for at, coder in enumerate(coders) if coder.name == "vlen-utf8"]
        is_strings = self._width is not None and dtype.name != _INDEX.name
        if places != [0] * is_strings:
            raise ValueError("strings of variable length, and only those, begin with vlen-utf8")
        if not is_strings:
            return Coding(shape, dtype, coders, order, _growth(coders))
        coders[0] = Coder("vlen-utf8", {"width": self._width})
        return Coding(shape, dtype, coders, order, 2)  # a length before each

    def _shard(
        self, settings: Any, shape: tuple[int, ...], dtype: np.dtype, order: list[int]
    ) -> Coding:
        sides = self._grid(settings["chunk_shape"])
        inner = tuple(sides[order.index(axis)] for axis in range(len(order)))
        counts, rests = zip(*map(divmod, shape, inner))
        if any(rests) or 16 * math.prod(counts) > _MAX_INDEX_BYTES:
            raise ValueError(f"shards of {shape} cannot hold chunks of {inner}")
        codecs = settings["index_codecs"]
        if any(_named(codec)[0] == "sharding_indexed" for codec in codecs):
            raise ValueError("the index of a shard must have a fixed size")
        index = self._chain(codecs, (*counts, 2), _INDEX, [*order, len(order)])
        if not all(coder.is_checksum for coder in index.coders):
            raise ValueError("the index of a shard must have a fixed size")
        first = {"start": True, "end": False}[settings.get("index_location", "end")]
        self.shards.append(Shard(shape, inner, index, first))
        return self._chain(settings["codecs"], inner, dtype, order)


def _counts(values: Any, least: int) -> tuple[int, ...]:
    fits = isinstance(values, list) and len(values) <= _MAX_AXES
    if not fits or not all(type(n) is int and least <= n < 2**63 for n in values):
        raise ValueError(f"{values!r} is no shape")
    return tuple(values)


def _named(entry: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, str):
        return entry, {}
    return entry["name"], dict(entry.get("configuration") or {})


def _coder(name: str, settings: dict[str, Any], dtype: np.dtype) -> Coder:
    """From a codec as version 3 names it."""
    found = [key for key, row in CODECS.items() if name in row.zarr]
    if not found:
        raise FormatError(f"ooc has no codec {name.removeprefix('numcodecs.')!r:.80}")
    key = found[-1] if settings.get("location") == "start" else found[0]  # of CRC-32C's two rows
    return Coder.of(key, {k: v for k, v in settings.items() if k != "id"}, dtype)


def _growth(coders: list[Coder]) -> int:
    growth = 1
    for _, settings in coders:
        after = settings.get("astype") or settings.get("encode_dtype")
        before = settings.get("dtype") or settings.get("decode_dtype")
        if after and before:
            growth *= -(-np.dtype(after).itemsize // np.dtype(before).itemsize)
    return growth


def _fill(value: Any, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "mM":
        ticks = -(2**63) if value in (None, "NaT") else int(value)
        return np.array(ticks, np.int64).view(dtype.newbyteorder("="))
    if value is None or (dtype.kind in "SUV" and value == 0):
        return np.zeros((), dtype)
    if dtype.names and isinstance(value, dict):
        record = np.zeros((), dtype)
        for name in dtype.names:
            record[name] = _fill(value[name], dtype[name])
        return record
    if dtype.kind in "SV":
        raw = bytes(value) if isinstance(value, list) else base64.b64decode(value)
        return np.frombuffer(raw.ljust(dtype.itemsize, b"\0"), dtype, 1).reshape(())
    if dtype.kind == "c" and isinstance(value, list):
        part = np.dtype(f"f{dtype.itemsize // 2}")
        return np.array([_fill(x, part) for x in value]).view(f"c{dtype.itemsize}").reshape(())
    if dtype.kind == "f" and isinstance(value, str) and value.startswith("0x"):
        return np.array(int(value, 16), f"u{dtype.itemsize}").view(f"f{dtype.itemsize}")
    fill = np.array(float(value) if dtype.kind == "f" else value, dtype).reshape(())
    if dtype.kind in "biu" and fill.item() != value:
        raise ValueError(f"{dtype} cannot hold the fill value {value!r}")
    return fill
