import subprocess
import sys

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from counting import Counted
from xarray.core.groupby import DataArrayGroupBy

import ooc

TIME = pd.date_range("2020-01-01", periods=60, freq="5D")
LAZY = {
    "arithmetic": lambda d: np.sqrt(abs(2 * d - d.x)) / (1 + d**2),
    "NumPy on the left": lambda d: d.x - np.ones(3) * d,
    "where": lambda d: d.where(d > 0),
    "where with other": lambda d: xr.where(d > 0, d, -1).where(d.x > 0, 7),
    "fillna": lambda d: d.fillna(0).clip(-1, 1).round(2).astype("f4"),
    "isel": lambda d: d.isel(time=slice(5, 50, 3), x=[2, 0]),
    "isel of one": lambda d: d.isel(time=7, y=-1),
    "isel of a list": lambda d: d.isel(time=[40, 3, 3]),
    "sel": lambda d: d.sel(time="2020-03"),
    "transpose": lambda d: d.transpose("y", "time", "x") + d,
    "count": lambda d: d.count("time"),
    "min_count": lambda d: d.sum("time", min_count=55),
    "argmax": lambda d: d.argmax("time"),
    "cumsum": lambda d: d.cumsum("time"),
    "quantile": lambda d: d.quantile([0.1, 0.5], "time"),
    "zscore": lambda d: (d - d.mean("time")) / d.std("time", ddof=1),
    "weighted": lambda d: d.weighted(d.x + 1).mean(["x", "y"]),
    "shift": lambda d: d.shift(time=2) - d.diff("time"),
    "concat": lambda d: xr.concat([d, d * 2], "time"),
    "coarsen": lambda d: d.coarsen(time=5).mean(),
    "dot": lambda d: xr.dot(d.fillna(0), d.x, dim="x"),
    "zeros_like": lambda d: xr.zeros_like(d) + d,
    "points": lambda d: d.isel(x=points(0, 3, 1), y=points(2, 2, 0)),
    "points on axes apart": lambda d: d.isel(time=points(50, 3, 1), y=points(2, 2, 0)),
    "nearest points": lambda d: d.sel(x=points(0.2, 2.9), method="nearest").isel(y=points(1, 0)),
    "idxmax": lambda d: d.idxmax("time"),
    "argmax over two": lambda d: d.argmax(["x", "y"])["x"],
    "drop by label": lambda d: d.where(d.x > 1, drop=True),
    "rolling median": lambda d: d.rolling(time=5, min_periods=3).median(),
    "rolling in two": lambda d: d.rolling(time=3, x=2, min_periods=1).mean(),
    "rolling construct": lambda d: d.rolling(time=3, center=True).construct("w", stride=2),
    "rolling a Dataset": lambda d: d.to_dataset(name="t").rolling(time=3).std(ddof=1).t,
    "rolling a mask": lambda d: (d > 0).rolling(time=3).sum(),
    "interp": lambda d: d.interp(x=[0.5, 1.5]),
    "interp in time": lambda d: d.interp(time=TIME[:5] + pd.Timedelta("1D")),
    "interpolate_na": lambda d: d.interpolate_na("time"),
    "differentiate": lambda d: d.differentiate("time", datetime_unit="D"),
    "integrate": lambda d: d.integrate("x"),
    "polyfit": lambda d: d.polyfit("time", 1, skipna=True).polyfit_coefficients,
    "stack": lambda d: d.stack(z=["x", "y"]).isel(z=[0, 4, 5]).unstack(),
    "reindex": lambda d: d.reindex(x=[1, 7]).roll(x=1),
    "corr": lambda d: xr.corr(d, d.mean("x"), "time"),
    "a function of one series": lambda d: xr.apply_ufunc(
        lambda v: v[::-1], d[:, 0, 0],
        input_core_dims=[["time"]], output_core_dims=[["time"]], dask="parallelized",
    ),
    "apply_ufunc": lambda d: xr.apply_ufunc(
        lambda v: np.sort(v, -1), d,
        input_core_dims=[["x"]], output_core_dims=[["x"]], dask="parallelized",
    ),
}  # fmt: skip
GROUPED = {
    "anomaly": lambda d: d.groupby("time.month") - d.groupby("time.month").mean(),
    "anomaly of a Dataset": lambda d: (
        ((g := d.to_dataset(name="t").groupby("time.season")) - g.mean()).t
    ),
    "time last": lambda d: d.transpose("x", "y", "time").groupby("time.month").mean(),
    "over everything": lambda d: d.groupby("time.month").mean(...),
    "propagating NaN": lambda d: d.groupby("time.month").mean(skipna=False),
    "ddof": lambda d: d.groupby("time.month").var(ddof=1),
    "min_count": lambda d: d.groupby("time.month").sum(min_count=6),
    "quantile": lambda d: d.groupby("time.season").quantile([0.2, 0.7]),
    "any": lambda d: (d > 1).groupby("time.season").any(),
    "empty groups": lambda d: d[:9].resample(time="3D").max(),
    "all": lambda d: (d < 1).groupby("time.month").all(),
    "cumsum": lambda d: d.groupby("time.season").cumsum(),
    "cumsum in turn": lambda d: d.resample(time="MS").cumsum(skipna=False),
    "map": lambda d: d.groupby("time.season").map(lambda part: part - part.mean("time")),
    "first of empty groups": lambda d: d[:9].resample(time="3D").first(),
    "last with NaN": lambda d: d[::-1].groupby("time.season").last(skipna=False),
    "last of integers": lambda d: d.notnull().sum("y")[:9].resample(time="3D").last(),
    "median of empty groups": lambda d: d[:9].resample(time="3D").median(),
    "quantile in turn": lambda d: d.resample(time="MS").quantile(0.9, skipna=False),
    "two keys": lambda d: d.groupby(["time.season", "time.is_leap_year"]).median(),
    "bins": lambda d: d.groupby_bins("x", [0.5, 1.5, 5, 9]).mean(),
} | {
    name: lambda d, name=name: getattr(d.groupby("time.season"), name)()
    for name in ("sum", "min", "max", "std", "count", "median", "prod", "first", "last")
}


