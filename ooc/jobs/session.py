"""One evaluation: it measures what the plan depends on, plans, and runs the passes."""

from __future__ import annotations

import contextlib
import errno
import functools
import math
import os
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.once import held_if_reread
from ooc.graph.kinds import Collect, Deferred, Input, Pooled, State, staged
from ooc.graph.node import Limits, Node, Visit, postorder, transform
from ooc.options import Options, format_size
from ooc.planning.passes import Phase, Request
from ooc.planning.planner import Planner
from ooc.runtime.accumulators import Collected
from ooc.runtime.checkpoints import Checkpoints
from ooc.runtime.planned import PlannedPass
from ooc.runtime.progress import Progress
from ooc.runtime.readers import Retained, Slot, Temporary
from ooc.storage.protocols import Grid, Source
from ooc.storage.scratch import Scratch
from ooc.storage.system import release_freed_memory
from ooc.storage.temporary import TemporaryFolder

# In a chain of filters each is measured through all before it, so one in so many is kept.
_CHAIN = 6
_Need = tuple[Node, bool]  # of a Deferred node, and whether that borrows it


def _is_part_of(value: Node, others: Sequence[Node]) -> bool:
    kind = value.ndim, value.dtype
    return not value.deferred and any(
        (other.ndim, other.dtype) == kind and value.rows < other.rows for other in others
    )


def _request(need: Node, borrowed: bool) -> Request:
    """What is collected stays where its pass leaves it, since no Slot can be sized for it."""
    if isinstance(need.op, Collect):
        return Request(need, None)
    return Request(staged(need), None) if borrowed else Request(need, Slot(need))


def _value(reader: Slot | Temporary) -> Any:
    if isinstance(reader, Slot):
        return reader.value()
    reader.scratch.is_lent = True
    return reader.scratch


