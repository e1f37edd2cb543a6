import glob
import os
import re
import warnings

import iris_sample_data
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from steps import before_each_step

import ooc
from ooc.cli import main
from ooc.storage.zarr.sink import ZarrSink

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(start=0, steps=4, every="6h"):
    times = pd.date_range("2001-01-01", periods=start + steps + 1, freq=every)[start:]
    tas = np.random.default_rng(start).normal(280, 5, (steps, 5, 6)).astype("f4")
    tas[:1, 1, 2] = np.nan
    variables = {
        "tas": (("time", "lat", "lon"), tas, {"units": "K", "actual_range": [250.0, 300.0]}),
        "profile": (("lat", "time"), tas[:, :, 0].T),
        "label": ("time", np.array(["é" * (start + at) for at in range(steps)], str)),
        "time_bnds": (("time", "bnds"), np.stack([times[:-1], times[1:]], 1)),
        "land": (("lat", "lon"), np.arange(30).reshape(5, 6) % 2 == 0),
        "station": ("lat", np.array([b"a", b"bc", b"", b"d", b"e"])),
        "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
    }
    coords = {"lat": np.linspace(-40, 40, 5), "lon": np.arange(6.0), "height": 2.0}
    coords["time"] = ("time", times[:-1], {"bounds": "time_bnds"})
    return xr.Dataset(variables, coords, {"title": "A run", "history": f"part {start}"})


def write(path, dataset, units="hours since 2001-01-01", dtype="f8", tas=None, **options):
    encoding = {"time": {"units": units, "dtype": dtype}, "time_bnds": {"dtype": dtype}}
    encoding["tas"] = tas or ({} if "format" in options else {"zlib": True})
    encoding = {name: own for name, own in encoding.items() if name in dataset}
    dataset.to_netcdf(path, encoding=encoding, **{"unlimited_dims": "time"} | options)
    return path


def rows(start, **settings):
    """With time first, as appends and netCDF-3 need it."""
    return model(start, **settings).drop_vars(["profile", "label"])


def assert_identical(target, sources, dim="time", **options):
    joining = {"combine": "nested", "concat_dim": dim, "data_vars": "minimal", "compat": "equals"}
    with xr.open_mfdataset(sources, coords="minimal", join="exact", **joining, **options) as wanted:
        xr.testing.assert_identical(xr.load_dataset(target, **options), wanted.load())


@pytest.mark.parametrize(
    ("target", "options"), [("o.zarr", {}), ("o.zarr", {"zarr_format": 2}), ("o.nc", {})]
)
def test_xarray_finds_the_copy_identical(target, options):
    sources = [write(f"p{n}.nc", model(4 * at)) for at, n in enumerate([1, 2, 10])]
    for path in sources:
        inner = xr.Dataset({"flux": ("time", np.arange(4) + len(path))}, attrs={"n": 1})
        inner.to_netcdf(path, mode="a", group="g/h")
    ooc.convert("p*.nc", target, chunks={"time": -1, "lat": 2}, **options)
    assert_identical(target, sources)
    assert_identical(target, sources, group="g/h")
    assert ooc.open(target, "tas").chunk_shape == (12, 2, 6)
    ooc.convert(target, "back.nc", codec="zlib")
    assert_identical("back.nc", sources)
    with netCDF4.Dataset("back.nc") as file:
        assert file.dimensions["time"].isunlimited() and "units" not in file["time_bnds"].ncattrs()


def test_sources_of_different_formats_and_empty_ones():
    sources = [write("a.nc", rows(0), format="NETCDF3_64BIT"), write("c.nc", rows(4))]
    write("b.nc", rows(4, steps=0))
    assert main(["convert", "?.nc", "o.zarr", "--chunks", "-1,2,3"]) == 0
    assert_identical("o.zarr", sources)
    assert ooc.open("o.zarr", "tas").chunk_shape == (8, 2, 3)


