"""Chunks of any shape, named axes and whole datasets, as each format's own library reads them."""

import os
from contextlib import closing

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from samples import sample

import ooc
from ooc.cli import main
from ooc.storage.formats import create_output
from ooc.storage.protocols import WriteOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated")
DIMS, NAMES = ("time", "y", "x"), "_ARRAY_DIMENSIONS"
CUBE = np.arange(7 * 5 * 6.0).reshape(7, 5, 6)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_others_read(path):
    """The values and the chunks of the member "v"."""
    if path.endswith(".zarr"):
        array = zarr.open_array(f"{path}/v")
        return array[...], array.chunks
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return file["v"][...], file["v"].chunks
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        return file["v"][...], tuple(file["v"].chunking())


@pytest.mark.parametrize("seed", range(int(os.environ.get("OOC_TRIALS", 24))))
def test_any_grid_to_any_other(seed):
    rng, path = np.random.default_rng(seed), ["a.zarr", "a.zarr", "a.h5", "a.nc"][seed % 4]
    shape = rng.integers(1, 12, rng.integers(1, 4))
    values, dims = sample(["i2", "f8"][rng.integers(2)], shape), DIMS[: len(shape)]
    source = ooc.asarray(values).save("source.zarr", chunks=rng.integers(1 + shape // 3, shape + 2))
    sides = rng.integers(1 + shape // 4, shape + 1)
    whole = rng.random(len(shape)) < 0.3
    asked, sides = np.where(whole, -1, sides).tolist(), np.where(whole, shape, sides)
    options = {"chunks": dict(zip(dims, asked)) if seed % 3 else asked, "dims": dims}
    if seed % 4 == 0:
        options["shards"] = sides * rng.integers(1, 3, len(shape))
    elif seed % 4 == 1:
        options |= {"zarr_format": 2, "codec": "gzip"}
    options |= {"member": "v", "chunk_bytes": int(rng.choice([64, 1 << 20])), "durable": False}
    assert source.save(path, **options).chunk_shape == tuple(sides)
    source.save(path, append=True, **options)
    found, chunks = as_others_read(path)
    np.testing.assert_array_equal(found, np.concatenate([values, values]))
    assert chunks == tuple(sides)
    with (
        xr.open_dataset(path, consolidated=False)
        if seed % 4 < 2
        else xr.open_dataset(path, engine="netcdf4") as dataset
    ):
        assert dataset.v.dims == dims


@pytest.mark.parametrize(
    ("options", "chunks", "shards"),
    [
        ({"chunks": (2, 4, 3), "shards": (-1, 8, None)}, (2, 4, 3), (8, 8, 3)),
        ({"chunks": (2, 4, 3), "shards": 4}, (2, 4, 3), (4, 4, 3)),
        ({"shards": {"time": 6, "x": 3}}, (6, 5, 3), (6, 5, 3)),
        ({"chunks": {"time": -1}}, (7, 5, 6), None),
        ({"chunks": {"time": -1}, "chunk_bytes": 64}, (7, 1, 2), None),
    ],
)
def test_sides_that_are_left_to_ooc(options, chunks, shards):
    ooc.asarray(CUBE).save("a.zarr", dims=DIMS, **options)
    stored = zarr.open_array("a.zarr")
    assert (stored.chunks, stored.shards) == (chunks, shards) and (stored[...] == CUBE).all()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"chunks": (2, 2)}, "3 sides"),
        ({"chunks": (2, 0, 2)}, "positive"),
        ({"chunks": (2, 1.5, 2)}, "positive"),
        ({"chunks": {"lat": 2}, "dims": DIMS}, "'lat', but the dimensions are time, y, x"),
        ({"chunks": {"time": 2}}, "no names"),
        ({"chunks": (2, 2, 2), "chunklen": 2}, "exclude"),
        ({"chunks": (2, 2, 2), "shards": (4, 3, 2)}, "multiple"),
        ({"dims": ("y", "x")}, "each of 3 axes"),
        ({"dims": ("t", "x", "x")}, "different lengths"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(options, problem):
    with pytest.raises(ValueError, match=problem):
        ooc.asarray(CUBE).save("a.zarr", **options)
    assert not os.listdir()


def test_a_stored_layout_stays():
    ooc.asarray(CUBE).save("a.zarr", chunks=(2, 2, 2), dims=DIMS)
    with pytest.warns(UserWarning, match="chunks is ignored"):
        ooc.asarray(CUBE).save("a.zarr", chunks={"x": 3}, append=True)
    with pytest.raises(ValueError, match="has the dimensions"):
        ooc.asarray(CUBE).save("a.zarr", dims=DIMS[::-1], append=True)


def test_the_writer_and_the_command_line():
    named = ooc.asarray(CUBE).save("a.bcolz", dims=DIMS)
    with ooc.writer("w.zarr", chunks={"time": 3, "x": 4}) as writer:
        for _ in range(2):
            writer.append(named)
            writer.flush()
    assert ooc.open("w.zarr").chunk_shape == (3, 5, 4)
    np.testing.assert_array_equal(ooc.open("w.zarr").compute(), np.tile(CUBE, (2, 1, 1)))
    for arguments in (
        "b.zarr --chunks -1,2,3 --shards time=7,y=4",
        "b.nc --chunks t=-1,j=2,i=3 --dims t,j,i",
    ):
        assert not main(["eval", "a + 1", "a=a.bcolz", "-o", *arguments.split()])
        assert ooc.open(arguments.split()[0]).chunk_shape == (7, 2, 3)


@pytest.mark.parametrize("order", ["v time x", "x time v"])
def test_a_new_netcdf_file_has_dimensions_coordinates_and_times(order):
    days = np.arange("2001-01-01", "2001-01-08", dtype="M8[D]")
    members = {"v": (CUBE, DIMS), "time": (days, "time"), "x": (np.arange(6.0), None)}
    for name in order.split():
        ooc.asarray(members[name][0]).save("a.nc", member=name, dims=members[name][1])
    expected = xr.Dataset({"v": (DIMS, CUBE)}, {"time": days, "x": np.arange(6.0)})
    xr.testing.assert_identical(xr.load_dataset("a.nc"), expected)
    with netCDF4.Dataset("a.nc", "a") as file:
        assert {n for n, dim in file.dimensions.items() if dim.isunlimited()} == {"time"}
        assert str(netCDF4.num2date(file["time"][1], file["time"].units)).startswith("2001-01-02")
        file["v"][7], file["time"][7] = 1, file["time"][6] + 1
    assert ooc.open("a.nc", "time")[-1].compute() == np.datetime64("2001-01-08")


@pytest.mark.parametrize("dtype", ["?", "M8[M]", "M8[10s]", "M8[ns]", "m8[h]", "m8[us]"])
def test_netcdf_types_that_are_stored_as_integers(dtype):
    values = sample(dtype)
    table = ooc.Table({"v": values, "n": np.arange(23)}).save("t.nc")
    np.testing.assert_array_equal(table["v"].compute(), values)
    assert table["v"].dtype == values.dtype and not table["v"].attrs
    table.save("t.nc", append=True)
    dataset = xr.load_dataset("t.nc")
    assert dict(dataset.sizes) == {"row": 46} and dataset.v.dtype.kind == values.dtype.kind
    np.testing.assert_array_equal(dataset.v, np.tile(values, 2))


@pytest.mark.parametrize("member", ["x", "v"])
def test_attributes_that_hdf5_marks_its_dimensions_with(member):
    attrs = {"CLASS": "CARRAY", "NAME": "mine"}  # as PyTables' arrays have
    ooc.ones(3).save("a.nc", member=member, dims="x", attrs=attrs)
    assert ooc.ones(2).save("a.nc", member=member, append=True).attrs == attrs
    assert xr.load_dataset("a.nc")[member].sizes == {"x": 5}


def test_an_appended_time_that_overflows_netcdfs_unit_is_refused():
    ooc.asarray(first := np.array([1], "M8[10s]")).save("a.nc", member="t")
    with pytest.raises(TypeError, match="without loss"):
        ooc.asarray(np.array([2**62], "M8[10s]")).save("a.nc", member="t", append=True)
    np.testing.assert_array_equal(ooc.open("a.nc", "t").compute(), first)


def test_days_that_another_program_put_among_months_are_not_rounded():
    ooc.asarray(np.array(["2001-01", "2001-02"], "M8[M]")).save("a.nc", member="t")
    with netCDF4.Dataset("a.nc", "a") as file:
        file["t"][1] += 14
    with pytest.raises(ooc.FormatError, match="finer times"):
        ooc.open("a.nc", "t").compute()


def test_times_that_another_program_stored_in_other_units_are_not_misread():
    ooc.asarray(np.array(["2001-01-01"], "M8[D]")).save("a.nc", member="t")
    xr.load_dataset("a.nc").drop_encoding().to_netcdf("b.nc")
    with netCDF4.Dataset("a.nc", "a") as file:
        file["t"].units, file["t"][:] = "days since 2001-01-01", 0
    for path in ("a.nc", "b.nc"):
        stored = ooc.open(path, "t")
        assert stored.dtype == np.int64 and stored.attrs["units"].startswith("days since 2001")


@pytest.mark.parametrize("path", ["a.bcolz", "a.zarr", "a.h5"])
def test_an_append_can_name_the_axes(path):
    ooc.asarray(CUBE).save(path)
    ooc.asarray(CUBE).save(path, append=True, dims=DIMS).save("b.zarr")
    assert zarr.open_array("b.zarr").metadata.dimension_names == DIMS


def put_dataset(path, members, **options):
    groups = {"": {"title": "all", "ooc_unlimited": ["time"]}, "g/empty": {"n": 1}}
    attrs = {name: {NAMES: list(dims)} for name, (dims, _) in members.items()}
    settings = WriteOptions(groups=groups, column_attrs=attrs, **options)
    with closing(create_output(path, settings)) as output:
        for name, (_, values) in members.items():
            output.add(name, values.shape, values.dtype).write(0, np.atleast_1d(values))
        return output.publish()


@pytest.mark.parametrize("member", [None, "in/side"])
@pytest.mark.parametrize("kind", ["netcdf", 2, 3])
def test_a_dataset_is_written_and_grows_at_once(kind, member):
    path, options = ("d.nc", {}) if kind == "netcdf" else ("d.zarr", {"zarr_format": kind})
    growing = {
        "v": (DIMS, CUBE),
        "time": (["time"], np.arange(7)),
        "g/w": (["time"], CUBE[:, 0, 0]),
    }
    fixed = {"x": (["x"], np.arange(6.0)), "height": ([], np.array(2.0))}
    if member and kind != "netcdf":
        xr.Dataset({"other": 1}).to_zarr(path, **options)
    options |= {"member": member, "chunks": {"time": 3, "y": 2}}
    assert put_dataset(path, growing | fixed, **options).columns["v"].chunk_shape == (3, 2, 6)
    put_dataset(path, growing, append=True, **options)
    twice = {name: (dims, np.concatenate([v, v])) for name, (dims, v) in growing.items()}
    expected = {
        "": xr.Dataset(fixed | {n: twice[n] for n in ("v", "time")}, attrs={"title": "all"})
    }
    expected |= {"g": xr.Dataset({"w": twice["g/w"]}), "g/empty": xr.Dataset(attrs={"n": 1})}
    for group, dataset in expected.items():
        where = {"group": f"{member or ''}/{group}".strip("/") or None}
        where |= {} if kind == "netcdf" else {"consolidated": True}
        xr.testing.assert_identical(xr.load_dataset(path, **where), dataset)
    if kind == "netcdf":
        assert xr.load_dataset(path, group=member).encoding["unlimited_dims"] == {"time"}


def test_a_zarr_dataset_grows_only_as_a_whole():
    members = {"v": (DIMS, CUBE), "time": (["time"], np.arange(7))}
    put_dataset("d.zarr", members)
    with pytest.raises(ValueError, match="'time' would have the lengths"):
        put_dataset("d.zarr", {"v": members["v"]}, append=True)
    assert xr.load_dataset("d.zarr").sizes["time"] == 7 and os.listdir() == ["d.zarr"]


def test_a_region_of_a_dataset_spares_a_member_that_is_being_written():
    put_dataset("d.zarr", {"v": (DIMS, CUBE), "time": (["time"], np.arange(7))})
    with closing(create_output("d.zarr", WriteOptions(member="w"))) as other:
        sink, inode = other.add(None, CUBE.shape, CUBE.dtype), os.stat("d.zarr").st_ino
        day = {"v": (DIMS, -CUBE[:1]), "time": (["time"], np.array([9]))}
        put_dataset("d.zarr", day, region={"time": slice(1)})
        assert os.stat("d.zarr").st_ino == inode  # a swap would lose chunks written meanwhile
        sink.write(0, CUBE)
        other.publish()
    found = xr.load_dataset("d.zarr")
    assert found.time[0] == 9 and (found.v[0] == -CUBE[0]).all() and (found.w == CUBE).all()
