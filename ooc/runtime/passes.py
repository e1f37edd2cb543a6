"""A pass: one program streamed over all rows, and the threads that run it.

Rows are cut into steps, and steps are grouped into runs. A thread takes a whole run. Both sizes
are fixed by the plan and runs merge in order, so no result depends on threads or timing.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ooc.graph.kinds import Fold, Ordered, State
from ooc.runtime.accumulators import Accumulator, Folded
from ooc.runtime.program import Carry, Program, Step
from ooc.runtime.readers import Slot, spans
from ooc.runtime.worker import Crew, StoppedError, Worker
from ooc.storage.protocols import UNCHECKED, Sink, Source
from ooc.storage.scratch import Scratch

Merge = Callable[[list[State]], None]
_PREFETCH_STEPS = 16
_LARGE_OVERHEAD = 16 << 20  # below this, idle buffers are worth more than the memory that they keep
THREAD_BYTES = 256 << 10  # a stack, and the allocator's bookkeeping


class Pass:
    """Plain, picklable data."""

    def __init__(self, rows: int, step: int) -> None:
        self.rows, self.step, self.run_rows = rows, step, step
        self.program = Program([], [])
        self.accumulators: list[Accumulator] = []
        self.carried: list[tuple[Ordered | Fold, Slot | None]] = []
        self.carry_bytes = 0
        self.uses_blas = False
        self.unit, self.weight = "rows", 1  # what its rows are, and the steps of work in each
        self.temp_bytes = 0  # that each thread takes for itself
        self.rereads = False  # whether it decodes what an earlier pass did
        self.threads, self.most_threads = 1, rows
        self.keeps_together = False  # whether its threads should work on neighbouring runs
        self.runs_per_claim = 1  # a thread takes several at once if they share a chunk

    @property
    def runs(self) -> range:
        return range(-(-self.rows // self.run_rows))

    @property
    def band(self) -> int:
        return max([1, *(reader.band for reader in self.program.readers)])

    @property
    def band_runs(self) -> int:
        return -(-self.band // self.run_rows)

    @functools.cached_property
    def thread_bytes(self) -> int:
        return self.program.memory(min(self.step, self.rows), aligned=True)

    @functools.cached_property
    def buffer_bytes(self) -> int:
        """The part of `thread_bytes` for a worker's buffers. Stores code chunks in other memory."""
        own = [s.write_overhead if isinstance(s, Sink) else s.read_overhead for s in self.stores()]
        return self.thread_bytes - max([0, *(size for size in own if size > _LARGE_OVERHEAD)])

    def memory(self, threads: int) -> int:
        """Each thread has the states of a claim at work and one waiting. The total is one more."""
        states = 1 if len(self.runs) <= 1 else 2 * threads * self.runs_per_claim + 1
        state_bytes = states * sum(accumulator.state_bytes for accumulator in self.accumulators)
        return (
            threads * self.thread_bytes
            + (threads - 1) * THREAD_BYTES
            + state_bytes
            + self.carry_bytes
        )

    def useful(self, threads: int) -> int:
        """How many of so many threads it can keep busy."""
        return max(1, min(threads, self.most_threads, len(self.runs)))

    def add(self, accumulator: Accumulator) -> int:
        accumulator.index = len(self.accumulators)
        self.accumulators.append(accumulator)
        return accumulator.index

    def stores(self) -> list[Source | Sink]:
        """What it reads and writes, apart from temporary rows."""
        actions = [*(line.action for line in self.program.lines), *self.accumulators]
        found = {store: None for action in actions for store in action.stores()}
        return [store for store in found if not isinstance(store, Scratch)]

    def start(self) -> tuple[list[State], list[State]]:
        """The totals and the carries before any run."""
        return [[] for _ in self.accumulators], [op.start() for op, _ in self.carried]

    def merge(self, totals: list[State], states: list[State]) -> None:
        for at, accumulator in enumerate(self.accumulators):
            totals[at] = accumulator.merge(totals[at], states[at])

    def finish(self, totals: list[State], carries: list[State]) -> None:
        for line in self.program.lines:
            line.action.close()
        for accumulator, total in zip(self.accumulators, totals):
            accumulator.finish(total)
        for (op, slot), carry in zip(self.carried, carries):
            if isinstance(op, Fold) and slot:
                Folded(op, slot, 0).finish(carry)

    def execute(
        self,
        runs: range,
        carries: list[State],
        merge: Merge,
        threads: int,
        outer: Worker | None = None,
    ) -> list[State]:
        """Do these runs here, and give `merge` the states of each in order. Returns the carries.

        A panel's pass is given the worker of the `outer` pass that it is part of.
        """
        with _one_blas_thread() if self.uses_blas else contextlib.nullcontext():
            _Execution(self, runs, carries, merge, min(threads, len(runs)), outer).run()
        return carries


