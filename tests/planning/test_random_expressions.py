"""Random expression trees against NumPy, over random shapes, dtypes, grids and budgets."""

import os

import pytest
from growing import Grower, TiledGrower
from oracle import assert_same

import ooc

SEEDS = range(int(os.environ.get("OOC_TRIALS", 60)))


def tightest(lazy, **options):
    """The result within the smallest budget that is accepted."""
    memory = 4000
    while True:
        try:
            return ooc.evaluate(lazy, memory=memory, **options)
        except ooc.MemoryBudgetError:
            memory *= 2


def compare(grower, steps, chunk_bytes, temp_dir):
    expected, lazy = grower.grown(steps)
    roomy = ooc.evaluate(*lazy * (3 - len(lazy)), chunk_bytes=chunk_bytes, threads=3)
    for actual, wanted in zip(roomy, expected):
        assert_same(actual, wanted[()])
    temp_dir.mkdir()
    assert_same(tightest(lazy[-1], chunk_bytes=chunk_bytes, temp_dir=temp_dir), roomy[-1], rtol=0)
    assert not os.listdir(temp_dir)
    assert ooc.explain(*lazy).peak_memory >= 0
    return lazy[-1], roomy[-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_expression(seed, tmp_path):
    grower = Grower(seed)
    compare(grower, 8, grower.pick([16, 200, 3000]), tmp_path / "temp")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_expression_of_tiled_files(seed, tmp_path):
    grower = TiledGrower(seed, tmp_path)
    chunk_bytes = grower.pick([32, 100, 400])
    lazy, value = compare(grower, grower.pick([2, 4, 6]), chunk_bytes, tmp_path / "temp")
    path = tmp_path / grower.pick(["out.zarr", "out.zarr", "out.npy", "out.bcolz"])
    if value.ndim and value.size:
        saved = tightest(lazy, storage=path, chunk_bytes=chunk_bytes, durable=False)
        assert_same(saved.compute(), value.astype(saved.dtype), rtol=0)
