"""A pass whose rows are panels. Each step runs all the passes of one panel's own plan.

Threads, checkpoints and clusters therefore treat panels as they treat rows.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.graph.boxes import Box, Cut, Paneled, lengths
from ooc.graph.kinds import State
from ooc.runtime.accumulators import Accumulator
from ooc.runtime.planned import PlannedPass
from ooc.runtime.program import Action, Blocks, Step
from ooc.runtime.readers import Slot
from ooc.runtime.sharing import ChunkRing
from ooc.runtime.windows import Origin
from ooc.runtime.worker import Worker
from ooc.storage.protocols import Corner, Sink, Source
from ooc.storage.scratch import Scratch

_MOST_PREFETCHED = 16  # inputs of a panel


def spans_of(cuts: Sequence[Cut], number: int) -> list[range]:
    """Panels are numbered in C order."""
    spans = []
    for cut in reversed(cuts):
        number, index = divmod(number, cut.panels)
        spans.append(cut.span(index))
    return spans[::-1]


def grouped_index(cuts: Sequence[Cut], group: Corner, number: int) -> list[int]:
    """Of a panel, where groups of these sides follow in C order, as do the panels of each."""
    firsts, counts = [], []
    across = math.prod([cut.panels for cut in cuts])
    for cut, side in zip(cuts, group):
        across //= cut.panels
        before, number = divmod(number, side * across)
        firsts.append(before * side)
        counts.append(min(side, cut.panels - firsts[-1]))
        across *= counts[-1]
    return [first + int(at) for first, at in zip(firsts, np.unravel_index(number, counts))]


class Boxes(Accumulator):
    """Where the panels of one result go. On a cluster, those for memory return in the state."""

    def __init__(self, target: Slot | Sink, panel_bytes: int) -> None:
        self.target, self._panel_bytes = target, panel_bytes

    def put(self, state: State, corner: Corner, block: np.ndarray) -> None:
        target = self.target
        if isinstance(target, Slot):
            if target.array is None:
                state.extend((np.array(corner, int), block.copy()))
            else:
                box: Any = [slice(start, start + n) for start, n in zip(corner, block.shape)]
                target.value()[(*box, ...)] = block
        elif target.flat or target.chunk_shape:
            target.write_box(corner, block)
        else:
            target.write(corner[0] if corner else 0, np.atleast_1d(block))

    def merge(self, total: State, later: State) -> State:
        for corner, block in zip(later[::2], later[1::2]):
            self.put([], tuple(corner), block)
        return total

    def returned_bytes(self, rows: int) -> int:
        return rows * self._panel_bytes * isinstance(self.target, Slot)

    def stores(self) -> Iterator[Source | Sink]:
        if isinstance(self.target, Sink):
            yield self.target


class Merged(Boxes):
    """A reduction over cut axes. A state is a panel's number and the reduction's own state.

    The panels that make one box of the result follow each other, so one total serves them all.
    """

    def __init__(self, target: Slot | Sink, job: Paneled, state_bytes: int) -> None:
        super().__init__(target, 0)
        self.cuts, self.axes, self.inner = job.cuts, job.axes, job.inner
        self.op: Any = job.root.op
        self.shape, self.dtype = job.root.shape, job.root.dtype
        self.whole, self.state_bytes = job.root.args[0].shape, state_bytes

    def _box(self, number: int, shape: Corner, axes: Corner) -> tuple[Corner, Corner]:
        spans = dict(zip(axes, spans_of(self.cuts, number)))
        sides = [spans.get(axis, range(length)) for axis, length in enumerate(shape)]
        return tuple([side.start for side in sides]), tuple(map(len, sides))

    def state_of(self, number: int, fields: Sequence[Slot]) -> State:
        state = [slot.array.flatten() for slot in fields]
        box = self._box(number, self.whole, self.inner)
        return [np.array(number), *self.op.placed(state, *box, self.whole)]

    def merge(self, total: State, later: State) -> State:
        number, *state = later
        state = self.op.merge(total, state) if total else state
        if (number + 1) % math.prod([cut.panels for cut in self.cuts[len(self.axes) :]]):
            return state
        corner, shape = self._box(int(number), self.shape, self.axes)
        self.put([], corner, self.op.finish(state).astype(self.dtype, copy=False).reshape(shape))
        return []

    def returned_bytes(self, rows: int) -> int:
        return rows * self.state_bytes


class Place(Origin):
    """Also has the states of the step that is doing the panel."""

    states: Sequence[State] = ()


class Placed(Sink):
    """Takes the rows of a panel to their place in the result."""

    def __init__(self, boxes: Boxes, box: Box, place: Place) -> None:
        self.boxes, self._box, self._place = boxes, box, place
        self.chunklen = 1
        if isinstance(sink := boxes.target, Sink):
            self.chunklen, self.write_overhead = sink.chunklen, sink.write_overhead
            self.phase = (sink.phase + box[0].start) % sink.chunklen

    def write(self, start: int, rows: np.ndarray) -> None:
        first, *others = self._place.corner(self._box)
        self.boxes.put(self._place.states[self.boxes.index], (first + start, *others), rows)


class PanelPlan(NamedTuple):
    """Holds a panel's intermediate values, so it serves one thread at a time."""

    passes: list[PlannedPass]
    place: Place
    partial: list[tuple[Merged, list[Slot]]]

    def run(self, number: int, shift: Corner, step: Step, folder: str) -> None:
        self.place.shift, self.place.states = shift, step.states
        for planned in self.passes:
            _run(planned, step.worker, folder)
        for merged, fields in self.partial:
            step.states[merged.index].extend(merged.state_of(number, fields))
            for slot in fields:
                slot.close()
        self.place.states = ()


