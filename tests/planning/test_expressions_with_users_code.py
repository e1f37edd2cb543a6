"""Random expression trees in which half the steps are draws, foreign ufuncs, kernels or folds."""

import os

import numpy as np
import pytest
import scipy.special
from growing import Grower, TiledGrower
from oracle import assert_same

import ooc

SEEDS = range(int(os.environ.get("OOC_TRIALS", 5)))


def noise(a, shape):
    """For NumPy's side, the same draw is computed flat and whole."""
    rng = ooc.random.default_rng(0)
    if isinstance(a, ooc.Array):
        return rng.integers(9, size=shape)
    return rng.integers(9, size=a.size).compute().reshape(shape)


def both(x):
    return x * 2, x > 0


def extremes(state, x):
    return min(state[0], x), max(state[1], x)


def merged(first, second):
    return min(first[0], second[0]), max(first[1], second[1])


def floats(a):
    return np.nan_to_num(a.real.astype(float))


def doubled_if_positive(a):
    doubled, positive = (ooc.kernel(both) if isinstance(a, ooc.Array) else both)(floats(a))
    return doubled * positive + 0.0


def running_range(a):
    if isinstance(a, ooc.Array):
        low, high = ooc.scan(extremes, floats(a), init=(np.inf, -np.inf))
        return high - low
    return np.maximum.accumulate(floats(a)) - np.minimum.accumulate(floats(a))


def folded_range(a, axis):
    if isinstance(a, ooc.Array):
        low, high = ooc.fold(extremes, merged, floats(a), (np.inf, -np.inf), axis)
        return high - low
    return np.ptp(floats(a), axis)


class WithUsersCode:
    def operations(self, x):
        if not x.ndim or self.pick([True, False]):
            return super().operations(x)
        axis = self.pick([*range(x.ndim), None])
        return {
            "noise": (lambda a: np.maximum(a.real, noise(a, x.shape)), 0),
            "ndtr": (lambda a: np.round(scipy.special.ndtr(floats(a)) * 8), 0),
            "two results": (doubled_if_positive, 0),
            "scan": (running_range, 0),
            f"fold {axis}": (lambda a: folded_range(a, axis), 0),
        }


class RowGrower(WithUsersCode, Grower):
    pass


class FileGrower(WithUsersCode, TiledGrower):
    pass


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_expression(seed, tiled, tmp_path):
    grower = FileGrower(seed, tmp_path) if tiled else RowGrower(seed)
    expected, lazy = grower.grown(6)
    chunk_bytes = grower.pick([32, 100, 400])
    for actual, wanted in zip(ooc.evaluate([*lazy], chunk_bytes=chunk_bytes, threads=3), expected):
        assert_same(actual, wanted[()])