@pytest.mark.parametrize(
    ("steps", "unit", "dtype", "stored"),
    [
        (4, "hours", "i4", "hours"),
        (1, "days", "i8", "hours"),  # each file has only a 0
        (4, "days", "f4", "days"),
    ],
)
def test_epochs_are_rebased(steps, unit, dtype, stored):
    sources = []
    for start in range(0, 3 * steps, steps):
        part = rows(start, steps=steps)
        part["time_bnds"][:, 1] = part.time + np.timedelta64(1, "D")
        units = f"{unit} since {part.time.values[0].astype('M8[s]')}"
        sources.append(write(f"p{start}.nc", part, units, dtype))
    ooc.convert(sources, "o.zarr")
    assert_identical("o.zarr", sources)
    assert ooc.open("o.zarr", "time").attrs["units"].startswith(f"{stored} since 2001-01-01")
    bounds = ooc.open("p*.nc", "time_bnds", decode_times=True).compute()
    np.testing.assert_array_equal(bounds, xr.load_dataset("o.zarr").time_bnds)


def test_an_ocean_model_whose_record_coordinate_is_always_zero():
    sources = sorted(glob.glob(f"{iris_sample_data.path}/NEMO/*.nc"))
    ooc.convert(sources, "o.zarr")
    assert_identical("o.zarr", sources, "time_counter")
    with pytest.raises(ValueError, match=r"time_centered .* out of order"):
        ooc.convert(sources[::-1], "p.zarr")