def _run(planned: PlannedPass, worker: Worker, folder: str) -> None:
    for value in planned.makes:
        if isinstance(value, Scratch):
            value.open(folder, None)
        else:
            value.open(worker.empty(value.shape, value.dtype))
    work = planned.work
    totals, carries = work.start()
    carries = work.execute(
        work.runs, carries, functools.partial(work.merge, totals), work.threads, worker
    )
    worker.check()
    work.finish(totals, carries)
    for value in planned.drops:
        value.close()


class Region(NamedTuple):
    """The panels from index `low` to before `high`, which have one plan but for their origin."""

    low: Corner
    high: Corner
    windows: list[tuple[Source, Box]]
    plan: Callable[[], PanelPlan]


class PanelLoop(Action):
    """It does the panels in C order, one `group` after another."""

    def __init__(
        self,
        cuts: Sequence[Cut],
        regions: list[Region],
        plans: list[PanelPlan],
        plan_bytes: int,
        folder: str,
    ) -> None:
        self.cuts, self.regions, self._folder = cuts, regions, folder
        self.group = tuple([cut.panels for cut in cuts])
        self.rings: Mapping[Hashable, ChunkRing] = {}
        self.plans = plans  # one for each region, to describe it by
        self._idle = [[plan] for plan in plans]
        self._lows = np.array([region.low for region in regions])
        self._highs = np.array([region.high for region in regions])
        fields = max(sum(s.nbytes for _, slots in plan.partial for s in slots) for plan in plans)
        self._peak = fields + max(planned.peak_memory for plan in plans for planned in plan.passes)
        self._peak += plan_bytes
        self.temp_bytes = max(planned.temp_bytes for plan in plans for planned in plan.passes)
        self.steps = max(-(-s.work.rows // s.work.step) for plan in plans for s in plan.passes)

    def share(self, group: Corner, rings: Mapping[Hashable, ChunkRing]) -> None:
        self.group, self.rings = group, rings
        for plan in self.plans:
            plan.place.rings = rings

    def close(self) -> None:
        for ring in self.rings.values():
            ring.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "plans": [], "_idle": [[] for _ in self.regions]}

    def _locate(self, number: int) -> tuple[int, Corner]:
        """A panel's region, and how far it lies from the first panel of that."""
        index, at = grouped_index(self.cuts, self.group, number), 0
        if len(self.regions) > 1:
            at = int(((self._lows <= index) & (self._highs > index)).all(1).argmax())
        sides = zip(index, self.regions[at].low, self.cuts)
        return at, tuple([(place - low) * cut.size for place, low, cut in sides])

    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        at, shift = self._locate(step.start)
        try:
            plan = self._idle[at].pop()
        except IndexError:
            plan = self.regions[at].plan()
            plan.place.rings = self.rings
        plan.run(step.start, shift, step, self._folder)
        self._idle[at].append(plan)
        return ()

    def prefetch(self, start: int, stop: int) -> None:
        """The first chunks of each. A panel's own passes see to the rest."""
        origin = Origin()
        for number in range(start, stop):
            at, origin.shift = self._locate(number)
            for source, box in self.regions[at].windows[:_MOST_PREFETCHED]:
                rows, *columns = lengths(box)
                source.prefetch(origin.corner(box), (min(rows, source.chunklen), *columns))

    def memory(self, rows: int, aligned: bool) -> tuple[int, int]:
        return 0, self._peak

    def stores(self) -> Iterator[Source | Sink]:
        return iter({source: None for region in self.regions for source, _ in region.windows})