@pytest.fixture(scope="module")
def values():
    rng = np.random.default_rng(0)
    return np.where(rng.random((60, 4, 3)) < 0.1, np.nan, rng.normal(size=(60, 4, 3)))


@pytest.fixture
def source(values, tmp_path):
    return Counted(values, tmp_path / "a.bcolz")


def points(*values):
    return xr.DataArray(list(values), dims="point")


def labelled(data):
    return xr.DataArray(data, {"time": TIME, "x": np.arange(4)}, ("time", "x", "y"))


def assert_lazy_and_right(expression, source, values, passes=0, **options):
    lazy = expression(labelled(source.array))
    assert isinstance(lazy.data, ooc.Array) and "ooc" in repr(lazy)
    assert source.rows_read == passes * len(values)
    result = lazy.compute(**options)
    assert type(result.data) is np.ndarray and source.rows_read > 0
    with xr.set_options(use_flox=False, use_numbagg=False, use_bottleneck=False):
        expected = expression(labelled(values))
    xr.testing.assert_allclose(result.transpose(*expected.dims), expected)
    assert result.dtype == expected.dtype


@pytest.mark.parametrize("name", LAZY)
def test_operations_stay_lazy(name, source, values):
    assert_lazy_and_right(LAZY[name], source, values)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "min", "max", "median"])
@pytest.mark.parametrize("dim", ["time", ["x", "y"], ...])
def test_reductions_skip_nan(name, dim, source, values):
    assert_lazy_and_right(lambda d: getattr(d, name)(dim), source, values)


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "var", "std", "count"])
@pytest.mark.parametrize(
    "window", [{"time": 5}, {"time": 14, "center": True, "min_periods": 2}, {"x": 2}], ids=str
)
def test_rolling_statistics(name, window, source, values):
    def expression(d):
        return getattr(d.rolling(**window), name)()

    assert_lazy_and_right(expression, source, values, chunk_bytes=400)


def test_windows_stream_within_the_budget():
    d = xr.DataArray(ooc.ones((10**7, 100)), dims=("time", "x"), attrs={"units": "K"})
    mean = d.rolling(time=1000).mean(keep_attrs=True)
    assert mean.attrs == d.attrs
    for result in (mean, d.rolling(time=30).median(), d.ffill("time", limit=3)):
        assert len(ooc.explain(result.max().data, memory="50MB").passes) == 1


