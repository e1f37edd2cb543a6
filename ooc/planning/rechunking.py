"""Saves to a grid that runs across that of the inputs, as time series run across maps.

A panel made of whole chunks of both needs nothing special. Where that is too large, the result is
first put in memory or in temporary tiles, and then written a few of the output's chunks at a time.
The result is cut alike on every route, so its bits do not depend on which one the budget picks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from ooc.graph.boxes import Cut, Paneled
from ooc.graph.kinds import Input
from ooc.graph.node import Limits, Node, make, postorder, power_of_two
from ooc.options import Options
from ooc.planning.passes import Phase, Request, chunklens
from ooc.planning.sizing import is_deep, output_cuts
from ooc.runtime.readers import Slot
from ooc.storage.protocols import Corner, Sink
from ooc.storage.tiles import TiledScratch

# Plans requests within so many bytes. The flag says that they read only what was put aside.
Fit = Callable[[Sequence[Request], int, bool], Phase]
_BAND_SHARES = (12, 48, 192, 768)  # of each thread's part of the budget
_LARGE_BAND = 8  # steps
_BANDS_EACH = 2  # with fewer for each thread, the threads would wait for each other


class _Rechunk:
    def __init__(self, node: Node, sink: Sink) -> None:
        self.node, self.sink, self._chunks = node, sink, output_cuts(node, sink)
        self._panel = [Cut(length, length) for length in node.shape]
        self._root = node
        if isinstance(op := node.op, Paneled) and op.direct:
            self._root = op.root
            for axis, cut in zip(op.axes, op.cuts):
                self._panel[axis] = cut
        self.sides = tuple([cut.size for cut in self._panel])
        self._row_bytes = math.prod(self.sides[1:]) * node.dtype.itemsize
        self.band_bytes = min(sink.chunklen, node.rows) * self._row_bytes

    def joins_large_band(self, chunk_bytes: int) -> bool:
        uncut = self._root is self.node and not self.sink.flat
        return uncut and self.band_bytes > _LARGE_BAND * chunk_bytes

    def column(self, room: int) -> list[Cut]:
        """As many whole chunks of the output as fit the room and divide a panel."""
        cuts = list(self._chunks)
        for axis in reversed(range(1, len(cuts))):
            cut = cuts[axis]
            nbytes = math.prod([min(c.size, c.length) for c in cuts]) * self.node.dtype.itemsize
            rounds = -(-cut.panels // max(1, room // nbytes))
            count = self._dividing(axis, -(-cut.panels // rounds), cut.size)
            cuts[axis] = cut._replace(size=count * cut.size)
        return cuts

    def tiles(self, room: int) -> TiledScratch:
        """A band of them fits the room while they are written, and a column while they are read."""
        rows = min(max(1, room // self._row_bytes), self.sink.chunklen, self.node.rows)
        stored = max([n for n in chunklens(postorder([self._root])) if n <= rows], default=1)
        rows = self._dividing(0, stored * power_of_two(rows // stored), 1)
        cuts = [Cut(self.node.rows, rows, self._panel[0].phase % rows), *self.column(room)[1:]]
        sides: Corner = tuple([min(cut.size, cut.length + cut.phase) for cut in cuts])
        return TiledScratch(self.node.shape, self.node.dtype, sides, tuple([c.phase for c in cuts]))

    def _dividing(self, axis: int, most: int, unit: int) -> int:
        """Up to `most` units, so that no tile lies in two panels."""
        cut = self._panel[axis]
        return next(n for n in range(most, 0, -1) if cut.panels == 1 or not cut.size % (n * unit))

    def copy(self, held: Slot | TiledScratch, room: int) -> Request:
        value = make(Input(held), (), self.node.shape, self.node.dtype)
        pairs = [pair for pair in enumerate(self.column(room)) if pair[1].panels > 1]
        if pairs:
            axes, cuts = zip(*pairs)
            value = make(Paneled(value, (), cuts, axes, axes, True), (), value.shape, value.dtype)
        return Request(value, self.sink)


def routes(requests: Sequence[Request], options: Options, fit: Fit) -> Iterator[Phase]:
    """Plans for the requests, the quickest first."""
    memory, threads = options.memory, options.threads
    sinks = {
        at: _Rechunk(node, sink)
        for at, (node, sink) in enumerate(requests)
        if isinstance(sink, Sink) and sink.chunk_shape
    }
    deep = {
        at: job
        for at, job in sinks.items()
        if is_deep(job.node, job.sink, job.sides, options.chunk_bytes)
    }
    direct = fit(requests, memory, False)
    few_bands = any(j.node.nbytes < _BANDS_EACH * threads * j.band_bytes for j in deep.values())
    if not few_bands:
        yield direct
    if deep and options.executor is None and sum(j.node.nbytes for j in deep.values()) < memory:
        slots = {at: Slot(job.node) for at, job in deep.items()}
        yield _by_way_of(slots, deep, requests, memory, 2 * options.chunk_bytes, fit)
    yield direct
    # A band of just a few chunks is too much as well, if they are large and it is joined from rows.
    deep |= {at: job for at, job in sinks.items() if job.joins_large_band(options.chunk_bytes)}
    starved = []
    for share in _BAND_SHARES if deep else ():
        limits = Limits(options.chunk_bytes, max(1, memory // (share * threads)))
        room = min([limits.shuffle_bytes(job.node) for job in deep.values()])
        tiles = {at: job.tiles(room) for at, job in deep.items()}
        phase = _by_way_of(tiles, deep, requests, memory, room, fit)
        if any(planned.work.threads < planned.work.useful(threads) for planned in phase.passes):
            starved.append(phase)
        else:
            yield phase
    yield from starved


def _by_way_of(
    held: dict[int, Slot] | dict[int, TiledScratch],
    jobs: dict[int, _Rechunk],
    requests: Sequence[Request],
    memory: int,
    room: int,
    fit: Fit,
) -> Phase:
    in_memory = sum(value.nbytes for value in held.values() if isinstance(value, Slot))
    on_disk = sum(value.nbytes for value in held.values()) - in_memory
    redirected = [Request(node, held.get(at, to)) for at, (node, to) in enumerate(requests)]
    first = fit(redirected, memory - in_memory, False)
    copies = [job.copy(held[at], room) for at, job in jobs.items()]
    second = fit(copies, max(1, memory - in_memory - first.reserved), True)
    for planned in second.passes:
        planned.held_bytes += first.reserved
    for planned in (passes := first.passes + second.passes):
        planned.held_bytes += in_memory
        planned.staged_bytes += on_disk
        planned.compressible_bytes = on_disk
    passes[-1].drops += held.values()
    return first._replace(passes=passes)
