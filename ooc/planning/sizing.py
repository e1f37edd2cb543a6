"""The size of a job's panels: the cheapest that doubling their sides can reach.

Costs are in bytes decoded, so a cost of 1 for each byte of an input is reading it once.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from ooc.graph.boxes import Cut, chunking
from ooc.graph.kinds import Input, Scalar, source_in
from ooc.graph.node import Link, Node, Shape
from ooc.storage.protocols import Grid, Sink

Cuts = tuple[Cut, ...]
_FILE_RUN, _MEMORY_RUN = 1024, 64  # the cost of each separate byte range of a box
_COPY = 0.15  # of moving chunks into a wider band
_HALO = 0.5  # of copying and computing what a neighbouring panel has too
_STAGING = 3  # of a band so large that it will go through temporary space
_LONGEST = 4096  # in `chunk_bytes`; a panel is lost to an interruption, and fills one dask task


class Flow(NamedTuple):
    """Position `p` along a cut needs an axis from `offset + pace * p`, for `spread` more."""

    cut: int
    pace: int
    offset: int
    spread: int

    def through(self, link: Link) -> Flow:
        low = link.start + link.step * (self.offset + self.spread * (link.step < 0))
        spread = self.spread * abs(link.step) + max(0, link.width - abs(link.step))
        return Flow(self.cut, self.pace * link.step, low, spread)

    def joined(self, other: Flow) -> Flow:
        low = min(self.offset, other.offset)
        high = max(self.offset + self.spread, other.offset + other.spread)
        return Flow(self.cut, self.pace, low, high - low)


Flows = tuple[Flow | None, ...]  # for each axis of a node


class Outlet(NamedTuple):
    """Where the result goes. `chunks` and `axes`, the result's, go by the axes that may be cut."""

    like: Node
    axes: dict[int, int]
    chunks: dict[int, Cut]
    run_cost: int
    grid: Grid = None

    @classmethod
    def of(cls, like: Node, sink: Sink | None, axes: dict[int, int]) -> Outlet:
        if sink is None or sink.flat:
            return cls(like, axes, {}, _FILE_RUN if sink else _MEMORY_RUN)
        cuts = output_cuts(like, sink)
        return cls(like, axes, {axis: cuts[own] for axis, own in axes.items()}, 0, sink.chunk_shape)

    def side(self, axis: int) -> int:
        return self.chunks[axis].size if axis in self.chunks else 1


class _Value(NamedTuple):
    """All that matters of a node. `chunks` is None unless it is stored."""

    shape: Shape
    itemsize: int
    flows: Flows
    chunks: Shape | None = None
    run_cost: int = 0  # if it is read in place

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def sides(self, cuts: Cuts) -> list[int]:
        return [
            min(n, cuts[flow.cut].size * abs(flow.pace) + flow.spread) if flow else n
            for n, flow in zip(self.shape, self.flows)
        ]

    def halos(self, cuts: Cuts) -> list[float]:
        """Along each axis, what a panel needs of its neighbours, as a share of its own."""
        return [
            flow.spread / (cuts[flow.cut].size * abs(flow.pace))
            if flow and cuts[flow.cut].panels > 1
            else 0
            for flow in self.flows
        ]


def chunk_size(stored: Node) -> int:
    sides = [min(size, n) for (size, _), n in zip(chunking(stored), stored.shape)]
    return math.prod(sides) * stored.dtype.itemsize


def good_band(chunk: int, chunk_bytes: int) -> int:
    """The most bytes that a step should have to hold of one value."""
    return 2 * max(chunk, chunk_bytes)


def output_cuts(like: Node, sink: Sink) -> list[Cut]:
    """The chunks of an output, along each axis."""
    grid = sink.chunk_shape or (sink.chunklen, *like.shape[1:])
    phases = {0: sink.phase, **sink.phases}
    return [Cut(n, grid[axis], phases.get(axis, 0)) for axis, n in enumerate(like.shape)]


def is_deep(like: Node, sink: Sink, sides: Shape, chunk_bytes: int) -> bool:
    """Whether a panel with these sides must hold much before it can write a chunk."""
    if not sink.chunk_shape or sink.flat or not like.nbytes:
        return False
    return _output_excess(sides, sink.chunk_shape, like.dtype.itemsize, chunk_bytes) > 2


def _output_excess(sides: Sequence[int], chunks: Shape, itemsize: int, chunk_bytes: int) -> float:
    band = min(sides[0], chunks[0]) * math.prod(sides[1:]) * itemsize
    return band / good_band(math.prod(map(min, sides, chunks)) * itemsize, chunk_bytes)


