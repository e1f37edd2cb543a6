"""Attributes through selections, joins, appends and decoding, against netCDF4 and cftime."""

import pickle
import warnings

import cftime
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import ooc
from ooc.meaning import units

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PACKED = {"scale_factor": 0.5, "add_offset": 270.0, "units": "K"}
CUBE = np.arange(24, dtype="i2").reshape(4, 2, 3)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(path, values, dims="time", fill=None, unwritten=0, coords=None, **attrs):
    values, dims = np.asarray(values), dims.split()
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(dims, (len(values) + unwritten, *values.shape[1:])):
            file.createDimension(name, length)
        for name, labels in (coords or {}).items():
            file.createVariable(name, "f8", name)[:] = labels
        variable = file.createVariable("v", values.dtype, dims, fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[: len(values)] = values
    return ooc.open(path, "v")


def by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return file["v"][:].astype(float).filled(np.nan)


def appended(second, target):
    ooc.open("1.nc", "v").save(target)
    return second.save(target, append=True)


def by_writer(second, target):
    with ooc.writer(target) as writer:
        writer.append(ooc.open("1.nc", "v"))
        writer.append(second)
    return ooc.open(target)


JOINS = {
    "pattern": lambda second: ooc.open("[12].nc", "v"),
    "bcolz": lambda second: appended(second, "all.bcolz"),
    "zarr": lambda second: appended(second, "all.zarr"),
    "netcdf": lambda second: appended(second, "all.nc"),
    "writer": lambda second: by_writer(second, "all.bcolz"),
}
each_join = pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)


@pytest.mark.parametrize("seed", range(40))
def test_decoding_is_netcdf4s_also_after_a_copy(seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(["i1", "i2", "u2", "i4", "f4", "f8"]))
    values = rng.integers(-5 * (dtype.kind != "u"), 12, 30).astype(dtype)
    choices = {
        "scale_factor": np.float64(0.1),
        "add_offset": np.float64(1e6),
        "missing_value": np.array([3, 4], dtype),
        str(rng.choice(["valid_min", "valid_max"])): dtype.type(6),
        "valid_range": np.array([1, 9], dtype),
        "fill": 7,
    }
    attrs = {key: value for key, value in choices.items() if rng.random() < 0.4}
    unwritten = 0 if dtype.itemsize == 1 else 2
    raw = written("v.nc", values, unwritten=unwritten, **attrs)
    expected = by_netcdf4("v.nc")
    copy = ("c.bcolz", "c.zarr", "c.nc")[seed % 3]
    raw[:].save(copy, member=None if seed % 3 == 0 else "v")
    for path in ("v.nc", copy):
        np.testing.assert_allclose(ooc.open(path, decode=True), expected, rtol=1e-15)
    ooc.open("v.nc", decode=True).save("unpacked.nc", member="v")
    np.testing.assert_allclose(by_netcdf4("unpacked.nc"), expected, rtol=1e-15)


def test_the_sign_applies_to_markers_and_bounds():
    values = np.array([-1, -2, -100, 5], "i1")
    written("v.nc", values, fill=-1, _Unsigned="true", valid_range=np.array([0, -3], "i1"))
    decoded = ooc.open("v.nc", decode=True)
    assert_array_equal(decoded, [np.nan, np.nan, 156, 5])
    assert decoded.attrs == {}
    written("u.nc", values.view("u1"), fill=254, _Unsigned="false")
    assert_array_equal(ooc.open("u.nc", decode=True), [-1, np.nan, -100, 5])


def test_the_type_of_decoded_values():
    def decoded(values, **attrs):
        written("v.nc", values, **attrs)
        return ooc.open("v.nc", decode=True)

    assert decoded(np.ones(2, "f4"), scale_factor=np.float32(2)).dtype == "f4"
    assert decoded(np.ones(2, "f4"), add_offset=1e6).dtype == "f8"
    assert decoded(np.ones(2, "i4")).dtype == "i4"
    with pytest.raises(ooc.FormatError, match="unwritten"):
        decoded(np.ones(300_000, "i4"), unwritten=1).sum().compute()
    with pytest.raises(ooc.FormatError, match="lose digits"):
        decoded([2**62 + 1], fill=-1).compute()
    with pytest.raises(ooc.FormatError, match="scale_factor"):
        decoded([1], scale_factor=[1.0, 2.0])
    with pytest.warns(UserWarning, match="valid range is not applied"):
        assert decoded(np.array([4], "i2"), valid_range=[150.0, 400.0], **PACKED).item() == 272


@each_join
def test_joins_convert_axes_times_and_markers(join):
    first = np.array([[[0, 1], [2, -9]]])
    written("1.nc", first, "t y x", -9, units="hours since 2000-01-01", calendar="noleap")
    attrs = {"units": "days since 2001-1-1 00:00:00", "calendar": "365_day"}
    result = join(written("2.nc", [[[0, 1], [-1, 3]]], "t x y", -1, **attrs))
    assert_array_equal(result, [first[0], [[8760, -9], [8784, 8832]]])
    assert result.attrs == ooc.open("1.nc").attrs


