import numpy as np
import pytest
import xarray as xr
import zarr

import ooc
from ooc.cli import main

VALUES = np.array([[280.0, np.nan], [281.5, 279.25], [283.0, 284.75]])
PACKED = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -99}


@pytest.fixture(autouse=True)
def packed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = np.arange("2020-01-01", "2020-01-04", dtype="M8[D]").astype("M8[ns]")
    dataset = xr.Dataset({"tas": (("time", "x"), VALUES, {"units": "K"})}, {"time": times})
    dataset.to_netcdf("p.nc", encoding={"tas": PACKED})


@pytest.mark.parametrize("path", ["a.bcolz", "a.zarr", "a.h5"])
def test_a_saved_copy_can_still_be_decoded(path):
    ooc.open("p.nc", "tas").save(path)
    decoded = ooc.open(path, decode=True)
    np.testing.assert_array_equal(decoded, VALUES)
    assert decoded.attrs == decoded.save("again.bcolz").attrs == {"units": "K"}


@pytest.mark.filterwarnings("ignore:p.nc::tas has", "ignore:given.bcolz has")
def test_attributes_do_not_follow_other_values():
    a = ooc.open("p.nc", "tas")
    assert a.save("given.bcolz", attrs={"a": 1}).attrs == {"a": 1}
    assert a.save("none.bcolz", attrs={}).attrs == a.save("a.npy").attrs == {}
    assert a.save("given.bcolz", append=True).attrs == {"a": 1}
    assert (a * 2).save("twice.bcolz").attrs == {}
    b = a.copy()
    b += 1
    assert b.attrs == {} and a.attrs["units"] == "K"


def test_a_pattern_has_attributes_unless_its_matches_disagree():
    for name, units in [("a1", "K"), ("a2", "K"), ("a3", "degC")]:
        ooc.ones(3).save(name, attrs={"units": units})
    assert ooc.open("a[12]").attrs == {"units": "K"}
    with pytest.warns(UserWarning, match="do not go together"):
        assert ooc.open("a[123]").attrs == {}


@pytest.mark.parametrize("path", ["t.bcolz", "t.zarr", "t.h5", "t.parquet"])
def test_a_table_keeps_its_own_and_its_columns(path):
    column = ooc.arange(3).save("column", attrs={"units": "m"})
    table = ooc.Table({"height": column, "other": column + 1}, {"title": "trees"}).save(path)
    assert table.attrs == {"title": "trees"}
    assert (table["height"].attrs, table["other"].attrs) == ({"units": "m"}, {})


def test_zarr_keeps_the_names_of_dimensions():
    ooc.open("p.nc", "tas", decode=True).save("g.zarr", member="tas")
    assert xr.open_zarr("g.zarr", consolidated=False).tas.dims == ("time", "x")


def test_convert_keeps_repeated_names_and_names_a_first_append():
    ooc.eye(2).save("square.zarr", attrs={"_ARRAY_DIMENSIONS": ["x", "x"]})
    assert main(["convert", "square.zarr", "copy.zarr", "--append"]) == 0
    assert zarr.open_array("copy.zarr").metadata.dimension_names == ("x", "x")


@pytest.mark.parametrize("member", ["tas", "time"])
@pytest.mark.parametrize(
    "options", [{}, {"decode_cf": False}, {"mask_and_scale": False}, {"decode_times": False}]
)
def test_the_xarray_engine_decodes_as_xarray_does(member, options):
    ours = xr.open_dataset("p.nc", engine="ooc", member=member, **options)[member].variable
    assert member == "time" or isinstance(ours.data, ooc.Array)
    with xr.open_dataset("p.nc", **options) as theirs:
        xr.testing.assert_identical(ours.compute(), theirs[member].variable)
        assert ours.dtype == theirs[member].dtype


def test_the_command_line_warns_of_packed_values(capsys):
    assert main(["eval", "nanmax(a)", "a=p.nc::tas"]) == 0
    assert "scale_factor, add_offset, _FillValue, which only --decode" in capsys.readouterr().err
    assert main(["eval", "nanmax(a)", "a=p.nc::tas", "--decode"]) == 0
    assert capsys.readouterr() == ("284.75\n", "")


@pytest.mark.parametrize("suffix", ["h5", "zarr", "bcolz"])
@pytest.mark.parametrize(
    "attrs", [{"ooc_types": 3}, {"ooc_types": {"a": "b"}}, {"ooc_fill": "x"}, {"ooc_unlimited": 1}]
)
def test_reserved_names_are_refused(tmp_path, suffix, attrs):
    with pytest.raises(ValueError, match=f"reserves.*{next(iter(attrs))}"):
        ooc.arange(3).save(tmp_path / f"a.{suffix}", attrs=attrs)
    assert [path.name for path in tmp_path.iterdir()] == ["p.nc"]
