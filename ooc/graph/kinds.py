"""The kinds of operation. The planner and the interpreter know these, and no single operation.

A shuffle has no class: it rewrites itself into row-mapped operations around a `Staged` value.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np

from ooc.graph.node import Limits, Link, Links, Node, Op, Shape, make, postorder
from ooc.storage.protocols import Source

State = list[np.ndarray]  # plain arrays, so that it can cross a network or be checkpointed
Axes = tuple[int | None, ...]  # for each axis of a result, the argument's axis that runs with it
_costs: weakref.WeakKeyDictionary[Node, int] = weakref.WeakKeyDictionary()


class Input(Op):
    """Stored rows or a NumPy array. Within a panel, also what an earlier pass left."""

    data: Any

    def key(self) -> Any:
        return type(self), id(self.data)


class Scalar(Op):
    """A number that kernels take as an argument. As bytes, since 0.0 == -0.0."""

    data: bytes


class Resident(Op):
    """Its argument, computed by an earlier pass and held in memory."""


class Staged(Op):
    """Its argument, computed by an earlier pass and held in temporary space."""

    def rewrite(self, node: Node, limits: Limits) -> Node:
        return resident(node.args[0]) if limits.fits(node) else node


class Streaming(Op):
    """Takes the same rows of each streamed argument, and the whole of every other."""

    uses_blas = False

    def streamed(self, node: Node) -> tuple[bool, ...]:
        return (True,) * len(node.args)

    def instruction(self, node: Node) -> tuple[str, Any] | None:
        """Its kind and detail in a kernel, or None if NumPy runs it between kernels."""
        return None

    def workspace(self, node: Node, rows: int) -> int:
        """The bytes that NumPy's temporaries take for a block."""
        return 0


