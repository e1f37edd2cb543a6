"""Sources for other libraries' open objects, recognised without importing those libraries."""

from __future__ import annotations

import math
import os
import sys
import threading
from typing import Any

import numpy as np

from ooc.errors import Error, FormatError
from ooc.storage.protocols import Source, TableSource

_bcolz_lock = threading.Lock()  # bcolz keeps caches in each array, and Blosc's state in globals
os.register_at_fork(
    before=_bcolz_lock.acquire,
    after_in_parent=_bcolz_lock.release,
    after_in_child=_bcolz_lock.release,
)


def _is_instance(obj: Any, module: str, name: str) -> bool:
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def wrap(obj: Any) -> Source | TableSource | None:
    """A source that reads through `obj`, or None if it is of no kind known here."""
    if _is_instance(obj, "bcolz", "carray"):
        return CarraySource(obj, "carray")
    if _is_instance(obj, "bcolz", "ctable"):
        columns: dict[str, Source] = {
            name: CarraySource(obj.cols[name], f"ctable::{name}") for name in obj.names
        }
        if len({column.shape[0] for column in columns.values()}) > 1:
            raise FormatError("the ctable's columns differ in length")
        return TableSource(columns, dict(obj.attrs.getall()))
    return None


class CarraySource(Source):
    """A bcolz carray with the rows that it has now, flushed or not."""

    def __init__(self, carray: Any, name: str) -> None:
        if carray.dtype.hasobject:
            raise FormatError("object arrays hold pickles, which ooc never loads")
        self._carray, self.name = carray, name
        self.shape = tuple(map(int, carray.shape))
        self.dtype, self.chunklen = carray.dtype, int(carray.chunklen)
        self.attrs = dict(carray.attrs.getall())
        chunk_bytes = self.chunklen * math.prod(self.shape[1:]) * self.dtype.itemsize
        self.read_overhead = 5 * chunk_bytes  # the slice, the chunk, its frame and Blosc's blocks

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        for row in range(start, stop, self.chunklen):
            end = min(row + self.chunklen, stop)
            with _bcolz_lock:
                self.check()
                out[row - start : end - start] = self._carray[row:end]

    def check(self) -> None:
        if len(self._carray) < self.shape[0]:
            raise Error(
                f"the {self.name} had {self.shape[0]} rows and has {len(self._carray)}: "
                "it was trimmed, or sent to another process without being flushed"
            )

    def fingerprint(self) -> str:
        return os.urandom(16).hex()  # its values can change without a trace
