"""Rewrites an expression until every node can run, with each break between passes marked."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from ooc.algorithms.building import Same, mapped
from ooc.algorithms.joining import Concat, Concatenation, concatenated
from ooc.algorithms.text import taken_as_codes
from ooc.algorithms.transposing import AsStored, in_whole_rows
from ooc.graph.boxes import Paneled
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
    row_cost,
    source_in,
    staged,
)
from ooc.graph.node import Limits, Node, Visit, make, postorder, transform

# Each use of a value makes its own readers, so they multiply with depth until the value is staged.
_SHALLOW, _DEEPEST, _MOST_READERS = 5, 32, 32
_CROWD = 4  # inputs; staging fewer would not make a pass any smaller


def ends_pass(node: Node) -> bool:
    """Whether the node is computed by a job of its own, and only read by later ones."""
    return isinstance(node.op, Resident | Staged | Fold | Paneled)


def on_disk(node: Node, limits: Limits) -> bool:
    """Of a node that ends a pass."""
    return isinstance(node.op, Staged) or (isinstance(node.op, Paneled) and not limits.fits(node))


class _Spilled(Staged):
    """Staged to make room, so never in memory."""

    def rewrite(self, node: Node, limits: Limits) -> Node:
        return node


class Load(NamedTuple):
    """A generous estimate of what a pass needs at once to compute a value."""

    depth: int = 0  # of the readers within readers
    readers: int = 0
    inputs: int = 0
    pinned: int = 0  # bytes of decoded chunks
    held: int = 0  # bytes of earlier results

    @property
    def nbytes(self) -> int:
        return self.pinned + self.held

    @property
    def is_tangled(self) -> bool:
        return self.depth > _DEEPEST or (self.depth > _SHALLOW and self.readers > _MOST_READERS)


def _total(loads: Iterable[Load]) -> Load:
    depths, *others = zip(Load(), *loads)
    return Load(max(depths), *map(sum, others))


class Lowering:
    """`held` are lowered values that earlier phases have computed."""

    def __init__(self, limits: Limits, held: Container[Node] = ()) -> None:
        self.limits, self._earlier = limits, held
        self.done: dict[Node, Node] = {}
        self._ordered: set[Node] = set()  # cannot give arbitrary rows
        self._loads: dict[Node, Load] = {}  # these count a shared input for each use, until asked

    def lower(self, root: Node) -> Node:
        return transform(root, self._visit, self.done)

    def lower_for_reading(self, root: Node) -> Node:
        """As `lower`, and able to give any rows in any order."""
        node = self.lower(root)
        if node in self._ordered or (self.load(node).is_tangled and self._recount(node).is_tangled):
            return self._held(staged(node))
        return node

    def load(self, node: Node) -> Load:
        """Of reading a lowered node."""
        step = min(node.nbytes, self.limits.chunk_bytes)
        if ends_pass(node):
            return (
                Load(0, 0, 1, step, 0)
                if on_disk(node, self.limits)
                else Load(0, 0, 1, 0, node.nbytes)
            )
        if source := source_in(node):
            chunks = min(node.nbytes, 4 * source.chunklen * node.row_bytes)
            return Load(0, 0, 1, chunks + step + source.kept_bytes)
        return self._loads.get(node, Load())

    def load_of_computing(self, node: Node) -> Load:
        return _total(map(self.load, set(node.args))) if ends_pass(node) else self.load(node)

    def _recount(self, root: Node) -> Load:
        def is_step(node: Node) -> bool:
            return isinstance(node.op, Streaming) and (node is root or not ends_pass(node))

        if not is_step(root):
            return self.load(root)
        nodes = postorder([root], lambda node: node.args if is_step(node) else ())
        self._loads[root] = _total(self.load(node) for node in nodes if not is_step(node))
        return self._loads[root]

    def _is_crowded(self, load: Load) -> bool:
        return load.inputs >= _CROWD and load.nbytes > self.limits.crowd_bytes

    def _held(self, marker: Node) -> Node:
        """A marker around what is lowered already; a fold's result needs none."""
        if isinstance(marker.op, Staged):
            marker = marker.op.rewrite(marker, self.limits)
        if isinstance(marker.op, Resident | Staged):
            inner = marker.args[0]
            if in_memory(inner) or (
                ends_pass(inner)
                and (isinstance(marker.op, Staged) or not on_disk(inner, self.limits))
            ):
                return inner
        return marker

    def _visit(self, node: Node) -> Visit:
        op = node.op
        if type(op) is Scalar or node in self._earlier:
            return node
        if isinstance(op, AsStored):
            return node.args[0]
        if isinstance(op, Input):
            rows = in_whole_rows(node, self.limits) if source_in(node) else node
            return node if rows is node else (yield rows)
        if isinstance(op, Concatenation):
            parts, loads = list(op.leaves(node)), []
            for part in parts:
                loads.append(self.load((yield part)))
            if len(batches := self._batches(parts, loads, op.axis)) < len(parts):
                return (yield concatenated(batches, op.axis))
        if (narrow := taken_as_codes(node, self.limits)) is not node:
            return (yield _as_wide_as(node, narrow))
        if (rewritten := op.rewrite(node, self.limits)) is not node:
            return (yield rewritten)
        args = []
        for arg in node.args:
            args.append((yield arg))
        if isinstance(op, RowMapped):
            return self._mapped(node.with_args(self.lower_for_reading(arg) for arg in node.args))
        if isinstance(op, Streaming):
            return self._streaming(node, op, args)
        return self._held(node.with_args(args))

    def _batches(self, parts: list[Node], loads: Sequence[Load], axis: int) -> list[Node]:
        """The parts of a concatenation, joined beforehand if one pass cannot take them all."""
        batches: list[list[Node]] = []
        room = -1.0
        for part, load in zip(parts, loads):
            size = load.nbytes if axis else load.held  # rows are read from one part at a time
            if size > room and (not batches or len(batches[-1]) > 1):
                batches.append([])
                room = self.limits.crowd_bytes
            batches[-1].append(part)
            room -= size
        if len(batches) == 1 or len(parts) < _CROWD:
            return parts
        joined = [concatenated(batch, axis) for batch in batches]
        return [_as_wide_as(x, make(_Spilled(), (x,), x.shape, x.dtype)) for x in joined]

    def _mapped(self, node: Node) -> Node:
        loads = [self.load(arg) for arg in node.args]
        below = _total(loads)
        if node.op.reader is Concat:  # type: ignore[attr-defined]
            below = below._replace(pinned=2 * max([load.pinned for load in loads]))
        self._loads[node] = below._replace(depth=below.depth + 1, readers=below.readers + 1)
        return node

    def _streaming(self, node: Node, op: Streaming, args: list[Node]) -> Node:
        streams = op.streamed(node)
        node = node.with_args(a if s else self._held(resident(a)) for a, s in zip(args, streams))
        self._loads[node] = load = _total(map(self.load, set(node.args)))
        if self._is_crowded(load) and self._is_crowded(self._recount(node)):
            heaviest = max(node.args, key=lambda arg: self.load(arg).nbytes)
            if self.load(heaviest).inputs > 1:
                lighter = self._mapped(_as_wide_as(heaviest, self._held(staged(heaviest))))
                node = node.with_args(lighter if arg is heaviest else arg for arg in node.args)
                self._recount(node)
        if not isinstance(op, Fold) and (
            isinstance(op, Ordered) or not self._ordered.isdisjoint(node.args)
        ):
            self._ordered.add(node)
        return node


def _as_wide_as(value: Node, held: Node) -> Node:
    """Staging must not change the steps of a fold that reads the value, and so its rounding."""
    return mapped(Same, [held], value.shape, value.dtype, cost=row_cost(value))
