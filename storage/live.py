"""Sources for other libraries' open objects."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ooc.errors import Error, FormatError
from ooc.storage.containers import MemberSource, Region, Tiling
from ooc.storage.protocols import Corner

_bcolz_lock = threading.Lock()  # bcolz keeps caches in each array, and Blosc's state in globals
os.register_at_fork(
    before=_bcolz_lock.acquire,
    after_in_parent=_bcolz_lock.release,
    after_in_child=_bcolz_lock.release,
)


def is_instance(obj: Any, module: str, name: str) -> bool:
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


class DatasetSource(MemberSource):
    """A chunked array of another library's, read by indexing it."""

    def __init__(
        self, dataset: Any, name: str, chunks: tuple[int, ...], dtype: np.dtype, attrs: Any
    ) -> None:
        if dtype.kind in "OT":
            raise FormatError(
                f"{name} holds {dtype}, of no fixed size: for strings, open it by its path"
            )
        self._dataset, self.name, self.dtype, self.attrs = dataset, name, dtype, attrs
        super().__init__(name, "", dataset.shape)
        self.shape = tuple(map(int, dataset.shape))
        self.set_grid(chunks)
        self._tiling = Tiling(chunks, self.shape, dtype.itemsize)
        self.read_overhead = 2 * self._tiling.overhead  # with the tile that indexing returns

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        if self.shape:
            self._fill(self._tiling.cut(corner, out.shape), out)
        else:
            self._fill(iter([((), ())]), out.reshape(()))

    def _fill(self, tiles: Iterator[tuple[Region, Region]], out: np.ndarray) -> None:
        for stored, inside in tiles:
            out[inside] = self._dataset[stored]

    def _current_stamp(self) -> Hashable:
        return tuple(map(min, self._dataset.shape, self._stamp))  # it may grow

    def fingerprint(self) -> str:
        return os.urandom(16).hex()  # its values can change without a trace


class CarraySource(DatasetSource):
    """A bcolz carray with the rows that it has now, flushed or not."""

    def __init__(self, carray: Any, name: str) -> None:
        if carray.dtype.hasobject:
            raise FormatError("object arrays hold pickles, which ooc never loads")
        chunks = (int(carray.chunklen), *map(int, carray.shape[1:]))
        super().__init__(carray, name, chunks, carray.dtype, dict(carray.attrs.getall()))

    def _fill(self, tiles: Iterator[tuple[Region, Region]], out: np.ndarray) -> None:
        for (rows, *columns), inside in tiles:
            with _bcolz_lock:
                self.check()
                out[inside] = self._dataset[rows][:, *columns]

    def replaced(self) -> Error:
        return Error(
            f"the {self.name} had {self.shape[0]} rows and has {len(self._dataset)}: "
            "it was trimmed, or sent to another process without being flushed"
        )


class DaskSource(DatasetSource):
    """Each read computes the blocks that it covers."""

    def __init__(self, array: Any) -> None:
        if any(map(math.isnan, array.shape)):
            raise ValueError("the dask array's shape is unknown: call its compute_chunk_sizes()")
        if isinstance(array._meta, np.ma.MaskedArray):
            raise TypeError("ooc has no masked arrays: use dask.array.ma.filled(x, np.nan) first")
        chunks = tuple(max(1, length) for length in array.chunksize)
        super().__init__(array, "dask array", chunks, array.dtype, {})

    def _fill(self, tiles: Iterator[tuple[Region, Region]], out: np.ndarray) -> None:
        from dask.base import get_scheduler

        # ooc's threads are the parallelism, unless the user has a scheduler, such as a cluster's.
        scheduler = get_scheduler() or "synchronous"
        for stored, inside in tiles:
            rows = np.asarray(self._dataset[stored].compute(scheduler=scheduler))
            tile = out[*inside, ...]
            if rows.shape != tile.shape or not np.can_cast(rows.dtype, tile.dtype, "same_kind"):
                raise ValueError(
                    f"the dask array promised {tile.dtype} of shape {tile.shape} and gave "
                    f"{rows.dtype} of shape {rows.shape}: correct the dtype or chunks of map_blocks"
                )
            tile[...] = rows