class Sizing:
    def __init__(
        self,
        frame: Node,
        axes: tuple[int, ...],
        reached: Sequence[tuple[Node, Flows]],
        barriers: Container[Node],
        outlet: Outlet,
        chunk_bytes: int,
    ) -> None:
        self._lengths = [frame.shape[axis] for axis in axes]
        self._fixed = [outlet.chunks.get(axis) for axis in axes]
        self._chunk_bytes = chunk_bytes
        self._inputs: collections.Counter[_Value] = collections.Counter()
        self._computed: set[_Value] = set()
        for node, flows in reached:
            if node.ndim and node.nbytes:
                self._add(node, flows, node in barriers)
        result: list[Flow | None] = [None] * outlet.like.ndim
        for cut, axis in enumerate(axes):
            if axis in outlet.axes:
                result[outlet.axes[axis]] = Flow(cut, 1, 0, 0)
        like = outlet.like
        self._result = _Value(
            like.shape, like.dtype.itemsize, tuple(result), outlet.grid, outlet.run_cost
        )
        self._merged = [cut for cut, axis in enumerate(axes) if axis not in outlet.axes]
        sizes = [value.nbytes * count for value, count in self._inputs.items()]
        self._bytes = max([sum(sizes), frame.nbytes, 1])
        chunks = [math.prod(v.chunks) * v.itemsize for v in self._inputs if v.chunks]
        self._good_row = good_band(max(chunks, default=0), chunk_bytes)

    def _add(self, node: Node, flows: Flows, held: bool) -> None:
        value, source = _Value(node.shape, node.dtype.itemsize, flows), source_in(node)
        itemsize = node.op.held_bytes(node) // math.prod(node.shape[1:])
        unmoved = tuple([flow and flow._replace(offset=0) for flow in flows])
        self._computed.add(_Value(node.shape, itemsize, unmoved))
        if source and not held:
            grid = chunking(node)
            flows = tuple(
                flow and flow._replace(offset=(flow.offset + phase) % size)
                for flow, (size, phase) in zip(flows, grid)
            )
            chunks = tuple([min(size, n) for (size, _), n in zip(grid, node.shape)])
            self._inputs[_Value(*value[:2], flows, chunks, _FILE_RUN * source.flat)] += 1
        elif held or isinstance(node.op, Input | Scalar):
            self._inputs[value._replace(run_cost=_MEMORY_RUN)] += 1

    def best(self, earlier: Sequence[Cuts]) -> tuple[float, Cuts]:
        """The cost and the cuts. Those of earlier jobs are favoured, as they then share a pass."""
        choices = [self._widened(cuts) for cuts in dict.fromkeys(self._smallest())]
        for cuts in filter(None, map(self._adopted, earlier)):
            choices.append((self._cost(cuts) - self._bytes / 4, cuts))
        return min(choices)

    def _smallest(self) -> Iterator[Cuts]:
        """One chunk of each of the largest inputs, and then whole chunks of all of them."""
        stored = [value for value in self._inputs if value.chunks]
        stored.sort(key=lambda value: -value.nbytes * self._inputs[value])
        common = [Cut(length, 1) for length in self._lengths]
        for value in stored[:3]:
            cuts = [Cut(length, 1) for length in self._lengths]
            for flow, chunk in zip(value.flows, value.chunks or ()):
                if flow:
                    size = chunk // math.gcd(chunk, flow.pace)
                    phase = {1: flow.offset, -1: -flow.offset - flow.spread - 1}.get(flow.pace, 0)
                    cuts[flow.cut] = Cut(self._lengths[flow.cut], size, phase % size)
            common = [
                new._replace(size=math.lcm(old.size, new.size)) for old, new in zip(common, cuts)
            ]
            yield tuple(map(_fitted, cuts, self._fixed))
        yield tuple(map(_fitted, common, self._fixed))
        if any(value.run_cost for value in stored):  # such a file can be cut anywhere
            yield tuple(map(_fitted, [Cut(length, 1) for length in self._lengths], self._fixed))

    def _adopted(self, other: Cuts) -> Cuts | None:
        rest, cuts = list(other), []
        for length, fixed in zip(self._lengths, self._fixed):
            cut = rest.pop(0) if rest and rest[0].length == length else Cut(length, length)
            if _fitted(cut, fixed) != cut:
                return None
            cuts.append(cut)
        return None if rest else tuple(cuts)

    def _widened(self, cuts: Cuts) -> tuple[float, Cuts]:
        best = self._cost(cuts), cuts
        while True:
            wider = [
                (*best[1][:at], _whole_if_wide(cut._replace(size=2 * cut.size)), *best[1][at + 1 :])
                for at, cut in enumerate(best[1])
                if cut.panels > 1
            ]
            step = min([(self._cost(cuts), cuts) for cuts in wider], default=best)
            if step[0] >= best[0]:
                return best
            best = step

    def _cost(self, cuts: Cuts) -> float:
        cost = sum([count * self._reading(value, cuts) for value, count in self._inputs.items()])
        widest = max(
            [math.prod(value.sides(cuts)[1:]) * value.itemsize for value in self._computed],
            default=0,
        )
        cost += self._bytes * _crowding(widest / self._good_row, 3 * _STAGING)
        if (result := self._result).chunks:
            sides = result.sides(cuts)
            excess = _output_excess(sides, result.chunks, result.itemsize, self._chunk_bytes)
            cost += result.nbytes * _crowding(excess, 0)
        panels = math.prod([cut.panels for cut in cuts])
        if panels > 1:
            merges = math.prod([cuts[at].panels for at in self._merged])
            cost += _scattering(self._result, cuts) + 8 * (merges - 1) * self._result.nbytes
            cost += panels * self._chunk_bytes / 4
        if cuts:  # small panels stay in cache between passes, and keep all threads busy
            size = self._bytes / panels / self._chunk_bytes
            cost += self._bytes * (0.02 * math.log2(max(1, size / 4)) + 1.5 * (size > _LONGEST))
        return cost

    def _reading(self, value: _Value, cuts: Cuts) -> float:
        halos = value.halos(cuts)
        # Along rows alone, a halo costs next to nothing, since they can stream.
        cost = _HALO * (math.prod([1 + halo for halo in halos]) - 1) if any(halos[1:]) else 0
        if value.chunks is None:
            return value.nbytes * cost + _scattering(value, cuts)
        sides = value.sides(cuts)
        band = min(sides[0], value.chunks[0]) * math.prod(sides[1:]) * value.itemsize
        good = good_band(math.prod(value.chunks) * value.itemsize, self._chunk_bytes)
        crowding = _crowding(band / good, _STAGING)
        if value.run_cost:
            run = math.prod(map(min, sides, value.chunks)) * value.itemsize
            return value.nbytes * (cost + crowding + 0.5 + value.run_cost / run)
        times = 1.0
        for flow, chunk in zip(value.flows, value.chunks):
            times *= _decodes(flow, cuts[flow.cut], chunk) if flow else 1
        decoding = crowding + times
        if any(halos[1:]):  # neighbours can share decoded chunks, if each needs only a few
            window = math.prod(sides) * value.itemsize
            decoding = min(decoding, _crowding(window / good, _STAGING) + 1)
        return value.nbytes * (cost + decoding + _COPY * (tuple(sides[1:]) != value.chunks[1:]))


