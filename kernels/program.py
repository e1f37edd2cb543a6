"""What a kernel computes, and its division into groups that are one loop nest each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

ROWS = -1  # stands in a shape for the number of rows in a call


class Instruction(NamedTuple):
    """One value of a kernel. Operands broadcast as in NumPy. The kinds and their `detail`:

    input   None; inputs come first, and only they may lack the ROWS axis
    cast    None
    op      (name in the op table, which of its outputs)
    sample  the name of a sampler of random values
    scalar  the Snapshot of a user's scalar function; the dtype has fields if it returns a tuple
    field   which of those fields
    row     (the Snapshot of a user's row function, core ndim of each operand and of the result)
    reduce  (reducer, axes); with axis 0 it is a fold, which updates a state between calls
    merge   (reducer, element dtype, field): one field of two states merged
    finish  (reducer, element dtype, None): the result that a state stands for
    """

    kind: str
    detail: Any
    args: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def is_fold(self) -> bool:
        return self.kind == "reduce" and 0 in self.detail[1]


class LoopGroup(NamedTuple):
    shape: tuple[int, ...]  # that the loops run over
    reduced: tuple[int, ...]
    members: list[int]


def schedule(program: Sequence[Instruction]) -> list[LoopGroup]:
    """Put each instruction in the earliest group of its shape that follows all it waits for."""
    groups: list[LoopGroup] = []
    home: dict[int, int] = {}
    for index, instruction in enumerate(program):
        if instruction.kind == "input":
            continue
        if instruction.kind == "row":
            loops = len(instruction.shape) - instruction.detail[1][-1]
            home[index] = len(groups)
            groups.append(LoopGroup(instruction.shape[:loops], (), [index]))
            continue
        shape, axes = instruction.shape, ()
        if instruction.kind == "reduce":
            shape, axes = program[instruction.args[0]].shape, instruction.detail[1]
        computed = [arg for arg in instruction.args if arg in home]
        first = max((home[arg] + (program[arg].kind == "reduce") for arg in computed), default=0)
        for at in range(first, len(groups)):
            group = groups[at]
            same_axes = not axes or group.reduced in ((), axes)
            if group.shape == shape and same_axes and program[group.members[0]].kind != "row":
                break
        else:
            at = len(groups)
            groups.append(LoopGroup(shape, (), []))
        home[index] = at
        groups[at] = LoopGroup(shape, axes or groups[at].reduced, [*groups[at].members, index])
    return groups
