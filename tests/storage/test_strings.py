"""Strings of variable length and scalars, as other libraries write them."""

import pickle

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from stores import box, files_in, get, identical

import ooc
from ooc.storage.formats import open_store

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
WORDS = np.array(["Zürich", "", "a", "東京 🌧", " two  words ", "x" * 900] * 5).reshape(10, 3)
ZARR_LAYOUTS = [
    {"zarr_format": 2},
    {"zarr_format": 2, "order": "F", "compressors": None},
    {},
    {"shards": (8, 2)},
]


def check(source, values):
    source = pickle.loads(pickle.dumps(source))
    assert source.variable_strings and identical(get(source), values)
    assert identical(box(source, slice(3, 9), slice(1, 3)), values[3:9, 1:3])


@pytest.mark.parametrize("layout", ZARR_LAYOUTS)
def test_zarr(tmp_path, layout):
    array = zarr.create_array(
        tmp_path, shape=(17, 3), dtype=str, chunks=(4, 2), fill_value="none", **layout
    )
    array[:10] = WORDS
    check(open_store(tmp_path), np.array(array[:].tolist()))


@pytest.mark.parametrize("layout", [{}, {"chunks": (4, 2), "compression": "gzip"}])
def test_hdf5(tmp_path, layout):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (17, 3), h5py.string_dtype(), **layout)[:10] = WORDS.astype(object)
    check(open_store(path), np.concatenate([WORDS, np.full((7, 3), "")]))
    assert (ooc.open(path) == "Zürich").sum().compute(chunk_bytes=1) == 5


def test_netcdf_with_records_that_were_never_written(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("t", None)
        file.createVariable("t", "i4", ("t",))[:] = [1, 2, 3]
        file.createVariable("name", str, ("t",))[1] = "Zürich"
    assert identical(ooc.open(path, "name").compute(), np.array(["", "Zürich", ""]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.nc", {}),
        ("a.nc", {"format": "NETCDF3_64BIT"}),
        ("a.zarr", {"zarr_format": 2}),
        ("a.zarr", {"zarr_format": 3}),
    ],
)
def test_a_dataset_with_strings_and_scalars(tmp_path, name, options):
    variables = {"height": 2.5, "crs": np.int32(7), "title": np.array("Zürich", object)}
    data = xr.Dataset(variables, {"station": np.array(["Bern", "Zürich", ""], object)})
    (data.to_netcdf if name == "a.nc" else data.to_zarr)(path := tmp_path / name, **options)
    assert identical(np.asarray(ooc.open(path, "height")), np.array(2.5))
    assert (ooc.open(path, "crs") + 1).compute() == 8
    if "format" not in options:  # netCDF-3 has only arrays of characters
        assert identical(np.asarray(ooc.open(path, "title")), np.array("Zürich"))
    with xr.open_dataset(path) as theirs:
        xr.testing.assert_identical(xr.open_dataset(path, engine="ooc").compute(), theirs)


def test_open_objects_of_other_libraries(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", shape=WORDS.shape, dtype=str)
    array[:] = WORDS
    with pytest.raises(ooc.FormatError, match="by its path"):
        ooc.asarray(array)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = WORDS.astype(h5py.string_dtype())
        with pytest.raises(ooc.FormatError, match="by its path"):
            ooc.asarray(file["a"])
    with h5py.File(tmp_path / "a.h5") as file:
        assert identical(ooc.asarray(file["a"]).compute(), WORDS)


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
def test_appending_is_refused(tmp_path, name):
    if name == "a.zarr":
        zarr.create_array(tmp_path / name, shape=WORDS.shape, dtype=str, chunks=(4, 3))[:] = WORDS
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("data", data=WORDS.astype(h5py.string_dtype()), maxshape=(None, 3))
    before = files_in(tmp_path)
    with pytest.raises(ooc.FormatError, match="strings of variable length"):
        ooc.asarray(WORDS).save(tmp_path / name, append=True)
    with pytest.raises(ooc.FormatError):
        ooc.asarray(WORDS).save(tmp_path / name, region=np.s_[:])
    assert files_in(tmp_path) == before


def test_what_text_cannot_hold_is_an_error(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(1,), dtype=str)[:] = np.array(["a\0"], object)
    with pytest.raises(ooc.FormatError, match="NUL"):
        ooc.open(tmp_path / "a.zarr")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = np.array([b"Z\xfcrich"], h5py.string_dtype("ascii"))
    with pytest.raises(ooc.FormatError, match="not UTF-8"):
        ooc.open(tmp_path / "a.h5")


def test_damage_and_change(tmp_path):
    array = zarr.create_array(tmp_path, shape=(2,), dtype=str, compressors=None)
    array[:] = np.array(["a", "bc"])
    source = open_store(tmp_path)
    array[:] = np.array(["a", "longer"])
    with pytest.raises(ooc.CorruptError, match="longer than any"):
        get(source)
    (tmp_path / "c/0").write_bytes((tmp_path / "c/0").read_bytes()[:-2])
    with pytest.raises(ooc.CorruptError, match="c/0"):
        open_store(tmp_path)
