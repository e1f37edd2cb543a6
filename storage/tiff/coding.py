"""The chain of codecs that a TIFF page's tags describe."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.chunks.codecs import CODECS, Coder
from ooc.storage.chunks.coding import Coding
from ooc.storage.chunks.pictures import FAXES, KINDS

NONE, DIFFERENCES, FLOATS = 1, 2, 3  # predictors
_RGB, _YCBCR, _LOWEST_BIT_FIRST, _COMPLEX_INTEGERS, _FAX_OPTIONS = 2, 6, 2, 5, 292
_WHOLE = 8, 16, 32, 64, 128  # bits; other samples are packed
_COMPRESSIONS = {number: name for name, row in CODECS.items() for number in row.tiff}


def _options(kind: str, page: Any, tables: bytes | None, shape: tuple[int, ...]) -> dict[str, Any]:
    if kind in FAXES:
        more = {"t4options": page.tags.valueof(_FAX_OPTIONS, 0)} if kind == "ccittfax3" else {}
        return {"height": shape[0], "width": shape[1], **more}
    if kind != "jpeg":
        return {"hasalpha": shape[2] == 4} if kind == "webp" else {}
    options: dict[str, Any] = {"tables": tables}
    if shape[2] == 3 and page.photometric in (_RGB, _YCBCR):
        # Without JFIF's header, the library would take red, green and blue for luma and chroma.
        is_plain = page.photometric == _RGB and not page.is_jfif
        options |= {"colorspace": "RGB" if is_plain else None, "outcolorspace": "RGB"}
    return options


def _check(page: Any, kind: str | None) -> None:
    bits = page.bitspersample
    problems = {
        f"the compression {getattr(page.compression, 'name', page.compression)}": (
            kind is None and page.compression != 1
        ),
        f"samples of {bits} bits in this format": (
            page.dtype is None
            or not isinstance(bits, int)
            or page.sampleformat == _COMPLEX_INTEGERS
            or (bits != 8 * page.dtype.itemsize and page.dtype.kind not in "bu")
        ),
        f"the predictor {page.predictor}": page.predictor not in (NONE, DIFFERENCES, FLOATS),
        "a predictor with LERC or with packed samples": (
            page.predictor != NONE
            and (kind == "lerc" or (bits not in _WHOLE and kind not in KINDS))
        ),
        "big-endian LERC": kind == "lerc" and page.parent.byteorder == ">" and bits != 8,
        "subsampled colours outside JPEG": page.is_subsampled and kind not in KINDS,
        "the JPEG strips of NDPI": page.jpegheader is not None,
    }
    for problem in (problem for problem, applies in problems.items() if applies):
        raise FormatError(f"ooc does not read {problem}")


def page_coding(
    page: Any, tables: bytes | None, grid: tuple[int, ...], shape: tuple[int, ...], is_last: bool
) -> Coding:
    """Of chunks of `grid`, which have the rows, columns and samples in `shape`.

    One that `is_last` lies at the bottom, and need hold only the rows that the image has.
    """
    kind = _COMPRESSIONS.get(page.compression)
    _check(page, kind)
    stored, bits = page.dtype.newbyteorder(page.parent.byteorder), page.bitspersample
    rows = shape[0]
    if is_last and page.tiledepth == 1:
        rows = (page.imagelength - 1) % shape[0] + 1
    settings = {"shape": shape, "dtype": stored.str}
    coders = []
    if kind in KINDS:
        options = _options(kind, page, tables, shape if page.is_tiled else (rows, *shape[1:]))
        settings |= {"dtype": page.dtype.str, "kind": kind, "options": options}
        least = rows, (page.imagewidth - 1) % shape[1] + 1
        coders.append(Coder(kind, settings | {"least": least}))
        if kind == "lerc" and (outer := page.tags.valueof(50674, (0, 0))[1]):
            coders.append(Coder(("zlib", "zstd")[outer - 1]))
    else:
        if page.predictor != NONE:
            name = "tiff-differences" if page.predictor == DIFFERENCES else "tiff-floats"
            coders.append(Coder(name, settings))
        if bits != 8 * stored.itemsize:
            coders.append(Coder("tiff-bits", {**settings, "dtype": page.dtype.str, "bits": bits}))
        if is_last:
            row = -(-math.prod(shape[1:]) * bits // 8)
            coders.append(Coder("tiff-padding", {"nbytes": shape[0] * row, "least": rows * row}))
        coders += [Coder(kind)] if kind else []
    if page.fillorder == _LOWEST_BIT_FIRST and (kind not in KINDS or kind in (*FAXES, "lerc")):
        coders.append(Coder("bitorder"))
    is_as_stored = all(coder.name in (kind, "tiff-padding", "bitorder") for coder in coders)
    return Coding(grid, stored if is_as_stored and kind not in KINDS else page.dtype, coders)


def new_coders(
    compression: Coder | None, shape: tuple[int, ...], dtype: np.dtype
) -> tuple[int, list[Coder]]:
    """The predictor of a new file, and its chain."""
    settings, last = {"shape": shape, "dtype": dtype.str}, [compression] if compression else []
    if dtype.kind == "b":
        return NONE, [Coder("tiff-bits", settings), *last]
    if last and dtype.kind == "f" and dtype.itemsize >= 4:
        return FLOATS, [Coder("tiff-floats", settings), *last]
    if last and dtype.kind in "iu" and dtype.itemsize <= 4:
        return DIFFERENCES, [Coder("tiff-differences", settings), *last]
    return NONE, last
