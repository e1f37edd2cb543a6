"""Rewrites an expression until every node can run, with each break between passes marked."""

from __future__ import annotations

from collections.abc import Iterable

from ooc.algorithms.views import View
from ooc.graph.kinds import (
    Fold,
    Input,
    Ordered,
    Resident,
    RowMapped,
    Scalar,
    Staged,
    Streaming,
    in_memory,
    resident,
    staged,
)
from ooc.graph.node import Limits, Node, Visit, transform
from ooc.graph.rowwise import Elementwise

_MOST_VIEWS = 12  # each view that moves below a value computes it again
# Each use of a value makes its own readers, so they multiply with depth until the value is staged.
_SHALLOW, _DEEPEST, _MOST_READERS = 5, 32, 32
_NONE: frozenset[Node] = frozenset()


def ends_pass(node: Node) -> bool:
    """Whether the node is computed by a job of its own, and only read by later ones."""
    return isinstance(node.op, Resident | Staged | Fold)


class Lowering:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._done: dict[Node, Node] = {}
        self._views: dict[Node, int] = {}
        self._ordered: set[Node] = set()  # cannot give arbitrary rows
        self._mapped: dict[Node, frozenset[Node]] = {}  # the row-mapped nodes its program reads
        self._nesting: dict[Node, tuple[int, int]] = {}

    def lower(self, root: Node) -> Node:
        return transform(root, self._visit, self._done)

    def lower_for_reading(self, root: Node) -> Node:
        """As `lower`, and able to give any rows in any order."""
        node = self.lower(root)
        depth, readers = self._nesting_below([node])
        if (
            node in self._ordered
            or depth > _DEEPEST
            or (depth > _SHALLOW and readers > _MOST_READERS)
        ):
            return self._held(staged(node))
        return node

    def _nesting_below(self, nodes: Iterable[Node]) -> tuple[int, int]:
        """How deep the readers under these nodes go, and how many there are."""
        below = [self._nesting[m] for node in nodes for m in self._mapped.get(node, _NONE)]
        return max((depth for depth, _ in below), default=0), sum(count for _, count in below)

    def _held(self, marker: Node) -> Node:
        """A marker around what is lowered already; a fold's result needs none."""
        if isinstance(marker.op, Staged):
            marker = marker.op.rewrite(marker, self.limits)
        if isinstance(marker.op, Resident | Staged):
            inner = marker.args[0]
            if in_memory(inner) or isinstance(inner.op, Fold | type(marker.op)):
                return inner
        return marker

    def _rewrite(self, node: Node) -> Node:
        op = node.op
        if isinstance(op, View) and isinstance(node.args[0].op, Elementwise):
            viewed = node.args[0]
            self._views[viewed] = self._views.get(viewed, 0) + 1
            if self._views[viewed] > _MOST_VIEWS:
                return op.applied(node)
        return op.rewrite(node, self.limits)

    def _visit(self, node: Node) -> Visit:
        if type(node.op) is Scalar:
            return node
        if (rewritten := self._rewrite(node)) is not node:
            return (yield rewritten)
        op, args = node.op, []
        for arg in node.args:
            args.append((yield arg))
        if isinstance(op, Input):
            return node
        if isinstance(op, RowMapped):
            node = node.with_args(self.lower_for_reading(arg) for arg in node.args)
            depth, readers = self._nesting_below(node.args)
            self._nesting[node] = depth + 1, readers + 1
            self._mapped[node] = frozenset([node])
            return node
        if not isinstance(op, Streaming):
            return self._held(node.with_args(args))
        streams = op.streamed(node)
        node = node.with_args(a if s else self._held(resident(a)) for a, s in zip(args, streams))
        if not isinstance(op, Fold):
            if isinstance(op, Ordered) or not self._ordered.isdisjoint(node.args):
                self._ordered.add(node)
            if self._mapped:
                self._mapped[node] = _NONE.union(*(self._mapped.get(a, _NONE) for a in node.args))
        return node
