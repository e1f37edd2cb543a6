"""A plan as people read it."""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Iterator

from ooc.algorithms.draws import is_positions
from ooc.display import html
from ooc.errors import printable
from ooc.options import format_size
from ooc.runtime.accumulators import Collected, Kept, Written
from ooc.runtime.panels import PanelLoop, Placed
from ooc.runtime.passes import Pass
from ooc.runtime.planned import PlannedPass
from ooc.runtime.program import Computed, Fused, NumpyAction, Program
from ooc.runtime.readers import Cursor, Reader, Retained, Slot, Stored, Temporary
from ooc.runtime.windows import Part
from ooc.storage.scratch import Scratch

_MOST_LINES = 24  # for one pass


class PassSummary:
    """One pass over the data: its `rows`, `threads`, `bytes_read`, `kernels` and `peak_memory`.

    A job that is cut on other axes too has several `panels`, and goes over each as often as needed.
    """

    def __init__(self, planned: PlannedPass, decoded: set[Retained]) -> None:
        work = planned.work
        self.rows, self.threads, self.peak_memory = work.rows, work.threads, planned.peak_memory
        self.panels = 1
        self._title = f"{self.rows:,} rows in steps of {min(work.step, work.rows):,}"
        self._reads: collections.Counter[str] = collections.Counter()
        self._steps: list[str] = []
        self.kernels: list[str] = []
        loop = work.program.lines[0].action if work.program.lines else None
        if isinstance(loop, PanelLoop):
            self._add_panels(loop)
        else:
            self._add(work, 1, decoded)
        self.bytes_read = self._reads.total()

    def _add_panels(self, loop: PanelLoop) -> None:
        counts = [math.prod(map(operator.sub, region.high, region.low)) for region in loop.regions]
        for count, plan in zip(counts, loop.plans):
            decoded: set[Retained] = set()
            kernels, self.kernels = self.kernels, []
            for planned in plan.passes:
                self._add(planned.work, count, decoded)
            self.kernels = max(kernels, self.kernels, key=len)
        for ring in loop.rings.values():
            self._reads[ring.source.name] += ring.decoded_bytes
        works = [planned.work for plan in loop.plans for planned in plan.passes]
        self.panels, self.rows = sum(counts), max([work.rows for work in works])
        self.threads *= max([work.threads for work in works])
        sides = " x ".join([f"{cut.size:,}" for cut in loop.cuts])
        whole = " x ".join([f"{cut.length:,}" for cut in loop.cuts])
        self._title = f"{self.panels:,} panels of {sides} across {whole}"

    def _add(self, work: Pass, times: int, decoded: set[Retained]) -> None:
        readers = [pair for reader in work.program.readers for pair in reader.walk()]
        reads: dict[Reader, float] = {}
        for reader, share in readers:
            if isinstance(reader, Stored) and is_positions(reader.source):
                continue
            if isinstance(reader, Stored | Temporary) or (
                isinstance(reader, Slot) and reader.is_input
            ):
                reads[reader] = max(share, reads.get(reader, 0))
        for reader, share in reads.items():
            retained = reader.retained if isinstance(reader, Stored) else None
            if retained in decoded:
                self._steps.append(f"reuse   {reader.label()}, still decoded")
            else:
                self._reads[reader.label()] += times * _bytes_read(reader, 1 if retained else share)
            decoded.update([retained] if retained else [])
        programs = [*(r.program for r, _ in readers if isinstance(r, Computed)), work.program]
        actions = [line.action for program in programs for line in program.lines]
        self.kernels += [action.label for action in actions if isinstance(action, Fused)]
        plain = Computed | Cursor | Slot | Stored | Temporary
        self._steps += [
            f"rows    {r.label()}" for r, _ in readers if not isinstance(r, plain) and r.label()
        ]
        self._steps += [line for program in programs for line in _describe(program)]

    def __repr__(self) -> str:
        reads = [f"read    {name}: {format_size(size)}" for name, size in self._reads.items()]
        lines = [printable(line) for line in dict.fromkeys([*reads, *self._steps])]
        if len(lines) > _MOST_LINES:
            half = _MOST_LINES // 2
            lines[half:-half] = [f"... {len(lines) - 2 * half} more"]
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return "\n  ".join([f"{self._title}, {threads}", *lines])


def _bytes_read(reader: Reader, share: float) -> int:
    size = reader.chunklen if isinstance(reader, Stored) else 1
    rows = min(math.ceil(round(share * reader.shape[0]) / size) * size, reader.shape[0])
    if isinstance(reader, Stored) and isinstance(reader.source, Part):
        return 0 if reader.source.ring else reader.source.decoded_bytes * rows // reader.shape[0]
    return rows * reader.row_bytes


def _describe(program: Program) -> Iterator[str]:
    for action, *_ in program.lines:
        if isinstance(action, Fused):
            yield f"kernel  {action.label}"
        elif isinstance(action, NumpyAction | Collected):
            yield f"block   {action.op.label()}"
        elif isinstance(action, Kept):
            yield f"keep    {format_size(action.slot.shape[0] * action.slot.row_bytes)} in memory"
        elif isinstance(action, Written) and isinstance(action.sink, Placed):
            target = action.sink.boxes.target
            verb = "stage " if isinstance(target, Scratch) else "output"
            verb = "keep  " if isinstance(target, Slot) else verb
            yield f"{verb}  each panel"
        elif isinstance(action, Written):
            verb = "stage " if isinstance(action.sink, Scratch) else "output"
            yield f"{verb}  {format_size(action.length * action.row_bytes)}"


class Plan:
    """What `explain` gives. Sizes are in bytes, and those of reads are before compression.

    `passes` leaves out the short steps that only finish a result or prepare a small operand.
    """

    def __init__(self, passes: list[PlannedPass], memory: int, assumed: bool) -> None:
        decoded: set[Retained] = set()
        summaries = [PassSummary(planned, decoded) for planned in passes]
        main = [summary for summary, planned in zip(summaries, passes) if not planned.is_chore]
        self.passes = main or summaries[-1:]
        self.bytes_read = sum(summary.bytes_read for summary in summaries)
        self.peak_memory = max((planned.peak_memory for planned in passes), default=0)
        self.temp_bytes = max((planned.temp_bytes for planned in passes), default=0)
        self._memory, self._assumed = memory, assumed

    def __repr__(self) -> str:
        lines = [f"pass {number}: {summary}" for number, summary in enumerate(self.passes, 1)]
        return "\n".join([*lines, self._totals()])

    def _repr_html_(self) -> str:
        rows = [
            (number, summary, format_size(summary.bytes_read), format_size(summary.peak_memory))
            for number, summary in enumerate(self.passes, 1)
        ]
        table = html.grid(rows, ["pass", "work", "reads", "peak memory"])
        return html.view("Plan", self._totals(), table, {})

    def _totals(self) -> str:
        lines = [
            f"reads {format_size(self.bytes_read)}; "
            f"temporary space {format_size(self.temp_bytes)}; "
            f"peak memory {format_size(self.peak_memory)} of {format_size(self._memory)}"
        ]
        if self._assumed:
            lines.append("Sizes that depend on the data are estimates.")
        return "\n".join(lines)
