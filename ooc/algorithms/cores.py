"""NumPy functions that need whole series or whole matrices, a block of those at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.bands import at_once
from ooc.algorithms.building import Choice
from ooc.algorithms.rows import reshaped
from ooc.algorithms.views import moved
from ooc.graph.kinds import Axes, all_but
from ooc.graph.node import Limits, Node, Shape, make
from ooc.graph.rowwise import BlasBlock

_Function = Callable[..., np.ndarray]
_AT_WORK = 4  # series that pocketfft takes side by side
_MOST_COLUMNS = 256


def _in_doubles(shape: Shape, dtype: np.dtype) -> int:
    """The bytes of an array once NumPy has converted it for LAPACK or pocketfft."""
    return math.prod(shape) * max(dtype.itemsize, 16 if dtype.kind == "c" else 8)


class OverCores(BlasBlock):
    """`copies` counts what the library takes for each series or matrix that it is working on."""

    name: str = ""

    def label(self) -> str:
        return self.name

    def _core_bytes(self, node: Node) -> int:
        cores = math.prod([n for n, kept in zip(node.shape, self.kept[0]) if kept is not None])
        return sum([_in_doubles(x.shape, x.dtype) for x in (node, *node.args)]) // max(1, cores)

    def workspace(self, node: Node, rows: int) -> int:
        block = rows * sum([_in_doubles(x.shape[1:], x.dtype) for x in (node, *node.args)])
        return block + self.copies * min(block, _AT_WORK * self._core_bytes(node))


def _of_cores(
    name: str, function: _Function, inputs: Sequence[Node], shape: Shape, dtype: np.dtype,
    arguments: tuple[Any, ...], copies: int, kept: Axes,
) -> Node:  # fmt: skip
    if len(shape) == 1:
        sizes = [_in_doubles(shape, dtype), *(_in_doubles(x.shape, x.dtype) for x in inputs)]
        room = (1 + copies) * sum(sizes)
        return at_once(name, function, inputs, shape[0], dtype, *arguments, room=room)
    op = OverCores(function, arguments, (True,) * len(inputs), copies, (kept,) * len(inputs), name)
    return make(op, tuple(inputs), shape, dtype)


def _packed(*arguments: Any) -> np.ndarray:
    *blocks, loops, function, options = arguments
    results = function(*blocks, **dict(options))
    parts = results if isinstance(results, tuple) else [results]
    return np.concatenate([np.reshape(x, (*blocks[0].shape[:loops], -1)) for x in parts], -1)


def of_matrices(
    name: str, function: Callable[..., Any], inputs: Sequence[Node], shape: Shape, dtype: np.dtype,
    options: dict[str, Any],
) -> Node:  # fmt: skip
    """All results for a matrix lie side by side along the last axis, so that one call gives them.

    The inputs begin with the other axes of `shape`.
    """
    loops = len(shape) - 1
    arguments = loops, function, tuple(options.items())
    return _of_cores(name, _packed, inputs, shape, dtype, arguments, 2, (*range(loops), None))


class _DownColumns(Choice):
    def label(self) -> str:
        return self.parameters[0]

    def indivisible_bytes(self, node: Node) -> int:
        return max([x.rows * x.dtype.itemsize for x in (node, *node.args)])


def _in_groups_of_columns(
    node: Node, limits: Limits, name: str, function: _Function, arguments: Any, copies: int
) -> Node:
    """Each row becomes some neighbouring columns, which move far faster than single elements."""
    (x,) = node.args
    width = math.prod(x.shape[1:])
    most = min(_MOST_COLUMNS, limits.chunk_bytes // node.op.indivisible_bytes(node))
    side = max([n for n in range(1, most + 1) if not width % n], default=1)
    groups = moved(reshaped(x, (x.rows, width // side, side)), 1, 0)
    result = of_series(name, function, groups, 1, node.rows, node.dtype, *arguments, copies=copies)
    return reshaped(moved(result, 0, 1), node.shape)


def of_series(
    name: str, function: _Function, x: Node, axis: int, length: int, dtype: np.dtype,
    *arguments: Any, copies: int = 1,
) -> Node:  # fmt: skip
    """`function(block, axis, *arguments)` gives `length` values for each series. None is empty."""
    shape, kept = (*x.shape[:axis], length, *x.shape[axis + 1 :]), all_but(x.ndim, axis)
    if axis or x.ndim == 1:
        return _of_cores(name, function, [x], shape, dtype, (axis, *arguments), copies, kept)
    op = _DownColumns(_in_groups_of_columns, (name, function, arguments, copies), 0, (kept,))
    return make(op, (x,), shape, dtype)
