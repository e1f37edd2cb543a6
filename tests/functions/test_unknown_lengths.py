"""Whether an expression on a filtered array is valid depends on its real length alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ooc

CASES = [
    (730, lambda x: x.reshape(-1, 365)),
    (730, lambda x: x.reshape(2, 365)),
    (700, lambda x: x.reshape(100, -1).sum(0)),
    (2 * 97 * 101, lambda x: np.reshape(x, (97, -1, 101))),
    (730, lambda x: np.stack([x, x], 1).reshape(4, 365)),
    (730, lambda x: np.stack([x, x], 1).reshape(-1, 73, 4)),
    (34, lambda x: np.split(x, 17)[3]),
    (4, lambda x: x[-3:2]),
    (8, lambda x: x[-7:5]),
    (9, lambda x: x[:5]),
    (7, lambda x: x + np.arange(7)),
    (1, lambda x: x + np.arange(7)),
    (7, lambda x: np.broadcast_to(x, (3, 7))),
    (6, lambda x: x[np.array([True, False] * 3)]),
    (6, lambda x: x[[5, 0, -6]]),
    (5, lambda x: np.diagonal(np.outer(x, x[x > 1]))),
    (5, lambda x: np.outer(x, x).ravel()),
    (5, lambda x: np.diff(x, 3)),
]


@pytest.mark.parametrize(("length", "function"), CASES)
def test_as_numpy(length, function):
    a = ooc.arange(20_000)
    result, expected = function(a[a < length]), function(np.arange(length))
    assert all(ours in (None, theirs) for ours, theirs in zip(result.shape, expected.shape))
    assert_array_equal(result.compute(), expected, strict=True)


def test_errors_come_when_they_are_certain():
    a = ooc.arange(100)
    x = a[a < 10]
    far, uneven = x[10**12], x.reshape(-1, 365)
    with pytest.raises(IndexError, match="size 10"):
        far.compute()
    with pytest.raises(ValueError, match="size 10 "):
        uneven.compute()
    with pytest.raises(ValueError, match="axis"):
        x.sum(axis=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ooc.arange(2**63),
        lambda: ooc.zeros(2**63),
        lambda: ooc.linspace(0, 1, 2**64),
        lambda: ooc.concat([ooc.arange(2**62)] * 2),
        lambda: ooc.repeat(ooc.arange(2**62), 4),
        lambda: ooc.eye(2**40).ravel(),
    ],
)
def test_lengths_past_the_limit_are_refused(build):
    with pytest.raises((ValueError, OverflowError)):
        build()
