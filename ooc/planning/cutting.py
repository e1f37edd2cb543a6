"""Decides which values are computed in panels, and how those are cut.

A cut follows one axis down the expression. It stops at a barrier: a value that mixes the axis or
lacks it, and that an earlier pass therefore computes whole. Only shapes, grids and `chunk_bytes`
decide, so that rounding does not depend on the budget.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from ooc.algorithms.reductions import Reduction
from ooc.algorithms.rows import Reshaping
from ooc.algorithms.views import View
from ooc.graph.boxes import Cut, Paneled, chunking
from ooc.graph.kinds import Fold, Input, Resident, Staged, in_memory, source_in, staged
from ooc.graph.node import Node, Visit, make, postorder, transform
from ooc.graph.rowwise import Elementwise
from ooc.planning.passes import Request
from ooc.planning.sizing import Flow, Flows, Outlet, Sizing, chunk_size, good_band, is_deep
from ooc.storage.protocols import Grid, Sink

_HUGE_ROW = 16  # in `chunk_bytes`
_SMALL_VALUE = 8  # in `chunk_bytes`; holding it is taken to be free
_HOLDING = 4  # what keeping a byte for a later pass costs
_OWN_PASS = 1.3  # what reading a byte for a barrier costs; a little more than doing so in a panel


class _Trace(NamedTuple):
    """Where some cuts lead."""

    axes: tuple[int, ...]
    reached: list[tuple[Node, Flows]]
    barriers: dict[Node, None]


class _Layout(NamedTuple):
    cost: float
    trace: _Trace
    cuts: tuple[Cut, ...]


class Cutting:
    def __init__(self, chunk_bytes: int, held: Container[Node]) -> None:
        self._chunk_bytes, self._held = chunk_bytes, held
        self.placed: dict[Node, Node] = {}  # values to be held, with any panels marked
        self._chosen: list[tuple[Cut, ...]] = []  # jobs share a pass if they are cut alike

    def place(self, roots: Sequence[Node], requests: Sequence[Request]) -> list[Node]:
        """The requests' narrowed `roots`, with `Paneled` nodes in them."""
        sinks = [to if isinstance(to, Sink) else None for _, to in requests]
        deep = any(map(self._is_deep, roots, sinks))
        if not (deep or self._is_awkward(postorder(roots, self._children))):
            return list(roots)
        return [
            self._run(self._visit(root, sink, to is not None))
            for root, sink, (_, to) in zip(roots, sinks, requests)
        ]

    def _run(self, visitor: Visit) -> Node:
        try:
            wanted = next(visitor)
            while True:
                wanted = visitor.send(transform(wanted, self._visit, self.placed))
        except StopIteration as finished:
            return finished.value

    def _children(self, node: Node) -> Sequence[Node]:
        return () if node in self._held else node.args

    def _is_marked(self, node: Node) -> bool:
        return node in self._held or isinstance(node.op, Staged | Resident)

    def _is_deep(self, root: Node, sink: Sink | None) -> bool:
        return sink is not None and is_deep(root, sink, root.shape, self._chunk_bytes)

    def _is_awkward(self, nodes: Sequence[Node]) -> bool:
        """Whether whole rows, or a band of whole chunks, take too much room."""
        stored = [node for node in nodes if node.ndim and source_in(node)]
        sizes = [chunk_size(node) for node in stored]
        widest = good_band(max(sizes, default=0), self._chunk_bytes)
        return any(node.op.held_bytes(node) > widest for node in nodes) or any(
            min(chunking(x)[0][0], x.rows) * x.row_bytes > good_band(size, self._chunk_bytes)
            for x, size in zip(stored, sizes)
        )

    def _visit(self, root: Node, sink: Sink | None = None, direct: bool = False) -> Visit:
        if root in self._held:
            return root
        if self._is_marked(root):
            return root.with_args([(yield root.args[0])])
        order = postorder([root], lambda node: () if self._is_marked(node) else node.args)
        layout = self._choose(root, order, sink)
        if sink and layout.cost > _HOLDING * root.nbytes:  # its chunks may force poor cuts
            held = self._choose(root, order, None)
            if held.cost + _HOLDING * root.nbytes < layout.cost:
                layout, direct = held, False
        if any(cut.panels > 1 for cut in layout.cuts):
            args = []
            for barrier in layout.trace.barriers:
                # Once held, a value has any shape for free.
                value = barrier.args[0] if isinstance(barrier.op, Reshaping) else barrier
                value = yield value
                args.append(value if value in self._held else staged(value))
            result = make(self._paneled(root, layout, direct), tuple(args), root.shape, root.dtype)
            return self._copied(staged(result), sink) if sink and not direct else result
        new: dict[Node, Node] = {}
        rows = layout.trace if not layout.cuts else self._trace(root, order, (), False)
        below = {node for node, _ in rows.reached} | {root}
        for node in order:
            if node in rows.barriers:
                new[node] = yield node
            elif node in below and isinstance(node.op, Reshaping) and self._unrolls(node):
                (x,) = node.args
                value = yield x
                new[node] = node.with_args([staged(value) if type(value.op) is Paneled else value])
            elif node in below:
                new[node] = node.with_args([new[arg] for arg in node.args])
        return new[root]

    def _copied(self, value: Node, sink: Sink) -> Node:
        """A staged value on its way to an output: in panels too, if its rows are huge."""
        if value.row_bytes > _HUGE_ROW * self._chunk_bytes:
            layout = self._choose(value, [value], sink)
            if any(cut.panels > 1 for cut in layout.cuts):
                return make(self._paneled(value, layout, True), (value,), value.shape, value.dtype)
        return value.args[0]

    def _unrolls(self, node: Node) -> bool:
        """Whether it makes narrow rows of huge ones, which are best written out in panels first."""
        (x,) = node.args
        return x.row_bytes > _HUGE_ROW * self._chunk_bytes and node.rows > x.rows

    def _paneled(self, root: Node, layout: _Layout, direct: bool) -> Paneled:
        result_axes = _result_axes(root)
        pairs = [pair for pair in zip(layout.trace.axes, layout.cuts) if pair[1].panels > 1]
        inner, cuts = zip(*sorted(pairs, key=lambda pair: pair[0] not in result_axes))
        axes = tuple([result_axes[axis] for axis in inner if axis in result_axes])
        self._chosen = [cuts, *[other for other in self._chosen[:3] if other != cuts]]
        return Paneled(root, tuple(layout.trace.barriers), cuts, axes, inner, direct)

    def _choose(self, root: Node, order: list[Node], sink: Sink | None) -> _Layout:
        if not (self._is_deep(root, sink) or (root.nbytes and self._is_awkward(order))):
            return _Layout(0, self._trace(root, order, (), False), ())
        frame, result_axes = _frame(root), _result_axes(root)
        outlet = Outlet.of(root, sink, result_axes)
        axes = tuple(
            axis
            for axis, length in enumerate(frame.shape)
            if length > outlet.side(axis)
            and (frame is not root or _starts_cut(root, axis, self._chunk_bytes))
        )

        def layouts(axes: tuple[int, ...]) -> Iterator[_Layout]:
            for apart in (False, True) if any(map(_shrinks, order[:-1])) else (False,):
                trace = self._trace(root, order, axes, apart)
                held = self._barrier_cost(trace)
                sizing = Sizing(
                    frame, axes, trace.reached, trace.barriers, outlet, self._chunk_bytes
                )
                cost, cuts = sizing.best(self._chosen)
                yield _Layout(cost + held, trace, cuts)

        def cheapest(choices: list[tuple[int, ...]]) -> _Layout:
            return min((each for axes in choices for each in layouts(axes)), key=lambda x: x.cost)

        best = cheapest([axes])
        while best.trace.barriers and len(axes := best.trace.axes) > 1:  # fewer cuts go further
            fewer = cheapest([axes[:at] + axes[at + 1 :] for at in range(len(axes))])
            if fewer.cost >= best.cost:
                break
            best = fewer
        return min(cheapest([()]), best, key=lambda layout: layout.cost)

    def _barrier_cost(self, trace: _Trace) -> float:
        computed = [node for node in trace.barriers if not self._is_marked(node)]
        below = postorder(computed, lambda node: () if self._is_marked(node) else node.args)
        large = [n.nbytes for n in computed if n.nbytes > _SMALL_VALUE * self._chunk_bytes]
        return _OWN_PASS * sum([node.nbytes for node in below if source_in(node)]) + _HOLDING * sum(
            large
        )

    def _trace(self, root: Node, order: list[Node], axes: tuple[int, ...], apart: bool) -> _Trace:
        """With `apart`, whatever shrinks its input is a barrier too."""
        frame, trace = _frame(root), _Trace(axes, [], {})
        start = [Flow(axes.index(a), 1, 0, 0) if a in axes else None for a in range(frame.ndim)]
        arrived: dict[Node, dict[tuple, Flows]] = {frame: {(): tuple(start)}}
        lacking: set[Node] = set()
        if not axes:
            arrived[root] = {(): (None,) * root.ndim}
        for node in reversed(order):
            if node not in arrived:
                continue
            trace.reached.extend((node, flows) for flows in arrived[node].values())
            passed = [_passed_on(node, flows) for flows in arrived[node].values()]
            alone = (apart and _shrinks(node)) or (not axes and isinstance(node.op, Fold))
            if (
                self._is_marked(node)
                or None in passed
                or (node in lacking and not in_memory(node))
                or (alone and node is not root)
            ):
                trace.barriers[node] = None
                continue
            for each in passed:
                for arg, (flows, complete) in zip(node.args, each or ()):
                    _arrive(arrived.setdefault(arg, {}), flows)
                    if not complete:
                        lacking.add(arg)
        return trace

    def grid(self, root: Node) -> Grid:
        """Chunks for storing a result, which line up with those of its tiled inputs."""
        order = postorder([root], self._children)
        if not (root.nbytes and self._is_awkward(order)):
            return None
        sides: dict[int, int] = {}
        for axis, result_axis in _result_axes(root).items():
            reached = self._trace(root, order, (axis,), False).reached
            found = [
                (node.nbytes, -(-size // abs(flow.pace)))
                for node, flows in reached
                if (source := source_in(node)) and not source.flat
                for flow, (size, _) in zip(flows, chunking(node))
                if flow
            ]
            if found:
                sides[result_axis] = min(max(found)[1], root.shape[result_axis])
        if all(side == root.shape[axis] for axis, side in sides.items() if axis):
            return None
        grid = [sides.get(axis, length) for axis, length in enumerate(root.shape)]
        free = [axis for axis in range(root.ndim) if axis not in sides]

        def nbytes() -> int:
            return math.prod(grid) * root.dtype.itemsize

        for axis in free:
            while grid[axis] > 1 and nbytes() > 4 * self._chunk_bytes:
                grid[axis] = -(-grid[axis] // 2)
        for axis in (0, *range(root.ndim - 1, 0, -1)):
            while grid[axis] < root.shape[axis] and 2 * nbytes() < self._chunk_bytes:
                grid[axis] = min(2 * grid[axis], root.shape[axis])
        return tuple(grid)


def _frame(root: Node) -> Node:
    """The node whose axes are cut. The axes that a reduction removes can be cut too."""
    return root.args[0] if isinstance(root.op, Reduction) else root


def _result_axes(root: Node) -> dict[int, int]:
    """By the axes of the frame."""
    long = [axis for axis, length in enumerate(root.shape) if length > 1]
    if isinstance(op := root.op, Reduction):
        return {op.along(root, axis)[0].axis: axis for axis in long}  # type: ignore[union-attr]
    return {axis: axis for axis in long}


def _starts_cut(root: Node, axis: int, chunk_bytes: int) -> bool:
    if isinstance(root.op, Reshaping) and root.row_bytes > _HUGE_ROW * chunk_bytes:
        return True  # it can be its own barrier
    return isinstance(root.op, Input | Staged) or root.op.along(root, axis) is not None


def _shrinks(node: Node) -> bool:
    if isinstance(node.op, Elementwise | View) or not node.args:
        return False
    return 2 * node.nbytes <= max([arg.nbytes for arg in node.args])


def _passed_on(node: Node, flows: Flows) -> list[tuple[Flows, bool]] | None:
    """For each argument, its flows and whether it has them all. None if the op mixes one."""
    below: list[list[Flow | None]] = [[None] * arg.ndim for arg in node.args]
    complete = [True] * len(below)
    for axis, flow in enumerate(flows):
        if flow is None or node.shape[axis] == 1 or isinstance(node.op, Input):
            continue
        if (links := node.op.along(node, axis)) is None:
            return None
        for at, link in enumerate(links):
            if link is None:
                complete[at] = False
            else:
                below[at][link.axis] = flow.through(link)
    return list(zip(map(tuple, below), complete))


def _arrive(arrived: dict[tuple, Flows], flows: Flows) -> None:
    motion = tuple([flow and flow[:2] for flow in flows])
    earlier = arrived.get(motion, flows)
    arrived[motion] = tuple([new and old and old.joined(new) for old, new in zip(earlier, flows)])
