"""Products of matrices and vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ooc.algorithms.products import gram, product
from ooc.algorithms.views import View
from ooc.api.array import Array
from ooc.api.opening import as_array
from ooc.functions.creation import zeros
from ooc.functions.deferring import defers
from ooc.functions.elementwise import apply_ufunc
from ooc.functions.joining import concat
from ooc.functions.manipulation import moveaxis, ravel, transpose
from ooc.graph.node import make
from ooc.graph.rowwise import BlasBlock, broadcast_shapes, spans_rows

__all__ = ["corrcoef", "cov", "dot", "einsum", "matmul", "outer", "tensordot", "vecdot"]


def _operands(x1: Any, x2: Any) -> tuple[Array, Array]:
    a, b = as_array(x1), as_array(x2)
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[2]
    return _as(a, dtype), _as(b, dtype)


def _as(x: Array, dtype: np.dtype) -> Array:
    """`astype`, which leaves a transposition outermost, where `tensordot` can undo it."""
    if x.ndim == 2 and _outermost_axis(x) == 1:
        return x.T.astype(dtype).T
    return x.astype(dtype)


def _outermost_axis(x: Array) -> int:
    """The axis along which the data streams, before any transposition."""
    view = x._node.op
    return view.sources.index(0) if isinstance(view, View) and 0 in view.sources else 0


@defers
def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Array:
    a, b = _operands(x1, x2)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    pairs = list(
        zip(normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim), strict=True)
    )
    if any(a.shape[i] != b.shape[j] for i, j in pairs):
        raise ValueError(f"shapes {a.shape} and {b.shape} do not match along the summed axes")
    pairs.sort(key=lambda pair: (pair[0] != _outermost_axis(a), pair[1]))
    summed = [[pair[side] for pair in pairs] for side in (0, 1)]
    kept = [[at for at in range(x.ndim) if at not in own] for x, own in zip((a, b), summed)]
    shape = (*(a.shape[at] for at in kept[0]), *(b.shape[at] for at in kept[1]))
    depth = math.prod(a.shape[at] for at in summed[0])
    if not (a.size and b.size):
        return zeros(shape, a.dtype)
    right = transpose(b, summed[1] + kept[1]).reshape(depth, -1)._node
    if _outermost_axis(a) in summed[0]:  # both then stream along what is summed
        node = gram(transpose(a, summed[0] + kept[0]).reshape(depth, -1)._node, right)
    else:
        node = product(transpose(a, kept[0] + summed[0]).reshape(-1, depth)._node, right)
    return Array(node).reshape(shape)


@defers
def matmul(x1: Any, x2: Any, /) -> Array:
    a, b = _operands(x1, x2)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    if b.ndim <= 2:
        return tensordot(a, b, 1)
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    streams = spans_rows(a._node, shape), spans_rows(b._node, shape)
    return Array(make(BlasBlock(np.matmul, (), streams, 4), (a._node, b._node), shape, a.dtype))


@defers
def dot(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return tensordot(a, b, (-1, -min(2, b.ndim))) if a.ndim and b.ndim else a * b


def outer(a: Any, b: Any) -> Array:
    return ravel(a)[:, None] * ravel(b)


@defers
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    a, b = _operands(x1, x2)
    a = apply_ufunc("conjugate", a) if a.dtype.kind == "c" else a
    if not (a.ndim and b.ndim) or a.shape[axis] != b.shape[axis]:
        raise ValueError(f"vecdot: shapes {a.shape} and {b.shape} do not match along axis {axis}")
    if a.ndim != b.ndim and axis >= 0:
        a, b, axis = moveaxis(a, axis, -1), moveaxis(b, axis, -1), -1
    # One multiplication for each value read: fused with its inputs, this beats a call to BLAS.
    return (a * b).sum(axis, a.dtype)


def _observations(x: Any, rowvar: bool) -> Array:
    x = as_array(x)
    if x.ndim > 2:
        raise ValueError("cov needs arrays of at most 2 dimensions")
    return ravel(x)[:, None] if x.ndim < 2 else x.T if rowvar else x


@defers
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Array:
    """Two passes. With observations in rows, give `rowvar=False` or `m.T`: neither transposes."""
    x = _observations(m, rowvar)
    x = x if y is None else concat([x, _observations(y, rowvar)], axis=1)
    x = x.astype(np.result_type(x.dtype, np.float64))
    centred = x - x.mean(axis=0)
    other = centred.conj() if x.dtype.kind == "c" else centred
    return (
        (centred.T @ other) / max(len(x) - (int(not bias) if ddof is None else ddof), 0)
    ).squeeze()


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    matrix = cov(x, y, rowvar)
    if not matrix.ndim:
        return matrix / matrix
    spread = apply_ufunc("sqrt", ravel(matrix)[:: len(matrix) + 1].real)
    result = matrix / spread[:, None] / spread
    return result if result.dtype.kind == "c" else result.clip(-1, 1)


@defers
def einsum(subscripts: str, /, *operands: Any, optimize: Any = False) -> Array:
    """A fused product and sum, without BLAS: `tensordot` is faster for products of matrices."""
    arrays = [as_array(x) for x in operands]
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
    first, *others = [
        transpose(x.astype(dtype), [term.index(c) for c in order if c in term])[
            tuple(slice(None) if c in term else None for c in order)
        ]
        for x, term in zip(arrays, terms)
    ]
    summed = tuple(at for at, c in enumerate(order) if c not in kept)
    total = math.prod(others, start=first).sum(axis=summed, dtype=dtype)
    return transpose(total, [[c for c in order if c in kept].index(c) for c in kept])
