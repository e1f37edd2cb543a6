"""The loop of `scan` and `fold`: a user's function of a state and some elements, applied in turn.

A value of record dtype reaches the function as a tuple.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ooc.kernels import casts, jit, memory
from ooc.kernels.calls import Module
from ooc.kernels.kernel import raise_from_python
from ooc.kernels.linking import Entry, link
from ooc.kernels.snapshot import Snapshot
from ooc.kernels.values import Value, Variable


def field_views(states: np.ndarray) -> list[np.ndarray]:
    """Each item of a tuple, or the one number."""
    return [states[name] for name in states.dtype.names or ()] or [states]


def recur(
    code: Snapshot, states: np.ndarray, inputs: Sequence[np.ndarray], out: np.ndarray | None = None
) -> None:
    """`states[i, k] = code(states[i, k], x[i, j, k], ...)` for each j. `out` gets every state.

    `states` and `out` are contiguous.
    """
    arrays = (states, *map(np.ascontiguousarray, inputs), *([] if out is None else [out]))
    dtypes, before = tuple([x.dtype for x in (states, *inputs)]), states.copy()
    if _entry(code, dtypes, out is not None, states.shape[1] == 1)(arrays, b"", 0, 0):
        raise_from_python(code, _calls(code, before, inputs))


@functools.lru_cache(maxsize=256)
def _entry(code: Snapshot, dtypes: tuple[np.dtype, ...], keeps: bool, alone: bool) -> Entry:
    key = f"recurrence {jit.numba_version()} {code} {dtypes} {keeps} {alone}"
    return link(key, lambda: _write_modules(code, dtypes, keeps, alone))


def _write_modules(
    code: Snapshot, dtypes: tuple[np.dtype, ...], keeps: bool, alone: bool
) -> list[str]:
    """A state that is `alone` along the last axis stays in registers."""
    module = Module()
    function, dtypes_of_all = module.function, dtypes + dtypes[:keeps]
    arrays = [memory.ArrayArgument(function, at) for at in range(len(dtypes_of_all))]
    outer, steps, inner = map(arrays[1].length, range(3))
    zero = outer.like(0)

    def place(array: int, index: Value) -> str:
        return memory.offset(function, arrays[array].data, index * dtypes_of_all[array].itemsize)

    def load(array: int, index: Value) -> list[Value]:
        return memory.load_fields(function, place(array, index), dtypes[array])

    def advanced(state: list[Value], index: Value) -> list[Value]:
        values = [state, *(load(array, index) for array in range(1, len(dtypes)))]
        args = [fields if dtype.names else fields[0] for fields, dtype in zip(values, dtypes)]
        new = [casts.cast(x, old.dtype) for x, old in zip(module.call(code, args, 1), state)]
        if keeps:
            memory.store_fields(new, place(-1, index), dtypes[0])
        return new

    with function.loop(zero, outer) as i:
        if alone:
            held = [Variable(field) for field in load(0, i)]
            with function.loop(zero, steps) as j:
                for field, value in zip(held, advanced([f.get() for f in held], i * steps + j)):
                    field.set(value)
            memory.store_fields([field.get() for field in held], place(0, i), dtypes[0])
        else:
            with function.loop(zero, steps) as j, function.loop(zero, inner, 1, True) as k:
                state = advanced(load(0, i * inner + k), (i * steps + j) * inner + k)
                memory.store_fields(state, place(0, i * inner + k), dtypes[0])
    return module.finish()


def _calls(code: Snapshot, states: np.ndarray, inputs: Sequence[np.ndarray]) -> Iterator[list[Any]]:
    """The arguments of each call, found in Python."""
    for i, j, k in np.ndindex(inputs[0].shape):
        values = [states[i, k], *(x[i, j, k] for x in inputs)]
        yield (arguments := [tuple(x) if x.dtype.names else x for x in values])
        states[i, k] = code.function(*arguments)
