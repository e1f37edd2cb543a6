"""Reading a TIFF. tifffile says where its strips or tiles are, and is then no longer needed."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import re
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from operator import mul
from typing import Any

import numpy as np

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage import containers
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.files import DamageError, Files
from ooc.storage.chunks.reading import ChunkedSource, Extent, Index
from ooc.storage.containers import MemberSource, file_stamp
from ooc.storage.flat import Flat, FlatSource
from ooc.storage.protocols import Source
from ooc.storage.tiff.coding import page_coding
from ooc.storage.tiff.metadata import Image, describe, tifffile
from ooc.warning import warn

_STRIP_BYTES = 256 << 10  # read at once of a page that is not compressed
_ASIDES = {"thumbnail", "label", "macro", "overview"}  # that come with a slide
# Complaints after which the values are still certain: of a private tag, or a stale description.
_HARMLESS = re.compile(r"TiffTag (3[3-9]|[4-6]\d)\d{3}\b|shaped series (shape|axes|failed)")
_REDUCED_OR_MASK = 5


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    """tifffile logs damage and goes on with what is left, such as half the pages of a stack."""
    complaints, thread = list[logging.LogRecord](), threading.get_ident()

    def is_for_others(record: logging.LogRecord) -> bool:
        if record.thread != thread or record.levelno < logging.WARNING:
            return True
        complaints.append(record)
        return False

    (logger := logging.getLogger("tifffile")).addFilter(is_for_others)
    try:
        with tifffile.TiffFile(path) as tiff:
            yield tiff
            _check_last_page(tiff)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except (Error, OSError, containers.NoMemberError, containers.NoLevelError, Warning):
        raise
    except Exception as error:  # a damaged directory can make it raise almost anything
        with open(path, "rb") as file:
            if file.read(2) not in (b"II", b"MM"):
                raise FormatError(f"{path} is not a TIFF file") from None
        raise CorruptError(f"{path} is damaged: {error!s:.200}") from None
    finally:
        logger.removeFilter(is_for_others)
    for record in complaints:
        text = re.sub(r"^<tifffile[^>]*> ", "", record.getMessage())[:200]
        if record.levelno >= logging.ERROR and not _HARMLESS.search(record.getMessage()):
            raise CorruptError(f"{path} is damaged: {text}")
        if "zeroed" not in text and "GDAL_NODATA" not in text:  # ooc sees to these itself
            warn(f"{path}: {text}")


def _check_last_page(tiff: Any) -> None:
    """It points to no other. This holds where tifffile's log is switched off."""
    if tiff.series[0].kind in ("generic", "uniform", "shaped", "imagej"):
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            raise ValueError(f"it is cut short after {len(tiff.pages)} pages")


class _Level(MemberSource):
    """One resolution of an image in a file."""

    is_image = True

    def begin(self, tiff: Any, series: Any, number: int, path: str) -> Image:
        status, level = os.fstat(tiff.filehandle.fileno()), series.levels[number]
        stamp = status.st_ino, status.st_size, status.st_mtime_ns
        MemberSource.__init__(self, os.path.realpath(path), "", stamp)
        image = describe(tiff, series, level, path)
        self.name, self.dtype = path, level.dtype
        self.shape, self._dims, self.attrs = image
        self._series, self._number = [each is series for each in tiff.series].index(True), number
        compression = level.keyframe.compression
        self._facts = {
            "format": "tiff",
            "dimensions": self._dims,
            "codec": getattr(compression, "name", str(compression)).lower(),
            "levels": [list(each.shape) for each in series.levels] if series.levels[1:] else None,
            "stored_bytes": stamp[1],
        }
        return image

    def dimensions(self) -> Any:
        return self._dims if any(self._dims) else None

    def fingerprint(self) -> str:
        self.check()
        said = repr((self.shape, self._series, self._number, self._stamp[1:]))
        return hashlib.sha256(said.encode()).hexdigest()

    def describe(self) -> dict[str, Any]:
        return {key: value for key, value in self._facts.items() if value}

    def coarser(self) -> list[Source]:
        if not self._facts["levels"]:
            return []
        with _opened(self._file) as tiff:
            self.check()
            series = tiff.series[self._series]
            numbers = range(self._number + 1, len(series.levels))
            return [_open_level(tiff, series, number, self._file) for number in numbers]


