"""Finds the jobs in a lowered graph, and orders them into as few passes as possible."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

from ooc.graph.kinds import Fold, Input, Resident, RowMapped, Staged, in_memory, streamed_nodes
from ooc.graph.node import Node, postorder
from ooc.planning.lowering import ends_pass

_MOST_UNRELATED = 8  # jobs that share no input gain nothing from sharing a pass, and cost memory


class Job:
    """Streams one value somewhere: into a fold, memory, temporary space or a given target."""

    def __init__(self, node: Node, target: Any = None) -> None:
        self.node, self.target = node, target
        self.is_fold = target is None and isinstance(node.op, Fold)
        self.value = node if target is not None or self.is_fold else node.args[0]
        self.rows = node.args[0].rows if self.is_fold else node.rows
        self.nodes = streamed_nodes([self.value], [node] if self.is_fold else [])
        streamed = self.nodes[:-1] if self.is_fold else self.nodes
        self.width = max([max(other.row_bytes, other.op.cost) for other in streamed])
        below = postorder(node.args if self.is_fold else [self.value], _within_pass)
        self.needs = [other for other in below if ends_pass(other)]
        self.data = {other for other in below if _is_data(other)}

    def is_chore(self, chunk_bytes: int, measures: bool = False) -> bool:
        """Whether it only finishes earlier results or prepares a small operand."""
        prepares = self.target is None and isinstance(self.node.op, Resident)
        if prepares or (measures and all(map(in_memory, self.data))):
            return sum([node.nbytes for node in self.data]) <= chunk_bytes
        return not self.data


def _within_pass(node: Node) -> Iterable[Node]:
    return () if ends_pass(node) else node.args


def _is_data(node: Node) -> bool:
    generated = isinstance(node.op, RowMapped) and not node.args and node.op.reader.coverage > 0
    return generated or isinstance(node.op, Input | Staged)


def schedule(wanted: list[Job], done: Container[Node], chunk_bytes: int) -> list[list[Job]]:
    jobs = list(wanted)
    known = {job.node for job in jobs if job.target is None}
    for job in jobs:  # grows
        for node in job.needs:
            if node not in known and node not in done:
                known.add(node)
                jobs.append(Job(node))
    passes: list[list[Job]] = []
    while jobs:
        ready = [job for job in jobs if known.isdisjoint(job.needs)]
        # Chores go first, because what they unblock may then share a pass with the rest.
        ready = [job for job in ready if job.is_chore(chunk_bytes)] or ready
        passes += _group(ready)
        known -= {job.node for job in ready if job.target is None}
        taken = set(ready)
        jobs = [job for job in jobs if job not in taken]
    return passes


def _group(jobs: list[Job]) -> list[list[Job]]:
    if len(jobs) == 1:
        return [jobs]
    related: list[tuple[set[Node], list[Job]]] = []
    for job in jobs:
        inputs = job.data.union(job.needs)
        joined = [g for g in related if g[1][0].rows == job.rows and not inputs.isdisjoint(g[0])]
        related = [group for group in related if not any(group is other for other in joined)]
        members = [member for _, group in joined for member in group]
        related.append((inputs.union(*(shared for shared, _ in joined)), [*members, job]))
    alike: dict[tuple[int, int], list[list[Job]]] = {}
    for _, group in related:  # a fold's rounding follows the width, so strangers must not alter it
        width = max(job.width for job in group) if any(job.is_fold for job in group) else 0
        alike.setdefault((group[0].rows, width), []).append(group)
    return [
        [job for group in groups[at : at + _MOST_UNRELATED] for job in group]
        for groups in alike.values()
        for at in range(0, len(groups), _MOST_UNRELATED)
    ]
