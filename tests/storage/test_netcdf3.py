"""netCDF-3 files as netCDF4 and SciPy write them."""

import os
import pickle

import netCDF4
import numpy as np
import pytest
import xarray as xr
from samples import sample
from scipy.io import netcdf_file
from stores import box, get, identical

import ooc
from ooc.storage.formats import list_members, open_store

TRIALS = int(os.environ.get("OOC_TRIALS", 60))
VERSIONS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
OLD_TYPES, NEW_TYPES = ["i1", "S1", "i2", "i4", "f4", "f8"], ["u1", "u2", "u4", "i8", "u8"]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "a.nc")


def write(path, variables, version=VERSIONS[0]):
    """`variables` has the dimensions and the values of each. The dimension "t" is unlimited."""
    with netCDF4.Dataset(path, "w", format=version) as file:
        for name, (dims, values) in variables.items():
            for dim, length in zip(dims, values.shape):
                if dim not in file.dimensions:
                    file.createDimension(dim, None if dim == "t" else length)
            variable = file.createVariable(name, values.dtype, tuple(dims))
            variable.set_auto_maskandscale(False)
            variable[...] = values


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("records", [0, 5])
def test_every_type_in_every_place(path, version, records):
    shapes = {"": (), "x": (3,), "yx": (7, 3), "t": (records,), "tyx": (records, 7, 3)}
    variables = {
        f"{dtype}_{dims}": (dims, sample(dtype, shape or (1,)).reshape(shape))
        for dtype in OLD_TYPES + NEW_TYPES * (version == VERSIONS[2])
        for dims, shape in shapes.items()
    }
    write(path, variables, version)
    assert list_members(path) == list(variables)
    for name, (dims, values) in variables.items():
        source = pickle.loads(pickle.dumps(open_store(path, name)))
        assert identical(get(source), values), name
        assert source.dimensions() == (list(dims) or None)


@pytest.mark.parametrize("dtype", ["i1", "S1", "i2", "f8"])
def test_the_records_of_a_lone_variable_are_not_padded(path, dtype):
    write(path, {"v": ("tx", values := sample(dtype, (6, 3)))})
    assert identical(get(path), values)


@pytest.mark.parametrize("shape", [(9000, 3), (40, 30, 50), (3, 300, 301)])
def test_any_box_of_narrow_and_wide_records(path, shape):
    a, b, rng = sample("i2", shape), sample("f8", shape), np.random.default_rng(0)
    dims = "tyx"[: len(shape)]
    write(path, {"a": (dims, a), "t": ("t", np.arange(len(a), dtype="f4")), "b": (dims, b)})
    assert ooc.open(path, "t").compute().tolist() == list(range(len(a)))
    for name, values in {"a": a, "b": b}.items():
        source = open_store(path, name)
        assert identical(get(source), values)
        for _ in range(20):
            cuts = tuple(slice(*sorted(rng.integers(0, n + 1, 2).tolist())) for n in shape)
            assert identical(box(source, *cuts), values[cuts])
    assert identical(ooc.open(path, "a").max(0).compute(chunk_bytes=4096), a.max(0))


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_scipy(path, version):
    with netcdf_file(path, "w", version=version) as file:
        file.createDimension("t", None), file.createDimension("x", 3)
        for name, dtype in [("a", "i2"), ("b", "i1"), ("c", "f4")]:
            file.createVariable(name, dtype, ("t", "x"))[:] = sample(dtype, (4, 3))
        file.createVariable("x", "i2", ("x",))[:] = [1, 2, 3]
        file.variables["x"].units = "m"
    for name, dtype in [("a", "i2"), ("b", "i1"), ("c", "f4")]:
        assert identical(get(open_store(path, name)), sample(dtype, (4, 3)))
    assert ooc.open(path, "x").attrs == {"units": "m"}


@pytest.mark.parametrize(("version", "width"), [(VERSIONS[0], 4), (VERSIONS[2], 8)])
def test_records_that_were_never_counted(path, version, width):
    a, b = sample("f4", (5, 3)), sample("i1", (5, 3))
    write(path, {"a": ("tx", a), "b": ("tx", b)}, version)
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), b"\xff" * width, 4)
    for cut in (0, 1):  # the padding of the last record may be left out
        os.truncate(path, os.path.getsize(path) - cut)
        assert identical(get(open_store(path, "a")), a) and identical(get(open_store(path, "b")), b)
    os.truncate(path, os.path.getsize(path) - 1)
    with pytest.raises(ooc.CorruptError, match="cut short"):
        open_store(path, "b")


