"""Users' own Python functions of blocks of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.calling import call_on_blocks
from ooc.algorithms.once import once
from ooc.functions.deferring import defers
from ooc.functions.manipulation import as_shape
from ooc.functions.operands import as_node
from ooc.functions.overlap import over_tiles
from ooc.graph.node import Node
from ooc.graph.rowwise import block
from ooc.kernels.purity import is_pure

__all__ = ["map_chunks", "map_overlap"]


def _mapped_like(
    arrays: Sequence[Any], dtype: Any, row_shape: Any
) -> tuple[list[Node], Any, np.dtype]:
    nodes = [as_node(x) for x in arrays]
    if not nodes or len({node.shape[:1] for node in nodes}) > 1 or not nodes[0].ndim:
        raise ValueError("give one or more arrays, all with the same number of rows")
    row_shape = nodes[0].shape[1:] if row_shape is None else as_shape(row_shape)
    return nodes, (nodes[0].rows, *row_shape), nodes[0].dtype if dtype is None else np.dtype(dtype)


class _Unrepeatable:
    """One call of a function that may not give the same values again. It equals no other."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__name__ = function, getattr(function, "__name__", "the function")

    def __call__(self, *blocks: np.ndarray) -> Any:
        return self.function(*blocks)


def _one_call(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if is_pure(function) else _Unrepeatable(function)


def _result(function: Callable[..., Any], node: Node) -> Node:
    return once(node) if isinstance(function, _Unrepeatable) else node


def map_chunks(
    function: Callable[..., Any], /, *arrays: Any, dtype: Any = None, row_shape: Any = None
) -> Node:
    """Apply a NumPy function to blocks of rows, in several threads. It keeps the row count."""
    return _map_chunks(_one_call(function), arrays, dtype, row_shape)


@defers
def _map_chunks(function: Callable[..., Any], arrays: Any, dtype: Any, row_shape: Any) -> Node:
    nodes, shape, dtype = _mapped_like(arrays, dtype, row_shape)
    parameters = function, shape[1:], dtype
    node = block(call_on_blocks, nodes, shape, dtype, *parameters, copies=len(nodes) + 1)
    return _result(function, node)


def map_overlap(
    function: Callable[..., Any], /, *arrays: Any, depth: Any, boundary: str = "reflect",
    dtype: Any = None, row_shape: Any = None, **options: Any,
) -> Node:  # fmt: skip
    """As `map_chunks`, with `depth` more rows on both sides of each block, trimmed afterwards.

    `depth` may also be a number for each axis, or a dict by axis. The function is then given tiles,
    which are whole along the axes that the dict does not name. The array's own ends are extended
    by `numpy.pad` with mode `boundary` and `options`.
    """
    return _map_overlap(_one_call(function), arrays, dtype, row_shape, depth, boundary, options)


@defers
def _map_overlap(
    function: Callable[..., Any], arrays: Any, dtype: Any, row_shape: Any, depth: Any,
    boundary: str, options: dict[str, Any],
) -> Node:  # fmt: skip
    nodes, shape, dtype = _mapped_like(arrays, dtype, row_shape)
    return _result(function, over_tiles(function, nodes, shape, dtype, depth, boundary, options))