@each_join
@pytest.mark.parametrize(
    "ours, theirs, cause",
    [
        (PACKED, PACKED | {"scale_factor": 0.25}, "scale_factor"),
        (PACKED, {}, "scale_factor"),
        ({"_Unsigned": "true"}, {}, "_Unsigned"),
        ({"units": "K"}, {"units": "degC"}, "units"),
        ({"units": "days since 2000-1-1"}, {"units": "hours since 2000-1-1"}, "exactly"),
        ({"fill": 1}, {"fill": 2}, "exactly"),
        ({"units": "d since 1-1-1"}, {"units": "d since 1-1-1", "calendar": "360_day"}, "calendar"),
    ],
)
def test_joins_refuse_what_they_cannot_convert(join, ours, theirs, cause):
    written("1.nc", np.array([0], "i2"), **ours)
    second = written("2.nc", np.array([1], "i2"), **theirs)
    if join is JOINS["pattern"] and cause != "exactly":
        with pytest.warns(UserWarning) as caught:
            assert join(second).attrs == {}
        assert cause in str(caught[0].message)
        return
    with pytest.raises(ValueError, match=cause):
        join(second).compute()


@each_join
def test_joins_know_spellings_and_doubt_the_rest(join):
    written("1.nc", [1.0], units="W/m^2")
    assert join(written("2.nc", [2.0], units="watts m-2")).tolist() == [1, 2]
    with pytest.warns(UserWarning, match="langley"):
        written("2.nc", [2.0], units="langley").save("other")
        ooc.open("1.nc").save("other", append=True)


def test_attrs_given_to_an_append_do_not_change_the_old_rows_unnoticed():
    written("1.nc", [1.0], units="hours since 2000-01-01").save("all")
    later = written("2.nc", [1.0], units="days since 2000-01-01")
    stored = later.save("all", append=True, attrs=later.attrs)
    assert stored.tolist() == [1, 24] and stored.attrs["units"].startswith("hours")
    with pytest.warns(UserWarning, match="old rows too"):
        (later * 1).save("all", append=True, attrs=later.attrs)


@pytest.mark.parametrize(
    "calendar", ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]
)
def test_origins_of_time_are_cftimes(calendar):
    since = "hours since 1-01-01"
    origin = units.time_axis(since, calendar)[1]
    for hours in np.random.default_rng(0).integers(0, 24 * 365 * 2500, 200).tolist():
        date = cftime.num2date(hours, since, calendar)
        assert units.time_axis(f"s since {date}", calendar)[1] - origin == 3600 * hours
    assert units.time_axis("h since 1-1-1 02:00 +02:00", calendar) == (3600, origin)


def test_zones():
    def times(zone):
        return ooc.Table(pd.DataFrame({"t": pd.date_range("2024-06-01", periods=1, tz=zone)}))

    times("Asia/Tokyo").save("zoned")
    assert times("UTC").save("zoned", append=True)["t"].attrs == {"timezone": "Asia/Tokyo"}
    with pytest.raises(ValueError, match="zone"):
        times(None).save("zoned", append=True)
    times(None).save("zoned2")
    with pytest.raises(ValueError, match="zone"):
        ooc.open("zoned*")
    with pytest.warns(UserWarning, match="zone"):
        times("UTC").save("zoned2", append=True)


def test_single_maps_are_stacked_and_tiles_joined():
    for n in (1, 2):
        written(f"map{n}.nc", CUBE[n], "lat lon", coords={"lat": [0, 1]})
        written(f"tile{n}.nc", CUBE[n], "lat lon", coords={"lat": [2 * n, 2 * n + 1]})
        written(f"bare{n}.nc", CUBE[n], "y x")
    with pytest.raises(ValueError, match="stack=True"):
        ooc.open("map*.nc", "v")
    with pytest.warns(UserWarning, match="stack=True"):
        ooc.open("bare*.nc", "v")
    assert_array_equal(ooc.open("map*.nc", "v", stack=True), CUBE[1:3])
    assert_array_equal(ooc.open("tile*.nc", "v"), CUBE[1:3].reshape(4, 3))


def test_patterns_descend_and_match_columns_by_name(tmp_path):
    (tmp_path / "d/e/f").mkdir(parents=True)
    ooc.Table({"a": [1], "b": [2]}).save("d/1.bcolz")
    ooc.Table({"b": [4], "a": [3]}).save("d/e/f/2.bcolz")
    assert ooc.open("d/**/*.bcolz").compute().tolist() == [(1, 2), (3, 4)]
    ooc.Table({"a": [1], "c": [2]}).save("d/e/3.bcolz")
    with pytest.raises(ValueError, match="same columns"):
        ooc.open("d/**/*.bcolz")


