"""The order of panels whose windows overlap, and the chunks that stay decoded between them.

Panels go in groups. A group runs the whole length of one cut, and is as wide along the later ones
as the budget allows. One layer of its chunks stays decoded, so only those at its sides are decoded
again. Where chunks are too large for that, only their rims stay, and each is decoded twice.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ooc.graph.boxes import Box, Cut, Side
from ooc.runtime.sharing import ChunkRing, track
from ooc.storage.protocols import BoxSource, Corner, Source

Windows = tuple[Corner, Corner, list[tuple[Source, Box]]]  # of a region, after its two corners
_WIDE_ENOUGH = 12  # times the chunks that two groups share


class _Reach(NamedTuple):
    """How a window moves along one axis of its store, in chunks."""

    cut: int | None
    advance: float  # from one panel to the next
    window: int  # the most that one panel touches
    total: int  # that any touches
    overlaps: bool
    rim: int  # the positions that it needs of a neighbour's chunk, if they are few

    @property
    def shared(self) -> float:
        return max(0, self.window - self.advance)

    def across(self, panels: int) -> int:
        return min(self.total, self.window + math.ceil((panels - 1) * self.advance))


def _reach(sides: list[tuple[Side, int]], chunk: int, cuts: Sequence[Cut]) -> _Reach:
    """From a window's side in each region, with the number of panels along that."""
    cut, pace = sides[0][0].cut, sides[0][0].pace
    advance = 0 if cut is None else cuts[cut].size * pace
    window, ends, rims = 0, [], [0]
    for side, panels in sides:
        is_regular = panels == 1 or not advance % chunk
        into = side.start % chunk if is_regular else chunk - 1
        window = max(window, (into + side.length - 1) // chunk + 1)
        ends += [at + n * advance for at in (side.start, side.stop - 1) for n in (0, panels - 1)]
        thickest = min(side.length - abs(advance), chunk // 4) if advance and is_regular else 0
        rims += [rim for rim in (-side.start % chunk, side.stop % chunk) if rim <= thickest]
    overlaps = cut is not None and any(side.length > abs(advance) for side, _ in sides)
    total = max(ends) // chunk - min(ends) // chunk + 1
    return _Reach(cut, abs(advance) / chunk, min(window, total), total, overlaps, max(rims))


def needed_bytes(rings: Mapping[Hashable, ChunkRing], threads: int) -> int:
    return sum([ring.nbytes + threads * ring.thread_bytes for ring in rings.values()])


class Sharing:
    """False if no windows overlap."""

    def __init__(self, cuts: Sequence[Cut], regions: Sequence[Windows]) -> None:
        self._panels = [cut.panels for cut in cuts]
        found = collections.defaultdict(list)
        for low, high, windows in regions:
            for source, box in windows:
                if isinstance(source, BoxSource) and not source.flat:
                    sides = [(s, 1 if s.cut is None else high[s.cut] - low[s.cut]) for s in box]
                    found[source, track(source, box)].append(sides)
        self._tracks: dict[tuple[Source, Hashable], list[_Reach]] = {}
        for (source, key), boxes in found.items():
            axes = zip(zip(*boxes), source.chunk_shape)
            reaches = [_reach(list(sides), chunk, cuts) for sides, chunk in axes]
            if any(reach.overlaps for reach in reaches):
                self._tracks[source, key] = reaches

    def __bool__(self) -> bool:
        return bool(self._tracks)

    def within(
        self, room: int, threads: int, in_order: bool
    ) -> tuple[Corner, dict[Hashable, ChunkRing]]:
        """The sides of a group, and the rings. With `in_order`, the panels stay in C order."""
        groups = self._ordered_groups() if in_order else self._groups()
        choices = []
        for group, by_rims in itertools.product(groups, (False, True)):
            rings = {
                key: self._ring(source, reaches, group, threads, by_rims)
                for (source, key), reaches in self._tracks.items()
            }
            if needed_bytes(rings, threads) <= room:
                choices.append((group, rings))
        return min(
            choices,
            key=lambda choice: sum([ring.decoded_bytes for ring in choice[1].values()]),
            default=(tuple(self._panels), {}),
        )

    def _wanted(self) -> list[int]:
        """For each cut, the panels that a group should have along it."""
        wanted = [1] * len(self._panels)
        for reaches in self._tracks.values():
            for reach in reaches:
                if reach.cut is not None and reach.shared:
                    panels = math.ceil(_WIDE_ENOUGH * reach.shared / reach.advance)
                    wanted[reach.cut] = max(wanted[reach.cut], panels, 2)
        return wanted

    def _ordered_groups(self) -> Iterator[Corner]:
        for first, wanted in enumerate(self._wanted()):
            if wanted > 1:
                yield (*[1] * first, *self._panels[first:])

    def _groups(self) -> Iterator[Corner]:
        """Narrower and narrower."""
        wanted = self._wanted()
        first = next((at for at, panels in enumerate(wanted) if panels > 1), 0)
        wanted[first] = self._panels[first]
        while True:
            group = [_evened(*pair) for pair in zip(wanted, self._panels)]
            yield tuple(group)
            later = [at for at in range(first + 1, len(group)) if group[at] > 1]
            if not later:
                return
            widest = max(later, key=group.__getitem__)
            wanted[widest] = group[widest] * 3 // 4

    def _ring(
        self, source: Source, reaches: list[_Reach], group: Corner, threads: int, by_rims: bool
    ) -> ChunkRing:
        first = next((at for at, panels in enumerate(group) if panels > 1), 0)
        sides, rims = [], tuple([reach.rim * by_rims for reach in reaches])
        shared, own = 1.0, float(any(rims))  # pixels decoded for the ring, and by panels themselves
        for reach, chunk, length in zip(reaches, source.chunk_shape, source.shape):
            panels, side = (
                (1, 1) if reach.cut is None else (self._panels[reach.cut], group[reach.cut])
            )
            once, twice = min(length, reach.total * chunk), reach.shared * chunk
            shared *= once + (-(-panels // side) - 1) * twice
            own *= once + (panels - 1) * twice * (not reach.rim)
            if reach.cut == first:  # the layers that threads are at work on
                side = 1 + 2 * (threads - 1) // (math.prod(group[first + 1 :]) + 1)
            sides.append(reach.across(side))
        return ChunkRing(source, tuple(sides), rims, round((shared + own) * source.dtype.itemsize))


def _evened(side: int, panels: int) -> int:
    """The narrowest groups that are no more in number."""
    return -(-panels // -(-panels // side))
