"""Whole files in xarray."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import scipy.special
import xarray as xr

import ooc
from ooc.graph.kinds import Input
from ooc.graph.node import postorder
from ooc.graph.rowwise import Apply, Block, Pointwise
from ooc.storage.protocols import Source

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated", "ignore:The data type")
ASKING = [{"engine": "ooc"}, {"chunks": {}, "chunked_array_type": "ooc"}]


@pytest.fixture(scope="module", params=["d.nc", "2.zarr", "3.zarr"])
def path(request, tmp_path_factory):
    rng, time = np.random.default_rng(0), pd.date_range("2001-01-01", periods=90, freq="2D")
    tas = np.where(rng.random((90, 4, 5)) < 0.1, np.nan, rng.normal(280, 5, (90, 4, 5)))
    dataset = xr.Dataset(
        {
            "tas": (("time", "lat", "lon"), tas, {"units": "K"}),
            "seen": ("time", time.where(np.arange(90) != 7)),
            "wet": ("time", rng.random(90) < 0.5),
            "bytes": ("lon", np.arange(250, 255, dtype="u1")),
            "crs": ((), 4326),
        },
        {"time": time, "lat": np.arange(4.0), "area": (("lat", "lon"), rng.random((4, 5)))},
        {"title": "trial"},
    )
    packing = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280), "dtype": "i2"}
    encoding = {
        "tas": packing | {"_FillValue": -32768},
        "seen": {"dtype": "i4", "_FillValue": -1},
        "bytes": {"dtype": "i1", "_Unsigned": "true", "_FillValue": -3},
    }
    path = tmp_path_factory.mktemp("files") / request.param
    if path.suffix == ".nc":
        encoding["tas"] |= {"zlib": True, "chunksizes": (30, 2, 5)}
        dataset.to_netcdf(path, encoding=encoding, unlimited_dims="time")
    else:
        encoding["tas"]["chunks"] = (30, 2, 5)
        dataset.to_zarr(path, encoding=encoding, zarr_format=int(path.stem))
    return path


def ops(variable, kind):
    return [node.op for node in postorder([variable.data._node]) if isinstance(node.op, kind)]


@pytest.mark.parametrize("asking", ASKING, ids=str)
@pytest.mark.parametrize("options", [{}, {"decode_cf": False}, {"decode_times": False}], ids=str)
def test_a_file_opens_as_in_xarray(path, asking, options):
    with xr.open_dataset(path, **asking, **options) as ours:
        assert all(isinstance(v.data, ooc.Array) for v in ours.data_vars.values() if v.ndim)
        theirs = xr.load_dataset(path, **options)
        xr.testing.assert_identical(ours.compute(), theirs)
        assert ours.dtypes == theirs.dtypes


@pytest.mark.parametrize("asking", ASKING, ids=str)
def test_packed_monthly_means_are_one_fused_pass_on_oocs_source(path, asking):
    with xr.open_dataset(path, **asking) as dataset:
        (stored,) = ops(dataset.tas, Input)
        assert stored.data.chunk_shape == (30, 2, 5) and "tas" in stored.data.name
        assert not ops(dataset.tas, Block | Pointwise)
        for means in (lambda d: d.groupby("time.month"), lambda d: d.resample(time="MS")):
            lazy = means(dataset.tas).mean()
            assert ooc.explain(lazy.data).bytes_read <= 1.3 * 2 * dataset.tas.size
            xr.testing.assert_allclose(lazy.compute(), means(xr.load_dataset(path).tas).mean())
        for reduce in (
            lambda d: d.resample(time="MS").mean(),
            lambda d: d.resample(time="D").max(),
        ):
            ours, theirs = (
                d[["tas", "seen"]].isel(time=slice(8, 30)) for d in (dataset, xr.load_dataset(path))
            )
            xr.testing.assert_allclose(reduce(ours).compute(), reduce(theirs))


@pytest.mark.parametrize("name", ["d.nc", "d.zarr"])
def test_strings_calendars_and_inner_groups(name, tmp_path):
    time = xr.date_range("2001-02-28", periods=2, calendar="noleap", use_cftime=True)
    dataset = xr.Dataset(
        {"v": (("time", "at"), np.eye(2)), "when": ("time", time), "code": ("at", [b"ab", b"c"])},
        {"time": time, "at": np.array(["Oslo", "Århus"], object)},
    )
    (dataset.to_netcdf if name == "d.nc" else dataset.to_zarr)(tmp_path / name, group="a/b")
    for asking in ASKING:
        with xr.open_dataset(tmp_path / name, group="a/b", **asking) as ours:
            assert isinstance(ours.v.data, ooc.Array)
            xr.testing.assert_identical(ours.load(), dataset)
    with pytest.raises(ooc.FormatError, match="no group"):
        xr.open_dataset(tmp_path / name, engine="ooc", group="c")


@pytest.mark.parametrize("engine", ["scipy", "netcdf4"])
def test_netcdf_3_is_read_by_ooc_behind_either_engine(engine, tmp_path):
    dataset = xr.Dataset({"v": (("time", "at"), np.arange(6.0).reshape(3, 2))})
    dataset.to_netcdf(tmp_path / "d.nc", engine="scipy", unlimited_dims="time")
    with xr.open_dataset(tmp_path / "d.nc", engine=engine, **ASKING[1]) as ours:
        assert ops(ours.v, Input)[0].data.name.endswith("d.nc::v")
        xr.testing.assert_identical(ours.compute(), dataset)


def test_a_lone_array_is_called_after_its_file(tmp_path):
    ooc.eye(2).save(tmp_path / "a.h5")
    assert xr.open_dataset(tmp_path / "a.h5", engine="ooc").a.dims == ("row", "a_dim1")
    whole = xr.open_dataset(tmp_path / "a.h5", engine="ooc", group="/")
    assert whole["data"].dims == ("phony_dim_0", "phony_dim_1")


def test_ufuncs_of_other_libraries_are_elementwise():
    values = xr.DataArray(np.arange(6.0).reshape(2, 3), dims=("t", "x"))
    lazy = values.copy(data=ooc.asarray(values.data))
    for ufunc, more in [(scipy.special.erf, ()), (scipy.special.jv, (values.x,))]:
        result = xr.apply_ufunc(ufunc, lazy, *more, dask="parallelized")
        assert ops(result, Apply) and not ops(result, Block | Pointwise)
        xr.testing.assert_allclose(result[1].compute(), ufunc(values, *more)[1])


@pytest.mark.parametrize("asking", ASKING, ids=str)
def test_many_files_of_a_model_calendar_with_bounds_and_names(asking, tmp_path):
    edges = xr.date_range("2001-01-01", periods=91, calendar="360_day").values
    dataset = xr.Dataset(
        {
            "v": (("time", "at"), np.random.default_rng(0).random((90, 2))),
            "bounds": (("time", "side"), np.stack([edges[:-1], edges[1:]], 1)),
        },
        {"time": edges[:-1], "name": ("at", np.array(["Oslo", "Århus"], object))},
    )
    dataset.time.attrs["bounds"], dataset.time.encoding["units"] = "bounds", "days since 2000-01-01"
    for at in range(3):
        dataset.isel(time=slice(30 * at, 30 * at + 30)).to_netcdf(tmp_path / f"{at}.nc")
    with xr.open_mfdataset(str(tmp_path / "*.nc"), data_vars="minimal", **asking) as ours:
        assert [op.data.name[-7:] for op in ops(ours.v, Input)] == ["0.nc::v", "1.nc::v", "2.nc::v"]
        monthly = ours.chunk({"time": -1}).resample(time="MS").mean()
        assert isinstance(monthly.v.data, ooc.Array)
        xr.testing.assert_allclose(monthly.compute(), dataset.resample(time="MS").mean())
        ours.to_zarr(tmp_path / "d.zarr")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "d.zarr"), dataset)


@pytest.mark.parametrize(
    "path", sorted(Path(iris_sample_data.path).glob("*.nc")), ids=lambda p: p.stem
)
def test_the_samples_of_iris(path):
    theirs = xr.load_dataset(path)
    for asking in ASKING:
        with xr.open_dataset(path, **asking) as ours:
            numbers = [v for v in ours.data_vars.values() if v.ndim and v.dtype.kind in "iuf"]
            assert all(
                path.name in op.data.name
                for v in numbers
                for op in ops(v, Input)
                if isinstance(op.data, Source)
            )
            xr.testing.assert_identical(ours.compute(), theirs)
