"""All of `ooc.linalg`. A few names mean something else there than in `ooc`."""

from __future__ import annotations

from typing import Any

from ooc.functions import derived, factorisations, linalg, norms, stacks
from ooc.functions.manipulation import matrix_transpose
from ooc.functions.operands import as_node
from ooc.graph.node import Node


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Node:
    return linalg.cross(x1, x2, axis=axis)


def diagonal(x: Any, /, *, offset: int = 0) -> Node:
    return derived.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Node:
    return derived.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any, /) -> Node:
    if as_node(x1).ndim != 1 or as_node(x2).ndim != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return linalg.outer(x1, x2)


_OTHERS = (
    cross, diagonal, outer, trace, linalg.matmul, linalg.tensordot, linalg.vecdot,
    matrix_transpose, norms.cond, norms.matrix_norm, norms.norm, norms.vector_norm,
)  # fmt: skip
LINALG = {name: getattr(m, name) for m in (factorisations, stacks) for name in m.__all__}
LINALG |= {function.__name__: function for function in _OTHERS}
