"""Norms of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ooc.functions import reductions
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, apply_ufunc, astype, divide, inexact, present, where
from ooc.functions.factorisations import svdvals
from ooc.functions.manipulation import expand_dims, moveaxis
from ooc.functions.operands import as_node
from ooc.functions.stacks import as_matrices, inv
from ooc.graph.node import Node

__all__ = ["norm"]


def _extreme(sizes: Any, ord: float, axis: Any, keepdims: bool = False) -> Node:
    if ord > 0:
        initial = 0 if 0 in sizes.shape else None
        return reductions.max(sizes, axis, keepdims=keepdims, initial=initial)
    return reductions.min(sizes, axis, keepdims=keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Node:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    size, ord = apply_ufunc("absolute", inexact(x)), 2 if ord is None else ord
    if ord in (np.inf, -np.inf):
        return _extreme(size, ord, axis, keepdims)
    powers = Term(size) ** ord if ord else Term(size) != 0
    total = astype(reductions.sum(powers, axis, keepdims=keepdims), size.dtype)
    return astype(Term(total) ** (1 / ord), size.dtype) if ord else total


def _matrix_norm(x: Node, ord: Any, axes: tuple[int, ...]) -> Node:
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes)
    if ord in (2, -2, "nuc"):
        values = svdvals(moveaxis(x, axes, (-2, -1)))
        return reductions.sum(values, -1) if ord == "nuc" else _extreme(values, ord, -1)
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(f"Invalid norm order {ord!r} for matrices")
    summed, other = axes if abs(ord) == 1 else axes[::-1]
    return _extreme(vector_norm(x, axis=summed, ord=1), ord, other - (other > summed))


def norm(x: Any, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    """`numpy.linalg.norm`, lazily."""
    x = as_node(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"a norm with ord={ord!r} is over one axis or two, not {len(axes)}")
    result = _matrix_norm(x, ord, axes)
    return expand_dims(result, axes) if keepdims else result


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Node:
    return norm(x, ord, (-2, -1), keepdims)


@defers
def cond(x: Any, /, p: Any = None) -> Node:
    """A singular matrix raises LinAlgError for the norms that need its inverse."""
    if 0 in (x := as_matrices(x)).shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p not in (None, 2, -2):
        return as_node(Term(matrix_norm(x, ord=p)) * matrix_norm(inv(x), ord=p))
    ratio = divide(matrix_norm(x, ord=p or 2), matrix_norm(x, ord=-(p or 2)))
    return where(present(ratio), ratio, np.inf)
