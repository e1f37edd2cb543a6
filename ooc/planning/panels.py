"""Plans a pass over panels: one inner plan for each region in which the panels are alike."""

from __future__ import annotations

import functools
import itertools
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.graph.boxes import Box, Cut, Paneled, Side, Window, lengths, whole
from ooc.graph.kinds import Input, in_memory, source_in
from ooc.graph.node import Node, make, postorder
from ooc.options import Options
from ooc.planning.fitting import fit
from ooc.planning.narrowing import Narrowing
from ooc.planning.passes import Request, plan_bytes
from ooc.planning.sharing import Sharing, needed_bytes
from ooc.runtime.panels import Boxes, Merged, PanelLoop, PanelPlan, Place, Placed, Region
from ooc.runtime.passes import THREAD_BYTES, Pass
from ooc.runtime.program import Line, Program
from ooc.runtime.readers import Slot
from ooc.runtime.windows import ReshapedSlot
from ooc.storage.protocols import Corner, Sink
from ooc.storage.scratch import Scratch

_BAND_SHARES = (4, 16, 64, 256)  # a panel has few values, so one may take much of its budget
_PANELS_EACH = 4  # with fewer for each thread, threads would sit idle at the end


class _Result(NamedTuple):
    """What one panel computes for one job: a box of it, or the state of its reduction."""

    boxes: Boxes
    box: Box
    nodes: list[Node]


