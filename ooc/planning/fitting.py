"""Fits passes to a budget: the size of bands, the number of threads, and what stays decoded."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence

import numpy as np

from ooc.graph.node import Limits
from ooc.options import Options
from ooc.planning.passes import PanelPass, PassBuilder, Phase, Request, Values
from ooc.runtime.passes import Pass
from ooc.runtime.planned import PlannedPass
from ooc.runtime.readers import Retained, Stored
from ooc.runtime.windows import Origin

_CLAIM_BANDS = 8


def fit(
    requests: Sequence[Request],
    options: Options,
    held: Values,
    last: bool,
    shares: Sequence[int],
    origin: Origin,
    panel_pass: PanelPass | None = None,
) -> Phase:
    """The first plan that fits, with bands of each share of the budget in turn; else the smallest.

    All but the first attempt also stage values, if a pass has too many inputs.
    """
    memory, attempts = options.memory, []
    for number, share in enumerate(shares):
        crowd = memory >> number if number else math.inf
        limits = Limits(options.chunk_bytes, max(1, memory // share), crowd)
        phase = PassBuilder(limits, held, origin, panel_pass).build(requests, last)
        if phase.peak_memory <= memory:
            for planned in phase.passes:
                _employ(planned, options)
            if options.executor is None:
                _retain(phase.passes, memory)
            return phase
        attempts.append(phase)
    return min(attempts, key=lambda phase: phase.peak_memory)


def _employ(planned: PlannedPass, options: Options) -> None:
    work = planned.work
    work.threads = work.useful(options.threads)
    while planned.peak_memory > options.memory:
        work.threads -= 1
    work.runs_per_claim = _runs_per_claim(work)
    while planned.peak_memory > options.memory:
        work.runs_per_claim //= 2


def _runs_per_claim(work: Pass) -> int:
    """Runs for a thread to take at once. It may share a chunk with another at each end."""
    if work.carried or work.keeps_together:
        return 1
    rounds = -(-work.rows // (_CLAIM_BANDS * work.band * work.threads))
    claim = -(-len(work.runs) // max(1, rounds * work.threads))
    return max(1, claim + -claim % work.band_runs)


def _retain(passes: list[PlannedPass], memory: int) -> None:
    """Keep decoded the inputs that several passes read, as far as the budget has room to spare."""
    if len(passes) < 2:
        return
    uses: dict[Hashable, dict[int, tuple[Stored, float]]] = collections.defaultdict(dict)
    for at, planned in enumerate(passes):
        for reader, share in (pair for top in planned.work.program.readers for pair in top.walk()):
            if isinstance(reader, Stored) and reader.identity and reader.decodes:
                by_pass = uses[reader.identity]
                by_pass[at] = reader, min(1, share + by_pass.get(at, (0, 0))[1])
    spare = np.array([memory - planned.peak_memory for planned in passes], float)
    for by_pass in uses.values():
        readers, shares = zip(*by_pass.values())
        first, last = min(by_pass), max(by_pass)
        if sum(shares) < 1.5 or not readers[0].nbytes:
            continue
        if readers[0].nbytes > spare[first : last + 1].min():
            passes[last].work.rereads = True
            continue
        retained = Retained(readers[0])
        for reader in readers:
            reader.retained = retained
        passes[first].makes.append(retained)
        passes[last].drops.append(retained)
        spare[first : last + 1] -= retained.nbytes
    for planned, left in zip(passes, spare):
        planned.held_bytes += memory - planned.peak_memory - int(left)
