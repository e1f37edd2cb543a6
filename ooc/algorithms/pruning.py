"""What chunk statistics tell of a mask, without decoding anything."""

from __future__ import annotations

import numpy as np

from ooc.algorithms.views import View
from ooc.graph.kinds import Input, Scalar, known_value
from ooc.graph.node import Node, postorder
from ooc.graph.rowwise import Apply, Cast
from ooc.kernels.ops import OPS
from ooc.storage.protocols import Source, Statistics

_AND, _OR = ("bitwise_and", "logical_and"), ("bitwise_or", "logical_or")
_NOT = ("invert", "logical_not")
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
Outcomes = tuple[np.ndarray, np.ndarray]  # for each block: may a row be true, and may one be false


class Pruner:
    """Interval arithmetic on chunk statistics, for comparisons of stored values with scalars."""

    def __init__(self, rows: int, size: int) -> None:
        self.firsts = np.arange(0, rows, size)
        self.lasts = np.minimum(self.firsts + size, rows) - 1
        self.unknown = (np.ones(len(self.firsts), bool),) * 2
        self.statistics: dict[Source, Statistics | None] = {}

    def outcomes(self, mask: Node) -> Outcomes:
        def operands(node: Node) -> tuple[Node, ...]:
            logical = isinstance(node.op, Apply) and node.op.name in (*_AND, *_OR, *_NOT)
            alike = all((arg.shape, arg.dtype) == (mask.shape, mask.dtype) for arg in node.args)
            return node.args if logical and alike else ()

        outcomes: dict[Node, Outcomes] = {}
        for node in postorder([mask], operands):
            if not operands(node):
                outcomes[node] = self._test(node)
                continue
            a, b = outcomes[node.args[0]], outcomes[node.args[-1]]
            if node.op.label() in _NOT:
                outcomes[node] = a[1], a[0]
            elif node.op.label() in _AND:
                outcomes[node] = a[0] & b[0], a[1] | b[1]
            else:
                outcomes[node] = a[0] | b[0], a[1] & b[1]
        return outcomes[mask]

    def _test(self, node: Node) -> Outcomes:
        name = node.op.name if isinstance(node.op, Apply) else ""
        columns = [arg for arg in node.args if not isinstance(arg.op, Scalar)]
        if source_of(node):  # a mask that the source itself gives
            columns = [node]
        elif name not in (*_COMPARISONS, "isnan", "isnat") or len(columns) != 1:
            return self.unknown
        source = source_of(columns[0])
        if source is not None and source not in self.statistics:
            self.statistics[source] = source.bounds()
        if source is None or (recorded := self.statistics[source]) is None:
            return self.unknown

        def holds(name: str, bound: np.ndarray) -> np.ndarray:
            bound = bound.astype(columns[0].dtype)
            return OPS[name].numpy(*(bound if a in columns else known_value(a) for a in node.args))

        bounds, nans = (recorded.low, recorded.high), recorded.nans > 0
        with np.errstate(all="ignore"):
            if columns[0] is node:
                true, false = recorded.high, ~recorded.low
            elif name in ("isnan", "isnat"):
                true, false = nans, ~holds(name, recorded.low)
            elif name in ("equal", "not_equal"):
                below, above = (
                    holds(side, bounds[0]) | holds(side, bounds[1])
                    for side in ("less_equal", "greater_equal")
                )
                true, false = (below & above, nans | True)[:: 1 if name == "equal" else -1]
            else:
                low, high = (holds(name, bound) for bound in bounds)
                true, false = low | high, ~(low & high) | nans
        true, false = (self._by_block(may | ~recorded.known, source) for may in (true, false))
        return true, false

    def _by_block(self, by_chunk: np.ndarray, source: Source) -> np.ndarray:
        before = np.concatenate([[0], np.cumsum(by_chunk)])
        return before[self.lasts // source.chunklen + 1] > before[self.firsts // source.chunklen]


def source_of(node: Node) -> Source | None:
    """The source whose chunk statistics bound this value, row for row."""
    if isinstance(node.op, Cast):  # only widening a number is sure to keep the order
        if node.dtype.kind not in "iuf" or not np.can_cast(node.args[0].dtype, node.dtype):
            return None
        node = node.args[0]
    if isinstance(view := node.op, View):
        if (view.sources[:1], view.steps[:1], view.starts[:1]) != ((0,), (1,), (0,)):
            return None
        node = node.args[0]
    is_source = type(node.op) is Input and isinstance(node.op.data, Source) and node.ndim
    return node.op.data if is_source else None  # type: ignore[attr-defined]
