"""`scan` and `fold`: a user's step, applied to a state and one element after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import constant
from ooc.algorithms.once import once
from ooc.algorithms.recurrences import Scan, folded
from ooc.errors import KernelError
from ooc.functions.compiled import for_numba, returned_type
from ooc.functions.deferring import defers
from ooc.functions.elementwise import astype
from ooc.functions.manipulation import broadcast_arrays, broadcast_to, expand_dims
from ooc.functions.operands import as_node, computed
from ooc.functions.reductions import reduced_axes
from ooc.graph.node import Node, make
from ooc.graph.rowwise import field
from ooc.kernels.casts import can_cast
from ooc.kernels.memory import field_types, record_type
from ooc.kernels.recurrences import field_views, recur
from ooc.kernels.snapshot import Snapshot

__all__ = ["fold", "scan"]

Step = Callable[..., Any]


def _snapshot(step: Step) -> Snapshot:
    """numba calls `max` or `np.maximum`, but does not compile them on their own."""
    is_python = hasattr(step, "__code__") or hasattr(step, "py_func")
    return Snapshot(step if is_python else lambda a, b: step(a, b))


def _inputs(step: Snapshot, x: Any, unwraps: bool) -> list[Node]:
    """A tuple with an item for each argument of the step is several arrays. Any other is one."""
    count = step.function.__code__.co_argcount - 1
    matches = isinstance(x, tuple) and len(x) == count
    if count > 1 and not matches:
        raise TypeError(f"{step.name} takes a state and {count} elements: give a tuple of arrays")
    arrays = x if count > 1 or (matches and unwraps) else [x]
    return list(broadcast_arrays(*(for_numba(as_node(array)) for array in arrays)))


def _returned_state(code: Snapshot, state: np.dtype, others: Sequence[np.dtype]) -> list[np.dtype]:
    result = returned_type(code, [state, *others])
    if result.names != state.names:
        kind = f"a tuple of {len(state.names)} numbers" if state.names else "one number"
        raise KernelError(f"{code.location()} must return {kind}, as init is")
    return field_types(result)


def _state_type(
    step: Snapshot, merge: Snapshot | None, state: np.dtype, inputs: Sequence[Node], given: Any
) -> np.dtype:
    """The narrowest that holds the first state and all that are returned, unless one is `given`."""

    def like_state(dtypes: Sequence[Any]) -> np.dtype:
        return record_type(dtypes) if state.names else dtypes[0]

    if given is not None:
        dtypes = given if isinstance(given, tuple) else [given] * len(field_types(state))
        if len(dtypes) != len(field_types(state)):
            raise ValueError(f"{step.name} must have one dtype for each number of the state")
        state = like_state(
            [old if new is None else new for old, new in zip(field_types(state), dtypes)]
        )
    while True:
        if np.float16 in field_types(state):
            raise KernelError(f"{step.location()} cannot carry a float16")
        found = [field_types(state), _returned_state(step, state, [x.dtype for x in inputs])]
        found += [_returned_state(merge, state, [state])] if merge else []
        wider = state if given is not None else like_state(list(map(np.result_type, *found)))
        if wider == state:
            break
        state = wider
    for own, *others in zip(*found):
        if wrong := [other for other in others if not can_cast(other, own)]:
            raise KernelError(f"{step.location()} has a state of {own}, but gives it {wrong[0]}")
    return state


def _results(states: Node, *codes: Snapshot) -> Any:
    states = states if all(code.pure for code in codes) else once(states)
    return tuple(field(states, name) for name in states.dtype.names or ()) or states


@defers
def scan(step: Step, x: Any, /, init: Any = 0.0) -> Any:
    """Every state of `state = step(state, x)` along axis 0. `init` is a scalar or a row.

    `x` may be a tuple of arrays, which broadcast: `step(state, x, y)`. If `init` is a tuple, then
    so are the state and the result. `step` is a scalar kernel or a plain function.
    """
    code, given = _snapshot(step), getattr(step, "dtype", None)
    inputs = _inputs(code, x, unwraps=isinstance(init, tuple))
    if not inputs[0].ndim:
        raise ValueError("scan needs an array with at least one axis")
    if not isinstance(init, tuple):
        return _scan_of_numbers(code, inputs, init, given)
    firsts = [for_numba(as_node(value)) for value in init]
    try:
        state = _state_type(code, None, record_type([f.dtype for f in firsts]), inputs, given)
    except KernelError as error:  # for a step of plain numbers, a tuple is a row
        try:
            return _scan_of_numbers(code, inputs, init, given)
        except (KernelError, ValueError):
            raise error from None
    return _scanned(code, inputs, firsts, state)


def _scan_of_numbers(code: Snapshot, inputs: list[Node], init: Any, given: Any) -> Node:
    first = for_numba(as_node(init))
    state = first.dtype
    if type(init) in (int, float, complex) and all(x.dtype.kind in "biufc" for x in inputs):
        state = np.result_type(*(x.dtype for x in inputs), init)
    return _scanned(code, inputs, [first], _state_type(code, None, state, inputs, given))


def _scanned(code: Snapshot, inputs: list[Node], firsts: list[Node], state: np.dtype) -> Any:
    shape = inputs[0].shape
    rows = [broadcast_to(astype(f, to), shape[1:]) for f, to in zip(firsts, field_types(state))]
    return _results(make(Scan(code, len(inputs)), (*inputs, *rows), shape, state), code)


def _check_neutral(merge: Snapshot, first: np.ndarray) -> None:
    """Each run begins with it, so any other value would count once for each. 0/0 proves nothing."""
    merged = first.reshape(1, 1).copy()
    recur(merge, merged, [first.reshape(1, 1, 1)])
    for after, before in zip(field_views(merged), field_views(first)):
        if after != before and after == after:
            raise ValueError(
                f"init must be the state of no elements, but {merge.name}(init, init) is "
                f"{merged.item()}, not {first.item()}: bring in any other value afterwards"
            )


@defers
def fold(
    step: Step, merge: Step, x: Any, /, init: Any = 0.0, axis: Any = 0, *, keepdims: bool = False
) -> Any:
    """A reduction by `state = step(state, x)`, in parallel parts that `merge(a, b)` joins in order.

    `init` is the state of no elements: a number, or a tuple of them. `x` may be a tuple of arrays,
    which broadcast: `step(state, x, y)`. A tuple as state gives a tuple of results.
    """
    code, join = _snapshot(step), _snapshot(merge)
    inputs = _inputs(code, x, unwraps=True)
    axes = reduced_axes(inputs[0], axis)
    values = init if isinstance(init, tuple) else (init,)
    firsts = [for_numba(as_node(value)) for value in values]
    if not firsts or any(first.ndim for first in firsts):
        raise ValueError("init must be a number, or a tuple of numbers")
    state = record_type([f.dtype for f in firsts]) if values is init else firsts[0].dtype
    state = _state_type(code, join, state, inputs, getattr(step, "dtype", None))
    first = np.zeros((), state)  # also its padding, which is part of the node's identity
    for view, value in zip(field_views(first), values):
        view[...] = computed(value)
    _check_neutral(join, first)
    if inputs[0].size:
        states = folded(code, join, inputs, axes, first)
    else:
        kept = [length for at, length in enumerate(inputs[0].shape) if at not in axes]
        states = constant(first, tuple(kept), state)
    return _results(expand_dims(states, axes) if keepdims else states, code, join)
