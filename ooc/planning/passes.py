"""Builds the passes of a lowered graph: their programs, readers and intermediate values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ooc.algorithms.reductions import Reduction
from ooc.graph.boxes import Window, chunking
from ooc.graph.kinds import (
    Collect,
    Input,
    RowMapped,
    Streaming,
    known_value,
    source_in,
    streamed_nodes,
)
from ooc.graph.node import Limits, Node, postorder, power_of_two
from ooc.planning.fusion import ProgramBuilder
from ooc.planning.lowering import Lowering, ends_pass, on_disk
from ooc.planning.schedule import Job, Schedule
from ooc.runtime.passes import Pass
from ooc.runtime.planned import Held, PlannedPass
from ooc.runtime.program import Computed
from ooc.runtime.readers import Chunked, Cursor, Reader, Slot, Stored, Temporary
from ooc.runtime.windows import Origin, Part, SlotPart
from ooc.storage.protocols import Sink, Source
from ooc.storage.scratch import Scratch

Values = dict[Node, Slot | Scratch]  # where the results of jobs are held
PanelPass = Callable[[Sequence[tuple[Node, Slot | Sink]], Values, int], Pass]
_MOST_RUN_STEPS = 64
_FEW_STORES, _STORE_BYTES = 256, 5 << 10
_LEAST_RUNS = 16  # for the threads to share, where runs are lengthened to fit an output
_PANEL_RUN_STEPS = 4  # at least; the threads mostly have panels of their own
_FOLD_ROWS = 4  # at least, where the state is as large as a row and each step goes over all of it


class Request(NamedTuple):
    """A value and where it goes: to a Sink, to a Slot, or (None) to a reader of any of its rows."""

    node: Node
    target: Sink | Slot | None


class Phase(NamedTuple):
    passes: list[PlannedPass]
    readers: list[Reader]  # for the requests without a target
    held: Values
    reserved: int  # bytes of intermediate values that stay in memory afterwards
    lowered: Mapping[Node, Node]

    @property
    def peak_memory(self) -> int:
        return max([0, *(planned.peak_memory for planned in self.passes)])


class PassBuilder:
    """`origin` is for a panel's own plan; `panel_pass` for any other, given the bytes in use."""

    def __init__(
        self, limits: Limits, held: Values, origin: Origin, panel_pass: PanelPass | None
    ) -> None:
        self.limits, self.held = limits, dict(held)
        self.origin, self.panel_pass = origin, panel_pass
        self.shared: dict[Node, Reader] = {}  # within one pass
        self.work = Pass(0, 1)
        self._chunklens: list[int] = []  # of a panel's inputs

    def build(self, requests: Sequence[Request], last: bool) -> Phase:
        """New intermediate values are kept for later phases, unless this is the `last`."""
        lowering = Lowering(self.limits, self.held)
        if not self.panel_pass:  # before lowering, which may hide them behind staged values
            self._chunklens = chunklens(postorder([node for node, _ in requests]))
        jobs = [Job(lowering.lower(node), to) for node, to in requests if to is not None]
        reads = [lowering.lower_for_reading(node) for node, to in requests if to is None]
        below = postorder(reads, lambda node: () if ends_pass(node) else node.args)
        jobs += [Job(node) for node in below if ends_pass(node) and node not in self.held]
        groups = Schedule(jobs, self.held, lowering).passes
        last_use = {
            node: at for at, group in enumerate(groups) for job in group for node in job.needs
        }
        (memory, temp), passes = _sizes(self.held.values()), []
        for at, group in enumerate(groups):
            new = _sizes([self._hold(job.node) for job in group if job.target is None])
            memory, temp = memory + new[0], temp + new[1]
            targets = [(job, job.target or self.held[job.node]) for job in group]
            if group[0].cuts and self.panel_pass:
                work = self.panel_pass([(job.node, to) for job, to in targets], self.held, memory)
            else:
                work = self._pass(targets)
            makes: list[Held] = [
                to for job, to in targets if isinstance(to, Slot | Scratch) and not job.is_fold
            ]
            used = {node for job in group for node in job.needs}
            drops: list[Held] = [
                self.held[node] for node in used if last and not reads and last_use[node] == at
            ]
            drops = [value for value in drops if not getattr(value, "is_lent", False)]
            chore = all(job.is_chore(self.limits.chunk_bytes, not last) for job in group)
            passes.append(PlannedPass(work, chore, makes, drops, memory, temp))
            freed = _sizes(drops)
            memory, temp = memory - freed[0], temp - freed[1]
        self.shared = {}
        return Phase(passes, list(map(self.reader, reads)), self.held, memory, lowering.done)

    def _hold(self, node: Node) -> Held:
        value = Scratch(node.shape, node.dtype) if on_disk(node, self.limits) else Slot(node)
        self.held[node] = value
        return value

    def _pass(self, pairs: list[tuple[Job, Slot | Sink]]) -> Pass:
        jobs = [job for job, _ in pairs]
        targets: dict[Node, list[Slot | Sink]] = {}
        folds: dict[Node, Slot] = {}
        for job, target in pairs:
            if job.is_fold and isinstance(target, Slot):
                folds[job.node] = target
            else:
                targets.setdefault(job.value, []).append(target)
        nodes = streamed_nodes([job.value for job in jobs], folds)
        step = self._step(jobs, nodes, targets, folds)
        self.shared, self.work = {}, Pass(jobs[0].rows, step)
        work = self.work
        work.program, _ = ProgramBuilder(work, self.reader).build(nodes, targets, folds)
        # A long run would hold a carry up, or hold all that its steps collect.
        if not (work.carried or any(isinstance(node.op, Collect) for node in folds)):
            steps = max(
                math.isqrt(work.rows // step) // 2, 1 if self.panel_pass else _PANEL_RUN_STEPS
            )
            work.run_rows *= min(_MOST_RUN_STEPS, power_of_two(steps))
            if not folds:
                work.run_rows = max(work.run_rows, work.band + -work.band % step)
                work.run_rows = _in_whole_chunks(work, [target for _, target in pairs])
        deep = any(getattr(target, "chunklen", 0) >= work.rows for _, target in pairs)
        if deep and not (folds or self.panel_pass):  # runs would each hold a part of one chunk
            work.run_rows = max(work.run_rows, work.rows + -work.rows % step)
        return work

    def _step(
        self,
        jobs: list[Job],
        nodes: list[Node],
        targets: dict[Node, list[Slot | Sink]],
        folds: dict[Node, Slot],
    ) -> int:
        """Whole chunks where that is near enough. A fold's must not follow the budget."""
        width = max([job.width for job in jobs])
        step = self.limits.rows_per_step(width)
        if folds:
            wide = all(isinstance(node.op, Reduction) and node.nbytes >= width for node in folds)
            step = max(step, _FOLD_ROWS) if wide and width <= self.limits.chunk_bytes else step
            sizes, most = self._chunklens, 4 * step
        else:
            sinks = [t for ts in targets.values() for t in ts if isinstance(t, Sink)]
            sizes, most = [sink.chunklen for sink in sinks] + chunklens(nodes), 2 * step
            is_copy = not any(isinstance(node.op, Streaming) for node in nodes)
            if is_copy and len(sinks) == len(nodes) and len({*sizes[: len(sinks)]}) == 1:
                most = max(most, sizes[0])  # a plain copy reads a band in place, with no joining
        size = next((size for size in sizes if 1 < size <= most), 1)
        return max(size, step - step % size)

    def reader(self, node: Node) -> Reader:
        reader = self.shared.get(node) or self._new_reader(node)
        if isinstance(reader, Chunked | Temporary):
            self.shared[node] = reader
        return Cursor(reader) if isinstance(reader, Chunked) else reader

    def _new_reader(self, node: Node) -> Reader:
        op = node.op
        if (value := known_value(node)) is not None:
            return Slot(node, value)
        if isinstance(op, Input):
            return self._input(node, op)
        if ends_pass(node):
            held = self.held[node]
            return Temporary(held) if isinstance(held, Scratch) else held
        if isinstance(op, RowMapped):
            reader = op.reader(node, [self.reader(arg) for arg in node.args], *op.parameters)
            self.work.uses_blas |= reader.uses_blas
            return reader
        nodes = streamed_nodes([node])
        inner = Pass(node.rows, min(self.limits.step(other) for other in nodes))
        program, result = ProgramBuilder(inner, self.reader).build(nodes, {}, {}, node)
        self.work.uses_blas |= inner.uses_blas
        return Computed(node, program, result, inner.step)

    def _input(self, node: Node, op: Input) -> Reader:
        data = op.data
        if isinstance(op, Window):
            if not isinstance(data, Source):
                return SlotPart(node, data, self.origin)
            data = Part(node, data, self.origin)
        if isinstance(data, Source):
            return Temporary(data) if isinstance(data, Scratch) else Stored(data, op.key())
        assert isinstance(data, Slot)
        return data


def _in_whole_chunks(work: Pass, targets: Iterable[Slot | Sink]) -> int:
    """The rows of a run. A chunk that two runs share is encoded as they merge, one at a time."""
    sizes = [sink.chunklen for sink in targets if isinstance(sink, Sink) and not sink.phase]
    unit = math.lcm(work.step, *sizes)
    rows = work.run_rows + -work.run_rows % unit
    return rows if rows * _LEAST_RUNS <= work.rows else work.run_rows


def plan_bytes(stores: int) -> int:
    """What a plan itself takes, for the nodes and the readers of very many inputs."""
    return max(0, stores - _FEW_STORES) * _STORE_BYTES


def chunklens(nodes: Iterable[Node]) -> list[int]:
    stored = [node for node in nodes if node.ndim and (data := source_in(node)) and not data.flat]
    return [chunking(node)[0][0] for node in stored]


def _sizes(values: Iterable[Held]) -> tuple[int, int]:
    """The bytes in memory, and those in temporary space."""
    sizes = [0, 0]
    for value in values:
        sizes[isinstance(value, Scratch)] += value.nbytes
    return sizes[0], sizes[1]
