"""A dataset's filters as codecs of ooc's, and the index that says where its chunks are."""

from __future__ import annotations

import array
import bisect
import functools
from typing import Any

import numpy as np

from ooc.storage.chunks.codecs import CODECS, Coder
from ooc.storage.chunks.coding import Coding
from ooc.storage.hdf5.encoding import h5py

NAMES = {row.hdf5: name for name, row in CODECS.items() if row.hdf5}
Pipeline = tuple[tuple[int, tuple[int, ...]], ...]  # the number and the parameters of each filter


def pipeline(creation: Any) -> Pipeline:
    """From a dataset's creation properties."""
    filters = map(creation.get_filter, range(creation.get_nfilters()))
    return tuple([(code, values) for code, _, values, _ in filters])


def _coder(code: int, values: tuple[int, ...], dtype: np.dtype) -> Coder | None:
    if code not in NAMES:
        return None
    signed = np.array(values, np.uint32).view(np.int32).tolist()  # zstd has negative levels
    settings = {key: value for key, value in zip(CODECS[NAMES[code]].parameters, signed) if key}
    coder = Coder.of(NAMES[code], settings, dtype)
    return coder if coder.is_writable else None


def is_like_numpy(dataset: Any) -> bool:
    """Whether the values are stored as NumPy has them in memory."""
    return bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


def _coders(filters: Pipeline, stored: np.dtype) -> list[Coder] | None:
    coders = [_coder(code, values, stored) for code, values in filters]
    return list(filter(None, coders)) if all(coders) else None


def coders_of(dataset: Any) -> list[Coder] | None:
    """None if only HDF5 itself can code these values: for a filter, or a type unlike NumPy's."""
    filters = pipeline(dataset.id.get_create_plist())
    return _coders(filters, dataset.dtype) if is_like_numpy(dataset) else None


@functools.lru_cache(64)  # so that thousands of files share one
def coding_of(
    filters: Pipeline, chunks: tuple[int, ...], stored: np.dtype, dtype: np.dtype
) -> Coding | None:
    """None if only HDF5 itself has one of the filters."""
    coders = _coders(filters, stored)
    return None if coders is None else Coding(chunks, dtype, coders)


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

    __slots__ = ("_counts", "_table")

    def __init__(self, dataset: Any) -> None:
        shape, sides, found = dataset.shape, dataset.chunks, array.array("Q")
        self._counts = [-(-size // side) for size, side in zip(shape, sides)]

        def note(chunk: Any) -> None:
            if all(map(int.__lt__, chunk.chunk_offset, shape)):
                place = self._place(map(int.__floordiv__, chunk.chunk_offset, sides))
                found.extend((place, chunk.byte_offset, chunk.size, chunk.filter_mask))

        dataset.id.chunk_iter(note)
        if not all(map(int.__lt__, places := found[::4], places[1:])):
            table = np.frombuffer(found, np.uint64).reshape(-1, 4)
            table[:] = table[np.argsort(places)]
        self._table = found

    def _place(self, index: Any) -> int:
        place = 0
        for at, count in zip(index, self._counts):
            place = place * count + at
        return place

    def find(self, index: tuple[int, ...]) -> list[int] | None:
        table, place = self._table, self._place(index)
        at = 4 * place  # unless some chunks before it are absent
        if at >= len(table) or table[at] != place:
            at = 4 * bisect.bisect_left(memoryview(table)[::4], place)
        return table[at + 1 : at + 4].tolist() if at < len(table) and table[at] == place else None
