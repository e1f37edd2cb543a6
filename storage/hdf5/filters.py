"""A dataset's filters as codecs of ooc's, and the index that says where its chunks are."""

from __future__ import annotations

import array
import math
from typing import Any

import numpy as np

from ooc.storage.chunks.codecs import CODECS, Coder
from ooc.storage.hdf5.encoding import h5py

NAMES = {row.hdf5: name for name, row in CODECS.items() if row.hdf5}


def pipeline(dataset: Any) -> list[tuple[int, tuple[int, ...]]]:
    """The number and the parameters of each filter."""
    creation = dataset.id.get_create_plist()
    filters = map(creation.get_filter, range(creation.get_nfilters()))
    return [(code, values) for code, _, values, _ in filters]


def _coder(code: int, values: tuple[int, ...], dtype: np.dtype) -> Coder | None:
    if code not in NAMES:
        return None
    signed = np.array(values, np.uint32).view(np.int32).tolist()  # zstd has negative levels
    settings = {key: value for key, value in zip(CODECS[NAMES[code]].parameters, signed) if key}
    coder = Coder.of(NAMES[code], settings, dtype)
    return coder if coder.is_writable else None


def coders_of(dataset: Any) -> list[Coder] | None:
    """None if only HDF5 itself can code these values: for a filter, or a type unlike NumPy's."""
    if dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype, logical=True):
        return None
    coders = [_coder(code, values, dataset.dtype) for code, values in pipeline(dataset)]
    return list(filter(None, coders)) if all(coders) else None


def can_index(dataset: Any) -> bool:
    """Whether HDF5 lists the chunks rightly.

    In its newer files it gives wrong positions if the one unlimited axis is not the first. Its
    older releases give offsets that leave out the user's block at the start of the file.
    """
    unlimited = [axis for axis, most in enumerate(dataset.maxshape) if most is None]
    is_shifted = dataset.file.userblock_size and h5py.version.hdf5_version_tuple < (1, 14, 5)
    is_turned = len(unlimited) == 1 and unlimited != [0]
    return hasattr(dataset.id, "chunk_iter") and not (is_shifted or is_turned)


class ChunkIndex:
    """For each chunk that was written: its place in the grid, offset, size and skipped filters."""

    def __init__(self, dataset: Any) -> None:
        shape, sides, found = dataset.shape, dataset.chunks, array.array("Q")
        self._counts = [-(-size // side) for size, side in zip(shape, sides)]

        def note(chunk: Any) -> None:
            if all(map(int.__lt__, chunk.chunk_offset, shape)):
                place = self._place(map(int.__floordiv__, chunk.chunk_offset, sides))
                found.extend((place, chunk.byte_offset, chunk.size, chunk.filter_mask))

        dataset.id.chunk_iter(note)
        table, count = np.frombuffer(found, np.uint64).reshape(-1, 4), math.prod(self._counts)
        is_full = len(table) == count and all(map(int.__eq__, found[::4], range(count)))
        if not is_full:  # or they were not listed in order
            table = table[np.argsort(table[:, 0])]
            is_full = len(table) == count and bool((table[:, 0] == np.arange(count)).all())
        self._places, self._entries = None if is_full else table[:, 0].copy(), table[:, 1:]

    def _place(self, index: Any) -> int:
        place = 0
        for at, count in zip(index, self._counts):
            place = place * count + at
        return place

    def find(self, index: tuple[int, ...]) -> list[int] | None:
        at = place = self._place(index)
        if self._places is not None:
            at = int(self._places.searchsorted(np.uint64(place)))
            if at == len(self._places) or self._places[at] != place:
                return None
        return self._entries[at].tolist()