class RowWise(Streaming):
    """Output rows need the same input rows."""

    def compute(self, *blocks: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Fold(Streaming):
    """The result needs all rows, in any grouping unless `in_order`."""

    in_order = False

    def start(self) -> State:
        raise NotImplementedError

    def state_bytes(self, node: Node) -> int:
        return node.nbytes

    def update(self, state: State, *blocks: np.ndarray) -> None:
        raise NotImplementedError

    def merge(self, first: State, second: State) -> State:
        raise NotImplementedError

    def finish(self, state: State) -> np.ndarray:
        return state[0]


class Collect(Fold):
    """Gives as many rows as data decides, so it has the shape of one, and only a Deferred needs it.

    Each step makes some rows, and the state absorbs them in order. The value is what `finish`
    gives. But once the state has no room, the value is a Source of its rows and of all later ones.
    """

    def partial(self, first_row: int, empty: Callable[..., np.ndarray], *blocks: np.ndarray) -> Any:
        """No more rows than the blocks have. `empty` gives buffers."""
        raise NotImplementedError

    def absorb(self, state: State, rows: np.ndarray) -> bool:
        """Whether there was room. The state may have more arrays after those of `start`."""
        raise NotImplementedError

    def release(self, state: State) -> np.ndarray:
        """Empty the state, and give its rows."""
        raise NotImplementedError


class Ordered(Streaming):
    """Output rows need the same input rows, and a carry from all earlier ones."""

    def start(self) -> State:
        raise NotImplementedError

    def state_bytes(self, node: Node) -> int:
        return 2 * node.row_bytes

    def along(self, node: Node, axis: int) -> Links | None:
        """Columns are independent. An argument that is not streamed is one row."""
        return tuple([Link(axis - (not s)) for s in self.streamed(node)]) if axis else None

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        raise NotImplementedError


class Separable(Op):
    """States in a field `kept` the `Axes` of its first arguments. It mixes the axes of none."""

    def along(self, node: Node, axis: int) -> Links | None:
        axes = [kept[axis] if kept else None for kept in self.kept]  # type: ignore[attr-defined]
        links = [
            None if at is None or arg.shape[at] != node.shape[axis] else Link(at)
            for arg, at in zip(node.args, axes)
        ]
        return (*links, *[None] * (len(node.args) - len(links))) if any(links) else None

    def resized(self, node: Node, args: Sequence[Node], shape: Shape) -> Node:
        op: Any = self
        op = dataclasses.replace(op, cost=max(map(row_cost, args))) if op.cost else op
        return make(op, tuple(args), shape, node.dtype)


def all_but(ndim: int, *mixed: int) -> Axes:
    return tuple([None if axis in mixed else axis for axis in range(ndim)])


class RowMapped(Separable):
    """Output rows need some set of input rows: `reader(node, inputs, *parameters)` fetches them."""

    reader: Any  # a class of Reader
    parameters: tuple[Any, ...]
    cost: int
    kept: tuple[Axes, ...] = ()


class Deferred(Op):
    """Cannot be built until all lengths, and the values of its first `needs` arguments, are known.

    It then becomes `function(node, limits, values, *parameters)`. For `explain`, which computes
    nothing, `values` is None and the function assumes some. If it `borrows`, the values are staged,
    and one that is too large for memory comes as a Source.
    """

    function: Callable[..., Node]
    parameters: tuple[Any, ...]
    needs: int
    borrows: bool = False
    defers = True

    def expand(self, node: Node, limits: Limits, values: list[np.ndarray] | None) -> Node:
        return self.function(node, limits, values, *self.parameters)


def deferred(
    function: Callable[..., Node],
    needs: Sequence[Node],
    others: Sequence[Node],
    shape: Shape,
    dtype: Any,
    *parameters: Any,
    borrows: bool = False,
) -> Node:
    op = Deferred(function, parameters, len(needs), borrows)
    return make(op, (*needs, *others), shape, np.dtype(dtype))


class Pooled(Op):
    """One `part` of some work that is done once for all the parts that an evaluation wants.

    When nothing below them is deferred, the nodes with the same function and the same first
    `shared` arguments become `function(those arguments, nodes)`.
    """

    function: Callable[..., Sequence[Node]]
    shared: int
    part: Any
    defers = True


def pooled(
    function: Callable[..., Sequence[Node]],
    shared: Sequence[Node],
    own: Sequence[Node],
    shape: Shape,
    dtype: np.dtype,
    part: Any = None,
) -> Node:
    return make(Pooled(function, len(shared), part), (*shared, *own), shape, dtype)


def streamed_args(node: Node, own_folds: Container[Node] = ()) -> list[Node]:
    """Those whose rows go with the node's. A fold is already done, unless it is one's own."""
    op = node.op
    if not isinstance(op, Streaming) or (isinstance(op, Fold) and node not in own_folds):
        return []
    return [arg for arg, streamed in zip(node.args, op.streamed(node)) if streamed]


def streamed_nodes(roots: Iterable[Node], own_folds: Container[Node] = ()) -> list[Node]:
    """What a program computes or reads by rows."""
    return postorder(roots, lambda node: streamed_args(node, own_folds))


def row_cost(root: Node) -> int:
    """Bytes that each row takes at the widest point of its computation. Steps are sized by it."""
    if root not in _costs:
        for node in postorder([root], lambda node: [] if node in _costs else streamed_args(node)):
            if node not in _costs:
                below = map(_costs.__getitem__, streamed_args(node))
                _costs[node] = max(node.row_bytes, node.op.cost, *below)
    return _costs[root]


def source_in(node: Node) -> Source | None:
    """The store, if the node reads all or part of one."""
    op = node.op
    return op.data if isinstance(op, Input) and isinstance(op.data, Source) else None


def leaf(data: Source | np.ndarray) -> Node:
    return make(Input(data), (), data.shape, data.dtype)


def scalar(value: np.ndarray) -> Node:
    return make(Scalar(value.tobytes()), (), (), value.dtype)


def known_value(node: Node) -> np.ndarray | None:
    """The node's values, if they are at hand without evaluating anything."""
    if isinstance(node.op, Scalar):
        return np.ndarray((), node.dtype, node.op.data)
    if type(node.op) is Input and isinstance(node.op.data, np.ndarray):
        return node.op.data
    return None


def in_memory(node: Node) -> bool:
    return isinstance(node.op, Scalar | Resident | Input) and not source_in(node)


def resident(node: Node) -> Node:
    return node if in_memory(node) else make(Resident(), (node,), node.shape, node.dtype)


def staged(node: Node) -> Node:
    already = in_memory(node) or isinstance(node.op, Staged)
    return node if already else make(Staged(), (node,), node.shape, node.dtype)