@pytest.mark.parametrize(
    "select, dims",
    [
        (lambda a: a[1:3, ..., 0], ("time", "y")),
        (lambda a: a[None, 0, ::-1], (None, None, "x")),
        (lambda a: a[[2, 0]], (None, "y", "x")),
        (lambda a: a[np.arange(4) > 1], (None, "y", "x")),
        (lambda a: a[:, [0, 1], [1, 2]], ()),
        (lambda a: a[CUBE > 3], ()),
        (lambda a: a.T, ("x", "y", "time")),
        (lambda a: np.moveaxis(a, 0, -1), ("y", "x", "time")),
        (lambda a: np.take(a, [1], axis=1), ()),
        (lambda a: np.split(a.reshape(-1), 2)[1], ()),
        (lambda a: np.concatenate([a, a[:1]]), ("time", "y", "x")),
        (lambda a: np.stack([a[0], a[1]]), ()),
        (lambda a: pickle.loads(pickle.dumps(a)) if hasattr(a, "attrs") else a, ("time", "y", "x")),
    ],
)
def test_selections_and_joins_keep_their_meaning(select, dims):
    result = select(written("v.nc", CUBE, "time y x", **PACKED))
    assert result.attrs == PACKED and result._meaning.dims == dims
    result.save("copy")
    assert_array_equal(ooc.open("copy", decode=True), select(CUBE * 0.5 + 270))


def test_a_correction_keeps_the_only_copy_packed():
    a = written("v.nc", CUBE, "time y x", -1, **PACKED)
    a[2] = a[1]
    a[0, 0] = -1
    a.save("v.nc", member="v", overwrite=True)
    expected = CUBE[[0, 1, 1, 3]] * 0.5 + 270
    expected[0, 0] = np.nan
    assert_array_equal(by_netcdf4("v.nc"), expected)
    with pytest.warns(UserWarning, match="stored integers"):
        a[3] = 272.5


def test_a_tables_rows_keep_their_meaning():
    table = ooc.Table({"v": written("v.nc", CUBE[:, 0, 0], **PACKED)}, {"title": "t"})
    rows = ooc.concat([table[1:], table[[0]]])
    assert rows["v"].attrs == PACKED and rows.attrs == {"title": "t"}


@pytest.mark.parametrize(
    "use",
    [
        lambda a: a + 1,
        lambda a: np.sqrt(a[1:]),
        lambda a: a.mean(),
        lambda a: ooc.rolling(a, 2).sum(),
        lambda a: ooc.concat([a, [1.5]]),
        lambda a: a.save("a.npy"),
        lambda a: a.save("a", attrs={"title": "t"}),
    ],
)
def test_using_packed_values_warns(use):
    with pytest.warns(UserWarning, match="only decode=True applies") as caught:
        result = use(written("v.nc", np.array([1, 2], "i2"), **PACKED))
    assert caught[0].filename == __file__ and "units" not in result.attrs
    assert (ooc.open("v.nc", decode=True) + 1).tolist() == [271.5, 272]


def test_features_of_different_units_stack_and_claim_none():
    a, b = written("1.nc", [1.0], units="K"), written("2.nc", [2.0], units="m")
    assert ooc.stack([a, b], axis=1).attrs == {}
    with pytest.warns(UserWarning, match="units"):
        assert ooc.concat([a, b]).attrs == {}


def test_other_libraries_variables():
    written("v.nc", np.array([4, -9], "i2"), fill=-9, units="m")
    with netCDF4.Dataset("v.nc") as file:
        assert_array_equal(ooc.asarray(file["v"]), [4, np.nan])
    with xr.open_dataset("v.nc") as dataset:
        lazy = ooc.asarray(dataset.v)
        assert not dataset.v.variable._in_memory and lazy.attrs == {"units": "m"}
        assert_array_equal(lazy, [4, np.nan])


def test_loading_more_than_the_budget_warns_once():
    a, table = ooc.arange(2_000_000) % 3, np.array([5, 6, 7])
    with ooc.config(memory="15MB"):
        assert ooc.take(table, a).sum().compute() == 11_999_999
        assert len(a.compute()) == len(a) and len(np.asarray(a[:10])) == 10
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            table[a], np.take(table, a)
    assert ["16 MB are being loaded" in str(each.message) for each in caught] == [True]


def test_chunk_shape():
    a = ooc.asarray(CUBE).save("a.zarr", chunklen=3)
    assert (a.chunk_shape, (a + 1).chunk_shape, a[1:].chunk_shape) == ((3, 2, 3), None, None)


def test_a_packed_series_in_parquet():
    written("v.nc", np.array([2, 4], "i2"), **PACKED).save("v.parquet")
    assert ooc.open("v.parquet", decode=True)["value"].tolist() == [271, 272]
