"""Rows on demand, for iteration, the loader and other libraries, from a pass's own readers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.text import as_codes
from ooc.graph.node import Limits, Node
from ooc.jobs.session import Session
from ooc.options import resolve
from ooc.planning.passes import Request
from ooc.runtime.readers import spans
from ooc.runtime.worker import Crew, Worker


class RowsOnDemand(Session):
    """Runs the passes that the nodes depend on, such as a mean, and then has `readers` for them.

    Any thread may read, with a Worker of its own. `reserved` bytes stay held until it is closed.
    With `codes`, text may come as its codes among `words`.
    """

    def __init__(self, nodes: Sequence[Node], codes: bool = False, /, **options: Any) -> None:
        super().__init__(resolve(options))
        try:
            nodes = self.resolve(nodes)
            found = [as_codes(node, self.options.memory) if codes else None for node in nodes]
            self.nodes = [coded.codes[0] if coded else node for coded, node in zip(found, nodes)]
            self.words = [coded and coded.words for coded in found]
            phase = self.run([Request(node, None) for node in self.nodes])
        except BaseException:
            self.close()
            raise
        self.readers, self.reserved = phase.readers, phase.reserved


def blocks(nodes: Sequence[Node], **options: Any) -> Iterator[list[np.ndarray]]:
    """Consecutive blocks of values that have the same rows. The caller may keep them."""
    with RowsOnDemand(nodes, **options) as rows:
        yield from _blocks(rows)


def coded_blocks(nodes: Sequence[Node], **options: Any) -> Iterator[list[tuple[np.ndarray, Any]]]:
    """As `blocks`. Each comes with None, or with the words whose codes it holds."""
    with RowsOnDemand(nodes, True, **options) as rows:
        for block in _blocks(rows):
            yield list(zip(block, rows.words))


def _blocks(rows: RowsOnDemand) -> Iterator[list[np.ndarray]]:
    if len(lengths := {node.rows for node in rows.nodes}) > 1:
        raise ValueError(f"the columns turned out to differ in length: {sorted(lengths)}")
    step = min(map(Limits(rows.options.chunk_bytes, 0).step, rows.nodes))
    worker = Worker(Crew(), sum(reader.memory(step) for reader in rows.readers))
    for start, stop in spans(0, rows.nodes[0].rows, step):
        worker.next_step()
        with np.errstate(all="ignore"):
            block = [reader.read(start, stop, worker).copy() for reader in rows.readers]
        yield block
