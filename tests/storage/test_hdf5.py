import os
import pickle
import shutil
from contextlib import closing

import h5py
import iris_sample_data
import netCDF4
import numpy as np
import pytest
import xarray as xr
from samples import NUMBERS, OTHERS, sample, scatter
from stores import box, get, identical, put

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage import foreign
from ooc.storage.formats import create_output, open_store
from ooc.storage.protocols import WriteOptions
from ooc.storage.writer import Writer

CLIMATE = os.path.join(iris_sample_data.path, "A1B_north_america.nc")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


@pytest.mark.parametrize("dtype", [*NUMBERS, *OTHERS])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 0), (11, 3, 2)])
def test_round_trip(path, dtype, shape):
    values = sample(dtype, shape)
    assert identical(get(put(path, values, chunklen=4, codec="zlib")), values)
    with h5py.File(path) as file:
        if values.dtype.kind not in "UMm":
            assert identical(np.asarray(file["data"][...], dtype), values)


@pytest.mark.parametrize(
    "layout",
    [{}, {"chunks": (4, 3)}, {"chunks": (1, 1), "compression": "gzip", "fletcher32": True}],
)
@pytest.mark.parametrize(
    "dtype", [">f4", "i4,f8", h5py.string_dtype("utf-8", 3), h5py.enum_dtype({"a": 1})]
)
def test_reads_what_h5py_wrote(path, layout, dtype):
    values = np.arange(19 * 7).reshape(19, 7).astype(dtype)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("g/x", data=values, **layout)
        assert identical(get(foreign.wrap(dataset)), values)
    with h5py.File(path) as file:
        assert identical(get(pickle.loads(pickle.dumps(foreign.wrap(file["g/x"])))), values)
    source = open_store(path)
    assert identical(box(source, slice(None), slice(2, 6)), values[:, 2:6])
    with h5py.File(path, "r+"):  # nothing holds it open
        pass


def test_real_netcdf():
    source = open_store(CLIMATE, "air_temperature")
    with netCDF4.Dataset(CLIMATE) as file:
        variable = file["air_temperature"]
        assert identical(get(source), variable[:].data)
        assert source.attrs == {key: variable.getncattr(key) for key in variable.ncattrs()}
    assert not {"CLASS", "NAME"} & set(open_store(CLIMATE, "latitude").attrs)
    with pytest.raises(FormatError, match="air_temperature") as refusal:
        open_store(CLIMATE)
    assert ", bnds" not in str(refusal.value)


def test_packed_values_come_as_stored(tmp_path):
    encoding = {"t": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 1.0, "_FillValue": -9}}
    xr.Dataset({"t": ("x", [2, np.nan])}).to_netcdf(tmp_path / "a.nc", encoding=encoding)
    source = open_store(tmp_path / "a.nc")
    assert source.attrs == {"scale_factor": 0.5, "add_offset": 1.0, "_FillValue": -9}
    put(tmp_path / "b.nc", get(source), member="t", attrs=source.attrs)
    with xr.open_dataset(tmp_path / "b.nc") as copy:
        np.testing.assert_array_equal(copy.t, [2, np.nan])


def test_saving_members_of_a_netcdf_file(tmp_path):
    path = shutil.copy(CLIMATE, tmp_path / "c.nc")
    before = xr.load_dataset(path, decode_cf=False)
    air, latitude = open_store(path, "air_temperature"), open_store(path, "latitude")
    values = get(air)
    put(path, values.mean(0), member="mean", attrs={"units": "K", "n": {"a": None}})
    put(path, {"ok": sample("?"), "day": sample("M8[D]"), "who": sample("U4")}, member="table")
    assert identical(get(open_store(path, "table"))["who"], sample("U4"))
    assert identical(get(pickle.loads(pickle.dumps(air))), values)
    put(path, values + 1, member="air_temperature", overwrite=True, attrs=air.attrs)
    with pytest.raises(Error, match="replaced"):
        get(air)
    assert identical(get(latitude), before.latitude.values)
    after = xr.load_dataset(path, decode_cf=False)
    xr.testing.assert_equal(after.air_temperature, before.air_temperature + 1)
    assert identical(after["mean"].values, values.mean(0))
    kept = after.drop_vars(["mean", "air_temperature"])
    xr.testing.assert_identical(kept, before.drop_vars("air_temperature"))
    with netCDF4.Dataset(path, "a") as file:
        file.title = "still writable"
    for refused in ({"member": "time", "overwrite": True}, {"member": "time_bnds", "append": True}):
        with pytest.raises(FormatError, match="shares a dimension"):
            put(path, np.zeros((1, 2)), **refused)


