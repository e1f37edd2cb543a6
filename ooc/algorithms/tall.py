"""The QR factorisation of a tall matrix (TSQR): a tree of Householder factorisations.

Each band of rows gives way to its triangle. The stacked triangles are a shorter matrix with the
same R, and so on until one fits in a band. Q is never stored: it is applied by factorising the
bands again. The tree depends on the shape alone, so factors from different evaluations agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.bands import in_bands
from ooc.algorithms.views import selected
from ooc.graph.kinds import staged
from ooc.graph.node import Node, power_of_two
from ooc.kernels import householder
from ooc.kernels.householder import HEIGHT

_BAND_VALUES, _MOST_ROWS = 1 << 17, 1 << 14
_SHRINKING = 4  # at least, from each level to the next


def band_rows(pivots: int, width: int) -> int:
    cached = min(_MOST_ROWS, power_of_two(_BAND_VALUES // max(1, width)))
    return max(cached, power_of_two(2 * _SHRINKING * pivots - 1), HEIGHT)


def _aligned(*shape: int) -> np.ndarray:
    """Vectors that straddle two cache lines take twice as long."""
    buffer = np.empty(math.prod(shape) + 8)
    return buffer[-buffer.ctypes.data // 8 % 8 :][: len(buffer) - 8].reshape(shape)


def _factorised(blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slabs, their factors and the triangle. Only the first block's columns are cleared."""
    (rows, pivots), width = blocks[0].shape, sum([block.shape[1] for block in blocks])
    slabs, (whole, rest) = _aligned(-(-rows // HEIGHT), width, HEIGHT), divmod(rows, HEIGHT)
    slabs[whole:] = 0
    for block, part in zip(blocks, np.split(slabs.mT, [pivots], 2)):
        part[:whole] = block[: rows - rest].reshape(whole, HEIGHT, block.shape[1])
        part[whole:, :rest] = block[rows - rest :]
    factors, triangle = np.empty((len(slabs), pivots)), np.zeros((pivots, width))
    numbers = np.array([width, pivots]).tobytes()
    householder.factorise()((slabs, factors, triangle), numbers, len(slabs), 0)
    return slabs, factors, triangle[:rows]


def _is_complex(*values: np.ndarray | Node) -> bool:
    return any(x.dtype.kind == "c" for x in values)


def _triangle(a: np.ndarray) -> Any:
    return np.linalg.qr(a.astype(complex), "r") if _is_complex(a) else _factorised([a])[2]


def _short_problem(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """R beside `Q.H @ b`, and under them a row with the norms of what Q leaves of `b`.

    The columns of `b` never mix, so a NaN stays in its own.
    """
    if _is_complex(a, b):
        q, r = np.linalg.qr(a.astype(complex))
        projected = q.conj().T @ b
        top, rest = np.hstack([r, projected]), np.linalg.norm(b - q @ projected, axis=0)
    else:
        slabs, _, top = _factorised([a, b])
        rest = np.linalg.norm(slabs[:, a.shape[1] :], axis=(0, 2))
    return np.vstack([top, np.pad(rest, (a.shape[1], 0))])


def _times_q(a: np.ndarray, small: np.ndarray) -> np.ndarray:
    if _is_complex(a):
        return np.linalg.qr(a.astype(complex)).Q @ small
    slabs, factors, _ = _factorised([a])
    pivots, width = a.shape[1], small.shape[1]
    padded, out = np.zeros((pivots, width)), _aligned(len(slabs), width, HEIGHT)
    padded[: len(small)], out[...] = small, 0
    numbers = np.array([width, pivots]).tobytes()
    householder.multiply()((slabs, factors, padded, out), numbers, len(slabs), 0)
    return out.mT.reshape(-1, width)[: len(a)]


def _room(band: int, width: int, *inputs: Node) -> int:
    """The slabs and the triangle; LAPACK has copies of its own."""
    return band * width * (5 * 16 if _is_complex(*inputs) else 2 * 8)


def _shorter(function: Callable[..., np.ndarray], *inputs: Node, extra_rows: int = 0) -> Node:
    (rows, pivots), width = inputs[0].shape, sum([x.shape[1] for x in inputs])
    band, length = band_rows(pivots, width), pivots + extra_rows
    whole, rest = divmod(rows, band)
    shape = whole * length + (rest and min(rest, pivots) + extra_rows), width
    dtype = np.dtype(complex if _is_complex(*inputs) else float)
    sized, room = [(x, band) for x in inputs], _room(band, width, *inputs)
    return staged(in_bands("qr", function, sized, shape, dtype, length=length, room=room))


def is_tall(rows: int, columns: int) -> bool:
    return columns > 0 and rows > band_rows(columns, columns)


def levels(x: Node) -> list[Node]:
    """The matrix and ever shorter ones. Each is the next times a Q with orthonormal columns."""
    found = [x]
    while is_tall(*found[-1].shape):
        found.append(_shorter(_triangle, found[-1]))
    return found


def times_q(tree: Sequence[Node], small: Node) -> Node:
    """`Q @ small`, for the Q that leads from the last of `levels` to the first."""
    for x in reversed(tree[:-1]):
        pivots, width = x.shape[1], small.shape[1]
        band, shape = band_rows(pivots, pivots), (x.rows, width)
        sized, room = [(x, band), (staged(small), pivots)], _room(band, pivots + width, x)
        small = in_bands("Q @", _times_q, sized, shape, small.dtype, length=band, room=room)
    return small


def short_problem(a: Node, b: Node) -> tuple[Node, Node]:
    """Matrices with few rows, and with the same least squares solution and residuals."""
    pivots, width = a.shape[1], a.shape[1] + b.shape[1]
    while pivots and a.rows > band_rows(pivots, width):
        both = _shorter(_short_problem, a, b, extra_rows=1)
        rows = range(both.rows)
        a, b = selected(both, [rows, range(pivots)]), selected(both, [rows, range(pivots, width)])
    return a, b
