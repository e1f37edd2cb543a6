"""Within an evaluation, each call of a user's function has one value. Pure ones pay nothing."""

import functools
import itertools
import math
import random
import time
import warnings

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
from numpy.random import normal
from numpy.testing import assert_array_equal

import ooc
from ooc.kernels.purity import is_pure

RNG, WEIGHTS, SETTINGS, STATE = np.random.default_rng(0), np.ones(3), {"gain": 2}, [0]
TICKS = itertools.count()
SMALL = {"chunk_bytes": 4096, "memory": "4MB"}


def noise(rows):
    return RNG.normal(size=rows.shape)


@ooc.kernel
def jitter(x):
    return x + np.random.normal()


@ooc.kernel("(n)->(n)")
def shake(row, out):
    for at in range(len(row)):
        out[at] = random.gauss(0, 1)


CALLS = {
    "chunks": lambda x: ooc.map_chunks(noise, x),
    "overlap": lambda x: ooc.map_overlap(noise, x, depth=2),
    "scalars": jitter,
    "rows": shake,
    "scan": lambda x: ooc.scan(lambda state, value: np.random.normal(), x),
    "filtered": lambda x: ooc.map_chunks(noise, x[x[:, 0] == 0]),
}


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.parametrize("rows", [300, 40_000])
def test_one_value_for_each_call(kind, rows):
    x = ooc.zeros((rows, 2))
    a, b = CALLS[kind](x), CALLS[kind](x)
    assert a[a > 0].min().compute(**SMALL) > 0
    first, second, centred, steps = ooc.evaluate(a, b, a - a.mean(), a[1:] - a[:-1], **SMALL)
    assert (first != second).all()
    assert np.allclose(centred, first - first.mean())
    assert_array_equal(steps, np.diff(first, axis=0))
    assert np.ptp((a[:, :1] + ooc.zeros((1, 20))).compute(**SMALL), axis=1).max() == 0


def test_nothing_is_held_without_need():
    x = ooc.zeros(10**9)
    drawn, pure = ooc.map_chunks(noise, x), ooc.map_chunks(lambda rows: rows * WEIGHTS[0], x)
    assert ooc.explain((drawn * 2 + x).mean()).temp_bytes == 0
    assert drawn[5:9].compute().shape == (4,)
    assert ooc.explain(drawn - drawn.mean()).temp_bytes == x.nbytes
    assert ooc.explain(pure - pure.mean()).temp_bytes == 0
    assert ooc.map_chunks(np.sqrt, x)._node is ooc.map_chunks(np.sqrt, x)._node


def clipped(rows, limit=0):
    rows = np.append(rows * WEIGHTS, SETTINGS["gain"])
    rows[rows < limit] = math.pi
    return rows


def counting(rows):
    STATE[0] += 1
    return rows + STATE[0]


def remembering(rows, earlier=[]):  # noqa: B006
    earlier.append(1)
    return rows + len(earlier)


def importing(rows):
    from random import gauss

    return rows + gauss(0, 1)


class Scale:
    def __init__(self, by):
        self.by = by

    def __call__(self, rows):
        return rows * self.by


class Running(Scale):
    def __call__(self, rows):
        self.by += 1
        return rows * self.by


def test_what_counts_as_pure():
    smooth = functools.partial(scipy.ndimage.gaussian_filter, sigma=2)
    pure = [np.sqrt, np.cumsum, abs, clipped, smooth, Scale(2), np.vectorize(math.erf)]
    pure += [lambda x: scipy.stats.norm.cdf(clipped(x)), WEIGHTS.dot, np.add.accumulate]
    assert [f for f in pure if not is_pure(f)] == []
    impure = [noise, counting, remembering, importing, Running(1), Scale(RNG), RNG.normal, jitter]
    impure += [normal, np.vectorize(random.gauss), functools.partial(clipped, limit=RNG)]
    impure += [lambda x: normal(x), lambda x: noise(x), lambda x: next(TICKS), random.random]
    impure += [lambda x: time.time(), lambda x: scipy.stats.norm.rvs(), scipy.stats.norm.rvs]
    assert [f for f in impure if is_pure(f)] == []


def test_out_starts_as_zeros():
    @ooc.kernel("(n)->(3,2)", dtype="i2")
    def tally(row, out):
        for value in row:
            out[value % 3, value % 2] += 1

    x = np.random.default_rng(0).integers(0, 6, (3000, 5))
    expected = (x[:, None, None] == np.array([[0, 3], [4, 1], [2, 5]])[..., None]).sum(-1)
    assert_array_equal(tally(x).compute(chunk_bytes=2048), expected)


def gap(a, b):
    return a - b


def test_unsigned_subtraction_warns_with_its_line():
    x, y = np.array([[1, 2]], "u2"), np.array([[3, 4]], "u2")
    ratio = ooc.kernel(lambda a, b: gap(a, b) / (a + b))
    place = rf"line {gap.__code__.co_firstlineno + 1}\).*np.int64.*\n +return a - b"
    for _ in range(2):
        with pytest.warns(UserWarning, match=place):
            ratio(x, y)
    with pytest.warns(UserWarning, match="unsigned"):
        ooc.kernel("(n),(n)->()")(lambda p, q: ((p - q) ** 2).sum())(x, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert ratio(x.astype(np.int64), y)[0, 0].compute() == -0.5
        ooc.kernel(lambda a, b: a * b - 1)(x, y)
