"""Moves selections down to the inputs, so that only what is wanted is read and computed.

The same walk makes the expression for a panel, which is a selection that can move.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ooc.algorithms.joining import Concatenation
from ooc.algorithms.overlap import Overlap
from ooc.algorithms.views import View, selected, view
from ooc.graph.boxes import Box, Side, chunking, extent, hull, lengths, whole, window
from ooc.graph.kinds import Input, Ordered, Streaming, known_value, source_in, staged
from ooc.graph.node import Link, Node, Visit, postorder, transform
from ooc.graph.rowwise import Elementwise
from ooc.storage.protocols import BoxSource

_MOST_FUSED = 12  # overlapping boxes of some arithmetic that are each computed, as in a stencil
_MOST_APART = 64  # ranges of rows that each get a copy of an expression
_MOST_REPEATS = 8  # times that a value is computed before it is staged instead


class Narrowing:
    """`given` replaces some nodes, and nothing below them is looked at."""

    def __init__(self, wanted: Sequence[tuple[Node, Box]], given: Mapping[Node, Node]) -> None:
        self.slack: dict[int, int] = {}  # how far each cut can move on with the same expression
        self._given = given
        self._asked: dict[Node, dict[Box, int]] = collections.defaultdict(dict)  # and how often
        self._askers: collections.Counter[Node] = collections.Counter()
        self._served_by: dict[tuple[Node, Box], Box] = {}
        self._needs: dict[Node, dict[Box, list[tuple[Node, Box]]]] = {}
        self._staged: set[Node] = set()
        self._built: dict[tuple[Node, Box], Node] = {}
        self._sunk: dict[Node, Node] = {}
        order = postorder([n for n, _ in wanted], lambda node: () if node in given else node.args)
        for node, box in wanted:
            self._ask(node, box, 1, max)
        for node in reversed(order):
            if node in self._asked:
                self._plan(node)
        for node in order:
            for box, needs in self._needs.get(node, {}).items():
                built = self._build(node, box, [self._selected(*need) for need in needs])
                self._built[node, box] = staged(built) if node in self._staged else built
        self.results = [self._arranged(self._selected(node, box)) for node, box in wanted]

    def wholes(self) -> Iterator[tuple[Node, Node]]:
        """The nodes of which all is computed, and what each became."""
        for (node, box), built in self._built.items():
            if built in self._sunk and box == whole(node.shape):
                yield node, self._sunk[built]

    def _ask(self, node: Node, box: Box, times: int, add: Callable[[Any], int]) -> None:
        asked = self._asked[node]
        asked[box] = add((asked.get(box, 0), times))

    def _plan(self, node: Node) -> None:
        """Choose the boxes of a node to compute, now that all who need it have asked."""
        asked, actual = self._asked[node], self._given.get(node, node)
        if isinstance(actual.op, Input):
            served = _windows(actual, asked)
        elif node in self._given or not node.nbytes:
            served = dict.fromkeys(asked, whole(node.shape))
        elif isinstance(node.op, View):
            served = {box: box for box in asked}
        else:
            served = self._shared(node, {box: _computable(node, box) for box in asked})
        by_rows: dict[Box, dict[Box, int]] = collections.defaultdict(dict)
        for box, times in asked.items():
            self._served_by[node, box] = served[box]
            rows = by_rows[served[box]]
            rows[box[:1]] = max(times, rows.get(box[:1], 0))
        # Each reader computes its own inputs, whereas the actions of one program share theirs.
        add = max if isinstance(node.op, Streaming | View) else sum
        self._needs[node] = {}
        for box, rows in by_rows.items():
            is_leaf = node in self._given or not node.args
            needs = self._needs[node][box] = [] if is_leaf else self._below(node, box)
            for arg, part in needs:
                self._ask(arg, part, 1 if node in self._staged else sum(rows.values()), add)
        self._askers.update(node.args)

    def _shared(self, node: Node, served: dict[Box, Box]) -> dict[Box, Box]:
        """Boxes that cover much of their hull are cut from it, unless a few can fuse."""
        if len(served) == 1:
            return served
        cheap = isinstance(node.op, Elementwise | Concatenation)
        for group in _grouped(served, _motion):
            around = hull([served[box] for box in group])
            size = extent(around)
            covered = sum([extent(served[box]) for box in group])
            by_rows = _grouped(group, lambda box: box[0])
            work = sum([self._asked[node][box] * extent(box) for box in group]) / size
            repeats = len(by_rows) > 1 and work > max(_MOST_REPEATS, self._askers[node])
            # In a panel, boxes of the same rows are those that the whole job's walk chose to share.
            chosen = len(by_rows) == 1 and any(side.cut is not None for side in around)
            if repeats and isinstance(node.op, Elementwise):
                self._staged.add(node)
            elif cheap and len(group) <= _MOST_FUSED and not chosen:
                continue
            elif (len(by_rows) <= _MOST_APART or 16 * covered < size) and (
                cheap or 2 * covered <= size
            ):
                for boxes in by_rows:
                    row_hull = hull([served[box] for box in boxes])
                    if 2 * sum([extent(served[box]) for box in boxes]) > extent(row_hull):
                        served.update(dict.fromkeys(boxes, row_hull))
                continue
            served.update(dict.fromkeys(group, around))
        return served

    def _below(self, node: Node, box: Box) -> list[tuple[Node, Box]]:
        """The box of each argument that is needed at all."""
        op = node.op
        if isinstance(op, View):
            boxes = [[Side(start, 1) for start in op.starts]]
        else:
            boxes = [list(whole(arg.shape)) for arg in node.args]
        outside = set()
        for axis, side in enumerate(box):
            if isinstance(op, View) or side != Side(0, node.shape[axis]):
                links = op.along(node, axis) or _causal_links(node)
                for at, (arg, link) in enumerate(zip(node.args, links)):
                    if link and (moved := self._follow(side, link, arg.shape[link.axis])):
                        boxes[at][link.axis] = moved
                    elif link:
                        outside.add(at)
        pairs = enumerate(zip(node.args, boxes))
        return [(arg, tuple(sides)) for at, (arg, sides) in pairs if at not in outside]

    def _follow(self, side: Side, link: Link, length: int) -> Side | None:
        """The side in an argument's positions, as far as it has them."""
        first, step = link.start + link.step * side.start, link.step * side.step
        used = range(first, first + step * side.length, step)[:: 1 if step > 0 else -1]
        if link.width > 1:
            used = range(first, used[-1] + link.width)
        inside = used[
            len(range(used.start, 0, used.step)) : len(range(used.start, length, used.step))
        ]
        if not inside:
            return None
        pace = side.pace * link.step
        if side.cut is not None:
            room = (length - 1 - used[-1] if pace > 0 else used[0]) // abs(pace)
            room = room if len(inside) == len(used) else 0
            self.slack[side.cut] = min(room, self.slack.get(side.cut, room))
        if length == 1:
            return Side(0, 1)
        return Side(
            inside.start, len(inside), inside.step if len(inside) > 1 else 1, side.cut, pace
        )

    def _build(self, node: Node, box: Box, args: list[Node]) -> Node:
        actual, op = self._given.get(node, node), node.op
        if isinstance(actual.op, Input):
            return window(actual, box)
        if node in self._given or not node.args:
            self._sunk[actual] = actual
            return actual
        shape = lengths(box)
        if isinstance(op, View):
            steps = [1 if step > 0 else -1 for step in op.steps]
            starts = [0] * args[0].ndim
            for source, step in zip(op.sources, steps):
                if source is not None and step < 0:
                    starts[source] = args[0].shape[source] - 1
            return view(args[0], op.sources, steps, starts, shape)
        if shape == node.shape and tuple(args) == node.args:
            return node
        if shape == node.shape and not isinstance(op, Concatenation):
            return node.with_args(args)
        if isinstance(op, Overlap):
            op = op.moved([side.start for side in box])
        return op.resized(node, args, shape)

    def _selected(self, node: Node, box: Box) -> Node:
        served = self._served_by[node, box]
        built = self._built[node, served]
        if served == box:
            return built
        ranges = [
            range(side.length)
            if side == outer
            else range(side.start - outer.start, side.stop - outer.start, side.step)
            for side, outer in zip(box, served)
        ]
        return selected(built, ranges)

    def _arranged(self, root: Node) -> Node:
        def visit(node: Node) -> Visit:
            if isinstance(node.op, View) and (sunk := node.op.sunk(node)) is not node:
                return (yield sunk)
            args = []
            for arg in node.args:
                args.append((yield arg))
            return node.with_args(args)

        return transform(root, visit, self._sunk)


