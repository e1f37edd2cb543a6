"""QR, the singular value decomposition, and what follows from them. A tall matrix streams."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from ooc.algorithms.building import INDEX
from ooc.algorithms.tall import is_tall, levels, short_problem, times_q
from ooc.functions import reductions
from ooc.functions.creation import zeros
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype, divide, equal, multiply, real, subtract, where
from ooc.functions.indexing import along, index
from ooc.functions.joining import concat
from ooc.functions.linalg import conjugated, matmul
from ooc.functions.manipulation import broadcast_to, expand_dims, matrix_transpose, transpose
from ooc.functions.operands import as_node, computed
from ooc.functions.stacks import as_matrices, by_lapack, lapack_dtype, real_dtype
from ooc.graph.kinds import staged
from ooc.graph.node import Node

__all__ = ["lstsq", "matrix_rank", "pinv", "qr", "randomized_svd", "svd", "svdvals"]

_MOST_SIDES = 256  # right-hand sides that go through the factorisation with the matrix
_NUMPYS_CUTOFF = 1e-15


class QRResult(NamedTuple):
    Q: Node
    R: Node


class SVDResult(NamedTuple):
    U: Node
    S: Node
    Vh: Node


def _levels(a: Node) -> list[Node]:
    return levels(a) if a.ndim == 2 else [a]


def _is_wide(a: Node) -> bool:
    return a.ndim == 2 and is_tall(*a.shape[::-1])


def _adjoint(a: Node) -> Node:
    return matrix_transpose(conjugated(a))


def _complete_qr(q: np.ndarray) -> np.ndarray:
    return np.linalg.qr(q, "complete").Q[:, q.shape[1] :]


def _completed(q: Node) -> Node:
    """Orthonormal columns, and then all others. Those need memory only if they are used."""
    rows, columns = q.shape
    return concat([q, *by_lapack(_complete_qr, [q], ((rows, rows - columns), q.dtype))], 1)


@defers
def qr(a: Any, /, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    dtype = lapack_dtype(a := as_matrices(a))
    *taller, short = tree = _levels(a)
    (rows, columns), wide = short.shape[-2:], lapack_dtype(short)
    if mode == "r":
        shape = min(rows, columns), columns
        return astype(by_lapack(np.linalg.qr, [short], (shape, wide), mode="r")[0], dtype)
    complete = mode == "complete" and not taller
    inner = rows if complete else min(rows, columns)
    results = ((rows, inner), wide), ((inner, columns), wide)
    q, r = by_lapack(np.linalg.qr, [short], *results, mode=mode if complete else "reduced")
    q, r = astype(times_q(tree, q), dtype), astype(r, dtype)
    if mode == "complete" and taller:
        q, r = _completed(q), concat([r, zeros((a.rows - columns, columns), dtype)])
    return QRResult(q, r)


@defers
def svd(
    a: Any, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    dtype = lapack_dtype(a := as_matrices(a, square=hermitian))
    if _is_wide(a):
        found = svd(transpose(a), full_matrices, compute_uv)
        return SVDResult(transpose(found.Vh), found.S, transpose(found.U)) if compute_uv else found
    *taller, short = tree = _levels(a)
    (rows, columns), wide = short.shape[-2:], lapack_dtype(short)
    rank, full = min(rows, columns), bool(full_matrices and not taller)
    values = (rank,), real_dtype(wide)
    if not compute_uv:
        (s,) = by_lapack(np.linalg.svd, [short], values, compute_uv=False, hermitian=hermitian)
        return astype(s, real_dtype(dtype))
    left, right = (rows, rows if full else rank), (columns if full else rank, columns)
    options = {"full_matrices": full, "hermitian": hermitian}
    u, s, vh = by_lapack(np.linalg.svd, [short], (left, wide), values, (right, wide), **options)
    u = astype(times_q(tree, u), dtype)
    u = _completed(u) if full_matrices and taller else u
    return SVDResult(u, astype(s, real_dtype(dtype)), astype(vh, dtype))


def svdvals(a: Any, /) -> Node:
    return svd(a, compute_uv=False)


def _standard_cutoff(a: Node) -> float:
    return max(a.shape[-2:]) * float(np.finfo(lapack_dtype(a)).eps)


def _largest(s: Node) -> Node:
    return reductions.max(s, -1, keepdims=True) if s.shape[-1] else zeros((*s.shape[:-1], 1))


def _above(s: Node, share: Any) -> Term:
    """Which singular values count. Each matrix of a stack may have its own share."""
    return Term(s) > multiply(_largest(s), expand_dims(share, -1))


@defers
def matrix_rank(a: Any, /, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Node:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if (a := as_node(a)).ndim < 2:
        return astype(reductions.any(a), INDEX)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return reductions.count_nonzero(Term(s) > expand_dims(tol, -1), -1)
    return reductions.count_nonzero(_above(s, _standard_cutoff(a) if rtol is None else rtol), -1)


def _inverse_values(s: Node, share: Any) -> Node:
    return where(_above(s, share), divide(1, s), 0)


@defers
def pinv(
    a: Any, /, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NUMPYS_CUTOFF
) -> Node:
    """The default cutoff is NumPy's. `rtol=None` gives that of the Array API standard."""
    if rcond is not None and rtol is not _NUMPYS_CUTOFF:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    a = as_matrices(a)
    share = next(x for x in (rcond, rtol, _standard_cutoff(a)) if x is not None)
    if _is_wide(a):
        return transpose(pinv(transpose(a), share))
    u, s, vh = svd(a, full_matrices=False, hermitian=hermitian)
    return _adjoint(matmul(u, multiply(expand_dims(_inverse_values(s, share), -1), vh)))


