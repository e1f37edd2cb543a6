"""The pieces that algorithms build their nodes from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.graph.kinds import Axes, RowMapped, Separable, leaf, scalar
from ooc.graph.node import Limits, Node, Shape, make
from ooc.graph.rowwise import Apply, broadcast_shapes, cast
from ooc.kernels.ops import OPS
from ooc.runtime.readers import Reader
from ooc.runtime.worker import Worker

INDEX = np.dtype(np.int64)


def apply(name: str, *operands: Any) -> Node:
    """A ufunc of nodes and Python numbers, for algorithms' own arithmetic."""
    nodes = [x if isinstance(x, Node) else scalar(np.asarray(x)) for x in operands]
    *inputs, result = OPS[name].numpy.resolve_dtypes((*(x.dtype for x in nodes), None))
    shape = broadcast_shapes(*(x.shape for x in nodes))
    return make(Apply(name), tuple(map(cast, nodes, inputs)), shape, result)


def constant(value: Any, shape: Shape, dtype: Any) -> Node:
    return leaf(np.broadcast_to(np.asarray(value, dtype), shape))


def mapped(
    reader: type[Reader],
    args: Sequence[Node],
    shape: Shape,
    dtype: np.dtype,
    *parameters: Any,
    cost: int = 0,
    kept: tuple[Axes, ...] = (),
) -> Node:
    return make(RowMapped(reader, parameters, cost, kept), tuple(args), shape, dtype)


class Choice(Separable):
    """Becomes `function(node, limits, *parameters)`. Every way that it chooses gives equal bits."""

    function: Callable[..., Node]
    parameters: tuple[Any, ...]
    cost: int
    kept: tuple[Axes, ...] = ()

    def rewrite(self, node: Node, limits: Limits) -> Node:
        chosen = self.function(node, limits, *self.parameters)
        # Behind a reader, the choice cannot change a fold's steps, and so its rounding.
        return mapped(Same, [chosen], node.shape, node.dtype, cost=self.cost)


def choice(
    function: Callable[..., Node],
    args: Sequence[Node],
    shape: Shape,
    dtype: np.dtype,
    *parameters: Any,
    cost: int = 0,
    kept: tuple[Axes, ...] = (),
) -> Node:
    return make(Choice(function, parameters, cost, kept), tuple(args), shape, dtype)


class Same(Reader):
    def __init__(self, node: Node, inputs: list[Reader]) -> None:
        super().__init__(node, inputs, inputs[0].read_rows)
        self.band = inputs[0].band

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        return worker.contiguous(self.inputs[0].read(start, stop, worker))

    def memory(self, rows: int, aligned: bool = False) -> int:
        return max(rows * self.row_bytes, self.inputs[0].memory(rows, aligned))

    def label(self) -> str:
        return ""