def _whole_if_wide(cut: Cut) -> Cut:
    return Cut(cut.length, cut.length) if cut.size >= cut.length else cut


def _fitted(cut: Cut, output: Cut | None) -> Cut:
    """Made of the output's whole chunks, and of the input's too if few more will do."""
    if output and cut.size < cut.length:
        size = math.lcm(cut.size, output.size)
        if size > 4 * max(cut.size, output.size):
            size = cut.size + -cut.size % output.size
        cut = Cut(cut.length, size, output.phase % output.size)
    return _whole_if_wide(cut)


def _decodes(flow: Flow, cut: Cut, chunk: int) -> float:
    """How many panels along one axis need each chunk."""
    span = cut.size * abs(flow.pace)
    edge = flow.offset - cut.phase * flow.pace + (flow.pace < 0)
    common = math.gcd(span, chunk)
    extra = chunk - common if not flow.spread and not edge % common else chunk + flow.spread
    return min(cut.panels, 1 + extra / span)


def _crowding(excess: float, hopeless: float) -> float:
    """For each byte, the cost of holding `excess` times as much at once as is good."""
    return 0.1 * math.log2(max(1, excess)) + hopeless * (excess > 8)


def _scattering(value: _Value, cuts: Cuts) -> float:
    """The cost of the byte ranges that a panel of a value in C order falls into."""
    run = value.itemsize
    for side, length in zip(reversed(value.sides(cuts)), reversed(value.shape)):
        run *= side
        if side < length:
            return value.nbytes * value.run_cost / run
    return 0