def _lstsq(a: np.ndarray, b: np.ndarray, rcond: float) -> tuple[Any, ...]:
    x, residuals, rank, s = np.linalg.lstsq(a, b, rcond)
    return x, residuals if residuals.size else np.zeros(b.shape[1]), rank, s


def _by_projection(a: Node, b: Node, rcond: float) -> list[Node]:
    """For a wide matrix or many right-hand sides. The residuals take a pass of their own."""
    a = astype(a, np.result_type(a.dtype, float))
    u, s, vh = svd(a, full_matrices=False)
    u = staged(u)
    projected = matmul(_adjoint(u), b)
    x = matmul(_adjoint(vh), multiply(expand_dims(_inverse_values(s, rcond), 1), projected))
    errors = subtract(b, matmul(u, projected))
    squares = reductions.sum(real(multiply(errors, conjugated(errors))), 0)
    return [x, squares, reductions.count_nonzero(_above(s, rcond)), s]


def least_squares(a: Node, b: Node, rcond: Any) -> list[Node]:
    """As `lstsq` of two matrices, but in double precision, and with residuals whatever the rank."""
    (rows, columns), sides, eps = a.shape, b.shape[1], float(np.finfo(float).eps)
    rcond = eps * max(rows, columns) if rcond is None else float(computed(rcond))
    rcond = rcond if 0 < rcond < 1 else eps / 2  # as LAPACK takes it
    if _is_wide(a) or sides > _MOST_SIDES:
        return _by_projection(a, b, rcond)
    dtype = np.result_type(lapack_dtype(a, b), float)
    inputs = [astype(x, dtype) for x in short_problem(a, b)]
    results = ((columns, sides), dtype), ((sides,), float), ((), INDEX), ((min(a.shape),), float)
    return by_lapack(_lstsq, inputs, *results, rcond=rcond)


@defers
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Node, Node, Node, Node]:
    """The solution, the residuals, the rank and the singular values, from one pass.

    As in NumPy, there are no residuals if the rank is low, so their length depends on the data.
    """
    a, b = as_node(a), as_node(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.rows != b.rows:
        raise LinAlgError(f"Incompatible dimensions for lstsq: {a.shape} and {b.shape}")
    dtype = lapack_dtype(a, b)
    x, squares, rank, s = least_squares(a, b if b.ndim == 2 else expand_dims(b, 1), rcond)
    return (
        astype(x if b.ndim == 2 else index(x, (..., 0)), dtype),
        astype(reported_residuals(a, squares, rank), real_dtype(dtype)),
        astype(rank, np.int32),
        astype(s, real_dtype(dtype)),
    )


def reported_residuals(a: Node, squares: Node, rank: Node) -> Node:
    if a.rows <= a.shape[1]:
        return along(squares, 0, 0)
    return index(squares, broadcast_to(equal(rank, a.shape[1]), squares.shape))


def randomized_svd(
    a: Any, /, k: int, *, n_oversamples: int = 10, n_iter: int = 4, seed: Any = 0
) -> SVDResult:
    """The `k` largest singular values and their vectors, nearly, in `2 * n_iter + 2` passes.

    This is Halko, Martinsson and Tropp's subspace iteration, with `k + n_oversamples` vectors.
    """
    a = as_node(a)
    k, n_oversamples, n_iter = map(operator.index, (k, n_oversamples, n_iter))
    if a.ndim != 2 or a.shape[1] is None:
        raise LinAlgError(f"randomized_svd needs a matrix of known width, not shape {a.shape}")
    if min(n_oversamples, n_iter) < 0:
        raise ValueError("n_oversamples and n_iter must not be negative")
    if not 0 < k <= a.shape[1]:
        raise ValueError(f"k={k} is not a rank that a matrix of shape {a.shape} can have")
    shape, dtype = (a.shape[1], min(k + n_oversamples, a.shape[1])), real_dtype(lapack_dtype(a))
    probes = np.random.default_rng(seed).standard_normal(shape, dtype)
    return _subspace_iteration(a, as_node(probes), k, n_iter)


@defers
def _subspace_iteration(a: Node, right: Node, k: int, n_iter: int) -> SVDResult:
    if k > a.rows:
        raise ValueError(f"k={k} is not a rank that a matrix of shape {a.shape} can have")
    for _ in range(n_iter + 1):
        left = staged(qr(staged(matmul(a, right))).Q)
        sketch = conjugated(matmul(transpose(a), conjugated(left)))
        right = qr(sketch).Q
    v, s, uh = svd(sketch, full_matrices=False)
    u = matmul(left, _adjoint(along(uh, 0, k)))
    return SVDResult(u, along(s, 0, k), _adjoint(along(v, 1, k)))
