"""The positions where a mask is true. A filter takes the rows at those positions.

One pass packs the mask into bits and counts them, skipping blocks that chunk statistics rule out.
After that the length is known and any range of positions can be read, so a filtered array is an
ordinary one, and its columns are only read where rows were selected.
"""

from __future__ import annotations

import functools

import numpy as np

from ooc.algorithms.building import INDEX, apply, mapped, row_cost
from ooc.algorithms.reductions import reduced
from ooc.algorithms.views import View
from ooc.graph.kinds import Input, Scalar, deferred, known_value, leaf, staged, streamed_nodes
from ooc.graph.node import Limits, Node, postorder
from ooc.graph.rowwise import Apply, Cast, cast
from ooc.kernels.ops import OPS
from ooc.runtime.readers import Reader
from ooc.runtime.worker import Worker
from ooc.storage.protocols import Source, Statistics

_AND, _OR, _NOT = (
    ("bitwise_and", "logical_and"),
    ("bitwise_or", "logical_or"),
    ("invert", "logical_not"),
)
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_MOST_BLOCKS = 1 << 20  # each has a few numbers in memory
Outcomes = tuple[np.ndarray, np.ndarray]  # for each block: may a row be true, and may one be false


def positions(mask: Node) -> Node:
    """Of a 1-D boolean array."""
    return deferred(_find_candidates, [], [mask], (None,), INDEX)


def _find_candidates(node: Node, limits: Limits, values: object) -> Node:
    (mask,), cost = node.args, row_cost(node.args[0])
    sources = filter(None, map(_source_of, streamed_nodes([mask])))
    step = limits.rows_per_step(cost)
    size = min((s.chunklen for s in sources if 1 < s.chunklen <= 2 * step), default=step)
    size = min(size * -(-mask.rows // (size * _MOST_BLOCKS)), mask.rows)
    blocks = leaf(np.flatnonzero(_Pruner(mask.rows, size).may_be_true(mask)))
    packed = mapped(
        Packed, [mask, blocks], (blocks.rows, -(-size // 8)), np.dtype("u1"), size, cost=size * cost
    )
    counts = reduced("sum", cast(apply("bitwise_count", staged(packed)), INDEX), (1,), blocks.shape)
    return deferred(
        _number_rows, [counts], [staged(packed), blocks], (None,), INDEX, size, mask.rows
    )


def _number_rows(
    node: Node, limits: Limits, values: list[np.ndarray] | None, size: int, rows: int
) -> Node:
    _, packed, blocks = node.args
    ends = np.cumsum(values[0] if values else np.full(blocks.rows, size))
    total = min(int(ends[-1]), rows) if len(ends) else 0
    return mapped(Selected, [packed, blocks, leaf(ends)], (total,), INDEX, size)


class Packed(Reader):
    def __init__(self, node: Node, inputs: list[Reader], size: int) -> None:
        super().__init__(node, inputs, 1)
        self.size, self.coverage = size, node.rows * size / max(1, inputs[0].shape[0])

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        (mask, blocks), out = self.inputs, np.zeros((stop - start, *self.shape[1:]), self.dtype)
        for row, first in zip(out, (blocks.read(start, stop, worker) * self.size).tolist()):
            bits = np.packbits(mask.read(first, min(first + self.size, mask.shape[0]), worker))
            row[: len(bits)] = bits
        return out

    def memory(self, rows: int, aligned: bool = False) -> int:
        return (rows + 1) * self.row_bytes + self.inputs[0].memory(self.size)

    def prefetch(self, start: int, stop: int) -> None:
        for first in (self.inputs[1].array[start:stop] * self.size).tolist():  # type: ignore[attr-defined]
            self.inputs[0].prefetch(first, min(first + self.size, self.inputs[0].shape[0]))


class Selected(Reader):
    def __init__(self, node: Node, inputs: list[Reader], size: int) -> None:
        super().__init__(node, inputs)
        self.size = size

    @functools.cached_property
    def whole_block(self) -> np.ndarray:
        return np.arange(self.size)

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        packed, count = self.inputs[0], self.inputs[1].shape[0]
        blocks, ends = (reader.read(0, count, worker) for reader in self.inputs[1:])
        out, at = self.empty(stop - start, worker), start
        while at < stop:
            index = int(ends.searchsorted(at, "right"))
            if ends[index] - (ends[index - 1] if index else 0) == self.size:
                found = self.whole_block
            else:
                found = np.unpackbits(packed.read(index, index + 1, worker)).view(bool).nonzero()[0]
            found = found[at - int(ends[index]) :][: stop - at]
            np.add(found, blocks[index] * self.size, out=out[at - start :][: len(found)])
            at += len(found)
        return out

    def memory(self, rows: int, aligned: bool = False) -> int:
        return rows * self.row_bytes + 18 * self.size + self.inputs[0].memory(1)


class _Pruner:
    """Interval arithmetic on chunk statistics, for comparisons of stored values with scalars."""

    def __init__(self, rows: int, size: int) -> None:
        self.firsts = np.arange(0, rows, size)
        self.lasts = np.minimum(self.firsts + size, rows) - 1
        self.unknown = (np.ones(len(self.firsts), bool),) * 2
        self.statistics: dict[Source, Statistics | None] = {}

    def may_be_true(self, mask: Node) -> np.ndarray:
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
        return outcomes[mask][0]

    def _test(self, node: Node) -> Outcomes:
        name = node.op.name if isinstance(node.op, Apply) else ""
        columns = [arg for arg in node.args if not isinstance(arg.op, Scalar)]
        if name not in (*_COMPARISONS, "isnan", "isnat") or len(columns) != 1:
            return self.unknown
        source = _source_of(columns[0])
        if source is not None and source not in self.statistics:
            self.statistics[source] = source.statistics(0, -(-source.shape[0] // source.chunklen))
        if source is None or (recorded := self.statistics[source]) is None:
            return self.unknown

        def holds(name: str, bound: np.ndarray) -> np.ndarray:
            bound = bound.astype(columns[0].dtype)
            return OPS[name].numpy(*(bound if a in columns else known_value(a) for a in node.args))

        bounds, nans = (recorded.low, recorded.high), recorded.nans > 0
        with np.errstate(all="ignore"):
            if name in ("isnan", "isnat"):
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
        return self._by_block(true | ~recorded.known, source), self._by_block(
            false | ~recorded.known, source
        )

    def _by_block(self, by_chunk: np.ndarray, source: Source) -> np.ndarray:
        before = np.concatenate([[0], np.cumsum(by_chunk)])
        return before[self.lasts // source.chunklen + 1] > before[self.firsts // source.chunklen]


def _source_of(node: Node) -> Source | None:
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
