"""Where the stored chunks under an expression begin and end, in the expression's own rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ooc.algorithms.draws import is_positions
from ooc.algorithms.joining import Concat
from ooc.algorithms.rows import Slice
from ooc.graph.kinds import Input, RowMapped, Streaming, source_in
from ooc.graph.node import Limits, Node, postorder
from ooc.planning.lowering import Lowering, ends_pass

_LIMITS = Limits(1 << 20, 1 << 26)  # fixed, since the order of rows must not follow the machine
_MOST_PIECES = 1 << 20  # into which rows that have no chunks are grouped


def chunk_edges(nodes: Sequence[Node]) -> np.ndarray:
    """The first row of each chunk of the widest input, and lastly the number of rows."""
    lowering = Lowering(_LIMITS)
    return _edges([lowering.lower_for_reading(node) for node in nodes])


def _streamed(node: Node) -> list[Node]:
    if isinstance(node.op, Streaming) and not ends_pass(node):
        return list(itertools.compress(node.args, node.op.streamed(node)))
    return []


def _chunklen(node: Node) -> int:
    return getattr(node.op.data, "chunklen", 1) if isinstance(node.op, Input) else 1


def _width(node: Node) -> int:
    """Random noise costs the same in any order, so it leaves the choice to stored inputs."""
    return 0 if is_positions(source_in(node)) else max(node.row_bytes, node.op.cost)


def _edges(nodes: Sequence[Node]) -> np.ndarray:
    inputs = [node for node in postorder(nodes, _streamed) if not _streamed(node)]
    node = max(inputs, key=_width)
    op, size = node.op, _chunklen(node)
    if isinstance(op, RowMapped):
        below = postorder([node], lambda other: () if ends_pass(other) else other.args)
        if max(map(_chunklen, below)) > 1:
            if op.reader is Slice:
                first, step = op.parameters
                before = first - _edges(node.args)
                moved = -(before // step) if step > 0 else before // -step + 1
                return np.unique(moved.clip(0, node.rows))
            if op.reader is Concat:
                starts = itertools.accumulate((part.rows for part in node.args), initial=0)
                parts = [at + _edges([part]) for at, part in zip(starts, node.args)]
                return np.unique(np.concatenate(parts))
            size = _LIMITS.step(node)
    size = size if size > 1 else max(1, -(-node.rows // _MOST_PIECES))
    return np.append(np.arange(0, node.rows, size), node.rows)
