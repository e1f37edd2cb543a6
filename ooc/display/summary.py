"""Small summaries of arrays whose lengths may not be known yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ooc.functions.handles import Handle
from ooc.functions.operands import to_node
from ooc.jobs.session import Session
from ooc.options import resolve
from ooc.planning.planner import Request
from ooc.runtime.readers import Slot

Summary = Callable[[Any], Sequence[Any]]  # takes a handle of the same kind, and gives arrays


def summarise(
    wanted: Sequence[tuple[Handle, Summary]], options: Mapping[str, Any]
) -> list[tuple[tuple[int, ...], list[np.ndarray]]]:
    """Each array's real shape and computed summary.

    A summary is built once lengths are known, and one session does both, so a filter runs once.
    """
    with Session(resolve(options)) as session:
        nodes = session.resolve([array._node for array, _ in wanted])
        parts = [list(map(to_node, f(type(x)(node)))) for node, (x, f) in zip(nodes, wanted)]
        slots = {node: Slot(node) for group in parts for node in group}
        session.run([Request(*pair) for pair in zip(session.resolve(list(slots)), slots.values())])
        values = [[slots[node].value() for node in group] for group in parts]
    return [(node.shape, group) for node, group in zip(nodes, values)]
