"""Writing a tiled BigTIFF.

The file begins with the tables of where each tile lies. Tiles follow in the order in which they
are finished, and each is entered in the tables. So threads, a cluster's workers and a resumed job
need share nothing but the file. The directories come last.
"""

from __future__ import annotations

import fcntl
import json
import math
import os
import struct
import threading
from collections.abc import Mapping
from fractions import Fraction
from operator import mul
from pathlib import Path
from typing import Any

import numpy as np

from ooc.errors import Error, FormatError, Message, Option
from ooc.storage import conventions, placement, system
from ooc.storage.chunks.codecs import CODECS, chosen
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.grid import asked, tile_sides
from ooc.storage.chunks.writing import ChunkedSink
from ooc.storage.conventions import DIMENSIONS
from ooc.storage.formats import TIFF
from ooc.storage.placement import CHANNELS, GEO, SIZE, TRANSFORM, UNITS, Names
from ooc.storage.protocols import Grid, Sink, Source
from ooc.storage.staging import StagedOutput, write_at
from ooc.storage.tiff import geo, metadata
from ooc.storage.tiff.coding import new_coders
from ooc.storage.tiff.geo import Tags
from ooc.storage.tiff.source import open_store

_HEADER = struct.Struct("<2sHHHQ")
_TILE_UNIT, _MOST_SAMPLES = 16, 65535
_DESCRIPTION, _TILE_OFFSETS, _TILE_BYTES = 270, 324, 325
_TEXT, _FRACTION, _TYPES = 2, 5, {"uint16": 3, "uint32": 4, "float64": 12, "uint64": 16}
_SAMPLE_FORMATS = {"b": 1, "u": 1, "i": 2, "f": 3, "c": 6}
_CENTIMETRES = {"nanometer": 1e-7, "micrometer": 1e-4, "millimeter": 0.1, "centimeter": 1}
_appending = threading.Lock()


