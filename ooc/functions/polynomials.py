"""Polynomials, as coefficients with the highest power first."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ooc.functions.creation import arange, ones, zeros_like
from ooc.functions.deferring import defers
from ooc.functions.elementwise import add, astype, divide, equal, multiply, where
from ooc.functions.factorisations import least_squares, reported_residuals
from ooc.functions.indexing import index
from ooc.functions.linalg import matmul, outer
from ooc.functions.manipulation import broadcast_to, expand_dims, flip, transpose
from ooc.functions.norms import vector_norm
from ooc.functions.operands import as_node
from ooc.functions.scans import cumprod
from ooc.functions.stacks import inv
from ooc.graph.node import Node

__all__ = ["polyfit", "polyval", "vander"]


@defers
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Node:
    if (x := as_node(x)).ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count, dtype = x.rows if N is None else operator.index(N), np.promote_types(x.dtype, int)
    if count < 2:
        return ones((x.rows, count), dtype)
    repeated = broadcast_to(expand_dims(astype(x, dtype), 1), (x.rows, count))
    powers = cumprod(where(equal(arange(count), 0), 1, repeated), 1)
    return powers if increasing else flip(powers, 1)


def polyval(p: Any, x: Any) -> Node:
    coefficients, result = as_node(p), zeros_like(x)
    if not coefficients.ndim or coefficients.shape[0] is None:
        raise ValueError("p must be a sequence of coefficients, of known length")
    for at in range(coefficients.rows):
        result = add(multiply(result, as_node(x)), index(coefficients, at))
    return result


def polyfit(
    x: Any, y: Any, deg: int, rcond: float | None = None, full: bool = False, w: Any = None,
    cov: bool | str = False,
) -> Any:  # fmt: skip
    """It gives no RankWarning: `full=True` gives the rank."""
    x, y = as_node(x), as_node(y)
    vectors = [x] if w is None else [x, as_node(w)]
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if any(v.ndim != 1 or v.rows == 0 for v in vectors) or y.ndim not in (1, 2):
        raise TypeError("expected vectors that are not empty for x and w, and a 1D or 2D y")
    if len({v.rows for v in (y, *vectors)} - {None}) > 1:
        raise TypeError("expected x, y and any w to have the same length")
    return _fitted(x, y, int(deg) + 1, rcond, full, w, cov)


@defers
def _fitted(x: Node, y: Node, terms: int, rcond: Any, full: bool, w: Any, cov: Any) -> Any:
    if not x.rows or x.rows != y.rows or (w is not None and as_node(w).rows != x.rows):
        raise ValueError("expected x, y and any w to have the same length, and not to be empty")
    x = add(x, 0.0)
    rcond = x.rows * np.finfo(x.dtype).eps if rcond is None else rcond
    lhs, rhs = vander(x, terms), y if y.ndim == 2 else expand_dims(y, 1)
    if w is not None:
        lhs, rhs = (multiply(side, expand_dims(w, 1)) for side in (lhs, rhs))
    scale = vector_norm(lhs, axis=0)
    lhs = divide(lhs, scale)
    scaled, squares, rank, s = least_squares(lhs, rhs, rcond)
    columns = (..., slice(None) if y.ndim == 2 else 0)
    coefficients = index(divide(scaled, expand_dims(scale, 1)), columns)
    if full:
        residuals = reported_residuals(lhs, squares, rank)
        return coefficients, residuals, astype(rank, np.int32), s, as_node(rcond)
    if not cov:
        return coefficients
    covariance = divide(inv(matmul(transpose(lhs), lhs)), outer(scale, scale))
    if cov != "unscaled" and x.rows <= terms:
        raise ValueError("the number of data points must exceed order to scale the covariance")
    variance = ones(1) if cov == "unscaled" else divide(squares, x.rows - terms)
    return coefficients, index(multiply(expand_dims(covariance, 2), variance), columns)
