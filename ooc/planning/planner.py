"""From nodes and their targets to passes that fit the memory budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ooc.errors import MemoryBudgetError
from ooc.graph.kinds import Input, RowMapped, Staged, known_value, streamed_nodes
from ooc.graph.node import Limits, Node, power_of_two
from ooc.options import Options, format_size
from ooc.planning.fusion import ProgramBuilder
from ooc.planning.lowering import Lowering, ends_pass
from ooc.planning.schedule import Job, schedule
from ooc.runtime.passes import Pass
from ooc.runtime.program import Computed
from ooc.runtime.readers import Chunked, Cursor, Reader, Slot, Stored, Temporary
from ooc.storage.protocols import Sink, Source
from ooc.storage.scratch import Scratch

Held = Slot | Scratch
_BAND_SHARES = (16, 32, 64, 256)  # of the budget; several sorts at once need the small ones
_MOST_RUN_STEPS = 64
_STINT_BANDS = 8


class Stage(NamedTuple):
    """A pass, with what must be set up before it and may be dropped after it."""

    work: Pass
    is_chore: bool
    makes: list[Held]
    drops: list[Held]
    held_bytes: int  # of intermediate values in memory meanwhile
    temp_bytes: int

    @property
    def peak_memory(self) -> int:
        return self.held_bytes + self.work.memory(self.work.threads)


class Request(NamedTuple):
    """A value and where it goes: to a Sink, to a Slot, or (None) to a reader of any of its rows."""

    node: Node
    target: Sink | Slot | None


class Phase(NamedTuple):
    stages: list[Stage]
    readers: list[Reader]  # for the requests without a target
    held: dict[Node, Held]
    reserved: int  # bytes of intermediate values that stay in memory afterwards


def plan(
    requests: Sequence[Request], options: Options, held: dict[Node, Held], last: bool
) -> Phase:
    """Plan with the values `held` from earlier phases, keeping new ones unless this is the last."""

    def attempt(memory: int) -> tuple[Phase, int]:
        attempts = []
        for share in _BAND_SHARES:
            planner = _Planner(Limits(options.chunk_bytes, max(1, memory // share)), dict(held))
            phase = planner.plan(requests, last)
            attempts.append((max([0, *(stage.peak_memory for stage in phase.stages)]), phase))
            if attempts[-1][0] <= memory:
                break
        needed, phase = min(attempts, key=lambda pair: pair[0])
        return phase, needed

    phase, needed = attempt(options.memory)
    if needed > options.memory:
        enough = options.memory
        while needed > enough:
            unit = 10 ** max(0, len(str(needed)) - 2)
            enough = (needed // unit + 1) * unit
            needed = attempt(enough)[1]
        part = "it" if last else "the rest may need more, but the passes that measure its lengths"
        raise MemoryBudgetError(
            f"this job does not fit in memory={format_size(options.memory)}: "
            f'{part} would run with memory="{format_size(enough).replace(" ", "")}", '
            "or perhaps with a smaller chunk_bytes and inputs saved with a smaller chunklen"
        )
    for stage in phase.stages:
        work = stage.work
        work.threads = max(1, min(options.threads, len(work.runs)))
        while stage.peak_memory > options.memory:
            work.threads -= 1
        work.stint = _stint(work)
        while stage.peak_memory > options.memory:
            work.stint //= 2
    return phase


def _stint(work: Pass) -> int:
    """Runs for a thread to take at once. It may share a chunk with another at each end."""
    if work.carried:
        return 1
    rounds = -(-work.rows // (_STINT_BANDS * work.band * work.threads))
    stint = -(-len(work.runs) // max(1, rounds * work.threads))
    return max(1, stint + -stint % work.band_runs)


class _Planner:
    def __init__(self, limits: Limits, held: dict[Node, Held]) -> None:
        self.limits, self.held = limits, held
        self.shared: dict[Node, Reader] = {}  # within one pass
        self.work = Pass(0, 1)

    def plan(self, requests: Sequence[Request], last: bool) -> Phase:
        lowering = Lowering(self.limits)
        jobs = [Job(lowering.lower(node), to) for node, to in requests if to is not None]
        reads = [Job(lowering.lower_for_reading(n), True) for n, to in requests if to is None]
        needed = {node: None for job in reads for node in job.needs if node not in self.held}
        groups = schedule([*jobs, *map(Job, needed)], self.held, self.limits.chunk_bytes)
        last_use = {
            node: at for at, group in enumerate(groups) for job in group for node in job.needs
        }
        live, stages = set(self.held.values()), []
        for at, group in enumerate(groups):
            work, makes = self._pass(group)
            live.update(self.held[job.node] for job in group if job.target is None)
            used = {node for job in group for node in job.needs}
            drops = [
                self.held[node] for node in used if last and not reads and last_use[node] == at
            ]
            chore = all(job.is_chore(self.limits.chunk_bytes, not last) for job in group)
            temp = sum([value.nbytes for value in live if isinstance(value, Scratch)])
            stages.append(Stage(work, chore, makes, drops, _in_memory(live), temp))
            live.difference_update(drops)
        self.shared = {}
        return Phase(stages, [self.reader(job.node) for job in reads], self.held, _in_memory(live))

    def _pass(self, jobs: list[Job]) -> tuple[Pass, list[Held]]:
        targets: dict[Node, list[Slot | Sink]] = {}
        folds: dict[Node, Slot] = {}
        makes: list[Held] = []
        for job in jobs:
            node, target = job.node, job.target
            if target is None:
                on_disk = isinstance(node.op, Staged)
                target = self.held[node] = (
                    Scratch(node.shape, node.dtype) if on_disk else Slot(node)
                )
            if job.is_fold:
                folds[node] = target
            else:
                targets.setdefault(job.value, []).append(target)
                makes += [target] if isinstance(target, Slot | Scratch) else []
        nodes = list({node: None for job in jobs for node in job.nodes})
        step = self.limits.rows_per_step(max([job.width for job in jobs]))
        if not folds:  # no result depends on where tasks end, so they may follow the layouts
            sinks = [t for ts in targets.values() for t in ts if isinstance(t, Sink)]
            sources = [node.op.data for node in nodes if isinstance(node.op, Input)]
            sizes = [s.chunklen for s in (*sinks, *sources) if isinstance(s, Sink | Source)]
            size = next((size for size in sizes if 1 < size <= 2 * step), 1)
            step = max(size, step - step % size)
        self.shared, self.work = {}, Pass(jobs[0].rows, step)
        work = self.work
        work.program, _ = ProgramBuilder(work, self.reader).build(nodes, targets, folds)
        if not work.carried:  # a long run would hold the carry up
            steps = math.isqrt(work.rows // step) // 2
            work.run_rows *= min(_MOST_RUN_STEPS, power_of_two(steps))
            if not folds:
                work.run_rows = max(work.run_rows, work.band + -work.band % step)
        return work, makes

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
            assert isinstance(op.data, Source)
            return Stored(op.data)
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


def _in_memory(values: set[Held]) -> int:
    return sum([v.shape[0] * v.row_bytes for v in values if isinstance(v, Slot)])
