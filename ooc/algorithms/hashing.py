"""Hash tables in memory. `kernels/hashing.py` has their form, and the loops."""

from __future__ import annotations

import functools
import struct
from typing import NamedTuple

import numpy as np

from ooc.algorithms.building import INDEX
from ooc.graph.node import power_of_two
from ooc.kernels import hashing
from ooc.kernels.hashing import NUMBER, EntryLayout
from ooc.kernels.linking import Entry, link

MOST_ENTRIES = 1 << 30  # the index has 32 bits for each
INDEX_BYTES = 4 * NUMBER.itemsize  # for each entry, at most
_SPARSE = 1 << 16  # an index up to this size stays in the cache, so it may as well avoid collisions


@functools.lru_cache(maxsize=256)
def _kernel(name: str, layout: EntryLayout) -> Entry:
    return link(f"{name} {layout}", functools.partial(getattr(hashing, name), layout))


def index_size(entries: int, sparse: bool = False) -> int:
    """At least half of an index stays free."""
    return power_of_two(max(2, 4 * entries - 1, min(32 * entries, _SPARSE) * sparse))


class HashTable(NamedTuple):
    """Its arrays change in place. Whoever adds to it sees to it that there is room."""

    entries: np.ndarray
    places: np.ndarray  # the index
    filled: np.ndarray  # 0-d

    @classmethod
    def within(cls, entries: np.ndarray, places: np.ndarray | None = None) -> HashTable:
        """An empty one. `places` are zeros."""
        places = np.zeros(index_size(len(entries)), NUMBER) if places is None else places
        return cls(entries, places, np.array(0, INDEX))

    @property
    def held(self) -> np.ndarray:
        return self.entries[: self.filled]

    def _call(self, name: str, layout: EntryLayout, *arrays: np.ndarray, first: int = 0) -> None:
        bits = struct.pack("q", len(self.places).bit_length() - 1)
        arguments = self.places, self.entries, self.filled, *map(np.ascontiguousarray, arrays)
        _kernel(name, layout)(arguments, bits, len(arrays[0]), first)

    def add_rows(self, layout: EntryLayout, first_row: int, *columns: np.ndarray) -> None:
        self._call("add_rows", layout, *columns, first=first_row)

    def add_entries(self, layout: EntryLayout, later: np.ndarray) -> None:
        self._call("add_entries", layout, later)

    def find_rows(self, layout: EntryLayout, *keys: np.ndarray) -> np.ndarray:
        self._call("find_rows", layout, *keys, out := np.empty(len(keys[0]), INDEX))
        return out
