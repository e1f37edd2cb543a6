"""Where a pass's results go. Each run of steps builds a state, and states merge in row order."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ooc.graph.kinds import Collect, Fold, State
from ooc.graph.node import Node
from ooc.runtime.program import Action, Blocks, Step
from ooc.runtime.readers import Slot
from ooc.storage.joining import write_joined
from ooc.storage.protocols import Sink
from ooc.storage.scratch import Scratch


class Accumulator(Action):
    index = 0  # among those of its pass
    state_bytes = 0

    def start(self) -> State:
        return []

    def merge(self, total: State, later: State) -> State:
        raise NotImplementedError

    def finish(self, total: State) -> None:
        """Called once, where the job was started."""

    def returned_bytes(self, rows: int) -> int:
        """What a cluster's worker sends back for a run of these rows."""
        return self.state_bytes


class Folded(Accumulator):
    """A kernel or a NumPy action updates its state."""

    def __init__(self, op: Fold, slot: Slot, state_bytes: int) -> None:
        self.op, self.slot, self.state_bytes = op, slot, state_bytes

    def start(self) -> State:
        return self.op.start()

    def merge(self, total: State, later: State) -> State:
        return self.op.merge(total, later) if total else later

    def finish(self, total: State) -> None:
        result = self.op.finish(total or self.start())
        self.slot.array = result.astype(self.slot.dtype, copy=False).reshape(self.slot.shape)


class Collected(Accumulator):
    """A run's state is the rows of its steps. The total is the op's, and the rows that overflowed.

    Only the process that merges has `open_scratch`, and only if it is needed is a file made.
    """

    open_scratch: Callable[[Scratch], None]

    def __init__(self, op: Collect, node: Node, slot: Slot, step: int) -> None:
        self.op, self.slot, self.rows = op, slot, node.args[0].rows
        self.state_bytes, self._workspace = step * slot.row_bytes, op.workspace(node, step)
        self._scratch: Scratch | None = None

    def _overflow(self) -> Scratch:
        if self._scratch is None:
            self._scratch = Scratch((self.rows,), self.slot.dtype)
            self.open_scratch(self._scratch)
        return self._scratch

    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        step.states[self.index].append(self.op.partial(step.start, step.worker.empty, *blocks))
        return ()

    def memory(self, rows: int, aligned: bool) -> tuple[int, int]:
        return self._workspace, 0

    def merge(self, total: State, later: State) -> State:
        total = total or [*self.op.start(), np.array(0)]
        written = total[-1]
        for rows in later:
            if written or not self.op.absorb(total, rows):
                for part in filter(len, (self.op.release(total), rows)):
                    self._overflow().write(int(written), part)
                    written += len(part)
        return total

    def finish(self, total: State) -> None:
        slot, total = self.slot, self.merge(total, [])
        written = int(total[-1])
        slot.array = self._overflow().reshaped((written,)) if written else self.op.finish(total)
        slot.shape = (0 if written else len(slot.array),)  # which later passes count as held


class Kept(Accumulator):
    """Rows go into a Slot. A cluster's workers have it empty, and send them back in the state."""

    def __init__(self, slot: Slot, written_by_kernel: bool) -> None:
        self.slot, self.written_by_kernel = slot, written_by_kernel

    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        if self.slot.array is None:
            step.states[self.index].extend((np.array(step.start), blocks[0].copy()))
        elif not self.written_by_kernel:
            self.slot.array[step.start : step.stop] = blocks[0]
        return ()

    def merge(self, total: State, later: State) -> State:
        for start, rows in zip(later[::2], later[1::2]):
            self.slot.array[start : start + len(rows)] = rows
        return total

    def returned_bytes(self, rows: int) -> int:
        return rows * self.slot.row_bytes


class Written(Accumulator):
    """Rows go to a Sink, in whole chunks, so that no two threads write one file.

    Its state is the pieces of chunks that the run has only part of: a first row, then the rows.
    Merging completes them, which is why step boundaries need not depend on the output's layout.
    """

    def __init__(self, sink: Sink, length: int, row_bytes: int, contiguous: bool) -> None:
        self.sink, self.length, self.row_bytes = sink, length, row_bytes
        self.chunk_bytes, self._copies = 0, not contiguous

    def fit_to(self, step: int) -> None:
        size, phase = self.sink.chunklen, self.sink.phase
        if step < self.length and (step % size or phase % size):
            self.chunk_bytes = min(size, self.length) * self.row_bytes
        self.state_bytes = 2 * self.chunk_bytes

    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        rows = step.worker.contiguous(blocks[0])
        write_joined(self.sink, self.length, step.states[self.index], step.start, rows)
        return ()

    def memory(self, rows: int, aligned: bool) -> tuple[int, int]:
        copy = rows * self.row_bytes * self._copies
        return copy + self.chunk_bytes + self.sink.write_overhead, 0

    def merge(self, total: State, later: State) -> State:
        for start, rows in zip(later[::2], later[1::2]):
            write_joined(self.sink, self.length, total, int(start), rows)
        return total

    def returned_bytes(self, rows: int) -> int:
        return 0

    def stores(self) -> Iterator[Sink]:
        yield self.sink
