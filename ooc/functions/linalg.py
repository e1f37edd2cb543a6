"""Products of matrices and vectors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ooc.algorithms.products import gram, product
from ooc.algorithms.views import View
from ooc.functions import reductions
from ooc.functions.creation import zeros
from ooc.functions.deferring import defers
from ooc.functions.elementwise import (
    Term,
    apply_ufunc,
    astype,
    clip,
    divide,
    multiply,
    real,
    sqrt,
    subtract,
)
from ooc.functions.indexing import along, index
from ooc.functions.joining import concat, stack
from ooc.functions.manipulation import moveaxis, ravel, reshape, squeeze, transpose
from ooc.functions.operands import as_node, is_sparse
from ooc.functions.sparse import sparse_tensordot
from ooc.graph.node import Node, make
from ooc.graph.rowwise import BlasBlock, broadcast_shapes, spans_rows

__all__ = ["corrcoef", "cov", "cross", "dot", "einsum", "matmul", "outer", "tensordot", "vecdot"]


def _operands(x1: Any, x2: Any) -> tuple[Node, Node]:
    a, b = as_node(x1), as_node(x2)
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[2]
    return _as(a, dtype), _as(b, dtype)


def _factors(x1: Any, x2: Any) -> tuple[Any, Any]:
    """As `_operands`, but one of them may be sparse, and stays so."""
    if is_sparse(x1):
        return x1, as_node(x2)
    return (as_node(x1), x2) if is_sparse(x2) else _operands(x1, x2)


def _as(x: Node, dtype: np.dtype) -> Node:
    """`astype`, which leaves a transposition outermost, where `tensordot` can undo it."""
    if x.ndim == 2 and outermost_axis(x) == 1:
        return transpose(astype(transpose(x), dtype))
    return astype(x, dtype)


def outermost_axis(x: Node) -> int:
    """The axis along which the data streams, before any transposition."""
    view = x.op
    return view.sources.index(0) if isinstance(view, View) and 0 in view.sources else 0


@defers
def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Node:
    a, b = _factors(x1, x2)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    pairs = list(
        zip(normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim), strict=True)
    )
    if any(a.shape[i] != b.shape[j] for i, j in pairs):
        raise ValueError(f"shapes {a.shape} and {b.shape} do not match along the summed axes")
    if is_sparse(a):
        return sparse_tensordot(b, a, [(j, i) for i, j in pairs], outermost_axis(b), True)
    if is_sparse(b):
        return sparse_tensordot(a, b, pairs, outermost_axis(a), False)
    pairs.sort(key=lambda pair: (pair[0] != outermost_axis(a), pair[1]))
    summed = [[pair[side] for pair in pairs] for side in (0, 1)]
    kept = [[at for at in range(x.ndim) if at not in own] for x, own in zip((a, b), summed)]
    shape = (*(a.shape[at] for at in kept[0]), *(b.shape[at] for at in kept[1]))
    depth = math.prod(a.shape[at] for at in summed[0])
    if not (a.size and b.size):
        return zeros(shape, a.dtype)
    right = reshape(transpose(b, summed[1] + kept[1]), (depth, -1))
    if outermost_axis(a) in summed[0]:  # both then stream along what is summed
        node = gram(reshape(transpose(a, summed[0] + kept[0]), (depth, -1)), right)
    else:
        node = product(reshape(transpose(a, kept[0] + summed[0]), (-1, depth)), right)
    return reshape(node, shape)


@defers
def matmul(x1: Any, x2: Any, /) -> Node:
    a, b = _factors(x1, x2)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    if b.ndim <= 2:
        return tensordot(a, b, 1)
    if is_sparse(a) and a.ndim <= 2:
        result = tensordot(a, b, (-1, -2))
        return moveaxis(result, 0, -2) if a.ndim == 2 else result
    if is_sparse(a) or is_sparse(b):
        raise NotImplementedError("matmul takes no stack of sparse matrices")
    if a.ndim == 1:
        return index(matmul(index(a, None), b), np.s_[..., 0, :])
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    streams = spans_rows(a, shape), spans_rows(b, shape)
    return make(BlasBlock(np.matmul, (), streams, 4), (a, b), shape, a.dtype)


@defers
def dot(a: Any, b: Any) -> Node:
    a, b = (x if is_sparse(x) else as_node(x) for x in (a, b))
    return tensordot(a, b, (-1, -min(2, b.ndim))) if a.ndim and b.ndim else multiply(a, b)


def _column(x: Any) -> Node:
    return index(ravel(x), np.s_[:, None])


def outer(a: Any, b: Any) -> Node:
    return multiply(_column(a), ravel(b))


def conjugated(x: Node) -> Node:
    return apply_ufunc("conjugate", x) if x.dtype.kind == "c" else x


@defers
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Node:
    if axis is not None:
        axisa = axisb = axisc = axis
    vectors = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    if any(v.shape[-1] != 3 for v in vectors):
        raise ValueError("cross needs vectors of 3 components")
    u, v = ([Term(index(x, (..., at))) for at in range(3)] for x in vectors)
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(stack(parts, -1), -1, axisc)


@defers
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Node:
    a, b = _operands(x1, x2)
    a = conjugated(a)
    if not (a.ndim and b.ndim) or a.shape[axis] != b.shape[axis]:
        raise ValueError(f"vecdot: shapes {a.shape} and {b.shape} do not match along axis {axis}")
    if a.ndim != b.ndim and axis >= 0:
        a, b, axis = moveaxis(a, axis, -1), moveaxis(b, axis, -1), -1
    # One multiplication for each value read: fused with its inputs, this beats a call to BLAS.
    return reductions.sum(multiply(a, b), axis, a.dtype)


def _observations(x: Any, rowvar: bool) -> Node:
    x = as_node(x)
    if x.ndim > 2:
        raise ValueError("cov needs arrays of at most 2 dimensions")
    return _column(x) if x.ndim < 2 else transpose(x) if rowvar else x


@defers
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Node:
    """Two passes. With observations in rows, give `rowvar=False` or `m.T`: neither transposes."""
    x = _observations(m, rowvar)
    x = x if y is None else concat([x, _observations(y, rowvar)], axis=1)
    x = astype(x, np.result_type(x.dtype, np.float64))
    centred = subtract(x, reductions.mean(x, axis=0))
    freedom = max(x.rows - (int(not bias) if ddof is None else ddof), 0)
    return squeeze(divide(matmul(transpose(centred), conjugated(centred)), freedom))


@defers
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Node:
    matrix = cov(x, y, rowvar)
    if not matrix.ndim:
        return divide(matrix, matrix)
    spread = sqrt(real(along(ravel(matrix), 0, 0, None, matrix.rows + 1)))
    result = divide(divide(matrix, _column(spread)), spread)
    return result if result.dtype.kind == "c" else clip(result, -1, 1)


@defers
def einsum(subscripts: str, /, *operands: Any, optimize: Any = False) -> Node:
    """A fused product and sum, without BLAS: `tensordot` is faster for products of matrices."""
    arrays = [as_node(x) for x in operands]
    dtype = np.einsum(subscripts, *(np.ones((1,) * x.ndim, x.dtype) for x in arrays)).dtype
    given, arrow, kept = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = [x.ndim - len(term.replace("...", "")) for x, term in zip(arrays, terms)]
    dots = "".join(chr(0x100 + at) for at in range(max(spare)))  # names for the axes of "..."
    if not arrow:
        kept = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, spare)]
    if any(len(set(term)) < len(term) for term in terms):
        raise NotImplementedError("einsum does not take diagonals: no operand may repeat an index")
    largest = max(zip(arrays, terms), key=lambda pair: pair[0].size)[1]  # is streamed as it lies
    order, kept = list(dict.fromkeys(largest + "".join(terms))), kept.replace("...", dots)
    factors = [
        index(
            transpose(astype(x, dtype), [term.index(c) for c in order if c in term]),
            tuple(slice(None) if c in term else None for c in order),
        )
        for x, term in zip(arrays, terms)
    ]
    summed = tuple(at for at, c in enumerate(order) if c not in kept)
    total = reductions.sum(functools.reduce(multiply, factors), summed, dtype)
    return transpose(total, [[c for c in order if c in kept].index(c) for c in kept])
