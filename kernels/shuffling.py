"""The byte shuffle of HDF5 and Zarr: first bytes of all elements, then second bytes, and so on."""

from __future__ import annotations

import functools

import numpy as np

from ooc.kernels.linking import Entry, link

_WORTH_COMPILING = 32 << 10  # bytes; NumPy takes twenty times as long for each


@functools.cache
def _entry(itemsize: int, undo: bool) -> Entry:
    def write_modules() -> list[str]:
        from ooc.kernels.addressing import BYTE, ByteKernel

        code, element = ByteKernel(), np.dtype(f"u{itemsize}")
        elements, planes = code.arrays(2)
        for at, lanes in code.vectors(code.rows):
            places = [planes + code.rows * byte + at for byte in range(itemsize)]
            if undo:
                parts = [code.load(place, BYTE, lanes).convert(element) for place in places]
                for byte, part in enumerate(parts[1:], 1):
                    parts[0] |= part << 8 * byte
                code.store(elements + at * itemsize, parts[0], element)
            else:
                whole = code.load(elements + at * itemsize, element, lanes)
                for byte, place in enumerate(places):
                    code.store(place, whole >> 8 * byte, BYTE)
        return code.finish()

    return link(f"shuffle {itemsize} {undo}", write_modules)


def shuffle(data: memoryview, out: memoryview, itemsize: int, undo: bool) -> None:
    """Between buffers of one size. Bytes after the last whole element stay as they are."""
    count = len(data) // itemsize
    end = count * itemsize
    source, target = np.frombuffer(data, np.uint8, end), np.frombuffer(out, np.uint8, end)
    elements, planes = (target, source) if undo else (source, target)
    if itemsize in (2, 4, 8) and end >= _WORTH_COMPILING:
        _entry(itemsize, undo)((elements, planes), b"", count, 0)
    elif undo:
        elements.reshape(count, itemsize)[...] = planes.reshape(itemsize, count).T
    else:
        planes.reshape(itemsize, count)[...] = elements.reshape(count, itemsize).T
    out[end:] = data[end:]