def _grouped(boxes: Iterable[Box], key: Callable[[Box], Hashable]) -> list[list[Box]]:
    groups = collections.defaultdict(list)
    for box in boxes:
        groups[key(box)].append(box)
    return list(groups.values())


def _motion(box: Box) -> Hashable:
    return tuple([(side.cut, side.pace) for side in box])


def _causal_links(node: Node) -> tuple[Link | None, ...]:
    assert isinstance(node.op, Ordered)
    return tuple([Link(0) if streamed else None for streamed in node.op.streamed(node)])


def _computable(node: Node, box: Box) -> Box:
    """Whole along the axes that the op mixes, but for rows that cannot change earlier ones."""
    sides = list(box)
    for axis, (side, length) in enumerate(zip(box, node.shape)):
        if side == Side(0, length):
            continue
        if (links := node.op.along(node, axis)) is None:
            assert side.cut is None, "a cut ends at a barrier"
            sides[axis] = Side(0, side.stop if isinstance(node.op, Ordered) else length)
        elif any(link and link.width > 1 for link in links):  # neighbours cannot be stepped over
            sides[axis] = side.between(side.start, side.stop)
    return tuple(sides)


def _windows(x: Node, boxes: Iterable[Box]) -> dict[Box, Box]:
    """The window to read for each box of an input. Boxes share one where they share chunks."""
    source, served = source_in(x), {}
    for group in _grouped(boxes, _motion):
        solid = {box: tuple([s.between(s.start, s.stop) for s in box]) for box in group}
        moves = any(side.cut is not None for side in group[0])
        if not (moves or isinstance(source, BoxSource)) or not x.nbytes:
            served.update(dict.fromkeys(group, whole(x.shape)))
        elif source is None or known_value(x) is not None:
            served.update(solid)
        else:
            served.update(_sharing_chunks(solid, chunking(x), source.flat))
    return served