@pytest.mark.parametrize("name", ["ffill", "bfill"])
@pytest.mark.parametrize("dim, limit", [("time", None), ("time", 1), ("x", None), ("y", 1)])
def test_filling_gaps(name, dim, limit, values, tmp_path):
    values = np.where(values > 0, values, np.nan).astype("f4")
    source = Counted(values, tmp_path / "a.bcolz")
    lazy = getattr(labelled(source.array), name)(dim, limit)
    assert source.rows_read == 0
    expected = np.apply_along_axis(
        lambda series: getattr(pd.Series(series), name)(limit=limit), lazy.dims.index(dim), values
    )
    np.testing.assert_array_equal(lazy.compute(chunk_bytes=200), expected, strict=True)


@pytest.mark.parametrize(
    "expression",
    [
        lambda d: d.where(d > 2, drop=True),
        lambda d: d.where(d > 20, drop=True),
        lambda d: d.sel(time=d.mean(["x", "y"]) > 0),
        lambda d: d.isel(time=(d[:, 0, 0] > 0).data),
        lambda d: d.isel(time=d.argmax("time")),
    ],
)
def test_a_lazy_indexer_takes_one_pass_and_the_data_stays_lazy(expression, source, values):
    assert_lazy_and_right(expression, source, values, passes=1)


@pytest.mark.parametrize("last", ["2021-03-04T05", "NaT"])
def test_times(last):
    times = xr.DataArray(np.array(["2020-12-31T23", "1969-07-20", last], "M8[s]"), dims="row")
    lazy = times.copy(data=ooc.asarray(times.data))
    for field in (lambda d: d.dt.month, lambda d: d.dt.season, lambda d: d.dt.floor("D")):
        assert isinstance(field(lazy).data, ooc.Array)
        xr.testing.assert_identical(field(lazy).compute(chunk_bytes=8), field(times))
    assert lazy.ffill("row").values[-1] == times.dropna("row").values[-1]
    assert isinstance(lazy[:2].dt.strftime("%A").data, ooc.Array)
    for field in (
        lambda d: d.dt.strftime("%A %-d %B %Y"),
        lambda d: d.dt.isocalendar(),
        lambda d: d.dt.date,
        lambda d: d[0].dt.strftime("%j"),
    ):
        xr.testing.assert_identical(field(lazy).compute(), field(times))


@pytest.mark.parametrize("name", GROUPED)
@pytest.mark.parametrize("flox", [False, True])
def test_groups_stay_lazy(name, flox, source, values):
    with xr.set_options(use_flox=flox):
        assert_lazy_and_right(GROUPED[name], source, values)


@pytest.mark.parametrize("name", ["mean", "sum", "count", "median", "first", "last"])
@pytest.mark.parametrize("chunk_bytes", [32, 1 << 20], ids=["streamed", "loaded"])
def test_lazy_keys(name, chunk_bytes, source, values):
    names = DataArrayGroupBy.median.__code__.co_names
    if (name, chunk_bytes) == ("median", 32) and "_flox_reduce" not in names:
        pytest.skip("this xarray refuses it")

    def expression(d):
        d = d.assign_coords(k=d[:, 0, 0].round().drop_vars("x"))
        return getattr(d.groupby("k"), name)()

    with ooc.config(chunk_bytes=chunk_bytes):
        lazy = expression(labelled(source.array))
        assert isinstance(lazy.data, ooc.Array)
    with xr.set_options(use_numbagg=False):
        xr.testing.assert_allclose(lazy.compute(), expression(labelled(values)))


def test_a_shuffle_brings_each_group_together(source, values):
    lazy = labelled(source.array).groupby("time.weekday").shuffle_to_chunks()
    assert isinstance(lazy.data, ooc.Array)
    np.testing.assert_array_equal(lazy.values, values[np.argsort(TIME.day_of_week, stable=True)])


def test_quantiles_of_groups_have_the_same_bits_in_any_budget():
    values = np.random.default_rng(0).normal(size=(121, 3000)).astype("f4")
    keys = {"k": ("t", np.arange(121) % 2)}
    lazy = xr.DataArray(ooc.asarray(values), keys, ("t", "x")).groupby("k").quantile(0.9)
    tight = {"memory": 1_500_000, "chunk_bytes": 20_000}
    assert "groupquantiles" not in str(ooc.explain(lazy.data, **tight))
    np.testing.assert_array_equal(lazy.compute(**tight), lazy.compute())