class PlainTiffSource(_Level, FlatSource):
    """All its pages follow one another, as they would in memory."""

    def __init__(self, tiff: Any, series: Any, number: int, path: str) -> None:
        self.begin(tiff, series, number, path)
        offset, size = series.levels[number].dataoffset, self._stamp[1]
        if (end := offset + math.prod(self.shape) * self.dtype.itemsize) > size:
            raise CorruptError(f"{path} is cut short: it needs {end} bytes, and has {size}")
        self.set_flat(Flat(offset, self.shape, self.dtype.newbyteorder(tiff.byteorder)))


class TiffSource(_Level, ChunkedSource):
    """A chunk is a strip or a tile. In C order they come as the pages list them."""

    def __init__(self, tiff: Any, series: Any, number: int, path: str) -> None:
        self.begin(tiff, series, number, path)
        key, pages = series.levels[number].keyframe, list(series.levels[number])
        is_plain = all(_is_one_range(page) for page in pages if page is not None)
        sides = _sides(key, is_plain)
        grid = _grid(self.shape, key.shaped, sides, len(pages))
        counts = [-(-n // side) for n, side in zip(self.shape, grid)]
        self._strides = [math.prod(counts[axis + 1 :]) for axis in range(len(counts))]
        self._in_page = math.prod(counts) // len(pages)
        self._down, self._across = (-(-n // side) for n, side in zip(key.shaped[2:4], sides[2:4]))
        self._ranges = np.zeros((len(pages), self._in_page, 2), np.int64)
        self._pages: list[tuple[str, tuple[Coding, ...]] | None] = []
        self._others: dict[str, Hashable] = {}  # OME-TIFF may spread an image over files
        known: dict[Hashable, tuple[str, tuple[Coding, ...]]] = {}
        shape = sides[1] * sides[2], sides[3], sides[4]
        for page, ranges in zip(pages, self._ranges):
            if page is None:
                self._pages.append(None)
                continue
            if (kind := (id(page.keyframe), page.jpegtables)) not in known:
                if (page.keyframe.shaped, page.keyframe.chunks) != (key.shaped, key.chunks):
                    raise FormatError("its pages are not all cut into the same strips or tiles")
                codings = (
                    page_coding(page.keyframe, kind[1], grid, shape, e) for e in (False, True)
                )
                known[kind] = self._file_of(page, tiff), tuple(codings)
            self._pages.append(known[kind])
            if is_plain:
                ranges[...] = _plain_ranges(page, sides[2])
            else:
                ranges.T[...] = page.dataoffsets, page.databytecounts
        self.coding = next(iter(known.values()))[1][1]  # which never needs less room than others
        self.fill = np.array(self.attrs.get("_FillValue", 0), self.dtype)
        self.read_overhead = max(coding.memory() for _, pair in known.values() for coding in pair)
        self.set_grid(grid)
        if not is_plain:
            self.fetch_in_batches()

    def _file_of(self, page: Any, tiff: Any) -> str:
        if page.parent is tiff:
            return self._file
        path = os.path.realpath(page.parent.filehandle.path)
        self._others[path] = file_stamp(path)
        return path

    def chunk_path(self, index: Index) -> str:
        page = self._pages[sum(map(mul, index, self._strides)) // self._in_page]
        return page[0] if page and page[0] != self._file else self.name

    def locate(self, files: Files, index: Index) -> Extent | None:
        number, at = divmod(sum(map(mul, index, self._strides)), self._in_page)
        if (page := self._pages[number]) is None:
            raise DamageError(f"its page {number} is missing, or the file that has it")
        path, codings = page
        if path in self._others and files.version(path) != self._others[path]:
            raise self.replaced()
        offset, size = self._ranges[number, at].tolist()
        is_last = at // self._across % self._down == self._down - 1
        return Extent(path, offset, size, codings[is_last]) if offset and size else None

    def fingerprint(self) -> str:
        return super().fingerprint() + repr(list(self._others.values()))


def _is_one_range(page: Any) -> bool:
    starts, sizes = np.array(page.dataoffsets), np.array(page.databytecounts)
    follow = np.array_equal(starts[1:], (starts + sizes)[:-1])
    return page.keyframe.is_final and follow and starts[0] and sizes.sum() >= page.keyframe.nbytes


def _sides(page: Any, is_plain: bool) -> tuple[int, ...]:
    """Of a chunk, along the planes, depth, rows, columns and samples of a page."""
    _, _, length, width, samples = page.shaped
    if is_plain:
        rows = max(_STRIP_BYTES // (width * samples * page.dtype.itemsize), 1)
        return 1, 1, min(1 << rows.bit_length() - 1, length), width, samples
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, samples
    return 1, 1, min(page.rowsperstrip, length), width, samples


def _plain_ranges(page: Any, rows: int) -> np.ndarray:
    """Strips of our own choice: the file's may be a few kilobytes, or the whole page."""
    planes, depth, length, width, samples = page.keyframe.shaped
    row_bytes = width * samples * page.keyframe.dtype.itemsize
    firsts = np.arange(0, length, rows)
    starts = np.add.outer(np.arange(planes * depth) * length, firsts).ravel()
    sizes = np.tile(np.minimum(rows, length - firsts), planes * depth)
    return np.stack([page.dataoffsets[0] + starts * row_bytes, sizes * row_bytes], axis=1)


def _grid(
    shape: tuple[int, ...], paged: tuple[int, ...], sides: tuple[int, ...], pages: int
) -> tuple[int, ...]:
    """The array's last axes are a page's, apart from any of length 1 on either side.

    A tile may overhang an axis of length 1 that the array lacks, if no longer axis comes before.
    """
    grid, axis = [1] * len(shape), len(shape)
    for length, side in zip(paged[::-1], sides[::-1]):
        if length == 1 == side:
            continue
        while length > 1 and axis and shape[axis - 1] == 1:
            axis -= 1
        if not axis or shape[axis - 1] != length:
            raise FormatError(f"its pages of {paged} do not make up the shape {shape}")
        grid[axis := axis - 1] = side
    if math.prod(shape[:axis]) != pages:
        raise ValueError(f"it has {pages} pages, where its shape is {shape}")
    return tuple(grid)


def _open_level(tiff: Any, series: Any, number: int, path: str) -> Source:
    level = series.levels[number]
    if level.transform or level.keyframe.dtype is None or not level.size:
        raise FormatError("ooc does not read an image of this kind, or an empty one")
    is_plain = not level.is_multifile and level.keyframe.parent is tiff and level.dataoffset
    return (PlainTiffSource if is_plain else TiffSource)(tiff, series, number, path)


def _chosen(tiff: Any, member: str | None, path: str) -> Any:
    everything = tiff.series
    if not everything:
        raise ValueError("it has no image")
    names = [f"{at} ({each.name})" if each.name else str(at) for at, each in enumerate(everything)]
    if member is not None:
        for at, series in enumerate(everything):
            if str(member) in (str(at), series.name):
                return series
        raise containers.no_such_member(path, member, names)
    others = [
        series
        for series in everything[1:]
        if series.name.lower() not in _ASIDES and not series.keyframe.subfiletype & _REDUCED_OR_MASK
    ]
    if others:
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        warn(f"{path} holds {len(names)} images, and the first is read: name a member, of {listed}")
    return everything[0]


def open_store(path: str, member: str | None = None, *, level: int | None = None) -> Source:
    with _opened(path) as tiff:
        series = _chosen(tiff, member, path)
        number = containers.level_number(level, len(series.levels), path)
        return _open_level(tiff, series, number, path)
