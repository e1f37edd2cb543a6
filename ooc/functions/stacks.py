"""`numpy.linalg`'s functions of square matrices, for one matrix or a stack of them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from ooc.algorithms.bands import in_bands
from ooc.algorithms.cores import of_matrices
from ooc.algorithms.tall import band_rows, is_tall
from ooc.functions.creation import eye, zeros
from ooc.functions.deferring import defers
from ooc.functions.elementwise import astype, real
from ooc.functions.indexing import along, index
from ooc.functions.linalg import matmul
from ooc.functions.manipulation import broadcast_to, expand_dims, reshape, transpose
from ooc.functions.operands import as_node
from ooc.graph.kinds import staged
from ooc.graph.node import Node, Shape
from ooc.graph.rowwise import broadcast_shapes

__all__ = [
    "cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matrix_power", "slogdet",
    "solve",
]  # fmt: skip


class EigResult(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


class EighResult(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


class SlogdetResult(NamedTuple):
    sign: Node
    logabsdet: Node


def lapack_dtype(*matrices: Node) -> np.dtype:
    """That of NumPy's results. Asking it also raises its errors."""
    return np.result_type(*(np.linalg.inv(np.ones((1, 1), x.dtype)) for x in matrices))


def real_dtype(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype


def as_matrices(a: Any, square: bool = False) -> Node:
    a = as_node(a)
    if a.ndim < 2:
        raise LinAlgError(f"Array must be at least two-dimensional, not of shape {a.shape}")
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"Last 2 dimensions of the array must be square, not {a.shape[-2:]}")
    return a


def by_lapack(
    function: Callable[..., Any],
    inputs: Sequence[Node],
    *results: tuple[Shape, Any],
    **options: Any,
) -> list[Node]:
    """`function` of each matrix in stacks of one shape. `results` are those for one matrix."""
    stack, sizes = inputs[0].shape[:-2], [math.prod(shape) for shape, _ in results]
    if not (math.prod(stack) and sum(sizes)):
        return [zeros((*stack, *shape), dtype) for shape, dtype in results]
    common = np.result_type(*(dtype for _, dtype in results))
    name = function.__name__.strip("_")
    packed = of_matrices(name, function, inputs, (*stack, sum(sizes)), common, options)
    parts, start = [], 0
    for (shape, dtype), size in zip(results, sizes):
        part = reshape(along(packed, len(stack), start, start + size), (*stack, *shape))
        parts.append(astype(part if np.dtype(dtype).kind == "c" else real(part), dtype))
        start += size
    return parts


@defers
def cholesky(a: Any, /, *, upper: bool = False) -> Node:
    a = as_matrices(a, square=True)
    return by_lapack(np.linalg.cholesky, [a], (a.shape[-2:], lapack_dtype(a)), upper=upper)[0]


@defers
def inv(a: Any, /) -> Node:
    a = as_matrices(a, square=True)
    return by_lapack(np.linalg.inv, [a], (a.shape[-2:], lapack_dtype(a)))[0]


@defers
def det(a: Any, /) -> Node:
    a = as_matrices(a, square=True)
    return by_lapack(np.linalg.det, [a], ((), lapack_dtype(a)))[0]


@defers
def slogdet(a: Any, /) -> SlogdetResult:
    dtype = lapack_dtype(a := as_matrices(a, square=True))
    return SlogdetResult(*by_lapack(np.linalg.slogdet, [a], ((), dtype), ((), real_dtype(dtype))))


def _complex_dtype(a: Node) -> np.dtype:
    return np.result_type(lapack_dtype(a), np.complex64)


@defers
def eig(a: Any, /) -> EigResult:
    """Always complex, as in the Array API standard. NumPy's dtype depends on the values."""
    dtype = _complex_dtype(a := as_matrices(a, square=True))
    return EigResult(*by_lapack(np.linalg.eig, [a], (a.shape[-1:], dtype), (a.shape[-2:], dtype)))


@defers
def eigvals(a: Any, /) -> Node:
    """Always complex, as in the Array API standard. NumPy's dtype depends on the values."""
    a = as_matrices(a, square=True)
    return by_lapack(np.linalg.eigvals, [a], (a.shape[-1:], _complex_dtype(a)))[0]


def _real_spectrum(a: Node, triangle: Any) -> tuple[Shape, np.dtype]:
    return a.shape[-1:], np.linalg.eigvalsh(np.ones((1, 1), a.dtype), triangle).dtype


@defers
def eigh(a: Any, /, UPLO: str = "L") -> EighResult:
    a = as_matrices(a, square=True)
    results = _real_spectrum(a, UPLO), (a.shape[-2:], lapack_dtype(a))
    return EighResult(*by_lapack(np.linalg.eigh, [a], *results, UPLO=UPLO))


@defers
def eigvalsh(a: Any, /, UPLO: str = "L") -> Node:
    a = as_matrices(a, square=True)
    return by_lapack(np.linalg.eigvalsh, [a], _real_spectrum(a, UPLO), UPLO=UPLO)[0]


def _solve_for_rows(rows: np.ndarray, a: np.ndarray) -> np.ndarray:
    return np.linalg.solve(a, rows.T).T


def _solved_in_bands(a: Node, rows: Node, dtype: np.dtype) -> Node:
    band = band_rows(a.rows, a.rows)
    sized, room = [(rows, band), (a, 0)], 4 * 16 * band * a.rows
    return in_bands("solve", _solve_for_rows, sized, rows.shape, dtype, length=band, room=room)


@defers
def solve(a: Any, b: Any, /) -> Node:
    """The right-hand sides of a single matrix stream, however many they are."""
    a, b = as_matrices(a, square=True), as_node(b)
    if b.ndim == 1:
        return index(solve(a, expand_dims(b, 1)), (..., 0))
    (size, count), dtype = as_matrices(b).shape[-2:], lapack_dtype(a, b)
    if size != a.shape[-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} are not aligned")
    if a.ndim == b.ndim == 2 and is_tall(count, size):
        return transpose(_solved_in_bands(a, transpose(b), dtype))
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    inputs = [broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b)]
    return by_lapack(np.linalg.solve, inputs, ((size, count), dtype))[0]


@defers
def matrix_power(a: Any, n: int, /) -> Node:
    a, n = as_matrices(a, square=True), operator.index(n)
    if not n:
        return broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape)
    squares = [inv(a) if n < 0 else a]
    for _ in range(n.bit_length() - 1):
        last = staged(squares[-1]) if a.ndim == 2 else squares[-1]
        squares.append(matmul(last, last))
    return functools.reduce(matmul, [x for bit, x in enumerate(squares) if abs(n) >> bit & 1])