def test_bins_of_keys_as_large_as_the_data(source, values):
    def expression(d):
        return d.groupby_bins(abs(d).rename("size"), 3).mean()

    with ooc.config(chunk_bytes=32):
        lazy = expression(labelled(source.array))
    assert isinstance(lazy.data, ooc.Array)
    xr.testing.assert_allclose(lazy.compute(), expression(labelled(values)))


@pytest.mark.parametrize("name", ["mean", "min", "first", "last"])
def test_groups_of_times(name):
    times = xr.DataArray(TIME.where(np.arange(60) % 6 > 0), {"time": TIME}).isel(
        time=np.r_[:20, 40:60]
    )
    lazy = getattr(times.copy(data=ooc.asarray(times.data)).resample(time="MS"), name)(skipna=True)
    assert isinstance(lazy.data, ooc.Array)
    series = getattr(times.to_series().resample("MS"), name)()
    np.testing.assert_array_equal(lazy.values.astype("M8[s]"), series.values.astype("M8[s]"))


@pytest.mark.parametrize("length", [1, 2, 3, 13, 31, 64, 65])
def test_quantiles_of_groups_of_any_size(length):
    rng = np.random.default_rng(length)
    values = rng.choice([np.nan, *rng.normal(size=40)], (2 * length + 1, 50)).astype("f4")
    plain = xr.DataArray(values, {"k": ("t", np.arange(len(values)) % 2)}, ("t", "x"))
    lazy = plain.copy(data=ooc.asarray(values, chunklen=3)).groupby("k").quantile([0, 0.3, 1])
    with xr.set_options(use_flox=False, use_numbagg=False):
        expected = plain.groupby("k").quantile([0, 0.3, 1])
    xr.testing.assert_allclose(lazy.compute().transpose(*expected.dims), expected)


@pytest.mark.filterwarnings("ignore:Polyfit may be poorly")
@pytest.mark.parametrize("degree, gaps", [(1, True), (1, False), (2, True), (3, False)])
def test_fits(degree, gaps, values):
    values = values + 280 if gaps else np.nan_to_num(values) + 280
    if gaps:
        values[:, 0, 0], values[1:, 0, 1], values[2:, 0, 2], values[:57, 1, 0] = [np.nan] * 4
    lazy = labelled(ooc.asarray(values, chunklen=7)).polyfit("time", degree, full=True)
    expected = labelled(values).polyfit("time", degree, full=True)
    xr.testing.assert_allclose(lazy.compute(), expected, rtol=1e-6, atol=0)
    if degree == 1:
        assert len(ooc.explain(lazy.polyfit_coefficients.data).passes) <= 2


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_the_time_of_an_extreme(calendar, values):
    time = xr.date_range("2001-01-01", periods=60, calendar=calendar)
    values = np.where(np.arange(3) == 1, np.nan, values)
    lazy, plain = (labelled(x).assign_coords(time=time) for x in (ooc.asarray(values), values))
    xr.testing.assert_identical(lazy.idxmax("time").compute(), plain.idxmax("time"))
    xr.testing.assert_identical(lazy[:, 0, 0].idxmin().compute(), plain[:, 0, 0].idxmin())


def test_with_flox_an_anomaly_reads_twice_and_stages_nothing(source):
    groups = labelled(source.array).groupby("time.dayofyear")
    (groups - groups.mean()).compute(chunk_bytes=960)
    assert source.rows_read == 2 * 60
    groups = labelled(ooc.ones((60, 4, 3))).expand_dims(z=10**5, axis=-1).groupby("time.month")
    assert len(ooc.explain((groups - groups.mean()).data, memory="2GB").passes) == 2


def test_an_anomaly_from_loaded_means(source, values):
    means = labelled(values).groupby("time.month").mean()
    anomaly = labelled(source.array).groupby("time.month") - means
    assert isinstance(anomaly.data, ooc.Array) and source.rows_read == 0
    xr.testing.assert_allclose(anomaly.compute(), labelled(values).groupby("time.month") - means)


def test_ways_to_evaluate(source, values):
    lazy = labelled(source.array) + 1
    for result in (lazy.values, lazy.to_numpy(), lazy.compute(threads=1).data, lazy.persist()):
        np.testing.assert_array_equal(result, values + 1)
    assert isinstance(lazy.data, ooc.Array)
    assert type(lazy.load().data) is np.ndarray
    with pytest.raises(ooc.MemoryBudgetError):
        (labelled(source.array) + 1).compute(memory=10)


