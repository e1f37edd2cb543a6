"""Only what is alive at once counts against the budget, and what still does not fit is staged."""

import numpy as np
import pytest
from oracle import assert_same, values

import ooc

DATA = values((400, 32, 32), "f8")
BUDGET = 50_000_000


def days(a):
    return np.stack([a[day * 7 % 400] for day in range(400)])


def mosaic(a):
    tiles = [a[at] for at in range(400)]
    return np.concatenate([np.concatenate(tiles[at : at + 20], 1) for at in range(0, 400, 20)])


def percentiles(a):
    day = np.arange(400) % 100
    windows = (np.flatnonzero((day - centre + 2) % 100 < 5) for centre in range(40))
    return np.stack([np.percentile(a[window], 90, axis=0) for window in windows])


def stencil(a):
    x = a.copy()
    for _ in range(30):
        x[1:-1] = (x[2:] + x[:-2]) / 2
    return x


def filters(a):
    for at in range(14):
        a = a[a[:, at, 0] > -2]
    return a


@pytest.mark.parametrize("job", [days, mosaic, percentiles, stencil, filters])
def test_many_pieces_fit_a_small_budget(job, tmp_path):
    lazy = job(ooc.asarray(DATA).save(tmp_path / "a"))
    assert_same(lazy.compute(memory=BUDGET), job(DATA))
