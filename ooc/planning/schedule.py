"""Finds the jobs in a lowered graph, and orders them into as few passes as possible."""

from __future__ import annotations

import collections
import heapq
import math
from collections.abc import Container, Hashable, Sequence
from typing import Any

from ooc.graph.boxes import Paneled
from ooc.graph.kinds import (
    Collect,
    Fold,
    Input,
    Resident,
    RowMapped,
    in_memory,
    row_cost,
    streamed_args,
)
from ooc.graph.node import Node, postorder
from ooc.planning.lowering import Lowering, ends_pass, on_disk

_MOST_UNRELATED = 8  # jobs that share no input gain nothing from sharing a pass, and cost memory


class Job:
    """Streams one value somewhere: into a fold, memory, temporary space or a given target."""

    needs: list[Node]  # the results of other jobs
    data: set[Node]  # the inputs that take time to read

    def __init__(self, node: Node, target: Any = None) -> None:
        self.node, self.target, op = node, target, node.op
        self.is_fold = target is None and isinstance(op, Fold)
        self.cuts = op.cuts if isinstance(op, Paneled) and (op.direct or target is None) else ()
        self.value = node if target is not None or self.is_fold or self.cuts else node.args[0]
        self.sources = node.args if self.is_fold or self.cuts else (self.value,)
        self.rows = node.args[0].rows if self.is_fold else node.rows
        streamed = streamed_args(node, [node]) if self.is_fold else [self.value]
        self.width = max(map(row_cost, streamed))
        if isinstance(op, Collect):  # longer steps leave less to merge, but hold more rows
            self.width = max(self.width // 2, node.row_bytes // 4)

    def is_chore(self, chunk_bytes: int, measures: bool = False) -> bool:
        """Whether it only finishes earlier results or prepares a small operand."""
        prepares = self.target is None and isinstance(self.node.op, Resident)
        if prepares or (measures and all(map(in_memory, self.data))):
            return sum([node.nbytes for node in self.data]) <= chunk_bytes
        return not (self.data or self.cuts)


class Schedule:
    """`passes` does the wanted jobs, and all that they need but for what is `done`."""

    def __init__(self, wanted: list[Job], done: Container[Node], lowering: Lowering) -> None:
        self._lowering, self._limits = lowering, lowering.limits
        self._makers = {job.node: job for job in wanted if job.target is None}
        requests: dict[Node, list[Job]] = collections.defaultdict(list)
        for job in wanted:
            requests[job.node] += [] if job.target is None else [job]
        self._jobs: list[Job] = []  # each after those that it needs
        self._surveyed: dict[Node, Job] = {}
        for node in postorder(requests, lambda node: () if node in done else node.args):
            is_loop = isinstance(node.op, Paneled) and node.op.direct
            if ends_pass(node) and node not in done and not is_loop:
                self._survey(self._makers.setdefault(node, Job(node)))
            for job in requests.get(node, ()):
                self._survey(job)
        self.passes = [group for wave in self._waves(wanted) for group in _group(wave)]

    def _survey(self, job: Job) -> None:
        """Results that build on each other are each walked only as far as the last."""
        surveyed = self._surveyed
        below = postorder(job.sources, lambda n: () if ends_pass(n) or n in surveyed else n.args)
        earlier = [surveyed[node] for node in below if node in surveyed]
        needs = [*filter(ends_pass, below), *(node for other in earlier for node in other.needs)]
        job.needs = list(dict.fromkeys(needs))
        job.data = set(filter(self._is_data, below)).union(*(other.data for other in earlier))
        if isinstance(op := job.node.op, Paneled) and job.cuts:
            inside = postorder([op.root], lambda node: () if node in op.barriers else node.args)
            job.data.update(node for node in inside if isinstance(node.op, Input))
        elif not ends_pass(job.value):
            surveyed[job.value] = job
        self._jobs.append(job)

    def _is_data(self, node: Node) -> bool:
        generated = isinstance(node.op, RowMapped) and not node.args and node.op.reader.coverage > 0
        return generated or isinstance(node.op, Input) or on_disk(node, self._limits)

    def _before(self, job: Job) -> list[Job]:
        return [self._makers[node] for node in job.needs if node in self._makers]

    def _ranked(self, wanted: list[Job]) -> list[Job]:
        """Depth first, the longest chain first, so that few results wait for their use."""
        depths: dict[Job, int] = {}
        for job in self._jobs:
            depths[job] = 1 + max([depths[other] for other in self._before(job)], default=0)

        def children(job: Job) -> list[Job]:
            return sorted(self._before(job), key=depths.__getitem__, reverse=True)

        return postorder(wanted, children)  # type: ignore[arg-type, return-value]

    def _kept_bytes(self, job: Job) -> int:
        in_slot = job.target is None and not on_disk(job.node, self._limits)
        return job.node.nbytes * in_slot

    def _waves(self, wanted: list[Job]) -> list[list[Job]]:
        """Every job runs as early as it can, unless that would crowd the memory."""
        jobs, most = self._ranked(wanted), self._limits.crowd_bytes
        waiting = {job: len(self._before(job)) for job in jobs}
        users: dict[Job, list[int]] = {job: [] for job in jobs}
        for rank, job in enumerate(jobs):
            for other in self._before(job):
                users[other].append(rank)
        unserved = {job: len(ranks) for job, ranks in users.items()}
        ready: list[tuple[bool, int]] = []
        waves, live = [], 0

        def offer(rank: int) -> None:
            # Chores go first, because what they unblock may then share a pass with the rest.
            is_chore = most == math.inf and jobs[rank].is_chore(self._limits.chunk_bytes)
            if not waiting[jobs[rank]]:
                heapq.heappush(ready, (not is_chore, rank))

        for rank in range(len(jobs)):
            offer(rank)
        while ready:
            wave: list[Job] = []
            kind, load = ready[0][0], live
            while ready and ready[0][0] == kind:
                job = jobs[ready[0][1]]
                load += self._lowering.load_of_computing(job.node).pinned
                load += self._kept_bytes(job) * (8 if job.is_fold else 1)
                if wave and load > most:
                    break
                wave.append(jobs[heapq.heappop(ready)[1]])
            for job in wave:
                live += self._kept_bytes(job)
                for other in self._before(job):
                    unserved[other] -= 1
                    live -= 0 if unserved[other] else self._kept_bytes(other)
                for rank in users[job]:
                    waiting[jobs[rank]] -= 1
                    if not waiting[jobs[rank]]:
                        offer(rank)
            waves.append(wave)
        return waves


def _related(jobs: Sequence[Job]) -> list[list[Job]]:
    """Groups of jobs that go over the same rows or panels, and are linked by shared inputs."""
    leaders = list(range(len(jobs)))
    first_user: dict[Hashable, int] = {}

    def leader(at: int) -> int:
        while leaders[at] != at:
            leaders[at] = leaders[leaders[at]]
            at = leaders[at]
        return at

    for at, job in enumerate(jobs):
        for node in (*job.data, *job.needs):
            pair = leader(first_user.setdefault((node, job.cuts or job.rows), at)), leader(at)
            leaders[max(pair)] = min(pair)
    groups = collections.defaultdict(list)
    for at, job in enumerate(jobs):
        groups[leader(at)].append(job)
    return list(groups.values())


def _group(jobs: list[Job]) -> list[list[Job]]:
    if len(jobs) == 1:
        return [jobs]
    alike: dict[Hashable, list[list[Job]]] = {}
    for group in _related(jobs):  # a fold's rounding follows the width: strangers must not alter it
        width = max(job.width for job in group) if any(job.is_fold for job in group) else 0
        alike.setdefault(group[0] if group[0].cuts else (group[0].rows, width), []).append(group)
    return [
        [job for group in groups[at : at + _MOST_UNRELATED] for job in group]
        for groups in alike.values()
        for at in range(0, len(groups), _MOST_UNRELATED)
    ]
