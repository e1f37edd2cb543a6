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
from ooc.runtime.readers import Retained, Stored
from ooc.runtime.stages import Stage
from ooc.runtime.windows import Origin

_STINT_BANDS = 8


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
            for stage in phase.stages:
                _employ(stage, options)
            if options.executor is None:
                _retain(phase.stages, memory)
            return phase
        attempts.append(phase)
    return min(attempts, key=lambda phase: phase.peak_memory)


def _employ(stage: Stage, options: Options) -> None:
    work = stage.work
    work.threads = max(1, min(options.threads, work.most_threads, len(work.runs)))
    while stage.peak_memory > options.memory:
        work.threads -= 1
    work.stint = _stint(work)
    while stage.peak_memory > options.memory:
        work.stint //= 2


def _stint(work: Pass) -> int:
    """Runs for a thread to take at once. It may share a chunk with another at each end."""
    if work.carried:
        return 1
    rounds = -(-work.rows // (_STINT_BANDS * work.band * work.threads))
    stint = -(-len(work.runs) // max(1, rounds * work.threads))
    return max(1, stint + -stint % work.band_runs)


def _retain(stages: list[Stage], memory: int) -> None:
    """Keep decoded the inputs that several passes read, as far as the budget has room to spare."""
    if len(stages) < 2:
        return
    uses: dict[Hashable, dict[int, tuple[Stored, float]]] = collections.defaultdict(dict)
    for at, stage in enumerate(stages):
        for reader, share in (pair for top in stage.work.program.readers for pair in top.walk()):
            if isinstance(reader, Stored) and reader.identity and reader.decodes:
                by_stage = uses[reader.identity]
                by_stage[at] = reader, min(1, share + by_stage.get(at, (0, 0))[1])
    spare = np.array([memory - stage.peak_memory for stage in stages], float)
    for by_stage in uses.values():
        readers, shares = zip(*by_stage.values())
        first, last = min(by_stage), max(by_stage)
        if sum(shares) < 1.5 or not readers[0].nbytes:
            continue
        if readers[0].nbytes > spare[first : last + 1].min():
            stages[last].work.rereads = True
            continue
        retained = Retained(readers[0])
        for reader in readers:
            reader.retained = retained
        stages[first].makes.append(retained)
        stages[last].drops.append(retained)
        spare[first : last + 1] -= retained.nbytes
    for stage, left in zip(stages, spare):
        stage.held_bytes += memory - stage.peak_memory - int(left)