def test_a_datasets_variables_share_passes(source):
    d = labelled(source.array)
    xr.Dataset({"low": d.min("time"), "mean": d.mean("time")}).load()
    assert source.rows_read == 60


def test_a_selection_reads_only_its_chunks(source):
    labelled(source.array).isel(time=slice(12, 18)).load()
    assert source.rows_read == 10


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarrays_own_files(source, values, tmp_path):
    lazy = (labelled(source.array) * 2).to_dataset(name="t")
    lazy.to_netcdf(tmp_path / "t.nc", encoding={"t": {"_FillValue": -99.0}})
    lazy.to_zarr(tmp_path / "t.zarr", encoding={"t": {"chunks": (7, 2, 3)}})
    for name in ("t.nc", "t.zarr"):
        with xr.open_dataset(tmp_path / name, chunks={}, chunked_array_type="ooc") as opened:
            assert isinstance(opened.t.data, ooc.Array)
            xr.testing.assert_allclose(opened.t.max("x").compute(), labelled(values * 2).max("x"))


@pytest.fixture
def table(tmp_path):
    columns = {
        "price": np.arange(50.0),
        "name": np.array(["a", "bé"] * 25),
        "when": np.arange(50).astype("M8[s]"),
        "place": np.ones((50, 3), "f4"),
    }
    ooc.Table(columns).save(tmp_path / "t.bcolz", chunklen=10, attrs={"title": "sales"})
    return tmp_path / "t.bcolz", columns


def test_the_engine_opens_a_ctable(table):
    path, columns = table
    dataset = xr.open_dataset(path, engine="ooc")
    assert dataset.attrs == {"title": "sales"} and dataset.place.dims == ("row", "place_dim1")
    assert all(type(v) is xr.Variable for v in dataset.variables.values())
    assert isinstance((dataset.price * dataset.place).sum("row").data, ooc.Array)
    dataset.load()
    for name, column in columns.items():
        assert type(dataset[name].data) is np.ndarray
        np.testing.assert_array_equal(dataset[name], column)
    assert list(xr.open_dataset(path, drop_variables="name")) == ["price", "when", "place"]
    assert xr.open_dataarray(path / "price", engine="ooc").sum() == columns["price"].sum()
    assert xr.open_dataset(path, engine="ooc", chunks={"row": 20}).price.sum().values == 1225


def test_the_engine_reads_only_what_is_asked_for(table):
    path, _ = table
    for chunk in path.glob("*/data/*"):
        if chunk.name != "__1.blp":
            chunk.unlink()
    dataset = xr.open_dataset(path, engine="ooc")
    assert "price" in repr(dataset) and "price" in dataset._repr_html_()
    assert (dataset.price * 2).isel(row=slice(10, 12)).values.tolist() == [20, 22]
    with pytest.raises(ooc.CorruptError):
        dataset.load()


def test_dask_and_numpy_are_left_alone(source, values):
    labelled(source.array).groupby("time.month").mean()
    expected = labelled(values).groupby("time.month").mean()
    chunked = labelled(values).chunk(time=20).groupby("time.month").mean()
    assert type(expected.data) is np.ndarray and isinstance(chunked.data, dask.array.Array)
    xr.testing.assert_allclose(chunked.compute(), expected)


@pytest.mark.parametrize("hidden", ["flox numbagg bottleneck dask", ""])
def test_in_a_new_process(hidden):
    """Nothing has to be imported or registered first, whichever helpers xarray finds."""
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(sys.argv[1:]))
        import numpy as np, ooc, xarray as xr
        d = xr.DataArray(ooc.arange(6.0), {"k": ("t", [0, 1] * 3)}, "t")
        assert d.rolling(t=2, min_periods=1).sum().values.tolist() == [0, 1, 3, 5, 7, 9]
        assert d.where(d % 2 == 0).ffill("t").values.tolist() == [0, 0, 2, 2, 4, 4]
        anomaly = d.groupby("k") - d.groupby("k").mean()
        assert isinstance(anomaly.data, ooc.Array)
        assert anomaly.compute().data.tolist() == [-2, -2, 0, 0, 2, 2]
    """
    subprocess.run([sys.executable, "-c", script, *hidden.split()], check=True)
