"""The codecs of TIFF that know the shape of a strip or tile: rows, columns and samples."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import imagecodecs
import numpy as np

from ooc.errors import FormatError
from ooc.storage.chunks.files import DamageError

Settings = Mapping[str, Any]
_library: Any = imagecodecs
FAXES = {"ccittrle": (2,), "ccittfax3": (3,), "ccittfax4": (4,)}
KINDS = {  # of `decode_picture`, by imagecodecs' names, with TIFF's numbers
    "jpeg": (7,), "jpeg2k": (34712, 33003, 33004, 33005), "jpegxl": (50002, 52546),
    "png": (34933,), "webp": (50001, 34927), "lerc": (34887,), **FAXES,
}  # fmt: skip


def _values(data: memoryview, settings: Settings, dtype: Any) -> np.ndarray:
    shape = settings["shape"]
    if len(data) < (nbytes := math.prod(shape) * np.dtype(dtype).itemsize):
        raise DamageError(f"it decodes to {len(data)} bytes, where {nbytes} are expected")
    return np.ndarray(shape, dtype, data)


def memory(nbytes: int, settings: Settings | None) -> int:
    return 6 * nbytes + (1 << 20)  # JPEG 2000 holds each sample as 32 bits


def _decode_lerc(data: memoryview) -> np.ndarray:
    """It keeps NaN as a mask, and transparency too."""
    picture, valid = _library.lerc_decode(data, masks=True)
    if valid is not None and not valid.all():
        if picture.dtype.kind != "f" or valid.shape != picture.shape[:2]:
            raise FormatError("ooc reads LERC's masks only as the NaN of whole pixels")
        picture[~valid] = np.nan
    return picture


def decode_picture(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    """A whole file of its own, such as a JPEG. At an edge it may be only the part in `least`."""
    kind = settings["kind"]
    decode = _decode_lerc if kind == "lerc" else getattr(_library, f"{kind}_decode")
    picture, values = decode(data, **settings["options"]), _values(out, settings, settings["dtype"])
    picture = picture.reshape(*picture.shape[:2], -1)[: len(values), : values.shape[1]]
    rows, columns, samples = picture.shape
    least = settings["least"]
    fits = rows >= least[0] and columns >= least[1] and samples == values.shape[2]
    if not fits or picture.dtype.itemsize != values.itemsize:
        raise DamageError(f"it holds {picture.dtype}{picture.shape}, which is not its shape")
    values[:rows, :columns] = picture
    return out[: values.nbytes]


def pad(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    """The last strip may lack the rows below the image, and any may have spare bytes."""
    nbytes, least = settings["nbytes"], settings["least"]
    if len(data) < least:
        raise DamageError(f"it decodes to {len(data)} bytes, where {least} are expected")
    out[:least] = data[:least]
    return out[:nbytes]


def reverse_bits(data: memoryview, out: memoryview, _: Settings) -> memoryview:
    _library.bitorder_decode(data, out=out[: len(data)])
    return out[: len(data)]


def add_up(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    """Undoes the differences along each row, which are of the bits, even in floats."""
    stored = np.dtype(settings["dtype"])
    values = _values(out, settings, f"u{stored.itemsize}")
    values[...] = _values(data, settings, f"{stored.byteorder}u{stored.itemsize}")
    _library.delta_decode(values, axis=-2, out=values)
    return out[: values.nbytes]


def subtract(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    bits = f"u{np.dtype(settings['dtype']).itemsize}"
    values, differences = _values(data, settings, bits), _values(out, settings, bits)
    differences[:, 0] = values[:, 0]
    np.subtract(values[:, 1:], values[:, :-1], out=differences[:, 1:])
    return out[: values.nbytes]


def predict_floats(way: str, data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    dtype = np.dtype(settings["dtype"]).newbyteorder("=")
    result = _values(out, settings, dtype)
    getattr(_library, f"floatpred_{way}")(_values(data, settings, dtype), axis=-2, out=result)
    return out[: result.nbytes]


def unpack(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    """Values of a few bits each. Every row begins a byte."""
    values, bits = _values(out, settings, settings["dtype"]), settings["bits"]
    run = values[0].size
    packed = _values(data, {"shape": (len(values) * -(-run * bits // 8),)}, np.uint8)
    values.reshape(-1)[:] = _library.packints_decode(packed, values.dtype, bits, runlen=run)
    return out[: values.nbytes]


def pack_booleans(data: memoryview, out: memoryview, settings: Settings) -> memoryview:
    values = _values(data, settings, bool)
    packed = np.packbits(values.reshape(len(values), -1), axis=1).reshape(-1)
    out[: len(packed)] = packed.data
    return out[: len(packed)]