class _Execution:
    def __init__(
        self,
        work: Pass,
        runs: range,
        carries: list[State],
        merge: Merge,
        threads: int,
        outer: Worker | None,
    ) -> None:
        self.work, self.runs, self.merge, self.threads = work, runs, merge, threads
        self.outer, self.crew = outer, Crew(outer.crew if outer else None)
        self.carries = [Carry(state, runs.start * work.run_rows) for state in carries]
        self.claimed = self.merged = self.prefetched = runs.start
        self.waiting: dict[int, tuple[list[State], Any]] = {}
        self.error: BaseException | None = None
        self.unchecked = UNCHECKED.get() if outer else set[Source]()

    def run(self) -> None:
        helpers = [threading.Thread(target=self._help, name="ooc") for _ in range(self.threads - 1)]
        try:
            for helper in helpers:
                helper.start()
            self._work(self.outer and self.outer.lent_to(self.crew))
            for helper in helpers:
                helper.join()
        except BaseException:  # Ctrl-C arrives in this thread
            self.crew.stop()
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()
            raise
        if self.error:
            raise self.error
        for source in () if self.outer else self.unchecked or ():
            source.check()

    def _help(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self.error = self.error or error
            self.crew.stop()

    def _work(self, worker: Worker | None = None) -> None:
        worker = worker or Worker(self.crew, self.work.buffer_bytes)
        before = UNCHECKED.set(self.unchecked)
        try:
            with contextlib.suppress(StoppedError), np.errstate(all="ignore"):
                while runs := self._claim():
                    for run in runs:
                        self._hand_in(run, self._run(run, worker, run == runs.start))
        finally:
            UNCHECKED.reset(before)

    def _claim(self) -> range:
        crew, claim = self.crew, self.work.runs_per_claim
        with crew.changed:
            while self.claimed - self.merged > (2 * self.threads - 1) * claim and not crew.stopped:
                crew.changed.wait()
            first = self.runs.stop if crew.stopped else self.claimed
            runs = range(first, min(first + claim - first % claim, self.runs.stop))
            self.claimed = runs.stop
        self._prefetch(runs.stop)
        return runs

    def _prefetch(self, run: int) -> None:
        """Keep the device busy with the runs from here on, which threads take next."""
        work = self.work
        ahead = (self.threads - 1) * work.runs_per_claim + max(
            1, _PREFETCH_STEPS * work.step // (work.run_rows * work.weight)
        )
        first, self.prefetched = max(self.prefetched, run), min(run + ahead, self.runs.stop)
        start, stop = first * work.run_rows, min(self.prefetched * work.run_rows, work.rows)
        for line in work.program.lines if start < stop else ():
            line.action.prefetch(start, stop)

    def _run(self, run: int, worker: Worker, opens_claim: bool) -> tuple[list[State], Any]:
        """Only a claim's first run holds on to chunks, for the thread that has the run before."""
        work, held = self.work, None
        states = [accumulator.start() for accumulator in work.accumulators]
        end = min((run + 1) * work.run_rows, work.rows)
        for start, stop in spans(run * work.run_rows, end, work.step):
            worker.next_step()
            work.program.run(Step(start, stop, worker, states, self.carries))
            if held is None and opens_claim:
                pins = worker.pins.items()
                held = [ends[min(ends)] for at, ends in pins if at.keeps_first_chunk(work.step)]
        return states, held

    def _hand_in(self, run: int, result: tuple[list[State], Any] | None) -> None:
        """Whoever brings the run that is due merges it, and those that were waiting for it."""
        assert result is not None
        changed = self.crew.changed
        with changed:
            if run != self.merged:
                self.waiting[run] = result
                return
        while result:
            self.merge(result[0])
            with changed:
                self.merged += 1
                result = self.waiting.pop(self.merged, None)
                changed.notify_all()


_blas_users: list[Any] = []  # the limit, once for each pass that relies on it
_blas_lock = threading.Lock()


@contextlib.contextmanager
def _one_blas_thread() -> Iterator[None]:
    """BLAS's own threads would compete with ours, and round differently for each count."""
    from threadpoolctl import threadpool_limits

    with _blas_lock:
        _blas_users.append(_blas_users[0] if _blas_users else threadpool_limits(1, "blas"))
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_users.pop()
            if not _blas_users:
                limit.restore_original_limits()
