"""Strings of variable length, which ooc holds as text of the width of the longest.

Zarr's codec for them stores their count, and then the length and the UTF-8 of each.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ooc.errors import FormatError, require
from ooc.storage.chunks.files import DamageError

OBJECT_BYTES = 160  # what each string costs beside its letters, while a library holds it
LENGTHS = np.dtype("<u4")  # `decode` gives these for a width of 0


def lengths(strings: Collection[str]) -> np.ndarray:
    if any(string.endswith("\0") for string in strings):
        raise FormatError("a string ends in NUL, which NumPy's text would lose")
    return np.fromiter(map(len, strings), LENGTHS, len(strings))


def decode(data: memoryview, out: memoryview, settings: Mapping[str, Any]) -> memoryview:
    if 4 * int.from_bytes(data[:4], "little") > min(len(data), len(out)):
        raise DamageError("it counts more strings than it has room for")
    strings = require("numcodecs", "zarr").VLenUTF8().decode(data)
    sizes, width = lengths(strings), settings["width"]
    if width and sizes.max(initial=0) > width:
        raise DamageError("it has a string that is longer than any was when it was opened")
    values = np.frombuffer(out, f"U{width}" if width else LENGTHS, len(strings))
    values[...] = strings if width else sizes
    return out[: values.nbytes]


def encode(data: memoryview, out: memoryview, settings: Mapping[str, Any]) -> memoryview:
    raise FormatError("ooc writes text of fixed width, not strings of variable length")


def memory(nbytes: int, _: object) -> int:
    """`nbytes` has at least 8 for each string."""
    return 8 * nbytes
