import dask
import dask.array as da
import numpy as np
import pytest
from counting import Counted

import ooc

VALUES = np.random.default_rng(0).normal(size=(200, 6))
SMALL = {"chunk_bytes": 500, "chunklen": 30}
EXPRESSIONS = {
    "row-wise": lambda a: np.sin(a) + 1,
    "zscore": lambda a: (a - a.mean(axis=0)) / a.std(axis=0),
    "ordered": lambda a: a.cumsum(axis=0),
    "transpose": lambda a: a.T,
    "filter": lambda a: a[a[:, 0] > a.mean()],
    "nothing": lambda a: a[:0],
    "0-d": lambda a: a.sum(),
    "lambda": lambda a: ooc.map_chunks(lambda x: x * 2, a) - a.max(),
}


@pytest.fixture
def source(tmp_path):
    return Counted(VALUES, tmp_path / "a.bcolz")


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    return "threads" if request.param == "threads" else request.getfixturevalue("client")


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_to_dask_gives_the_same_bits(name, source, scheduler):
    lazy = EXPRESSIONS[name](source.array)
    expected, converted = lazy.compute(chunk_bytes=500), lazy.to_dask(**SMALL)
    assert (converted.shape, converted.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(converted.compute(scheduler=scheduler), expected, strict=True)


def test_reductions_run_once_and_only_when_computed(source, scheduler):
    a = source.array
    converted = (a - a.mean(axis=0)).to_dask(**SMALL)
    assert converted.numblocks == (7, 1) and source.rows_read == 0
    converted.compute(scheduler=scheduler)
    assert 2 * 200 <= source.rows_read < 2.5 * 200


def test_a_block_reads_only_its_rows(source):
    (source.array + 1).to_dask(**SMALL)[30:35].compute()
    assert source.rows_read == 30


def test_staged_values_are_made_once_for_each_process(tmp_path, scheduler):
    values = np.arange(60_000.0).reshape(-1, 6)
    source = Counted(values, tmp_path / "a.bcolz", chunklen=100)
    converted = source.array.cumsum(axis=0).to_dask(memory="1MB", chunk_bytes=4800, chunklen=500)
    np.testing.assert_array_equal(converted.compute(scheduler=scheduler), values.cumsum(axis=0))
    assert source.rows_read < (1.5 if scheduler == "threads" else 3) * len(values)


def test_bad_options(source):
    with pytest.raises(TypeError, match="executor"):
        source.array.to_dask(executor=object())
    with pytest.raises(ValueError, match="chunklen"):
        source.array.to_dask(chunklen=0)


@pytest.mark.parametrize("chunks", [(30, 6), (200, 1), (7, 4), ((1, 0, 150, 49), (5, 1))])
def test_dask_arrays_as_operands(chunks):
    a = ooc.asarray(da.from_array(VALUES, chunks) + 1)
    np.testing.assert_array_equal((a * 2).compute(chunk_bytes=500), (VALUES + 1) * 2)
    np.testing.assert_array_equal(a[17:90, 2].compute(), VALUES[17:90, 2] + 1)


def test_only_the_blocks_that_are_needed_are_computed():
    computed = []
    lazy = da.from_array(VALUES, (20, 6)).map_blocks(lambda x: computed.append(1) or x, meta=VALUES)
    a = ooc.asarray(lazy)
    assert not computed
    a[45:55].compute()
    assert len(computed) == 1
    a.sum().compute(chunk_bytes=300, threads=1)
    assert len(computed) == 1 + 10


def test_unusual_dask_arrays():
    x = da.from_array(VALUES, 50)
    assert ooc.asarray(x.max()).compute() == VALUES.max()
    assert ooc.asarray(x[:0]).compute().shape == (0, 6)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ooc.asarray(x[x[:, 0] > 0])
    with pytest.raises(TypeError, match="masked"):
        ooc.asarray(da.ma.masked_less(x, 0))
    for misdeclared in (x.map_blocks(np.sin, dtype=int), x[:50].map_blocks(lambda b: b[:1])):
        with pytest.raises(ValueError, match="promised"):
            ooc.asarray(misdeclared).compute()


def test_dask_arrays_and_clusters(client):
    x = da.from_array(VALUES, (50, 6)) + 1
    doubled = (ooc.asarray(x) * 2).compute(executor=client, chunk_bytes=2400)
    np.testing.assert_array_equal(doubled, (VALUES + 1) * 2)
    with dask.config.set(scheduler=client):
        np.testing.assert_array_equal(ooc.asarray(client.persist(x)).compute(), VALUES + 1)


def test_tiles_and_regions_on_a_cluster(client, tmp_path):
    cube, path = np.arange(24 * 6 * 8.0).reshape(24, 6, 8), tmp_path / "tiles.zarr"
    maps, options = ooc.asarray(cube).save(tmp_path / "maps.zarr", chunklen=2), {"executor": client}
    maps.save(path, chunks=(12, 2, 3), shards=(-1, 4, 3), chunk_bytes=512, **options)
    stored = maps[:9, :4, :5].save(path, region=np.s_[7:16, 1:5, 2:7], chunk_bytes=512, **options)
    cube[7:16, 1:5, 2:7] = cube[:9, :4, :5].copy()
    np.testing.assert_array_equal(stored.compute(), cube)
