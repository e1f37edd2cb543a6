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


def test_a_stack_of_stores_streams(tmp_path):
    x = np.random.default_rng(0).random((12, 3, 200, 300))
    maps = [ooc.asarray(m[0]).save(tmp_path / f"{at}.npy") for at, m in enumerate(x)]
    cube = ooc.asarray(x[0]).save(tmp_path / "cube.zarr", chunks=(2, 64, 64))
    for parts, expected in [
        (maps, x[:, 0]),
        ([m[::-1, 5:] * 2 + x[0, 0, 0, 5:] for m in maps], x[:, 0, ::-1, 5:] * 2 + x[0, 0, 0, 5:]),
        ([cube[1], cube[2] - maps[0]], [x[0, 1], x[0, 2] - x[0, 0]]),
        ([cube.T, cube.T + 1], [x[0].T, x[0].T + 1]),
    ]:
        for chunk_bytes in (4000, 1 << 20):
            np.testing.assert_array_equal(
                ooc.stack(parts).compute(chunk_bytes=chunk_bytes), expected
            )
    for parts in (maps, [m[5:] * 2 for m in maps]):
        plan = ooc.explain(ooc.stack(parts), storage=tmp_path / "a.npy", memory="12MB")
        assert (len(plan.passes), plan.temp_bytes) == (1, 0)
