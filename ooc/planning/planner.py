"""From nodes and their targets to passes that fit the memory budget."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ooc.algorithms.joining import Concatenation
from ooc.errors import MemoryBudgetError, Message, Option
from ooc.graph.boxes import whole
from ooc.graph.kinds import Input, source_in
from ooc.graph.node import Node, postorder
from ooc.options import Options, format_size
from ooc.planning.cutting import Cutting
from ooc.planning.fitting import fit
from ooc.planning.lowering import ends_pass
from ooc.planning.narrowing import Narrowing
from ooc.planning.panels import panel_pass
from ooc.planning.passes import Phase, Request, Values, plan_bytes
from ooc.planning.rechunking import routes
from ooc.runtime.windows import Origin
from ooc.storage.protocols import Grid, Sink
from ooc.storage.system import usable_cores

_BAND_SHARES = (16, 32, 64, 256)  # of the budget; several sorts at once need the small ones
_RESERVE = 5  # one part in so many stays free if it can, as each thread's allocator keeps some
_WAITING_THREADS = 64
_COPYING = Input | Concatenation  # these use only buffers that the plan knows of


class Planner:
    """Plans the phases of one evaluation, each with the values that earlier ones left.

    `described` bytes of the budget are taken already, by the descriptions of the inputs.
    """

    def __init__(self, described: int = 0) -> None:
        self._described = described
        self.held: Values = {}
        self._known: dict[Node, Node] = {}  # the held value of a node as the user wrote it

    def plan(self, requests: Sequence[Request], options: Options, last: bool) -> Phase:
        options = options._replace(threads=_threads(requests, options))
        narrowing = self._narrowing([request.node for request in requests])
        cutting = Cutting(options.chunk_bytes, self.held)
        placed = [
            Request(node, request.target)
            for node, request in zip(cutting.place(narrowing.results, requests), requests)
        ]

        def fit_within(requests: Sequence[Request], memory: int, afresh: bool) -> Phase:
            within, held = options._replace(memory=memory), {} if afresh else self.held
            panels = functools.partial(panel_pass, within)
            return fit(requests, within, held, last, _BAND_SHARES, Origin(), panels)

        def attempt(memory: int) -> Phase:
            too_large = []
            for phase in routes(placed, options._replace(memory=memory), fit_within):
                if phase.peak_memory <= memory:
                    return phase
                too_large.append(phase)
            return min(too_large, key=lambda phase: phase.peak_memory)

        nodes = postorder(narrowing.results)
        computes = not all(isinstance(node.op, _COPYING) for node in nodes)
        stores = sum(bool(source_in(node)) for node in nodes)
        taken = self._described + plan_bytes(stores)
        room = max(1, options.memory - taken)
        roomy = room - room // _RESERVE * computes
        if (phase := attempt(roomy)).peak_memory > roomy and roomy < room:
            phase = attempt(room)
        if phase.passes and (needed := taken + phase.peak_memory) > options.memory:
            enough = options.memory
            while needed > enough:
                unit = 10 ** max(0, len(str(needed)) - 2)
                enough = (needed // unit + 1) * unit
                needed = taken + attempt(enough - taken).peak_memory
            part = (
                "it" if last else "the rest may need more, but the passes that measure its lengths"
            )
            raise MemoryBudgetError(
                Message(
                    f"this job does not fit in {format_size(options.memory)} of memory: ",
                    f"{part} would run with ",
                    Option("memory", format_size(enough).replace(" ", "")),
                    f". Keeping track of its inputs takes {format_size(taken)}"
                    if taken > enough - options.memory
                    else _advice(placed, options.memory),
                )
            )
        self.held = phase.held
        for node, narrowed in narrowing.wholes() if not last else ():
            lowered = phase.lowered.get(cutting.placed.get(narrowed, narrowed))
            if ends_pass(node) and lowered in self.held:
                self._known[node] = lowered
        return phase

    def grid(self, node: Node, chunk_bytes: int) -> Grid:
        """The chunks to store a result in, if its inputs are tiled."""
        if node.ndim < 2:
            return None
        return Cutting(chunk_bytes, self.held).grid(self._narrowing([node]).results[0])

    def _narrowing(self, nodes: Sequence[Node]) -> Narrowing:
        return Narrowing([(node, whole(node.shape)) for node in nodes], self._known)


def _threads(requests: Sequence[Request], options: Options) -> int:
    """Those that read a remote store mostly wait, so it gets more, unless cores must stay free."""
    sources = map(source_in, postorder([request.node for request in requests]))
    may_add = options.threads >= max(2, usable_cores()) and options.executor is None
    waits = may_add and any(source and source.is_remote for source in sources)
    return max(options.threads, _WAITING_THREADS) if waits else options.threads


def _advice(requests: Sequence[Request], memory: int) -> str:
    """Names what keeps something large whole, if that is the trouble."""
    for node, target in requests:
        by_rows = isinstance(target, Sink) and not (target.flat or target.chunk_shape)
        if by_rows and 8 * node.row_bytes > memory:
            return (
                f". The output stores whole rows, of {format_size(node.row_bytes)} each: "
                "save to .zarr, .h5 or .npy without chunklen, which cut them"
            )
    nodes = postorder([request.node for request in requests])
    largest = max(nodes, key=lambda node: node.op.indivisible_bytes(node))
    if 32 * (size := largest.op.indivisible_bytes(largest)) > memory:
        return (
            f". {largest.op.label()} needs {format_size(size)} of one matrix or series in "
            "memory at once, and room to work on it"
        )
    for node in reversed(nodes):
        mixed = [a for a in range(1, node.ndim) if node.shape[a] > 1 and not node.op.along(node, a)]
        width = max([other.row_bytes for other in (node, *node.args)])
        if mixed and node.args and not ends_pass(node) and 8 * width > memory:
            return (
                f". {node.op.label()} needs whole rows, of {format_size(width)} each: "
                "slice or reshape its input so that they are narrower"
            )
    return Message(
        ", or perhaps with a smaller ", Option("chunk_bytes"), " and inputs saved in smaller chunks"
    )
