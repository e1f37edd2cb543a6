"""A fused kernel as the interpreter calls it: blocks of rows in, blocks of rows out."""

from __future__ import annotations

import functools
import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ooc.errors import KernelError
from ooc.kernels import jit
from ooc.kernels.layout import Arrangement, contiguous_strides, row_bytes
from ooc.kernels.linking import Entry, link
from ooc.kernels.ops import NEGATIVE_POWER
from ooc.kernels.program import ROWS, Instruction
from ooc.kernels.reducers import reducer
from ooc.kernels.snapshot import Snapshot

Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]


class Kernel:
    """Made by `fuse`. Its code is compiled, or loaded, on the first call with each layout."""

    def __init__(self, program: tuple[Instruction, ...], outputs: tuple[int, ...]) -> None:
        self.program, self.outputs = program, outputs
        arrangement = self._arrangement = Arrangement(program, outputs)
        self._results = [(program[i].shape[1:], program[i].dtype) for i in outputs]
        self._scratch = [(program[i].shape[1:], program[i].dtype) for i in arrangement.scratch]
        self._bound: dict[tuple, tuple[Entry, bytes]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return fuse, (self.program, self.outputs)

    def scratch_bytes(self, rows: int) -> int:
        held = min(rows, self._arrangement.cache_rows)
        return held * sum(row_bytes(self.program[index]) for index in self._arrangement.scratch)

    def __call__(
        self,
        inputs: Sequence[np.ndarray],
        rows: int,
        first_row: int = 0,
        states: Sequence[np.ndarray] = (),
        empty: Allocate = np.empty,
        out: Sequence[np.ndarray | None] = (),
    ) -> list[np.ndarray]:
        """The outputs for `rows` rows.

        `states` holds the fields of each fold, which it updates. `out` may place some outputs.
        """
        strides = (rows == 1, *[block.strides for block in inputs])
        entry, numbers = self._bound.get(strides) or self._bind(strides)
        results = [
            empty((rows, *shape), dtype) if given is None else given
            for (shape, dtype), given in zip(self._results, out or [None] * len(self._results))
        ]
        held = min(rows, self._arrangement.cache_rows)
        scratch = [empty((held, *shape), dtype) for shape, dtype in self._scratch]
        try:
            status = entry((*inputs, *results, *states, *scratch), numbers, rows, first_row)
        except SystemError as error:  # how Python reports one that a ufunc's loop has left set
            raise error.__cause__ or error from None
        if status == NEGATIVE_POWER:
            raise ValueError("Integers to negative integer powers are not allowed.")
        if status:
            self._explain_failure(self.program[status - 1], inputs, rows)
        return results

    def _bind(self, key: tuple) -> tuple[Entry, bytes]:
        one_row, *strides = key
        for at, value in enumerate(self.program[: len(strides)]):
            if one_row and value.shape[:1] == (ROWS,):  # NumPy gives such an axis any stride
                natural = contiguous_strides(value.shape, value.dtype.itemsize)
                strides[at] = (natural[0], *strides[at][1:])
        nests, numbers = self._arrangement.bind(strides)

        def write_modules() -> list[str]:
            from ooc.kernels.emit import emit

            return emit(nests)

        uses_numba = any(line.kind in ("scalar", "row") for line in self.program)
        entry = link(f"{uses_numba and jit.numba_version()}{nests}", write_modules)
        self._bound[key] = entry, np.array(numbers, np.int64).tobytes()
        return self._bound[key]

    def _explain_failure(
        self, call: Instruction, inputs: Sequence[np.ndarray], rows: int
    ) -> NoReturn:
        """Compiled code has no traceback, so run the user's function in Python on the same rows."""
        values = dict(enumerate(inputs))
        for arg in set(call.args).difference(values):
            (values[arg],) = fuse(*_needed_for(self.program, arg))(inputs, rows)
        code, cores = (
            call.detail if call.kind == "row" else (call.detail, [0] * (len(call.args) + 1))
        )
        operands = [
            *(values[arg] for arg in call.args),
            np.empty((rows, *call.shape[1:]), call.dtype),
        ]
        loops = operands[-1].shape[: len(call.shape) - cores[-1]]
        operands = [
            np.broadcast_to(x, loops + x.shape[x.ndim - n :]) for x, n in zip(operands, cores)
        ]
        result = operands.pop()
        outs = [result[name] for name in call.dtype.names or ()] or [result]
        operands += [out for out in outs if out.ndim > len(loops)]
        raise_from_python(code, ([x[at].copy() for x in operands] for at in np.ndindex(loops)))


def raise_from_python(code: Snapshot, calls: Any) -> NoReturn:
    """Find the call that raises, and name the user's line."""
    try:
        with np.errstate(all="ignore"):
            for arguments in calls:
                code.function(*arguments)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [f for f in frames if "site-packages" not in f.filename or f is frames[1]][-1]
        place = f"kernel {frame.name} ({frame.filename}, line {frame.lineno})"
        message = f"{place} raised {type(error).__name__}: {error}\n    {frame.line}"
        raise KernelError(message.rstrip()) from error
    raise KernelError(f"{code.location()} raised an exception that plain Python does not")


def _needed_for(program: Sequence[Instruction], output: int) -> tuple[tuple, tuple[int]]:
    """The program cut down to its inputs and what leads to one value."""
    needed = {output}
    for index in range(output, -1, -1):
        if index in needed or program[index].kind == "input":
            needed.update((index, *program[index].args))
    moved = {old: new for new, old in enumerate(sorted(needed))}
    cut = (program[i]._replace(args=tuple(moved[arg] for arg in program[i].args)) for i in moved)
    return tuple(cut), (moved[output],)


@functools.lru_cache(maxsize=1024)
def fuse(program: tuple[Instruction, ...], outputs: tuple[int, ...]) -> Kernel:
    return Kernel(program, outputs)


def _over_states(
    kind: str, name: str, dtype: np.dtype, fields: Sequence[np.ndarray]
) -> list[np.ndarray]:
    reduction, args = reducer(name, dtype), tuple(range(len(fields)))
    program = [Instruction("input", None, (), (ROWS,), field.dtype) for field in fields]
    if kind == "merge":
        for at, field in enumerate(reduction.start):
            program.append(Instruction(kind, (name, dtype, at), args, (ROWS,), field.dtype))
    else:
        program.append(Instruction(kind, (name, dtype, None), args, (ROWS,), reduction.dtype))
    kernel = fuse(tuple(program), tuple(range(len(fields), len(program))))
    shape = fields[0].shape
    results = kernel([field.reshape(-1) for field in fields], math.prod(shape))
    return [result.reshape(shape) for result in results]


def merge_states(
    name: str, dtype: np.dtype, first: list[np.ndarray], second: list[np.ndarray]
) -> list[np.ndarray]:
    """The state of a fold over the rows of both."""
    return _over_states("merge", name, dtype, first + second)


def finish_state(name: str, dtype: np.dtype, state: list[np.ndarray]) -> np.ndarray:
    return _over_states("finish", name, dtype, state)[0]
