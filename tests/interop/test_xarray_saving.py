"""`chunk`, `to_zarr` and `to_netcdf`, against xarray on values in memory."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from counting import Counted

import ooc

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated", "ignore:The data type")
needs_dask = pytest.mark.skipif(not find_spec("dask"), reason="xarray needs dask for this")
BY_OOC = {"chunks": {}, "chunked_array_type": "ooc"}
DIMS = ("time", "lat", "lon")


@pytest.fixture
def plain():
    rng, time = np.random.default_rng(0), pd.date_range("2001-01-01", periods=30)
    tas = np.where(rng.random((30, 6, 8)) < 0.1, np.nan, rng.normal(280, 5, (30, 6, 8)))
    return xr.Dataset({"tas": (DIMS, tas)}, {"time": time, "lat": np.arange(6.0)})


def lazily(dataset):
    return dataset.copy(data={n: ooc.asarray(v.data, chunklen=4) for n, v in dataset.items()})


def test_all_variables_come_from_shared_passes(plain, tmp_path):
    def results(d):
        return xr.Dataset(
            {"c": d - 273, "top": d.max("time"), "area": d.mean(DIMS[1:]), "n": d.sum()}
        )

    for name in ("d.zarr", "d.nc"):
        source = Counted(plain.tas.data, tmp_path / f"{name}.bcolz")
        lazy = results(plain.tas.copy(data=source.array))
        (lazy.to_zarr if name == "d.zarr" else lazy.to_netcdf)(tmp_path / name)
        assert source.rows_read == 30
        xr.testing.assert_allclose(xr.load_dataset(tmp_path / name), results(plain.tas))


@pytest.mark.parametrize(
    "change, encoding, chunks",
    [
        (lambda d: d, None, (5, 3, 4)),
        (lambda d: d.chunk({"time": -1}), None, (30, 3, 4)),
        (lambda d: d.chunk(time=7, lat=2).chunk(lon=-1), None, (7, 2, 8)),
        (lambda d: (d.chunk(time=-1, lat=2, lon=3) - 1).transpose(), None, (3, 2, 30)),
        (lambda d: d.chunk(time=2, lat=4, lon=5).max("time"), {}, (4, 5)),
        (lambda d: d.chunk(time=7), {"chunks": (4, 4, 4)}, (4, 4, 4)),
        (lambda d: d.chunk(7), {"dtype": "f4"}, (7, 6, 7)),
    ],
)
def test_the_layout_is_that_of_chunk_or_of_the_encoding(change, encoding, chunks, plain, tmp_path):
    plain.to_zarr(tmp_path / "in.zarr", encoding={"tas": {"chunks": (5, 3, 4)}})
    lazy, expected = (
        change(xr.open_zarr(tmp_path / "in.zarr", **BY_OOC)),
        change(lazily(plain)).compute(),
    )
    assert isinstance(lazy.tas.data, ooc.Array)
    before = dict(lazy.tas.encoding)
    with ooc.config(chunk_bytes=1000):
        lazy.to_zarr(tmp_path / "d.zarr", encoding=encoding and {"tas": encoding})
        encoding = encoding and {k.replace("chunks", "chunksizes"): v for k, v in encoding.items()}
        lazy.to_netcdf(tmp_path / "d.nc", encoding=encoding and {"tas": encoding})
    assert lazy.tas.encoding == before
    for name in ("d.zarr", "d.nc"):
        saved = xr.load_dataset(tmp_path / name)
        xr.testing.assert_allclose(saved, expected)
        if name == "d.zarr" or chunks != (5, 3, 4):
            assert tuple(saved.tas.encoding["preferred_chunks"].values()) == chunks


@needs_dask
def test_chunks_that_nobody_chose_stay_small(tmp_path):
    large = xr.Dataset({"v": (DIMS, ooc.zeros((4000, 1000, 1000), "f4"))})
    for name, lazy in {"any": large, "series": large.chunk(time=-1)}.items():
        lazy.to_zarr(tmp_path / name, compute=False)
        chunks = zarr.open_array(tmp_path / name / "v").chunks
        assert 1 << 18 <= np.prod(chunks) <= 1 << 22 and (name == "any" or chunks[0] == 4000)


@pytest.mark.parametrize("encoding", [{"chunks": (4, 4, 3)}, {"chunks": (2, 2, 2), "shards": 4}])
@pytest.mark.parametrize("is_local", [True, False], ids=["folder", "memory"])
def test_regions_and_appends_need_not_line_up_with_chunks(encoding, is_local, plain, tmp_path):
    path = tmp_path / "d.zarr" if is_local else zarr.storage.MemoryStore()
    options = {"chunkmanager_store_kwargs": {"chunk_bytes": 64}}
    encoding = {key: tuple(np.broadcast_to(size, 3).tolist()) for key, size in encoding.items()}
    lazily(plain.isel(time=slice(13), lat=slice(3))).to_zarr(path, encoding={"tas": encoding})
    lazily(plain.isel(time=slice(13), lat=slice(3, 6))).to_zarr(path, append_dim="lat", **options)
    lazily(plain.isel(time=slice(13, 30))).to_zarr(path, append_dim="time", **options)
    xr.testing.assert_identical(xr.load_dataset(path, engine="zarr"), plain)
    for region in ({"time": slice(3, 22), "lat": slice(1, 6)}, "auto"):
        plain.tas[3:22, 1:] += 1
        lazily(plain.isel(time=slice(3, 22), lat=slice(1, 6))).to_zarr(
            path, region=region, **options
        )
        xr.testing.assert_identical(xr.load_dataset(path, engine="zarr"), plain)


@needs_dask
@pytest.mark.parametrize("name", ["d.zarr", "d.nc"])
def test_compute_false_writes_only_when_told(name, plain, tmp_path):
    source = Counted(plain.tas.data, tmp_path / "a.bcolz")
    lazy = plain.copy(data={"tas": source.array})
    pending = (lazy.to_zarr if name == "d.zarr" else lazy.to_netcdf)(tmp_path / name, compute=False)
    assert source.rows_read == 0
    pending.compute()
    xr.testing.assert_identical(xr.load_dataset(tmp_path / name), plain)


@pytest.mark.parametrize(
    "options",
    [
        {"unlimited_dims": "time"},
        {"format": "NETCDF3_64BIT", "unlimited_dims": "time"},
        {"engine": "scipy"},
        {"encoding": {"tas": {"zlib": True, "dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}}},
    ],
    ids=["unlimited", "classic", "scipy", "packed"],
)
def test_netcdf_of_every_kind_of_variable(options, plain, tmp_path):
    plain["code"] = "lat", np.array([b"ab", b"c"] * 3)
    plain["name"] = "lat", np.array(["Oslo", "Århus"] * 3)
    plain["wet"] = plain.tas[:, 0, 0].variable > 280
    plain["bounds"] = ("time", "side"), plain.time.data[:, None] + np.array([0, 1], "m8[D]")
    plain.time.attrs["bounds"], plain.time.encoding["units"] = "bounds", "days since 2000-01-01"
    plain.to_netcdf(tmp_path / "theirs.nc", **options)
    with ooc.config(chunk_bytes=500):
        lazily(plain).chunk(time=7).to_netcdf(tmp_path / "ours.nc", **options)
    ours, theirs = (
        xr.load_dataset(tmp_path / f"{n}.nc", decode_cf=False) for n in ("ours", "theirs")
    )
    xr.testing.assert_identical(ours, theirs)


def test_a_save_never_destroys_its_own_input(plain, tmp_path):
    plain.to_netcdf(tmp_path / "d.nc")
    plain.to_zarr(tmp_path / "d.zarr", encoding={"tas": {"chunks": (2, 6, 8)}})
    with pytest.raises(ValueError, match="still to be read"):
        (xr.open_dataset(tmp_path / "d.nc", engine="ooc").tas + 1).to_netcdf(tmp_path / "d.nc")
    stored = xr.open_zarr(tmp_path / "d.zarr", **BY_OOC)
    with pytest.raises(ValueError, match="still to be read"):
        stored.to_zarr(tmp_path / "d.zarr", mode="w")
    with pytest.raises(ValueError, match="still to be read"):
        xr.save_mfdataset([xr.open_dataset(tmp_path / "d.nc", engine="ooc")], [tmp_path / "d.nc"])
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "d.nc"), plain)
    with ooc.config(chunk_bytes=400):
        stored.roll(time=9).to_zarr(tmp_path / "d.zarr", mode="r+")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "d.zarr"), plain.roll(time=9))
    xr.open_zarr(tmp_path / "d.zarr", **BY_OOC).to_zarr(tmp_path / "d.zarr", append_dim="time")
    twice = xr.concat([plain.roll(time=9)] * 2, "time")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "d.zarr"), twice)


@pytest.mark.parametrize("keep", [None, True])
def test_empty_chunks_are_left_out_as_by_xarray(keep, plain, tmp_path):
    options = {"encoding": {"tas": {"chunks": (10, 6, 8)}}, "write_empty_chunks": keep}
    emptied = plain.where(plain.time.dt.day > 10)
    for name, wrap in {"ours.zarr": lazily, "theirs.zarr": xr.Dataset.copy}.items():
        wrap(plain).to_zarr(tmp_path / name, **options)
        wrap(emptied).to_zarr(tmp_path / name, mode="r+", write_empty_chunks=keep)
    ours, theirs = (zarr.open_array(tmp_path / f"{name}.zarr/tas") for name in ("ours", "theirs"))
    assert ours.nchunks_initialized == theirs.nchunks_initialized
    np.testing.assert_array_equal(ours[...], emptied.tas)


@pytest.mark.parametrize("name", ["d.zarr", "d.nc"])
def test_a_tree(name, plain, tmp_path):
    tree = xr.DataTree.from_dict({"model": lazily(plain).chunk(time=7, lat=2, lon=4)})
    (tree.to_zarr if name == "d.zarr" else tree.to_netcdf)(tmp_path / name)
    with xr.open_datatree(tmp_path / name, **BY_OOC) as saved:
        assert tuple(saved["model/tas"].encoding["preferred_chunks"].values()) == (7, 2, 4)
        xr.testing.assert_identical(saved["model"].to_dataset().compute(), plain)


@needs_dask
def test_chunk_keeps_arrays_unless_dask_is_named(plain):
    plain["label"] = "lat", np.array(list("abcdef"), object)
    lazy = plain.chunk(chunked_array_type="ooc").chunk({"time": -1})
    assert isinstance(lazy.tas.data, ooc.Array) and type(lazy.label.data) is np.ndarray
    np.testing.assert_allclose(lazy.tas.quantile(0.9, "time"), np.nanquantile(plain.tas, 0.9, 0))
    handed = lazy.tas.chunk(time=10, chunked_array_type="dask")
    assert hasattr(handed.data, "dask") and handed.chunks[0] == (10, 10, 10)
    xr.testing.assert_allclose(handed.mean("time").compute(), plain.tas.mean("time"))
    with pytest.raises(ValueError, match="positive"):
        lazy.chunk(time=-2)


def test_asking_for_chunks_leaves_the_plan_exact():
    x = xr.DataArray(ooc.arange(6), dims="time").chunk(time=2).data
    assert "estimates" not in repr(ooc.explain(x))
    assert "estimates" in repr(ooc.explain(x[x > 2].sum() + x[x > 1]))
