"""A plan as people read it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ooc.errors import printable
from ooc.options import format_size
from ooc.planning.planner import Stage
from ooc.runtime.accumulators import Kept, Written
from ooc.runtime.program import Computed, Fused, NumpyStep, Program
from ooc.runtime.readers import Cursor, Reader, Slot, Stored, Temporary
from ooc.storage.scratch import Scratch

_MOST_LINES = 24  # for one pass


class PassSummary:
    """One pass over the data: its `rows`, `threads`, `bytes_read`, `kernels` and `peak_memory`."""

    def __init__(self, stage: Stage) -> None:
        work = stage.work
        self.rows, self.threads, self.peak_memory = work.rows, work.threads, stage.peak_memory
        self._step = min(work.step, work.rows)
        readers = [pair for reader in work.program.readers for pair in reader.walk()]
        reads: dict[Reader, float] = {}
        for reader, share in readers:
            if isinstance(reader, Stored | Temporary) or (
                isinstance(reader, Slot) and reader.is_input
            ):
                reads[reader] = max(share, reads.get(reader, 0))
        sizes = {reader: _bytes_read(reader, share) for reader, share in reads.items()}
        self.bytes_read = sum(sizes.values())
        programs = [*(r.program for r, _ in readers if isinstance(r, Computed)), work.program]
        steps = [line.step for program in programs for line in program.lines]
        self.kernels = [step.label for step in steps if isinstance(step, Fused)]
        self._lines = [
            f"read    {reader.label()}: {format_size(size)}" for reader, size in sizes.items()
        ]
        plain = Computed | Cursor | Slot | Stored | Temporary
        self._lines += [
            f"rows    {r.label()}" for r, _ in readers if not isinstance(r, plain) and r.label()
        ]
        self._lines += [line for program in programs for line in _describe(program)]

    def __repr__(self) -> str:
        lines = [printable(line) for line in dict.fromkeys(self._lines)]
        if len(lines) > _MOST_LINES:
            half = _MOST_LINES // 2
            lines[half:-half] = [f"... {len(lines) - 2 * half} more"]
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return "\n  ".join([f"{self.rows:,} rows in steps of {self._step:,}, {threads}", *lines])


def _bytes_read(reader: Reader, share: float) -> int:
    size = reader.chunklen if isinstance(reader, Stored) else 1
    chunks = math.ceil(round(share * reader.shape[0]) / size)
    return min(chunks * size, reader.shape[0]) * reader.row_bytes


def _describe(program: Program) -> Iterator[str]:
    for step, *_ in program.lines:
        if isinstance(step, Fused):
            yield f"kernel  {step.label}"
        elif isinstance(step, NumpyStep):
            yield f"block   {step.op.label()}"
        elif isinstance(step, Kept):
            yield f"keep    {format_size(step.slot.shape[0] * step.slot.row_bytes)} in memory"
        elif isinstance(step, Written):
            verb = "stage " if isinstance(step.sink, Scratch) else "output"
            yield f"{verb}  {format_size(step.length * step.row_bytes)}"


class Plan:
    """What `explain` gives. Sizes are in bytes, and those of reads are before compression.

    `passes` leaves out the short steps that only finish a result or prepare a small operand.
    """

    def __init__(self, stages: list[Stage], memory: int, assumed: bool) -> None:
        summaries = [PassSummary(stage) for stage in stages]
        self.passes = [s for s, stage in zip(summaries, stages) if not stage.is_chore] or summaries[
            -1:
        ]
        self.bytes_read = sum(summary.bytes_read for summary in summaries)
        self.peak_memory = max((stage.peak_memory for stage in stages), default=0)
        self.temp_bytes = max((stage.temp_bytes for stage in stages), default=0)
        self._memory, self._assumed = memory, assumed

    def __repr__(self) -> str:
        lines = [f"pass {number}: {summary}" for number, summary in enumerate(self.passes, 1)]
        return "\n".join([*lines, self._totals()])

    def _repr_html_(self) -> str:
        from ooc.display.html import plan_html

        return plan_html(self)

    def _totals(self) -> str:
        lines = [
            f"reads {format_size(self.bytes_read)}; "
            f"temporary space {format_size(self.temp_bytes)}; "
            f"peak memory {format_size(self.peak_memory)} of {format_size(self._memory)}"
        ]
        if self._assumed:
            lines.append("Sizes that depend on the data are estimates.")
        return "\n".join(lines)
