"""Values that could come out differently a second time, and so are computed only once."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from ooc.algorithms.joining import Concatenation
from ooc.algorithms.rows import Reshaping, Slice
from ooc.algorithms.views import View
from ooc.graph.kinds import RowMapped, Staged, Streaming
from ooc.graph.node import Node, make, postorder
from ooc.graph.rowwise import Elementwise


class Once(Staged):
    """Holds its argument like any staged value, unless `held_if_reread` finds that needless."""


def once(node: Node) -> Node:
    return make(Once(), (node,), node.shape, node.dtype)


def held_if_reread(roots: Sequence[Node]) -> Sequence[Node]:
    """The same values, streaming each `Once` whose elements are all used once at most."""
    order = postorder(roots)
    if not any(type(node.op) is Once for node in order):
        return roots
    uses = collections.Counter([*roots, *(arg for node in order for arg in node.args)])
    reread = {node for node, count in uses.items() if count > 1}
    for node in reversed(order):
        if type(node.op) is not Once:  # which is either held, or not read again
            reread.update(a for a in node.args if node in reread or not _reads_once(node, a))
    return _without({node for node in order if type(node.op) is Once} - reread, order, roots)


def never_held(roots: Sequence[Node]) -> Sequence[Node]:
    """The expressions without any `Once`, to see how their inputs are laid out."""
    order = postorder(roots)
    return _without({node for node in order if type(node.op) is Once}, order, roots)


def _without(markers: set[Node], order: list[Node], roots: Sequence[Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in order:
        args = [new[arg] for arg in node.args]
        new[node] = args[0] if node in markers else node.with_args(args)
    return [new[root] for root in roots]


def _reads_once(node: Node, arg: Node) -> bool:
    op = node.op
    if isinstance(op, Elementwise):  # a fused operand is computed for each place it spreads to
        return arg.shape == node.shape
    if isinstance(op, View):
        return not op.broadcasts(node)
    if isinstance(op, RowMapped):
        return op.reader is Slice
    if isinstance(op, Reshaping):
        return node.rows == arg.rows
    return isinstance(op, Streaming | Concatenation)