def test_refused_or_abandoned_writes_change_nothing(tmp_path, path):
    with h5py.File(path, "w") as file:
        file["g/x"], file["link"] = np.arange(3), h5py.SoftLink("/g")
        with pytest.raises(Error, match="close it first"):
            put(path, np.arange(2), member="y")
    before = path.read_bytes()
    for error, options in [
        (FileExistsError, {}),
        (FileExistsError, {"member": "g/x"}),
        (FileExistsError, {"member": "g", "overwrite": True}),
        (FormatError, {"member": "g/x/y"}),
        (FormatError, {"member": "link/x", "overwrite": True}),
        (FormatError, {"append": True}),
        (ValueError, {"member": "y", "resume": True}),
        (ValueError, {"member": "y", "codec": "lz4"}),
    ]:
        with pytest.raises(error):
            put(path, np.arange(2), **options)
    with closing(create_output(path, WriteOptions(member="g/x", overwrite=True))) as output:
        output.add(None, (2,), np.dtype(int)).write(0, np.arange(2))
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["a.h5"]


def test_another_programs_change_is_not_lost(path):
    put(path, np.arange(2), member="a")
    with closing(create_output(path, WriteOptions(member="b"))) as output:
        output.add(None, (0,), np.dtype(int))
        with h5py.File(path, "a") as file:
            file["c"] = [7]
        with pytest.raises(Error, match="another program"):
            output.publish()
    assert get(open_store(path, "c")).tolist() == [7]


def test_append_arrays_and_tables(tmp_path, path):
    values = sample("f8", (23, 2))
    first = scatter(path, values[:7], chunklen=3)
    assert identical(get(scatter(path, values[7:], append=True)), values)
    assert identical(get(first), values[:7])
    columns = {"a/b": sample("U4"), "when": sample("M8[ns]")}
    with Writer(tmp_path / "t.h5", WriteOptions(attrs={"k": 1})) as writer:
        for rows in (slice(5), slice(5, None)):
            writer.append({name: column[rows] for name, column in columns.items()})
            writer.flush()
    assert identical(get(tmp_path / "t.h5"), columns)
    assert open_store(tmp_path / "t.h5").attrs == {"k": 1}
    with pytest.raises(ValueError, match="columns"):
        put(tmp_path / "t.h5", {"when": columns["when"]}, append=True)


def test_attributes_round_trip(path):
    attrs = {"s": "é", "n": 2**70, "one": [1], "list": [1.5, 2.5], "t": True, "d": {"x": []}}
    attrs |= {"words": ["a", "b"], "long": list(range(20000)), "none": None, "empty": ""}
    assert put(path, np.arange(2), attrs=attrs).attrs == attrs


def test_external_links_are_followed(tmp_path, path):
    put(tmp_path / "b.h5", np.arange(3))
    with h5py.File(path, "w") as file:
        file["x"] = h5py.ExternalLink("b.h5", "data")
    assert get(open_store(path, "x")).tolist() == [0, 1, 2]


def test_unsupported_and_damaged(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("s", (2,), h5py.vlen_dtype("i4"))
        dataset = file.create_dataset("x", data=np.arange(99), fletcher32=True)
        offset = dataset.id.get_chunk_info(0).byte_offset
    with pytest.raises(FormatError, match="fixed size"):
        open_store(path, "s")
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"rubbish")
    with pytest.raises(CorruptError, match=r"a\.h5"):
        get(open_store(path, "x"))
    os.truncate(path, 900)
    with pytest.raises(CorruptError, match=r"a\.h5"):
        open_store(path, "x")


def test_what_was_never_written_nor_filled_reads_as_in_h5py(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.set_fill_off()
        file.createDimension("x", 6)
        file.createVariable("v", "i4", "x", chunksizes=[2])[:2] = 1
    open_store(tmp_path / "a.nc").read(0, 6, out := np.full(6, 9, "i4"))
    with h5py.File(tmp_path / "a.nc") as file:
        assert identical(out, file["v"][:])