def panel_pass(
    options: Options,
    jobs: Sequence[tuple[Node, Slot | Sink]],
    held: Mapping[Node, Slot | Scratch],
    in_use: int,
) -> Pass:
    """The jobs are `Paneled` nodes with the same cuts. Held values take `in_use` bytes."""
    ops: list[Any] = [node.op for node, _ in jobs]
    cuts = ops[0].cuts
    work = Pass(math.prod([cut.panels for cut in cuts]), 1)
    for op, (_, target) in zip(ops, jobs):
        work.add(_destination(op, target))
    given = {
        barrier: _as_input(barrier, arg, held)
        for node, _ in jobs
        for barrier, arg in zip(node.op.barriers, node.args)  # type: ignore[attr-defined]
    }
    found = list(_regions(cuts, ops, work.accumulators, given))  # type: ignore[arg-type]
    largest = max([results for _, _, results in found], key=_size)
    windows = [(low, high, _windows(results)) for low, high, results in found]
    sharing, room = Sharing(cuts, windows), options.memory - in_use
    plans = plan_bytes(sum(len(boxes) for _, _, boxes in windows))  # each thread has its own
    # Panels leave some room for the chunks that they share, if that does them no harm.
    for own in [room - room // 4, room] if sharing else [room]:
        work.most_threads, inner, suffices = _share_out(work, largest, options, own, plans)
        if suffices:
            break
    regions = [
        Region(*region, functools.partial(_plan, results, inner))
        for region, (_, _, results) in zip(windows, found)
    ]
    folder = options.temp_dir or tempfile.gettempdir()
    loop = PanelLoop(cuts, regions, [region.plan() for region in regions], plans, folder)
    work.program = Program([Line(loop, [], slice(0, 0), [])], [])
    work.uses_blas = any(planned.work.uses_blas for plan in loop.plans for planned in plan.passes)
    work.unit, work.weight, work.temp_bytes = "panels", loop.steps, loop.temp_bytes
    if sharing:
        # Merging and checkpoints rely on an order that neither threads nor the budget change.
        in_order = options.write.resume or any(isinstance(a, Merged) for a in work.accumulators)
        spare = room - work.memory(work.most_threads)
        loop.share(*sharing.within(spare, work.most_threads, in_order))
        work.keeps_together = bool(loop.rings)
        work.carry_bytes += needed_bytes(loop.rings, work.most_threads)
    return work


def _box(shape: Corner, axes: Corner, spans: Sequence[range]) -> Box:
    sides = list(whole(shape))
    for cut, (axis, span) in enumerate(zip(axes, spans)):
        sides[axis] = Side(span.start, len(span), 1, cut, 1)
    return tuple(sides)


def _destination(op: Paneled, target: Slot | Sink) -> Boxes:
    root: Any = op.root
    shape = lengths(_box(root.shape, op.axes, [range(cut.size) for cut in op.cuts]))
    if len(op.axes) == len(op.cuts):
        return Boxes(target, math.prod(shape) * root.dtype.itemsize)
    return Merged(target, op, math.prod(shape) * root.op.field_bytes)


def _as_input(barrier: Node, value: Node, held: Mapping[Node, Slot | Scratch]) -> Node:
    """What an earlier pass leaves, as an input of the barrier's shape."""
    data: Any = value.op.data if in_memory(value) and value not in held else held[value]  # type: ignore[attr-defined]
    if isinstance(data, np.ndarray):
        data = Slot(value, data)
    if barrier.shape != value.shape:
        data = (
            data.reshaped(barrier.shape) if type(data) is Scratch else ReshapedSlot(barrier, data)
        )
    return make(Input(data), (), barrier.shape, barrier.dtype)


def _regions(
    cuts: Sequence[Cut], ops: list[Paneled], destinations: list[Boxes], given: dict[Node, Node]
) -> Iterator[tuple[Corner, Corner, list[_Result]]]:
    """Panels differ at the edges, and wherever they meet another part of a concatenation."""
    edges = [
        sorted({0, int(cut.phase > 0), (cut.length + cut.phase) // cut.size, cut.panels})
        for cut in cuts
    ]
    todo = [list(box) for box in itertools.product(*map(itertools.pairwise, edges))]
    while todo:
        region = todo.pop()
        spans = [cut.span(low) for cut, (low, _) in zip(cuts, region)]
        wanted = [
            (op.root, _box(op.root.shape, op.axes, spans))
            if len(op.axes) == len(cuts)
            else (op.root.args[0], _box(op.root.args[0].shape, op.inner, spans))
            for op in ops
        ]
        narrowing = Narrowing(wanted, given)
        for at, slack in narrowing.slack.items():
            low, high = region[at]
            if (end := low + 1 + slack // cuts[at].size) < high:
                todo.append([*region[:at], (end, high), *region[at + 1 :]])
                region[at] = low, end
        results = []
        for op, boxes, node in zip(ops, destinations, narrowing.results):
            box = _box(op.root.shape, op.axes, spans)
            merges = isinstance(boxes, Merged)
            nodes = op.root.op.fields(node, lengths(box)) if merges else [node]  # type: ignore[attr-defined]
            results.append(_Result(boxes, box, nodes))
        lows, highs = zip(*region)
        yield lows, highs, results


def _size(results: list[_Result]) -> tuple[int, int]:
    """Panels of one shape differ in their inputs, where those at an edge lack a margin."""
    inputs = [math.prod(lengths(box)) for _, box in _windows(results)]
    return sum([node.nbytes for result in results for node in result.nodes]), sum(inputs)


def _windows(results: list[_Result]) -> list[Any]:
    nodes = postorder([node for result in results for node in result.nodes])
    return [
        (source, node.op.box if isinstance(node.op, Window) else whole(node.shape))
        for node in nodes
        if node.ndim and (source := source_in(node))
    ]


def _plan(results: list[_Result], options: Options) -> PanelPlan:
    requests: list[Request] = []
    place, partial = Place(), []
    for boxes, box, nodes in results:
        if isinstance(boxes, Merged):
            partial.append((boxes, [Slot(node) for node in nodes]))
            requests += map(Request, nodes, partial[-1][1])
        else:
            requests.append(Request(nodes[0], Placed(boxes, box, place)))
    phase = fit(requests, options, {}, True, _BAND_SHARES, place)
    return PanelPlan(phase.passes, place, partial)


def _share_out(
    work: Pass, results: list[_Result], options: Options, room: int, plans: int
) -> tuple[int, Options, bool]:
    """How many panels to do at once, the options for each, and whether the room is enough.

    More are better, unless fewer would fit, need no temporary space, or decode only once.
    """
    most = min(options.threads, work.rows)
    counts = [most >> halvings for halvings in range(most.bit_length())]
    choices, busiest = [], 0
    for count in counts:
        states = (4 * count + 1) * sum([each.state_bytes for each in work.accumulators])
        memory = max(1, (room - states - (count - 1) * THREAD_BYTES) // count - plans)
        inner = options._replace(memory=memory, threads=options.threads // count, executor=None)
        passes = _plan(results, inner).passes
        peak = max([planned.peak_memory for planned in passes])
        busy = min(
            planned.work.threads
            for planned in passes
            if not planned.is_chore or planned is passes[0]
        )
        busy = busy * work.rows // -(-work.rows // count)
        faults = (
            peak > memory,
            any(s.temp_bytes for s in passes),
            any(s.work.rereads for s in passes),
        )
        if not any(faults):
            if busy < busiest:
                break
            if busy >= options.threads or work.rows >= _PANELS_EACH * count:
                return count, inner, True
            busiest = busy
        choices.append((faults[0] * peak * count, *faults[1:], -busy, -count, inner))
    *troubles, _, count, inner = min(choices, key=lambda choice: choice[:-1])
    return -count, inner, not any(troubles)