class Session(contextlib.ExitStack):
    """Owns intermediate values until it is closed. A dry one only collects `passes`."""

    def __init__(self, options: Options, dry: bool = False, described: int = 0) -> None:
        super().__init__()
        self.options, self.dry = options, dry
        self.temp_dir = options.temp_dir
        self.checkpoints: Checkpoints | None = None
        self.passes: list[PlannedPass] = []
        self.output_folders: list[str] = []  # a cluster must see these and the inputs
        self._inputs: list[Source] = []
        self._planner = Planner(described)
        self._progress, self._shown = Progress(options.progress), 0

    def resolve(self, roots: Sequence[Node]) -> Sequence[Node]:
        """The same values without Deferred nodes, running whatever passes that takes."""
        roots = held_if_reread(roots)
        limits = Limits(self.options.chunk_bytes, band_bytes=0)
        values: dict[_Need, Any] = {}  # readers
        expansions: dict[Node, Node] = {}
        missing: dict[_Need, None] = {}
        pools: dict[tuple[Any, tuple[Node, ...]], dict[Node, None]] = {}
        phases = 0
        if self.options.executor is not None:
            data = [node.op.data for node in postorder(roots) if isinstance(node.op, Input)]
            self._inputs = [source for source in data if isinstance(source, Source)]

        def visit(node: Node) -> Visit:
            if not node.deferred:
                return node
            args = []
            for arg in node.args:
                args.append((yield arg))
            node, op = node.with_args(args), node.op
            if not isinstance(op, Deferred | Pooled) or any(arg.deferred for arg in args):
                return node
            if node not in expansions:
                if isinstance(op, Pooled):
                    pools.setdefault((op.function, node.args[: op.shared]), {})[node] = None
                    return node
                needs = [(arg, op.borrows) for arg in args[: op.needs]]
                if not all(need in values for need in needs):
                    missing.update({need: None for need in needs if need not in values})
                    return node
                known = None if self.dry else [_value(values[need]) for need in needs]
                expansions[node] = value = op.expand(node, limits, known)
                if phases and not phases % _CHAIN and _is_part_of(value, args[op.needs :]):
                    expansions[node] = staged(value)
            return (yield expansions[node])

        while any(root.deferred for root in roots):
            done: dict[Node, Node] = {}
            roots = [transform(root, visit, done) for root in roots]
            for (function, shared), nodes in pools.items():
                expansions.update(zip(nodes, function(shared, list(nodes))))
            if missing and not pools:  # or what those need could share the passes
                values.update(self._measure(list(missing)))
                missing.clear()
                phases += 1
            pools.clear()
        return roots

    def _measure(self, needs: list[_Need]) -> dict[_Need, Any]:
        requests = [_request(*need) for need in needs]
        readers = iter(self.run(requests, last=False).readers)
        return {need: slot or next(readers) for need, (_, slot) in zip(needs, requests)}

    def grid(self, node: Node) -> Grid:
        return self._planner.grid(node, self.options.chunk_bytes)

    def run(self, requests: Sequence[Request], last: bool = True) -> Phase:
        phase = self._planner.plan(requests, self.options._replace(temp_dir=self.temp_dir), last)
        if self.dry:
            self.passes += phase.passes
            return phase
        self._check_temp_space(phase)
        if self.options.executor is not None:
            self._check_cluster(phase)
        try:
            for planned in phase.passes:
                self._run(planned)
                self.passes.append(planned)
        finally:
            self._progress.close()
        return phase

    def _check_temp_space(self, phase: Phase) -> None:
        needed = max([0, *(each.temp_bytes - each.compressible_bytes for each in phase.passes)])
        needed -= self.passes[-1].temp_bytes if self.passes else 0
        if needed > 0:
            folder = self.temp_dir or tempfile.gettempdir()
            free = shutil.disk_usage(folder).free
            if self.checkpoints:  # an interrupted run has taken some of it already
                free += sum(file.stat().st_size for file in self.checkpoints.folder.iterdir())
            if needed > free:
                problem = f"this job needs {format_size(needed)} of temporary space"
                raise OSError(errno.ENOSPC, f"{problem}, more than {folder} has free: set temp_dir")

    def _check_cluster(self, phase: Phase) -> None:
        """Also of what only later phases use, so that no work is done for a job that must fail."""
        from ooc.runtime.cluster import Folder, check_shared

        stores = [store for planned in phase.passes for store in planned.work.stores()]
        folders = [Folder(path) for path in self.output_folders]
        if self.options.temp_dir or any(planned.temp_bytes for planned in phase.passes):
            folder = self.checkpoints.folder if self.checkpoints else self._temp_folder
            folders.append(Folder(str(folder), ": set temp_dir to a shared folder"))
        check_shared(self.options.executor, [*self._inputs, *stores, *folders])

    @functools.cached_property
    def _temp_folder(self) -> str:
        """Named afresh, so that a worker's own folder at the same path is not mistaken for it."""
        return self.enter_context(TemporaryFolder(self.temp_dir))

    def _open(self, scratch: Scratch, name: str) -> None:
        folder = self.temp_dir or tempfile.gettempdir()
        if self.checkpoints:
            scratch.open(str(self.checkpoints.folder), name)
        elif self.options.executor:
            scratch.open(self._temp_folder, name)
        else:
            scratch.open(folder, None)
        self.callback(scratch.close)

    def _allocate(self, slot: Slot | Retained, name: str) -> np.ndarray:
        nbytes = slot.nbytes
        if not (self.checkpoints and nbytes and isinstance(slot, Slot)):
            return np.empty(slot.shape, slot.dtype)
        with open(self.checkpoints.folder / name, "ab+") as file:
            size = os.fstat(file.fileno()).st_size
            for at in range(size, nbytes, 1 << 20):  # a hole in a map crashes when the disk is full
                file.write(bytes(min(1 << 20, nbytes - at)))
            file.flush()
            return np.asarray(np.memmap(file, slot.dtype, "r+", shape=slot.shape))

    def _run(self, planned: PlannedPass) -> None:
        work, number, checkpoints = planned.work, len(self.passes), self.checkpoints
        makes = {f"value-{number}-{at}": value for at, value in enumerate(planned.makes)}
        for name, value in makes.items():
            if isinstance(value, Scratch):
                self._open(value, name)
        executor: Any = work
        if self.options.executor is not None and not planned.is_chore:
            from ooc.runtime.cluster import Cluster

            executor = Cluster(self.options.executor, work, self.options.memory)
            self.callback(executor.close)
        for name, value in makes.items():
            if not isinstance(value, Scratch):
                value.open(self._allocate(value, name))
        for at, target in enumerate(work.accumulators):
            if isinstance(target, Collected):
                target.open_scratch = functools.partial(self._open, name=f"overflow-{number}-{at}")

        done, (totals, carries) = 0, work.start()
        if checkpoints and (saved := checkpoints.load(number)):
            done, totals, carries = saved[0], saved[1][: len(totals)], saved[1][len(totals) :]
        self._shown += not planned.is_chore
        self._progress.begin(f"pass {self._shown}", work.unit, done * work.run_rows, work.rows)

        def merge(states: list[State]) -> None:
            work.merge(totals, states)
            if not planned.is_chore:
                self._progress.advance(work.run_rows)

        runs = work.runs
        span = len(runs)
        if checkpoints:  # each thread does about the square root of the steps between two
            each = 1 + math.isqrt(work.rows * work.step // work.weight) // work.run_rows
            work.runs_per_claim = min(work.runs_per_claim, each + -each % work.band_runs)
            span = work.threads * (each + -each % work.runs_per_claim)
        while done < len(runs):
            carries = executor.execute(runs[done : done + span], carries, merge, work.threads)
            done = min(done + span, len(runs))
            if checkpoints:
                checkpoints.save(number, done, totals + carries)
        work.finish(totals, carries)
        for value in planned.drops:
            value.close()
        if 2 * planned.peak_memory > self.options.memory:
            release_freed_memory()
