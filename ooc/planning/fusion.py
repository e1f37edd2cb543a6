"""Turns streamed nodes into a program: reads, NumPy actions, and work fused into kernels."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from ooc.graph.kinds import Collect, Fold, Ordered, Scalar, Streaming, known_value, source_in
from ooc.graph.node import Node
from ooc.kernels.kernel import fuse
from ooc.kernels.program import ROWS, Instruction
from ooc.runtime.accumulators import Accumulator, Collected, Folded, Kept, Written
from ooc.runtime.passes import Pass
from ooc.runtime.program import Action, Fused, Line, NumpyAction, Program, Read, Whole
from ooc.runtime.readers import Reader, Slot
from ooc.storage.protocols import Sink

_MOST_FUSED = 64  # instructions and inputs in one kernel, so that it compiles quickly
_MOST_STREAMS = 16  # blocks that one kernel reads at once


class ProgramBuilder:
    """`work` receives the accumulators and carries; a program inside a reader has none."""

    def __init__(self, work: Pass, reader_of: Callable[[Node], Reader]) -> None:
        self._work, self._reader_of = work, reader_of
        self._lines: list[Line] = []
        self._row_bytes: list[int] = []
        self._registers: dict[tuple[Node, bool], int] = {}  # by node, and whether it is streamed
        self._group: dict[Node, tuple[str, Any]] = {}  # waiting to become a kernel
        self._size = self._streams = 0
        self._targets: dict[Node, list[Slot | Sink]] = {}
        self._folds: dict[Node, Slot] = {}
        self._uses: collections.Counter[Node] = collections.Counter()

    def build(
        self,
        nodes: list[Node],
        targets: dict[Node, list[Slot | Sink]],
        folds: dict[Node, Slot],
        result: Node | None = None,
    ) -> tuple[Program, int]:
        """The program, and the register that `result` is left in."""
        self._targets, self._folds = targets, folds
        self._uses.update([*targets, *(arg for node in nodes for arg in node.args)])
        if result:
            self._uses[result] += 1
        for node in nodes:
            op = node.op
            if isinstance(op, Streaming) and (node in folds or not isinstance(op, Fold)):
                self._compute(node, op)
            elif node in targets:
                self._deliver(node)
        self._flush()
        kept = self._register(result, True) if result else -1
        last_use = {
            r: line
            for line in self._lines
            for r in (*range(line.results.start, line.results.stop), *line.args)
        }
        for register, line in last_use.items():
            if register != kept:
                line.frees.append(register)
        return Program(self._lines, self._row_bytes), kept

    def _emit(self, action: Action, args: list[int], row_bytes: list[int]) -> int:
        first = len(self._row_bytes)
        self._row_bytes += row_bytes
        self._lines.append(Line(action, args, slice(first, len(self._row_bytes)), []))
        return first

    def _register(self, node: Node, streamed: bool) -> int:
        """Inputs are read when first needed, so that few are held at once."""
        if streamed and node in self._group:
            self._flush()
        if (node, streamed) not in self._registers:
            reader = (
                Slot(node, known_value(node)) if type(node.op) is Scalar else self._reader_of(node)
            )
            if streamed:
                size = 0 if isinstance(reader, Slot) else node.row_bytes
                self._registers[node, True] = self._emit(Read(reader), [], [size])
            else:
                assert isinstance(reader, Slot)
                self._registers[node, False] = self._emit(Whole(reader), [], [0])
        return self._registers[node, streamed]

    def _fold(self, node: Node) -> int:
        assert isinstance(node.op, Fold)
        return self._work.add(Folded(node.op, self._folds[node], node.op.state_bytes(node)))

    def _deliver(self, node: Node, written: Slot | None = None) -> None:
        for target in self._targets.get(node, ()):
            accumulator: Accumulator
            if isinstance(target, Slot):
                accumulator = Kept(target, written_by_kernel=target is written)
            else:
                accumulator = Written(target, node.rows, node.row_bytes, bool(source_in(node)))
                accumulator.fit_to(self._work.step)
            self._work.add(accumulator)
            self._emit(accumulator, [self._register(node, True)], [])

    def _compute(self, node: Node, op: Streaming) -> None:
        if instruction := op.instruction(node):
            if self._size >= _MOST_FUSED or self._streams >= _MOST_STREAMS:
                self._flush()
            outside = [arg for arg in node.args if arg not in self._group]
            self._group[node] = instruction
            self._size += 1 + len(outside)
            self._streams += sum([arg.shape == node.shape for arg in outside])
            return
        work, index = self._work, 0
        args = [self._register(*operand) for operand in zip(node.args, op.streamed(node))]
        if isinstance(op, Collect):
            collected = Collected(op, node, self._folds[node], min(work.step, work.rows))
            work.add(collected)
            work.carry_bytes += op.state_bytes(node)
            self._emit(collected, args, [])
            return
        if isinstance(op, Ordered) or (isinstance(op, Fold) and op.in_order):
            index = len(work.carried)
            work.carried.append((op, self._folds.get(node)))
            work.carry_bytes += op.state_bytes(node)
        elif isinstance(op, Fold):
            index = self._fold(node)
        work.uses_blas |= op.uses_blas
        action = NumpyAction(op, node, op.workspace(node, min(work.step, work.rows)), index)
        if isinstance(op, Fold):
            self._emit(action, args, [])
        else:
            self._registers[node, True] = self._emit(action, args, [node.row_bytes])
            self._deliver(node)

    def _flush(self) -> None:
        group, self._group, self._size, self._streams = self._group, {}, 0, 0
        if not group:
            return
        inputs: dict[Any, tuple[Node, bool]] = {}
        operands: dict[Node, list[Any]] = {}
        inner_uses: collections.Counter[Node] = collections.Counter()
        for node in group:
            operands[node] = []
            for arg, streamed in zip(node.args, node.op.streamed(node)):  # type: ignore[attr-defined]
                if streamed and arg in group:
                    inner_uses[arg] += 1
                    operands[node].append(arg)
                else:  # each use of a scalar is an input, lest equal values change the code
                    key = len(inputs) if type(arg.op) is Scalar else (arg, streamed)
                    inputs[key] = arg, streamed
                    operands[node].append(key)
        position = {key: at for at, key in enumerate((*inputs, *group))}
        program = [
            Instruction(
                "input", None, (), (ROWS, *arg.shape[1:]) if streamed else arg.shape, arg.dtype
            )
            for arg, streamed in inputs.values()
        ]
        for node, (kind, detail) in group.items():
            args = tuple([position[key] for key in operands[node]])
            shape = () if node in self._folds else (ROWS, *node.shape[1:])
            program.append(Instruction(kind, detail, args, shape, node.dtype))
        results = [n for n in group if n not in self._folds and self._uses[n] > inner_uses[n]]
        into = [
            next((t for t in self._targets.get(node, ()) if isinstance(t, Slot)), None)
            for node in results
        ]
        kernel = fuse(tuple(program), tuple([position[node] for node in results]))
        folds = [self._fold(node) for node in group if node in self._folds]
        action = Fused(kernel, folds, into, " ".join([node.op.label() for node in group]))
        registers = [self._register(*operand) for operand in inputs.values()]
        first = self._emit(action, registers, [node.row_bytes for node in results])
        for at, (node, slot) in enumerate(zip(results, into)):
            self._registers[node, True] = first + at
            self._deliver(node, slot)
