"""Loop nests for a program's groups, given the strides of its inputs.

The result is split into a structure, which keys the compiled code, and the lengths and strides
that the code reads when it runs. A kernel's arrays are its inputs, outputs, the fields of its
folds' states, and `cache_rows` of scratch for each other value that passes between groups.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.kernels.program import ROWS, Instruction, LoopGroup, schedule
from ooc.kernels.reducers import reducer
from ooc.kernels.values import INDEX, LANES

CACHE_BYTES = 32 << 10  # groups hand each other values that are still in the nearest caches
FOLD_ROWS = 16  # a fold's state stays in registers for this many rows at least
POSITION = -1  # in place of an array: an element's flat position among the reduced axes


class Operand(NamedTuple):
    array: int
    dtype: np.dtype
    access: str  # along the vector loop or a row function's core: adjacent, same or strided
    core: int = 0  # trailing axes that a row function receives whole


class Statement(NamedTuple):
    """An instruction within a nest. `args` are earlier lines and `stores` are operands."""

    kind: str  # as in Instruction, or "load" with an operand as its detail, or "fold"
    detail: Any
    args: tuple[int, ...]
    dtype: np.dtype
    stores: tuple[int, ...] = ()


class Nest(NamedTuple):
    """Loops, outermost first, each named by letters: r if it covers rows, v for the vector loop.

    Its numbers are each loop's length, then for each operand its bytes per row of the call, its
    stride in each loop, and the lengths and strides of its core.
    """

    kept: tuple[str, ...]
    reduced: tuple[str, ...]
    operands: tuple[Operand, ...]
    lines: tuple[Statement, ...]


class _Loop(NamedTuple):
    length: int  # for the loop over rows, the length per row
    rows: bool
    reduced: bool
    strides: tuple[int, ...]


def contiguous_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def row_bytes(instruction: Instruction) -> int:
    return math.prod(instruction.shape[1:]) * instruction.dtype.itemsize


class Arrangement:
    """The groups of a program and the array that holds each value, whatever the strides."""

    def __init__(self, program: Sequence[Instruction], outputs: Sequence[int]) -> None:
        self.program, self.groups = program, schedule(program)
        inputs = [i for i, instruction in enumerate(program) if instruction.kind == "input"]
        self.folds = [i for i, instruction in enumerate(program) if instruction.is_fold]
        passed = {
            arg
            for group in self.groups
            for member in group.members
            for arg in program[member].args
            if arg not in group.members
        }
        self.scratch = sorted(passed.difference(inputs, outputs))
        self.arrays: dict[int, range] = {}
        count = 0
        for index in (*inputs, *outputs, *self.folds, *self.scratch):
            fields = len(self.start(index)) if index in self.folds else 1
            self.arrays[index] = range(count, count + fields)
            count += fields
        widest = max(row_bytes(line) for line in program if line.shape[:1] == (ROWS,))
        rows = max(CACHE_BYTES // max(widest, 1), FOLD_ROWS if self.folds else 1)
        self.cache_rows = rows - rows % LANES if rows > LANES else rows

    def start(self, index: int) -> tuple[np.ndarray, ...]:
        instruction = self.program[index]
        return reducer(instruction.detail[0], self.program[instruction.args[0]].dtype).start

    def bind(self, strides: Sequence[tuple[int, ...]]) -> tuple[tuple[Nest, ...], list[int]]:
        numbers = [self.cache_rows]
        nests = [_NestBuilder(self, group, strides).build(numbers) for group in self.groups]
        return tuple(nests), numbers


class _NestBuilder:
    def __init__(
        self, whole: Arrangement, group: LoopGroup, inputs: Sequence[tuple[int, ...]]
    ) -> None:
        self.whole, self.program, self.group, self.inputs = whole, whole.program, group, inputs
        self.operands: list[Operand] = []
        self.strides: list[tuple[int, ...]] = []  # of each operand, along each axis of the group
        self.advances: list[int] = []
        self.cores: list[tuple[int, ...]] = []
        self.lines: list[Statement] = []
        self.line_of: dict[int, int] = {}

    def _operand(
        self, index: int, array: int, dtype: np.dtype, shape: tuple[int, ...], core: int = 0
    ) -> int:
        natural = contiguous_strides(shape, dtype.itemsize)
        strides = self.inputs[index] if 0 <= index < len(self.inputs) else natural
        strides = tuple(
            ours if n == 1 else theirs for n, ours, theirs in zip(shape, natural, strides)
        )
        loops = len(shape) - core
        moving = tuple(0 if n == 1 else stride for n, stride in zip(shape[:loops], strides))
        self.strides.append((0,) * (len(self.group.shape) - loops) + moving)
        self.advances.append(0 if index in self.whole.scratch else self.strides[-1][0])
        self.cores.append((*shape[loops:], *strides[loops:]))
        access = "adjacent" if strides[loops:] == natural[loops:] else "strided"
        self.operands.append(Operand(array, dtype, access, core))
        return len(self.operands) - 1

    def _value(self, index: int, core: int = 0) -> int:
        value = self.program[index]
        return self._operand(index, self.whole.arrays[index][0], value.dtype, value.shape, core)

    def _argument(self, index: int) -> int:
        if index not in self.line_of:
            self.line_of[index] = len(self.lines)
            self.lines.append(Statement("load", self._value(index), (), self.program[index].dtype))
        return self.line_of[index]

    def _reduction(self, index: int) -> Statement:
        instruction, group = self.program[index], self.group
        name = instruction.detail[0]
        args: tuple[int, ...] = (self._argument(instruction.args[0]),)
        if name.startswith("arg"):
            shape = tuple(n if axis in group.reduced else 1 for axis, n in enumerate(group.shape))
            position = self._operand(POSITION, POSITION, np.dtype(np.uint8), shape)
            self.lines.append(Statement("load", position, (), INDEX))
            args += (len(self.lines) - 1,)
        shape = tuple(1 if axis in group.reduced else n for axis, n in enumerate(group.shape))
        fields: Sequence[Any] = self.whole.start(index) if instruction.is_fold else [instruction]
        stores = tuple(
            self._operand(index, array, field.dtype, shape)
            for array, field in zip(self.whole.arrays[index], fields)
        )
        return Statement(
            "fold" if instruction.is_fold else "reduce", name, args, instruction.dtype, stores
        )

    def _line(self, index: int) -> Statement:
        kind, detail, args, _, dtype = self.program[index]
        if kind == "reduce":
            return self._reduction(index)
        if kind == "row":
            snapshot, cores = detail
            for value, core in zip((*args, index), cores):
                self._value(value, core)
            return Statement(kind, (snapshot, index), (), dtype)
        lines = tuple(self._argument(arg) for arg in args)
        stores = (self._value(index),) if index in self.whole.arrays else ()
        return Statement(
            kind, (detail, index) if kind == "scalar" else detail, lines, dtype, stores
        )

    def _loops(self) -> list[_Loop]:
        """One loop for each run of axes that every operand steps through evenly."""
        loops: list[_Loop] = []
        for axis, length in enumerate(self.group.shape):
            strides = tuple(operand[axis] for operand in self.strides)
            loop = _Loop(length if axis else 1, axis == 0, axis in self.group.reduced, strides)
            if axis and length == 1:
                continue
            last = loops[-1] if loops else None
            even = tuple(stride * length for stride in strides)
            if last and (last.reduced, last.strides) == (loop.reduced, even):
                loops[-1] = last._replace(length=last.length * length, strides=strides)
            else:
                loops.append(loop)
        return loops

    def build(self, numbers: list[int]) -> Nest:
        for index in self.group.members:
            line = self._line(index)
            self.line_of[index] = len(self.lines)
            self.lines.append(line)
        loops, vector = self._loops(), None
        if self.lines[0].kind != "row":
            # Narrow rows leave the innermost loop too short, so vectors then run down the rows.
            vector = next(loop for loop in reversed(loops) if loop.rows or loop.length >= LANES)
            for at, (operand, stride) in enumerate(zip(self.operands, vector.strides)):
                access = {operand.dtype.itemsize: "adjacent", 0: "same"}.get(stride, "strided")
                self.operands[at] = operand._replace(access=access)
        loops.sort(key=lambda loop: (loop.reduced, loop is vector))
        numbers += [loop.length for loop in loops]
        for at, (advance, core) in enumerate(zip(self.advances, self.cores)):
            numbers += [advance, *(loop.strides[at] for loop in loops), *core]
        names = tuple("r" * loop.rows + "v" * (loop is vector) for loop in loops)
        kept = sum(not loop.reduced for loop in loops)
        return Nest(names[:kept], names[kept:], tuple(self.operands), tuple(self.lines))
