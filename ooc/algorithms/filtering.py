"""The positions where a mask is true. A filter takes the rows at those positions.

One pass packs the mask into bits and counts them, skipping blocks that chunk statistics decide.
After that the length is known and any range of positions can be read, so a filtered array is an
ordinary one, and its columns are only read where rows were selected.
"""

from __future__ import annotations

import numpy as np

from ooc.algorithms.building import INDEX, apply, mapped
from ooc.algorithms.pruning import Pruner, source_of
from ooc.algorithms.reductions import reduced
from ooc.graph.kinds import deferred, known_value, leaf, row_cost, staged, streamed_nodes
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import cast
from ooc.runtime.readers import Reader, Slot
from ooc.runtime.worker import Worker

_MOST_BLOCKS = 1 << 20  # each has a few numbers in memory


def positions(mask: Node) -> Node:
    """Of a 1-D boolean array."""
    return deferred(_find_candidates, [], [mask], (None,), INDEX)


def _find_candidates(node: Node, limits: Limits, values: object) -> Node:
    (mask,), cost = node.args, row_cost(node.args[0])
    sources = filter(None, map(source_of, streamed_nodes([mask])))
    step = limits.rows_per_step(cost)
    size = min((s.chunklen for s in sources if 1 < s.chunklen <= 2 * step), default=step)
    size = min(size * -(-mask.rows // (size * _MOST_BLOCKS)), mask.rows)
    true, false = Pruner(mask.rows, size).outcomes(mask)
    false = np.append(false[:-1], false[-1] or mask.rows % size > 0)  # a short block is not full
    candidates, doubtful = (leaf(np.flatnonzero(which)) for which in (true, true & false))
    shape, byte = (doubtful.rows, -(-size // 8)), np.dtype("u1")
    packed = staged(mapped(Packed, [mask, doubtful], shape, byte, size, cost=size * cost))
    counts = reduced("sum", cast(apply("bitwise_count", packed), INDEX), (1,), doubtful.shape)
    others = [packed, doubtful, candidates]
    return deferred(_number_rows, [counts], others, (None,), INDEX, size, mask.rows)


def _number_rows(
    node: Node, limits: Limits, values: list[np.ndarray] | None, size: int, rows: int
) -> Node:
    _, packed, doubtful, candidates = node.args
    counts = np.full(candidates.rows, size)
    if values:
        counts[np.isin(known_value(candidates), known_value(doubtful))] = values[0]  # type: ignore[arg-type]
    inputs = [packed, doubtful, candidates, leaf(np.cumsum(counts))]
    return mapped(Selected, inputs, (min(int(counts.sum()), rows),), INDEX, size)


class Packed(Reader):
    def __init__(self, node: Node, inputs: list[Reader], size: int) -> None:
        super().__init__(node, inputs, 1)
        self.mask, self.blocks, self.size = inputs[0], _table(inputs[1]), size
        self.band = max(1, self.mask.band // size)
        self.coverage = node.rows * size / max(1, self.mask.shape[0])

    def _spans(self, start: int, stop: int) -> list[tuple[int, int]]:
        firsts = (self.blocks[start:stop] * self.size).tolist()
        return [(first, min(first + self.size, self.mask.shape[0])) for first in firsts]

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        out = np.zeros((stop - start, *self.shape[1:]), self.dtype)
        for row, span in zip(out, self._spans(start, stop)):
            bits = np.packbits(self.mask.read(*span, worker))
            row[: len(bits)] = bits
        return out

    def memory(self, rows: int, aligned: bool = False) -> int:
        return (rows + 1) * self.row_bytes + self.mask.memory(self.size)

    def prefetch(self, start: int, stop: int) -> None:
        for span in self._spans(start, stop):
            self.mask.prefetch(*span)


class Selected(Reader):
    """`ends` counts the selected rows up to the end of each candidate block."""

    ascends = True

    def __init__(self, node: Node, inputs: list[Reader], size: int) -> None:
        super().__init__(node, inputs)
        self.packed, self.size = inputs[0], size
        self.doubtful, self.candidates, self.ends = map(_table, inputs[1:])

    def _count(self, first: int, last: int) -> int:
        return int(self.ends[last] - (self.ends[first - 1] if first else 0))

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        out, at = self.empty(stop - start, worker), start
        while at < stop:
            index = int(self.ends.searchsorted(at, "right"))
            block = self.candidates[index]
            if self._count(index, index) == self.size:
                found = np.arange(self.size)
            else:
                row = int(self.doubtful.searchsorted(block))
                found = (
                    np.unpackbits(self.packed.read(row, row + 1, worker)).view(bool).nonzero()[0]
                )
            found = found[at - int(self.ends[index]) :][: stop - at]
            np.add(found, block * self.size, out=out[at - start :][: len(found)])
            at += len(found)
        return out

    def counts_from(self, start: int, stop: int) -> int | None:
        first, last = self.ends.searchsorted([start, stop - 1], "right").tolist()
        low, high = self.candidates[[first, last]].tolist()
        if self._count(first, last) < (high + 1 - low) * self.size:
            return None
        return (low + 1) * self.size - (int(self.ends[first]) - start)

    def memory(self, rows: int, aligned: bool = False) -> int:
        return rows * self.row_bytes + 18 * self.size + self.packed.memory(1)


def _table(reader: Reader) -> np.ndarray:
    assert isinstance(reader, Slot)
    return reader.array