def test_attributes_packing_and_xarray(path):
    with netCDF4.Dataset(path, "w", format=VERSIONS[1]) as file:
        file.title, file.levels = "Zürich", np.array([1, 2], "i2")
        file.createDimension("t", None), file.createDimension("x", 2), file.createDimension("n", 3)
        v = file.createVariable("v", "i2", ("t", "x"), fill_value=-9)
        v.scale_factor, v.add_offset, v.note = np.float32(0.5), np.float32(1), ""
        v[:] = np.ma.masked_array([[2, 3], [4, 5]], [[0, 1], [0, 0]])
        file.createVariable("half", "f4", ("t",))[0] = 1
        file.createVariable("name", "S1", ("x", "n"))[:] = np.array([list("abc"), ["d", "", ""]])
    source = open_store(path, "v")
    assert source.attrs == {"_FillValue": -9, "scale_factor": 0.5, "add_offset": 1, "note": ""}
    assert source.attr_types["scale_factor"] == "float32"
    np.testing.assert_array_equal(ooc.open(path, "v", decode=True), [[2, np.nan], [4, 5]])
    np.testing.assert_array_equal(ooc.open(path, "half", decode=True), [1, np.nan])
    with xr.open_dataset(path) as theirs:
        ours = xr.open_dataset(path, engine="ooc")
        xr.testing.assert_identical(ours.compute(), theirs)
    assert ours.encoding["unlimited_dims"] == {"t"}


def test_it_is_told_by_its_contents(tmp_path):
    write(path := tmp_path / "wrfout_d01", {"a": ("x", np.arange(3.0)), "b": ("x", np.ones(3))})
    assert ooc.open(path, "a").sum().compute() == 3
    with pytest.raises(ooc.FormatError, match="one of a, b"):
        ooc.open(path)
    with pytest.raises(KeyError, match="'c'"):
        ooc.open(path, "c")


@pytest.mark.parametrize("member", [None, "a", "new"])
@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"append": True}])
@pytest.mark.parametrize("format", [None, "hdf5", "netcdf3"])
def test_saving_leaves_it_alone(tmp_path, member, options, format):
    write(path := tmp_path / "a.nc", {"a": ("t", np.arange(3.0))})
    before = path.read_bytes()
    with pytest.raises(FileExistsError):
        ooc.asarray(np.ones(3)).save(path, member=member, format=format, **options)
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["a.nc"]


def test_a_replaced_file_is_noticed(path):
    write(path, {"a": ("t", np.arange(3.0))})
    old = open_store(path)
    write(path, {"a": ("t", np.arange(4.0))})
    with pytest.raises(ooc.Error, match="replaced"):
        get(old)


@pytest.mark.parametrize("version", VERSIONS)
def test_damage_is_an_error_of_oocs(tmp_path, path, version):
    variables = {"x": ("x", sample("i2", (3,))), "a": ("tx", sample("f4", (2, 3)))}
    write(path, variables | {"b": ("t", sample("f8", (2,)))}, version)
    with netCDF4.Dataset(path, "a") as file:
        file.title, file["a"].range = "abc", [1.0, 2.0]
    good, rng = (tmp_path / "a.nc").read_bytes(), np.random.default_rng(0)
    end = good.index(sample("f8", (2,)).astype(">f8")[1:].tobytes()) + 8

    def read_all(data):
        (tmp_path / "bad.nc").write_bytes(data)
        for name in list_members(bad := str(tmp_path / "bad.nc")):
            get(open_store(bad, name))

    for size in range(4, end, 3):
        with pytest.raises(ooc.CorruptError, match=r"bad\.nc"):
            read_all(good[:size])
    for _ in range(5 * TRIALS):
        data = bytearray(good)
        for at in rng.integers(4, min(end, 400), rng.integers(1, 3)):
            data[at] = rng.choice([0, 255, data[at] ^ 1 << rng.integers(8)])
        try:
            read_all(data)
        except ooc.CorruptError as error:
            assert "bad.nc" in str(error)
