"""The one node type, and walks over graphs of any depth."""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, dataclass_transform

import numpy as np

Shape = tuple[Any, ...]  # of ints; only a Deferred node has None, for a length that data decides
_ROOMY_BAND, _GOOD_PIECE, _LEAST_PIECE = 4 << 20, 64 << 10, 1 << 10  # bytes


class Limits(NamedTuple):
    """What an op may consider when it chooses how to run."""

    chunk_bytes: int  # the only size that may influence rounding
    band_bytes: int  # a share of the budget
    crowd_bytes: float = math.inf  # for all the inputs of one pass; beyond it, some are staged

    def fits(self, node: Node) -> bool:
        """Whether the whole value may stay in memory."""
        return node.nbytes <= 2 * self.band_bytes

    def step(self, node: Node) -> int:
        return self.rows_per_step(max(node.row_bytes, node.op.cost))

    def rows_per_step(self, row_bytes: int) -> int:
        """A power of two, like the default chunk lengths, so that the two line up."""
        return power_of_two(self.chunk_bytes // max(1, row_bytes))

    def band(self, row_bytes: int) -> int:
        return max(1, self.band_bytes // max(1, row_bytes))

    def shuffle_bytes(self, node: Node) -> int:
        """How much to sort or transpose at once. Small bands leave room for threads.

        A band of the result reads a piece of every band of the input, so many rows need large ones.
        """
        wanted = max(min(self.band_bytes, _ROOMY_BAND), math.isqrt(node.nbytes * _GOOD_PIECE))
        return min(wanted, 3 * self.band_bytes)


def fan_in(band_bytes: int) -> int:
    """The most pieces to read for one band. A shuffle that would need more takes another level."""
    return power_of_two(max(16, band_bytes // _LEAST_PIECE))


def power_of_two(limit: int) -> int:
    """The largest up to `limit`, and at least 1."""
    return 1 << max(0, limit.bit_length() - 1)


class Link(NamedTuple):
    """Position `p` of a result needs `width` positions of this axis from `start + step * p` on.

    It does without those that the axis lacks. A `width` above 1 goes with a positive `step`.
    """

    axis: int
    start: int = 0
    step: int = 1
    width: int = 1


Links = tuple[Link | None, ...]  # one for each argument; None where it is the same for all `p`


@dataclass_transform(eq_default=False)
class Op:
    """An operation with its parameters, which are hashable dataclass fields."""

    defers = False
    cost = 0  # bytes that its reader goes through for each row, if more than the row itself

    def __init_subclass__(cls) -> None:
        if cls.__annotations__:
            dataclasses.dataclass(eq=False, repr=False, match_args=False)(cls)

    def key(self) -> Any:
        return (type(self), *vars(self).values())

    def label(self) -> str:
        return type(self).__name__.lower()

    def indivisible_bytes(self, node: Node) -> int:
        """The size of a matrix or series that it needs whole, across rows, however large."""
        return 0

    def rewrite(self, node: Node, limits: Limits) -> Node:
        """An equal node that is cheaper, or that can run within the limits."""
        return node

    def along(self, node: Node, axis: int) -> Links | None:
        """How an axis longer than 1 runs through the arguments. None if the op mixes it."""
        return None

    def held_bytes(self, node: Node) -> int:
        """The most of one value that must be held at once to compute a row."""
        return node.row_bytes

    def resized(self, node: Node, args: Sequence[Node], shape: Shape) -> Node:
        """The same operation on boxes of its arguments, cut along axes that it does not mix."""
        return make(self, tuple(args), shape, node.dtype)


class Node:
    """Immutable and interned by `make`, so equal subexpressions are one object."""

    __slots__ = ("__weakref__", "args", "deferred", "dtype", "op", "shape")
    op: Op
    args: tuple[Node, ...]
    shape: Shape
    dtype: np.dtype
    deferred: bool  # whether a Deferred node is in its graph

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        """A 0-d value streams as one row."""
        return self.shape[0] if self.shape else 1

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def with_args(self, args: Iterable[Node]) -> Node:
        args = tuple(args)
        return self if args == self.args else make(self.op, args, self.shape, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        order = {node: at for at, node in enumerate(postorder([self]))}
        return _unflatten, ([(n.op, [order[a] for a in n.args], n.shape, n.dtype) for n in order],)


def _unflatten(records: list[tuple[Op, list[int], Shape, np.dtype]]) -> Node:
    nodes: list[Node] = []
    for op, args, shape, dtype in records:
        nodes.append(make(op, tuple(nodes[at] for at in args), shape, dtype))
    return nodes[-1]


_interned: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()


def make(op: Op, args: tuple[Node, ...], shape: Shape, dtype: np.dtype) -> Node:
    key = (op.key(), args, shape, dtype)
    node = _interned.get(key)
    if node is None:
        if max(filter(None, shape), default=0) >= 2**63:
            raise ValueError(f"shape {shape} has a length past the limit of 2**63 - 1")
        node = Node()
        node.op, node.args, node.shape, node.dtype = op, args, shape, dtype
        node.deferred = op.defers or any(arg.deferred for arg in args)
        _interned[key] = node
    return node


def postorder(
    roots: Iterable[Node], children: Callable[[Node], Iterable[Node]] = lambda node: node.args
) -> list[Node]:
    """Each node once, after its children."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Any, Any]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                stack.append((node, iter(children(node))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


Visit = Generator[Node, Node, Node]


def transform(root: Node, visit: Callable[[Node], Visit], done: dict[Node, Node]) -> Node:
    """Recursion without the call stack: `visit` yields a node to receive what that one becomes."""
    stack = [] if root in done else [(root, visit(root))]
    answer: Any = None
    while stack:
        node, visitor = stack[-1]
        try:
            wanted = visitor.send(answer)
        except StopIteration as finished:
            answer = done[node] = finished.value
            stack.pop()
        else:
            answer = done.get(wanted)
            if answer is None:
                stack.append((wanted, visit(wanted)))
    return done[root]
