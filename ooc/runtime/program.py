"""A program is a list of actions that one thread applies to one step of rows after another."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.graph.kinds import Fold, Ordered, RowWise, State
from ooc.kernels.kernel import Kernel
from ooc.runtime.readers import Reader, Slot, Stored, spans
from ooc.runtime.worker import Worker
from ooc.storage.protocols import Sink, Source

Blocks = Sequence[np.ndarray]


class Carry:
    """The state of an ordered operation, which steps take in turn."""

    def __init__(self, state: State, row: int) -> None:
        self.state, self._row = state, row

    @contextlib.contextmanager
    def turn(self, step: Step) -> Iterator[State]:
        crew = step.worker.crew
        with crew.changed:
            crew.changed.wait_for(lambda: self._row == step.start or crew.stopped)
        step.worker.check()
        yield self.state
        with crew.changed:
            self._row = step.stop
            crew.changed.notify_all()


class Step(NamedTuple):
    start: int
    stop: int
    worker: Worker
    states: Sequence[State] = ()  # of this run, one for each accumulator of the pass
    carries: Sequence[Carry] = ()


class Action:
    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        raise NotImplementedError

    def memory(self, rows: int, aligned: bool) -> tuple[int, int]:
        """Bytes that it holds beside its results: only while it runs, and between runs too."""
        return 0, 0

    def prefetch(self, start: int, stop: int) -> None:
        """A hint that these rows are done soon."""

    def stores(self) -> Iterator[Source | Sink]:
        """What it reads or writes."""
        return iter(())

    def close(self) -> None:
        """Let go of what it kept from step to step."""


class Read(Action):
    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        return (self.reader.read(step.start, step.stop, step.worker),)

    def memory(self, rows: int, aligned: bool) -> tuple[int, int]:
        held = self.reader.memory(rows, aligned) - rows * self.reader.row_bytes
        return self.reader.read_overhead(), max(0, held)

    def prefetch(self, start: int, stop: int) -> None:
        self.reader.prefetch(start, stop)

    def stores(self) -> Iterator[Source | Sink]:
        return (reader.source for reader, _ in self.reader.walk() if isinstance(reader, Stored))


class Whole(Action):
    def __init__(self, slot: Slot) -> None:
        self.slot = slot

    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        return (self.slot.value(),)


class Fused(Action):
    """`into` has, for each result, the Slot that the kernel can write straight to, or None."""

    def __init__(
        self, kernel: Kernel, folds: list[int], into: list[Slot | None], label: str
    ) -> None:
        self.kernel, self.folds, self.into, self.label = kernel, folds, into, label

    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        start, stop, worker, states, _ = step
        fields = [field for fold in self.folds for field in states[fold]]
        out = [None if s is None or s.array is None else s.array[start:stop] for s in self.into]
        return self.kernel(blocks, stop - start, start, fields, worker.empty, out)

    def memory(self, rows: int, aligned: bool) -> tuple[int, int]:
        return 0, self.kernel.scratch_bytes(rows)


class NumpyAction(Action):
    """An operation between kernels. `index` is that of its accumulator or its carry."""

    def __init__(self, op: Any, like: Any, workspace: int, index: int = 0) -> None:
        self.op, self.row_shape, self.dtype = op, like.shape[1:], like.dtype
        self.workspace, self.index = workspace, index

    def run(self, step: Step, *blocks: np.ndarray) -> Blocks:
        op, shape = self.op, (step.stop - step.start, *self.row_shape)
        if isinstance(op, RowWise):
            return (np.asarray(op.compute(*blocks), self.dtype).reshape(shape),)
        if isinstance(op, Ordered):
            out = step.worker.empty(shape, self.dtype)
            with step.carries[self.index].turn(step) as carry:
                op.advance(carry, out, *blocks)
            return (out,)
        assert isinstance(op, Fold)
        if op.in_order:
            with step.carries[self.index].turn(step) as carry:
                op.update(carry, *blocks)
        else:
            op.update(step.states[self.index], *blocks)
        return ()

    def memory(self, rows: int, aligned: bool) -> tuple[int, int]:
        return self.workspace, 0


class Line(NamedTuple):
    action: Action
    args: list[int]  # registers
    results: slice
    frees: list[int]  # so that buffers are reused while they are still in cache


class Program:
    def __init__(self, lines: list[Line], row_bytes: list[int]) -> None:
        self.lines, self.row_bytes = lines, row_bytes  # of each register
        self.readers = [line.action.reader for line in lines if type(line.action) is Read]

    def run(self, step: Step, given: Iterator[np.ndarray] | None = None) -> list[Any]:
        """`given` has a block for each of `readers`, in place of the step's range of it."""
        registers: list[Any] = [None] * len(self.row_bytes)
        for action, args, results, frees in self.lines:
            if given and type(action) is Read:
                registers[results] = [next(given)]
            else:
                registers[results] = action.run(step, *[registers[arg] for arg in args])
            for register in frees:
                registers[register] = None
        return registers

    def memory(self, rows: int, aligned: bool, nested: bool = False) -> int:
        """Buffers outlive their blocks, so the peaks of blocks and of temporaries add up."""
        live = blocks = passing = lasting = 0
        for action, _, results, frees in self.lines:
            while_running, between_runs = action.memory(rows, aligned)
            while_running *= not (nested and type(action) is Read)  # the outermost read counts it
            live += sum(self.row_bytes[results])
            blocks, passing = max(blocks, live), max(passing, while_running)
            lasting += between_runs
            live -= sum([self.row_bytes[register] for register in frees])
        return rows * blocks + passing + lasting


class Computed(Reader):
    """A row-wise expression, evaluated for whichever rows a row-mapped operation asks for."""

    def __init__(self, like: Any, program: Program, result: int, step: int) -> None:
        super().__init__(
            like, program.readers, min([step, *(r.read_rows for r in program.readers)])
        )
        self.program, self.result, self.step = program, result, step
        self.band = max((reader.band for reader in self.inputs), default=1)

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        if 0 < stop - start <= self.step:
            return worker.contiguous(self.program.run(Step(start, stop, worker))[self.result])
        out = self.empty(stop - start, worker)
        for first, end in spans(start, stop, self.step):
            worker.check()
            out[first - start : end - start] = self.program.run(Step(first, end, worker))[
                self.result
            ]
        return out

    def of(self, inputs: Iterator[np.ndarray], rows: int, worker: Worker) -> np.ndarray:
        """Its rows for these rows of its inputs, wherever they come from."""
        return self.program.run(Step(0, rows, worker), inputs)[self.result]

    def gather(self, rows: np.ndarray, worker: Worker) -> np.ndarray:
        if not (self.gathers and len(rows)):
            return super().gather(rows, worker)
        inputs = (reader.gather(rows, worker) for reader in self.inputs)
        return worker.contiguous(self.of(inputs, len(rows), worker))

    def gather_memory(self, rows: int) -> int:
        if not self.gathers:
            return super().gather_memory(rows)
        inputs = sum(reader.gather_memory(rows) for reader in self.inputs)
        return inputs + self.program.memory(rows, aligned=True)

    def memory(self, rows: int, aligned: bool = False) -> int:
        return rows * self.row_bytes + self.program.memory(
            min(rows, self.step),
            aligned and (self.step % max(1, rows) == 0 or rows % self.step == 0),
            nested=True,
        )

    def prefetch(self, start: int, stop: int) -> None:
        for reader in self.inputs:
            reader.prefetch(start, stop)
