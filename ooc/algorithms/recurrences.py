"""Users' own scans and reductions. A state of several numbers is a record."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.graph.kinds import Fold, Ordered, State
from ooc.graph.node import Link, Links, Node, make
from ooc.graph.rowwise import block
from ooc.kernels.recurrences import field_views, recur
from ooc.kernels.snapshot import Snapshot


def _copies(args: Sequence[Node], rows: int) -> int:
    return rows * sum(arg.row_bytes for arg in args)


class Scan(Ordered):
    """`state = step(state, x, ...)` down each column. The first state follows the inputs."""

    step: Snapshot
    inputs: int

    def label(self) -> str:
        return self.step.name

    def streamed(self, node: Node) -> tuple[bool, ...]:
        return tuple([at < self.inputs for at in range(len(node.args))])

    def start(self) -> State:
        return []

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        if not carry:
            first = np.empty(out.shape[1:], out.dtype)
            for view, values in zip(field_views(first), blocks[self.inputs :]):
                view[...] = values
            carry.append(first.reshape(1, first.size))
        shape = 1, len(out), carry[0].size
        recur(self.step, carry[0], [x.reshape(shape) for x in blocks[: self.inputs]], out)

    def workspace(self, node: Node, rows: int) -> int:
        return _copies(node.args[: self.inputs], rows) + node.row_bytes


def _folded(
    step: Snapshot, states: np.ndarray, blocks: Sequence[np.ndarray], axes: tuple[int, ...]
) -> None:
    """Take the elements along these axes in C order. `states` has all the others, flattened."""
    shape = blocks[0].shape
    lead = axes[0] if axes else len(shape)
    rest = [axis for axis in range(lead, len(shape)) if axis not in axes]
    outer, inner = math.prod(shape[:lead]), math.prod(shape[axis] for axis in rest)
    inputs = [x.transpose(*range(lead), *axes, *rest).reshape(outer, -1, inner) for x in blocks]
    recur(step, states.reshape(outer, inner), inputs)


def _first_states(like: np.ndarray, axes: tuple[int, ...], first: bytes, dtype: Any) -> np.ndarray:
    count = math.prod(n for axis, n in enumerate(like.shape) if axis not in axes)
    return np.frombuffer(first, dtype).repeat(count)


class UserFold(Fold):
    """Each run folds its rows into a state that begins as `first`. `join` merges two states."""

    step: Snapshot
    join: Snapshot
    axes: tuple[int, ...]
    first: bytes
    dtype: np.dtype

    def label(self) -> str:
        return self.step.name

    def along(self, node: Node, axis: int) -> Links:
        kept = [at for at in range(node.args[0].ndim) if at not in self.axes]
        return (Link(kept[axis]),) * len(node.args)

    def start(self) -> State:
        return []  # the first rows tell its size, which follows the panel

    def update(self, state: State, *blocks: np.ndarray) -> None:
        if not state:
            state.append(_first_states(blocks[0], self.axes, self.first, self.dtype))
        _folded(self.step, state[0], blocks, self.axes)

    def merge(self, first: State, second: State) -> State:
        recur(self.join, first[0].reshape(1, -1), [second[0].reshape(1, 1, -1)])
        return first

    def workspace(self, node: Node, rows: int) -> int:
        return _copies(node.args, rows) + node.nbytes


def _fold(*arguments: Any) -> np.ndarray:
    *blocks, step, axes, first, dtype = arguments
    states = _first_states(blocks[0], axes, first, dtype)
    _folded(step, states, blocks, axes)
    return states


def folded(
    step: Snapshot, join: Snapshot, inputs: Sequence[Node], axes: tuple[int, ...], first: np.ndarray
) -> Node:
    """The inputs have one shape, and some elements. The result lacks the sorted `axes`."""
    kept = tuple(axis for axis in range(inputs[0].ndim) if axis not in axes)
    shape, parameters = (
        tuple(inputs[0].shape[a] for a in kept),
        (axes, first.tobytes(), first.dtype),
    )
    if 0 in axes:
        return make(UserFold(step, join, *parameters), tuple(inputs), shape, first.dtype)
    copies = len(inputs) + 1
    return block(_fold, inputs, shape, first.dtype, step, *parameters, copies=copies, kept=kept)
