"""NumPy's conveniences, called through NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from oracle import assert_same, check, values

import ooc

X = values((20, 3, 4), nan=0.05)
UNEVEN = np.cumsum(abs(values(20)) + 0.5)
CALLS = {
    "flips": lambda a: (np.flipud(a), np.fliplr(a)),
    "append": lambda a: (np.append(a, [1, 2]), np.append(a, a[:2], axis=0)),
    "column_stack": lambda a: np.column_stack([a[:, 0, 0], a[:, 1], UNEVEN]),
    "split": lambda a: (*np.split(a, 2), *np.split(a, [1, 9], 2), *np.array_split(a, 3)),
    "argwhere": lambda a: (np.argwhere(a > 1), np.argwhere(a[0, 0, 0]), np.flatnonzero(a > 1)),
    "unravel_index": lambda a: (
        *np.unravel_index(a.argmax(), a.shape), *np.unravel_index(a.argmin(0), (5, 4), order="F"),
    ),
    "equal": lambda a: (
        np.array_equal(a, a), np.array_equal(a, a, equal_nan=True), np.array_equal(a, a[1:]),
        np.array_equal(a[a > 0], a[a > 1]), np.array_equal(a[a > 0], a[a > 0]), np.allclose(a, a),
    ),
    "select": lambda a: (
        np.select([a > 2, a > 0], [a, 7]), np.select([a[:, :1] > 0], [a[0]], default=0.5),
    ),
    "diagonal": lambda a: (
        np.diagonal(a), a.diagonal(1, 1, 2), np.diagonal(a, 2, 2, 0), np.diagonal(a, -18),
        np.diagonal(a, 5), np.trace(a), a.trace(offset=-1, axis1=2, axis2=1),
    ),
    "norm": lambda a: (
        np.linalg.norm(a[:2]), np.linalg.norm(a, "fro", (1, 2), keepdims=True),
        *(np.linalg.norm(a, order, axis=0) for order in (None, 0, 1, 3, -1, np.inf, -np.inf)),
    ),
    "interp": lambda a: (
        np.interp(a, [-1, 0, 2], [5, 1, 3], left=-9), np.interp(a[0, 0, 0], [-9, 9], [0, 1j]),
        np.interp([3, 9.5], UNEVEN, a[:, 0, 0]), np.interp(a, [0, 1], [2, 3], period=2.5),
    ),
    "gradient": lambda a: (
        *np.gradient(a), *np.gradient(a, 0.5, [0, 1, 3], axis=(0, 1), edge_order=2),
        np.gradient(a, UNEVEN, axis=0), np.gradient(a, np.arange(20) * 2, axis=0),
        np.gradient(a[:2], axis=0), np.gradient(a[a > 0]),
    ),
    "windows": lambda a: (
        sliding_window_view(a, 7, axis=0), sliding_window_view(a, (2, 3, 1)),
        sliding_window_view(a[a > 0], 3).max(-1),
    ),
    "average": lambda a: (
        *np.average(a, 0, UNEVEN, returned=True), *np.average(a, axis=(0, 2), returned=True),
    ),
}  # fmt: skip


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("name", CALLS)
def test_equals_numpy(name, dtype):
    check(CALLS[name], values(X.shape, dtype, nan=0.05), settings=[{"chunk_bytes": 200}])


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("taps", [1, 4, 5, 30])
def test_convolve(mode, taps):
    kernel = values(taps, "i2")
    check(
        lambda a: (np.convolve(a, kernel, mode), np.convolve(kernel, a[a > 0], mode=mode)),
        values(25, nan=0.05),
    )


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda a: np.split(a, 3), "equal division"),
        (lambda a: np.select([a > 0], [a, a]), "same length"),
        (lambda a: np.linalg.norm(a, 2), "one axis or two, not 3"),
        (lambda a: np.interp(a, [1, 2], [1]), "same length"),
        (lambda a: np.gradient(a, [1, 2], axis=0), "coordinates"),
        (lambda a: np.gradient(a[:1]), "less than the length"),
        (lambda a: np.convolve(b := ooc.ones(10**9), b), "65,536"),
        (lambda a: sliding_window_view(a, 21, 0), "larger than input"),
        (lambda a: np.squeeze(a[a > 0]), "give `axis`"),
    ],
)
def test_mistakes_show_at_once(call, message):
    with pytest.raises(ValueError, match=message):
        call(ooc.asarray(X))


def test_an_unknown_length_can_be_counted_and_squeezed():
    a = ooc.asarray(X)
    y, rows = a[a > 0], a[ooc.arange(20) == 3]
    assert_same(y.sum() / np.size(y), X[X > 0].mean())
    assert (int(np.size(rows)), np.size(rows, 1), np.size(a)) == (12, 3, X.size)
    assert_same(np.squeeze(rows, 0), X[3])
    for mistake in (lambda: y.sum() / y.size, lambda: ooc.zeros(y.shape)):
        with pytest.raises(TypeError, match=r"np\.size\(x\)"):
            mistake()
