"""Rows on demand, for iteration, the loader and other libraries, from a pass's own readers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ooc.graph.node import Limits, Node
from ooc.jobs.session import Session
from ooc.options import resolve
from ooc.planning.passes import Request
from ooc.runtime.readers import spans
from ooc.runtime.worker import Crew, Worker


class RowsOnDemand(Session):
    """Runs the passes that the nodes depend on, such as a mean, and then has `readers` for them.

    Any thread may read, with a Worker of its own. `reserved` bytes stay held until it is closed.
    """

    def __init__(self, nodes: Sequence[Node], **options: Any) -> None:
        super().__init__(resolve(options))
        try:
            self.nodes = self.resolve(nodes)
            phase = self.run([Request(node, None) for node in self.nodes])
        except BaseException:
            self.close()
            raise
        self.readers, self.reserved = phase.readers, phase.reserved


def blocks(nodes: Sequence[Node], **options: Any) -> Iterator[list[np.ndarray]]:
    """Consecutive blocks of values that have the same rows. The caller may keep them."""
    with RowsOnDemand(nodes, **options) as rows:
        step = min(map(Limits(rows.options.chunk_bytes, 0).step, rows.nodes))
        worker = Worker(Crew(), sum(reader.memory(step) for reader in rows.readers))
        for start, stop in spans(0, rows.nodes[0].rows, step):
            worker.next_step()
            with np.errstate(all="ignore"):
                block = [reader.read(start, stop, worker).copy() for reader in rows.readers]
            yield block