def put_times(path, values, dtype="f8", **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable("time", dtype, "time", fill_value=fill)
        variable[:] = values
        variable.setncatts(attrs)
    return path


def test_epochs_of_another_calendar_and_fractions_that_floats_would_lose():
    for year in (2000, 2001):
        put_times(f"y{year}.nc", [0, 59.5], units=f"days since {year}-01-01", calendar="360_day")
    ooc.convert("y*.nc", "y.zarr")
    assert ooc.open("y.zarr").compute().tolist() == [0, 59.5, 360, 419.5]
    put_times("a.nc", [0.0], units="days since 1850-01-01")
    put_times("b.nc", [1 / 24], units="days since 2000-01-01")
    ooc.convert(["a.nc", "b.nc"], "o.zarr")
    assert str(ooc.open("o.zarr", decode_times=True)[1].compute()) == "2000-01-01T01:00:00"


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_values_stay_packed_only_if_all_are_packed_alike(kind):
    scales = {"a.nc": 0.01, "b.nc": 0.01, "c.nc": 0.02}
    for at, (path, scale) in enumerate(scales.items()):
        packing = PACKED | {"scale_factor": kind(scale), "add_offset": kind(280)}
        write(path, rows(4 * at), tas=packing)
    with warnings.catch_warnings(action="error", category=UserWarning):
        ooc.convert("[ab].nc", "alike.nc")
        ooc.convert("?.nc", "unlike.zarr")
    assert_identical("alike.nc", "[ab].nc")
    assert_identical("unlike.zarr", "?.nc")
    assert [ooc.open(path, "tas").dtype for path in ("alike.nc", "unlike.zarr")] == ["i2", kind]
    with pytest.raises(ValueError, match=r"alike.nc::tas has scale_factor .* c.nc::tas has"):
        ooc.convert("c.nc", "alike.nc", append=True)
    ooc.convert("a.nc", "floats.zarr", decode=True)
    ooc.convert("[bc].nc", "floats.zarr", append=True)
    assert_identical("floats.zarr", "?.nc")


def with_attrs(name, **attrs):
    return lambda part: part.assign({name: part[name].assign_attrs(attrs)})


@pytest.mark.parametrize(
    ("start", "change", "problem"),
    [
        (7, None, "overlap"),
        (0, None, "out of order"),
        (8, lambda part: part.assign_coords(lat=part.lat + 1e-9), "lat disagree"),
        (8, lambda part: part.assign(land=~part.land), "land disagree"),
        (8, lambda part: part.isel(lon=slice(5)), "disagree"),
        (8, lambda part: part.drop_vars("tas"), "has not"),
        (8, lambda part: part.assign(more=part.tas), "has not"),
        (8, lambda part: part.assign(tas=part.tas.isel(lon=0, drop=True)), "cannot be joined"),
        (8, with_attrs("tas", units="degC"), "units 'K'"),
    ],
)
def test_files_that_do_not_go_together_are_named(start, change, problem):
    write("a.nc", rows(4))
    write("b.nc", (change or xr.Dataset.copy)(rows(start)))
    with pytest.raises(ValueError, match=problem) as caught:
        ooc.convert("?.nc", "o.zarr")
    assert "a.nc" in str(caught.value) and "b.nc" in str(caught.value)
    assert sorted(os.listdir()) == ["a.nc", "b.nc"]
    ooc.convert("a.nc", "o.zarr")
    with pytest.raises(ValueError, match=r"b\.nc"):
        ooc.convert("b.nc", "o.zarr", append=True)
    assert_identical("o.zarr", ["a.nc"])


def test_members_bring_their_coordinates_and_another_dimension_can_be_joined():
    whole = rows(0).isel(lat=slice(None, None, -1))
    sources = [write("n.nc", whole.isel(lat=[0, 1])), write("s.nc", whole.isel(lat=[2, 3, 4]))]
    assert main(["convert", "?.nc", "o.zarr", "--dim", "lat", "--members", "tas,land"]) == 0
    xr.testing.assert_identical(xr.load_dataset("o.zarr"), whole.drop_vars(["station", "crs"]))
    with pytest.raises(ValueError, match="out of order"):
        ooc.convert(sources[::-1], "p.zarr", dim="lat", members="tas")
    for options, error, text in [
        ({"members": ["taz"]}, KeyError, "did you mean 'tas'"),
        ({"dim": "level"}, ValueError, "no dimension 'level'"),
        ({"chunks": {"latitude": 2}}, ValueError, "names 'latitude'"),
        ({"chunks": (1, 2, 3, 4)}, ValueError, "4 sides"),
        ({"memry": 1}, TypeError, "did you mean"),
    ]:
        with pytest.raises(error, match=text):
            ooc.convert("n.nc", "p.zarr", **options)
    assert not os.path.exists("p.zarr")


@pytest.mark.parametrize("target", ["o.zarr", "o.nc"])
def test_append_adds_the_new_files(target):
    for day in range(4):
        write(f"p{day}.nc", rows(4 * day), f"hours since 2001-01-0{day + 1}")
    ooc.convert("p0.nc", target, append=True, chunks={"time": 3})
    ooc.convert("p1.nc", target, append=True)
    with pytest.warns(UserWarning, match=r"p0.nc::time to p1.nc::time already"):
        ooc.convert("p*.nc", target, append=True)
    with pytest.raises(ValueError, match="overlap"):
        ooc.convert("p3.nc", target, append=True)
    with pytest.raises(FileExistsError):
        ooc.convert("p*.nc", target)
    assert_identical(target, "p*.nc")


@pytest.mark.parametrize("append", [False, True])
def test_a_failure_at_any_step_leaves_the_old_dataset_or_the_new(append):
    for day in range(2):
        write(f"p{day}.nc", rows(4 * day)[["tas"]].drop_vars(["lat", "lon", "height"]))
    states = [xr.load_dataset(f"p{day}.nc") for day in range(2)]
    states[1] = xr.concat(states, "time") if append else states[1]
    options, seen = {"append" if append else "overwrite": True, "threads": 1}, set()
    for failing in range(1000):
        ooc.convert("p0.nc", "o.zarr", overwrite=True, durable=False)
        steps = iter(range(1000))

        def fail(*_):
            if next(steps) == failing:  # noqa: B023
                raise KeyboardInterrupt

        try:
            with before_each_step(fail):
                ooc.convert("p1.nc", "o.zarr", **options)
            break
        except KeyboardInterrupt:
            tas, time = (ooc.open("o.zarr", name).compute() for name in ("tas", "time"))
        seen.add(is_new := time[-1] > 24)
        assert len(time) == len(tas)
        np.testing.assert_array_equal(tas, states[is_new.item()].tas)
    assert seen == {False, True}


def test_the_descriptions_of_many_files_count_against_the_budget():
    for day in range(12):
        dataset = model(4 * day)
        dataset.tas.attrs["history"] = f"{day:02}" * 100_000
        write(f"day_{day}.nc", dataset)
    with pytest.raises(ooc.MemoryBudgetError, match="Keeping track of its inputs") as refusal:
        ooc.convert("day_*.nc", "all.zarr", memory="5MB")
    assert not os.path.exists("all.zarr")
    ooc.convert("day_*.nc", "all.zarr", memory=re.search(r"[\d.]+MB", str(refusal.value))[0])
    assert_identical("all.zarr", [f"day_{day}.nc" for day in range(12)])


def test_resume_continues(monkeypatch):
    sources = [write(f"p{at}.nc", rows(30 * at, steps=30)) for at in range(2)]
    options = {"resume": True, "chunks": (1, 5, 6), "chunk_bytes": 120, "threads": 1}
    store, stored, limit = ZarrSink.store, [], 50

    def counted(sink, index, values):
        stored.extend([index] * (len(index) == 3))
        if len(stored) == limit:
            raise KeyboardInterrupt
        store(sink, index, values)

    monkeypatch.setattr(ZarrSink, "store", counted)
    with pytest.raises(KeyboardInterrupt):
        ooc.convert(sources, "o.zarr", **options)
    assert not os.path.exists("o.zarr")
    stored, limit = [], None
    ooc.convert(sources, "o.zarr", **options)
    assert 0 < len(stored) < 40
    assert_identical("o.zarr", sources)


def test_members_that_cannot_be_copied_are_refused_and_other_stores_are_copied_as_they_are():
    with netCDF4.Dataset(write("a.nc", rows(0)), "a") as file:
        file.createVariable("ragged", file.createVLType("i4", "lists"), "lat")
    with pytest.raises(ooc.FormatError, match=r"a.nc::ragged.*members"):
        ooc.convert("a.nc", "o.zarr")
    with pytest.raises(ooc.FormatError, match="name a member"):
        ooc.convert("a.nc", "o.bcolz")
    ooc.convert("a.nc", "o.zarr", members="lat", attrs={"note": 1})
    assert xr.load_dataset("o.zarr").attrs == rows(0).attrs | {"note": 1}
    ooc.asarray(np.ones((4, 6))).save("a.bcolz", attrs={"units": "K"})
    ooc.convert("a.bcolz", "a.zarr", chunks=(2, 3))
    assert (ooc.open("a.zarr").chunk_shape, ooc.open("a.zarr").attrs) == ((2, 3), {"units": "K"})


@pytest.mark.parametrize(
    ("units", "dtype", "values"),
    [
        ("days since 1900-1-1", "f8", [0, 36524.5, -1 / 24]),
        ("hours since 1-1-1 00:00:0.0", "f8", [17522904.0]),  # a Julian epoch
        ("minutes since 2000-02-29T06:00:00+02:00", "i4", [0, 90, -5]),
        ("milliseconds since 1970-01-01", "i8", [1_700_000_000_123]),
    ],
)
def test_times_are_decoded_as_netcdf_does(units, dtype, values):
    dates = ooc.open(put_times("t.nc", values, dtype, units=units, axis="T"), decode_times=True)
    expected = [date.isoformat() for date in netCDF4.num2date(values, units)]
    np.testing.assert_array_equal(dates.compute(), np.array(expected, "M8[us]"))
    assert dates.attrs == {"axis": "T"}


def test_times_that_are_missing_or_that_datetime64_cannot_hold():
    def dates(*args, units="days since 2000-01-01", **attrs):
        return ooc.open(put_times("t.nc", *args, units=units, **attrs), decode_times=True).compute()

    assert dates([1, -9], "i2", _FillValue=-9).astype(str).tolist()[1:] == ["NaT"]
    assert np.isnat(dates([np.nan, 9.969209968386869e36])).all()
    assert dates([3], "i2", scale_factor=0.5) == np.datetime64("2000-01-02T12")
    assert dates([1], "i8", units="ns since 2000-01-01") == np.datetime64(
        946684800 * 10**9 + 1, "ns"
    )
    assert dates([1.5], units="K") == 1.5
    for attrs in [{"calendar": "noleap"}, {"units": "months since 2000-1-1"}, {}]:
        with pytest.raises(ooc.FormatError, match=r"t\.nc::time"):
            dates([-200_000], **attrs)
    with pytest.raises(ValueError, match="beyond the range"):
        dates([1e30])


def test_info_lists_a_container_as_ncdump_does(capsys):
    write("a.nc", rows(0), tas=PACKED)
    xr.Dataset({"flux": (("time", "z"), np.ones((4, 3)))}).to_netcdf("a.nc", mode="a", group="g")
    assert main(["info", "a.nc"]) == 0
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    expected = ["time = UNLIMITED ; // (4 currently)", "lat = 5 ;", "short tas(time, lat, lon) ;"]
    expected += ['tas:units = "K" ;', "tas:actual_range = 250.0, 300.0 ;", "int64 crs ;"]
    expected += [':title = "A run" ;', "group: g {", "z = 3 ;", "double flux(time, z) ;"]
    assert [text for text in expected if not any(line.startswith(text) for line in lines)] == []
    assert sum(line.startswith("time = ") for line in lines) == 1