def _sharing_chunks(
    solid: dict[Box, Box], grid: list[tuple[int, int]], flat: bool
) -> dict[Box, Box]:
    def cells(box: Box) -> tuple[range, ...]:
        return tuple(
            range((side.start + phase) // size, (side.stop - 1 + phase) // size + 1)
            for side, (size, phase) in zip(box, grid)
        )

    def overlapping_rows(boxes: list[Box]) -> Iterable[list[Box]]:
        run: list[Box] = []
        end = 0
        for box in sorted(boxes, key=lambda box: box[0].start):
            rows = cells(box)[0]
            if run and rows.start >= end:
                yield run
                run = []
            run.append(box)
            end = max(end, rows.stop)
        yield run

    def cost(boxes: list[Box]) -> int:
        return math.prod(map(len, cells(hull([solid[box] for box in boxes]))))

    served = {}
    for band in overlapping_rows(list(solid)) if grid else [list(solid)]:
        columns = _grouped(band, lambda box: cells(box)[1:]) if len(band) > 1 else []
        apart = [run for boxes in columns for run in overlapping_rows(boxes)]
        shares = len(apart) < 2 or 2 * sum(map(cost, apart)) >= 3 * cost(band)
        for boxes in [band] if shares else apart:
            around = hull([solid[box] for box in boxes])
            served.update(dict.fromkeys(boxes, around if flat else _aligned(around, grid)))
    return served


def _aligned(box: Box, grid: list[tuple[int, int]]) -> Box:
    """Begun where a chunk begins along the axis that streams, so that no read straddles two.

    A panel does not take in a whole chunk for the sake of its rim, which its neighbours share.
    """
    for axis, (side, (size, phase)) in enumerate(zip(box, grid)):
        if side.length > 1:
            into = (side.start + phase) % size
            is_rim = side.cut is not None and 4 * (size - into) <= size and side.length > size
            if side.pace < 0 or into + side.length <= size or into > side.start or is_rim:
                break
            return (*box[:axis], side.between(side.start - into, side.stop), *box[axis + 1 :])
    return box
