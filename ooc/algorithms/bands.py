"""NumPy functions of fixed bands of rows, or of all rows at once.

The bands are part of the operation, so its bits do not depend on how its result is read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.graph.kinds import RowMapped, resident, row_cost, staged
from ooc.graph.node import Node, Shape, make
from ooc.runtime.readers import Chunked, Reader
from ooc.runtime.worker import Worker


class Bands(Chunked):
    """Band `i` of `length` rows is `function` of band `i` of each input, which has `sizes` rows.

    An input of size 0 goes whole into every call.
    """

    uses_blas = True

    def __init__(
        self, node: Node, inputs: list[Reader], name: str, function: Callable[..., np.ndarray],
        arguments: tuple[Any, ...], length: int, sizes: tuple[int, ...], room: int,
    ) -> None:  # fmt: skip
        super().__init__(node, inputs, length)
        self.name, self.function, self.arguments = name, function, arguments
        self.sizes, self.room = sizes, room
        self.band = self.chunklen * max([1, *(r.band // n for r, n in zip(inputs, sizes) if n)])

    def label(self) -> str:
        return self.name

    def _ranges(self, start: int, stop: int) -> list[tuple[int, int]]:
        first, end = start // self.chunklen, -(-stop // self.chunklen)
        return [
            (first * size, min(end * size, rows.shape[0]) if size else rows.shape[0])
            for rows, size in zip(self.inputs, self.sizes)
        ]

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        ranges = zip(self.inputs, self._ranges(start, stop))
        out[...] = self.function(*[rows.read(*at, worker) for rows, at in ranges], *self.arguments)

    def workspace(self) -> int:
        ranges = zip(self.inputs, self._ranges(0, 1))
        return self.room + sum(rows.memory(end, aligned=True) for rows, (_, end) in ranges)

    def prefetch(self, start: int, stop: int) -> None:
        for rows, at in zip(self.inputs, self._ranges(start, stop)):
            rows.prefetch(*at)


class Banded(RowMapped):
    def label(self) -> str:
        return self.parameters[0]

    def indivisible_bytes(self, node: Node) -> int:
        length, sizes = self.parameters[3:5]
        bands = zip((node, *node.args), (length, *sizes))
        return max([(size or x.rows) * x.row_bytes for x, size in bands])


def in_bands(
    name: str, function: Callable[..., np.ndarray], inputs: Sequence[tuple[Node, int]],
    shape: Shape, dtype: np.dtype, *arguments: Any, length: int, room: int,
) -> Node:  # fmt: skip
    """Each input comes with its size, as in `Bands`. `room` is the bytes that `function` takes."""
    args = tuple([x if size else resident(x) for x, size in inputs])
    cost = max([row_cost(x) * size // length for x, size in inputs])
    parameters = name, function, arguments, length, tuple([size for _, size in inputs]), room
    return make(Banded(Bands, parameters, cost), args, shape, dtype)


def at_once(
    name: str, function: Callable[..., np.ndarray], inputs: Sequence[Node], length: int,
    dtype: np.dtype, *arguments: Any, room: int,
) -> Node:  # fmt: skip
    """The 1-D result of one call on values that are held in memory."""
    wholes = [(x, 0) for x in inputs]
    return staged(
        in_bands(name, function, wholes, (length,), dtype, *arguments, length=length, room=room)
    )
