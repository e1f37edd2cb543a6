"""Users' functions of blocks of rows, with or without their neighbours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.algorithms.building import choice, mapped
from ooc.graph.kinds import row_cost
from ooc.graph.node import Limits, Node
from ooc.runtime.readers import Chunked, Reader
from ooc.runtime.worker import Worker


class Overlap(Chunked):
    """`function` of blocks of a padded input, with `depth` rows trimmed from both ends."""

    def __init__(
        self, node: Node, inputs: list[Reader], function: Callable[..., Any], depth: int, step: int
    ) -> None:
        super().__init__(node, inputs, max(1, -(-2 * depth // step)) * step)
        self.function, self.depth = function, depth

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        blocks = [rows.read(start, stop + 2 * self.depth, worker) for rows in self.inputs]
        result = call_on_blocks(*blocks, self.function, self.shape[1:], self.dtype)
        out[...] = result[self.depth : self.depth + len(out)]

    def workspace(self) -> int:
        rows = self.chunklen + 2 * self.depth
        return rows * self.row_bytes + sum(r.memory(rows) + rows * r.row_bytes for r in self.inputs)


def _in_steps(node: Node, limits: Limits, *parameters: Any) -> Node:
    return mapped(Overlap, node.args, node.shape, node.dtype, *parameters, limits.step(node))


def overlapped(like: Node, padded: list[Node], function: Callable[..., Any], depth: int) -> Node:
    cost = max(map(row_cost, padded))
    return choice(_in_steps, padded, like.shape, like.dtype, function, depth, cost=cost)


def call_on_blocks(*arguments: Any) -> np.ndarray:
    """A user's function, on copies that it may change, held to the shape and dtype it declared."""
    *blocks, function, row_shape, dtype = arguments
    result = np.asarray(function(*(rows.copy() for rows in blocks)))
    name, shape = getattr(function, "__name__", "the function"), (len(blocks[0]), *row_shape)
    if result.shape != shape:
        raise ValueError(
            f"{name} returned shape {result.shape}, not {shape}: keep the rows, and set row_shape"
        )
    if not np.can_cast(result.dtype, dtype, "same_kind") or (
        dtype.kind in "SU" and result.itemsize > dtype.itemsize
    ):
        raise TypeError(f"{name} returned {result.dtype}, which {dtype} cannot hold: set dtype")
    return result