class TiffSink(ChunkedSink):
    def __init__(self, path: str, shape: tuple[int, ...], coding: Coding) -> None:
        super().__init__(shape, coding.dtype, coding.shape)
        self._path, self._coding = path, coding
        counts = [-(-n // side) for n, side in zip(shape, coding.shape)]
        self._strides = [math.prod(counts[axis + 1 :]) for axis in range(len(counts))]
        self.tiles = math.prod(counts)
        self.write_overhead = coding.memory(encodes=True)

    def entry(self, table: int, tile: int) -> int:
        """Where the file has a tile's offset (table 0), or its size (table 1)."""
        return _HEADER.size + 8 * (table * self.tiles + tile)

    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        data = self._coding.encode(values, np.zeros((), self._dtype))
        tile = sum(map(mul, index, self._strides))
        with _appending, system.descriptor(self._path, os.O_WRONLY) as fd:
            with system.if_supported():
                fcntl.flock(fd, fcntl.LOCK_EX)
            write_at(fd, data, end := os.fstat(fd).st_size)
            for table, number in enumerate((end, len(data))):
                write_at(fd, struct.pack("<Q", number), self.entry(table, tile))

    def check(self) -> None:
        if not os.path.exists(self._path):
            raise Error(f"{self._path} cannot be seen from here: workers need a shared disk")
        with system.descriptor(self._path, os.O_WRONLY) as fd:
            if system.try_lock(fd) is None:
                raise Error(f"workers cannot share {self._path}, as its file system has no locks")


def _rows_axis(shape: tuple[int, ...], dims: Names) -> int:
    """An axis may follow the columns: that of a pixel's samples, such as its colours."""
    if len(shape) > 2 and dims[-1] is None and dims[-2] in (None, "x"):
        return len(shape) - 2 - (dims[-2] == "x" or (shape[-1] in (3, 4) and shape[-2] > 4))
    is_samples = dims[-1] in CHANNELS or {*dims[-3:-1]} == {"y", "x"}
    return len(shape) - 2 - (len(shape) > 2 and is_samples)


def _transform(attrs: Mapping[str, Any], dims: Names, rows: int) -> list[float]:
    """For a file whose rows are along that axis."""
    if not placement.is_transform(attrs[TRANSFORM]):
        raise ValueError(f"a GeoTIFF's transform is six numbers, not {attrs[TRANSFORM]!r}")
    a, b, c, d, e, f = attrs[TRANSFORM][:6]
    plane = tuple(dims[rows : rows + 2])
    if {"y", "x"} & set(dims) and {*plane} != {"y", "x"}:
        raise ValueError(f"a GeoTIFF needs the axes y and x next to each other, not {tuple(dims)}")
    return [b, a, c, e, d, f] if plane == ("x", "y") else [a, b, c, d, e, f]


def _resolution(place: placement.Placement, names: Names) -> Tags:
    sizes = [
        place.get(SIZE, {}).get(name, 0) * _CENTIMETRES.get(place.get(UNITS, {}).get(name), 0)
        for name in names
    ]
    if not all(1e-9 < size < 1e3 for size in sizes):
        return {}
    y, x = (Fraction(1 / size).limit_denominator(int(min(size, 1) * 2**31)) for size in sizes)
    unit = {metadata.RESOLUTION_UNIT: np.uint16(metadata.CENTIMETRE)}
    return {metadata.X_RESOLUTION: x, metadata.Y_RESOLUTION: y, **unit}


class TiffOutput(StagedOutput):
    def is_store(self, path: Path) -> bool:
        return path.is_file() and (TIFF.marks(path) or not path.stat().st_size)

    def begin(self) -> None:
        if self.options.append or self.options.member is not None:
            raise FormatError(f"{self.target}: ooc writes a TIFF whole, with one image in it")
        self._compression = chosen("tiff", self.options, "zlib")

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        if column is not None or len(shape) < 2 or not all(shape):
            raise FormatError("a TIFF holds an array with two or more axes, none of them empty")
        if dtype.kind not in _SAMPLE_FORMATS or dtype.char in "gG":
            raise FormatError(f"a TIFF holds numbers, and not {dtype}")
        conventions.check_dims(self.options.dims, shape)
        attrs, dtype = self.options.attrs_of(None), dtype.newbyteorder("<")
        dims = attrs.pop(DIMENSIONS, None) or [None] * len(shape)
        conventions.named(dims, [], "", len(shape))  # for its refusals
        rows = _rows_axis(shape, dims)
        tile = self._tile(shape, rows, grid)
        samples = math.prod(shape[rows + 2 :])
        predictor, coders = new_coders(self._compression, (*tile[rows : rows + 2], samples), dtype)
        coding = Coding(tile, dtype, coders, growth=2)  # LZW can make noise longer
        self._sink = sink = TiffSink(str(self.staged), shape, coding)
        self._describe(shape, dtype, dims, rows, attrs)
        self._tags |= {
            259: np.uint16(CODECS[self._compression.name].tiff[0] if self._compression else 1),
            322: np.uint32(tile[rows + 1]),
            323: np.uint32(tile[rows]),
            **({317: np.uint16(predictor)} if predictor > 1 else {}),
        }
        if not self.dry:
            with open(self.staged, "ab") as file:
                file.truncate(max(file.tell(), sink.entry(2, 0)))
        return sink

    def _tile(self, shape: tuple[int, ...], rows: int, grid: Grid) -> tuple[int, ...]:
        sides = [side + -side % _TILE_UNIT for side in tile_sides(shape, rows, grid)]
        tile = [*[1] * rows, *sides, *shape[rows + 2 :]]
        for axis, side in enumerate(asked("chunks", self.options, None, len(shape))):
            is_plane = axis in (rows, rows + 1)
            if side == -1:
                side = shape[axis] + -shape[axis] % _TILE_UNIT * is_plane
            if side and (side % _TILE_UNIT if is_plane else side != tile[axis]):
                problem = f" must suit TIFF's tiles, as {tuple(tile)} does: the rows and columns"
                raise ValueError(Message(Option("chunks"), problem, " can be any multiple of 16"))
            tile[axis] = side or tile[axis]
        return tuple(tile)

    def _describe(
        self, shape: tuple[int, ...], dtype: np.dtype, dims: Names, rows: int, attrs: dict[str, Any]
    ) -> None:
        """Sets the tags of every page, and those of the first alone."""
        is_ome = ".ome." in self.target.name.lower()
        is_map, is_mixed = TRANSFORM in attrs and not is_ome, rows + 2 < len(shape)
        # GDAL takes the samples of the first page for the bands, and does not look further.
        is_planar = (
            rows > 0 and not is_mixed and (is_map or dims[rows - 1] == "band") and not is_ome
        )
        samples = shape[-1] if is_mixed else shape[rows - 1] if is_planar else 1
        if samples > _MOST_SAMPLES:
            raise FormatError(f"a TIFF has at most {_MOST_SAMPLES} bands, and not {samples}")
        self._pages = math.prod(shape[: rows - is_planar])
        bands = dims[-1] if is_mixed else dims[rows - 1] if is_planar else None
        descriptions, _ = placement.channels(placement.found(attrs, ()), bands, samples)
        self._first = geo.gdal_tags(attrs, dtype, samples, descriptions)
        if TRANSFORM in attrs:
            self._first |= geo.placement_tags(attrs | {TRANSFORM: _transform(attrs, dims, rows)})
            attrs = {key: value for key, value in attrs.items() if key not in GEO}
            names = dict(zip(dims[rows : rows + 2], "yx"))
            attrs |= placement.renamed(placement.found(attrs, ()), {n: n for n in dims} | names)
            dims = [*dims[:rows], "y", "x", *dims[rows + 2 :]]
        is_placed = self.options.scale is not None or self.options.unit is not None
        if (is_ome or is_placed) and not all(dims) and len(dims) - is_mixed <= 5:
            last = [dims[-1] or ("s" if "c" in dims or len(dims) > 4 else "c")] * is_mixed
            dims = [*placement.completed(dims[: rows + 2], rows + 2), *last]
        place = placement.requested(attrs, dims, self.options)
        self._first[metadata.OWN_TAG] = metadata.own_text(
            metadata.Image(shape, [*dims], attrs | place)
        )
        axes = metadata.letters(dims, rows, is_planar)
        if is_ome:
            paged = self._pages, 1, 1, *shape[rows : rows + 2], samples
            about = metadata.ome_attributes(place, dims, shape, axes)
            self._first[_DESCRIPTION] = metadata.ome_description(shape, dtype, axes, paged, about)
        elif rows > is_planar or 1 in shape:  # as tifffile describes a stack
            self._first[_DESCRIPTION] = json.dumps({"shape": shape, "axes": axes})
        is_rgb = is_mixed and samples in (3, 4) and dtype.kind == "u" and dims[-1] != "band"
        extra = np.zeros(samples - (3 if is_rgb else 1), "u2")
        self._tags: Tags = {
            256: np.uint32(shape[rows + 1]),
            257: np.uint32(shape[rows]),
            258: np.full(samples, 1 if dtype.kind == "b" else 8 * dtype.itemsize, "u2"),
            262: np.uint16(2 if is_rgb else 1),
            277: np.uint16(samples),
            284: np.uint16(2 if is_planar and samples > 1 else 1),
            339: np.full(samples, _SAMPLE_FORMATS[dtype.kind], "u2"),
            **({338: extra + 2 * is_rgb} if len(extra) else {}),
            **_resolution(place, dims[rows : rows + 2]),
        }

    def publish(self) -> Source:
        sink, tiles = self._sink, self._sink.tiles // self._pages
        with system.descriptor(self.staged, os.O_RDWR) as fd:
            at = first = (size := os.fstat(fd).st_size) + size % 2
            for page in range(self._pages):
                starts = [sink.entry(table, page * tiles) for table in (0, 1)]
                tables = [np.frombuffer(os.pread(fd, 8 * tiles, start), "<u8") for start in starts]
                if not tables[1].all():
                    raise Error(f"not all tiles of {self.target} were written")
                tags = self._tags | dict(zip((_TILE_OFFSETS, _TILE_BYTES), tables))
                data = _directory(tags | ({} if page else self._first), at, page + 1 < self._pages)
                write_at(fd, data, at)
                at += len(data)
            write_at(fd, _HEADER.pack(b"II", 43, 8, 0, first), 0)
        self.swap_in()
        return open_store(str(self.target))


def _directory(tags: Tags, at: int, has_next: bool) -> bytes:
    """For that place in the file. Long values follow it, and the next directory follows those."""
    entries, values = [struct.pack("<Q", len(tags))], bytearray()
    at += 16 + 20 * len(tags)
    for tag, value in sorted(tags.items()):
        if isinstance(value, str):
            data = value.encode() + b"\0"
            kind, count = _TEXT, len(data)
        elif isinstance(value, Fraction):
            kind, count, data = _FRACTION, 1, struct.pack("<II", *value.as_integer_ratio())
        else:
            data = np.asarray(value, value.dtype.newbyteorder("<")).tobytes()
            kind, count = _TYPES[value.dtype.name], value.size
        if len(data) > 8:
            start = at + len(values)
            values += data + bytes(len(data) % 2)
            data = struct.pack("<Q", start)
        entries.append(struct.pack("<HHQ8s", tag, kind, count, data))
    return b"".join([*entries, struct.pack("<Q", (at + len(values)) * has_next), values])
