"""Any range of a Parquet column's rows, though Arrow decodes a row group only from its start."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ooc.storage.tables.batches import STAGING, Batches, BatchFile

_SKIPS_FOR_A_ROW = 4  # rows that may be decoded in vain for each that is wanted
_MOST_DEBT = 2  # times a row group's rows, decoded in vain beyond that, before it is staged


class RowGroups:
    """Those of one column. `decode(group)` gives the arrays of one in turn.

    Reads that keep jumping about in a group would take quadratic time, so such a group is staged.
    """

    def __init__(self, starts: Sequence[int], decode: Callable[[int], Iterator[Any]]) -> None:
        self.starts, self.decode = starts, decode
        self.staged: dict[int, Batches] = {}
        self._debts: collections.Counter[int] = collections.Counter()

    def account(self, group: int, skipped: int, wanted: int) -> None:
        if not skipped and group not in self._debts:
            return
        debt = self._debts[group] = max(0, self._debts[group] + skipped - _SKIPS_FOR_A_ROW * wanted)
        if debt > _MOST_DEBT * (self.starts[group + 1] - self.starts[group]):
            with STAGING:
                if group not in self.staged:
                    batches = Batches(BatchFile())
                    for array in self.decode(group):
                        batches.append(array)
                    self.staged[group] = batches


class _Place:
    """Within a row group: `array` is the latest that was decoded, and begins at row `start`."""

    def __init__(self, groups: RowGroups, group: int) -> None:
        self.group, self.start = group, groups.starts[group]
        self._arrays, self._end = groups.decode(group), groups.starts[group + 1]
        self.array: Any = []
        self.is_done = False

    def rows(self, start: int, stop: int) -> Iterator[Any]:
        while start < stop:
            while start >= self.start + len(self.array):
                self.start, self.array = self.start + len(self.array), []
                self.array = next(self._arrays)
            piece = self.array[start - self.start : stop - self.start]
            start += len(piece)
            yield piece
        self.is_done = stop == self._end


class GroupScan:
    """Belongs to one thread."""

    def __init__(self, groups: RowGroups, places: int) -> None:
        self._groups, self._most = groups, places
        self._places: list[_Place] = []  # the latest last

    def __call__(self, start: int, stop: int) -> Iterator[Any]:
        groups = self._groups
        while start < stop:
            group = bisect.bisect_right(groups.starts, start) - 1
            first, end = groups.starts[group], min(stop, groups.starts[group + 1])
            usable = [at for at in self._places if at.group == group and at.start <= start]
            place = max(usable, key=lambda at: at.start, default=None)
            decoded = place.start + len(place.array) if place else first
            groups.account(group, max(0, start - decoded), end - start)
            if staged := groups.staged.get(group):
                yield from staged.scan(start - first, end - first)
            else:
                others = [at for at in self._places if at is not place]
                others.sort(key=lambda at: not at.is_done)
                self._places = others[max(0, len(others) + 1 - self._most) :]
                place = place or _Place(groups, group)
                del others, usable
                yield from place.rows(start, end)
                self._places.append(place)  # only now, as one that failed cannot go on
            start = end
