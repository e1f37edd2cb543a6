"""The formats under the engine: every pair of them, with awkward chunks."""

import datetime

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from samples import sample
from stores import identical

import ooc
from ooc.storage.zarr.source import ZarrSource

ARRAYS = ["bcolz", "zarr", "h5", "nc"]
TABLES = ["bcolz", "zarr", "h5", "parquet", "csv"]


@pytest.mark.parametrize("first", ARRAYS)
@pytest.mark.parametrize("second", ARRAYS)
def test_arrays_between_formats(tmp_path, first, second):
    values = sample("f4", (23, 3))
    ooc.asarray(values).save(tmp_path / f"a.{first}", chunklen=3)
    doubled = 2 * ooc.open(tmp_path / f"a.{first}")
    stored = doubled.save(tmp_path / f"b.{second}", chunklen=5, chunk_bytes=50, attrs={"k": 1})
    assert identical(stored.compute(), 2 * values) and stored.attrs == {"k": 1}


@pytest.mark.parametrize("first", TABLES)
@pytest.mark.parametrize("second", TABLES)
def test_tables_between_formats(tmp_path, first, second):
    columns = {"n": sample("i8"), "x": sample("f8"), "km/h": sample("U4"), "day": sample("M8[D]")}
    ooc.Table(columns).save(tmp_path / f"a.{first}")
    table, kept = ooc.open(tmp_path / f"a.{first}"), columns["n"] > 30
    stored = table[table["n"] > 30].save(tmp_path / f"b.{second}", chunk_bytes=64)
    for result in (stored, ooc.open(tmp_path / f"b.{second}")):
        for name, values in columns.items():
            np.testing.assert_array_equal(result[name].compute(), values[kept])


@pytest.mark.parametrize("suffix", ["zarr", "h5"])
def test_members_saved_from_each_other(tmp_path, suffix):
    path, values = tmp_path / f"a.{suffix}", np.arange(20.0)
    a = ooc.asarray(values).save(path, member="a", chunklen=3)
    (a + 1).save(path, member="b")
    a.sum().save(path, member="total")
    a.save(path, member="b", append=True)
    a[::-1].save(path, member="a", overwrite=True)
    assert identical(ooc.open(path, "a").compute(), values[::-1])
    assert identical(ooc.open(path, "b").compute(), np.append(values + 1, values))
    assert ooc.open(path, "total").compute() == values.sum()


def test_chunks_along_other_axes_and_live_objects(tmp_path):
    values = sample("i4", (300, 8, 6))
    theirs = zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(300, 3, 2))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=values, chunks=(300, 3, 2))
        for array in (ooc.open(tmp_path / "a.zarr"), ooc.asarray(theirs), ooc.asarray(dataset)):
            assert identical((array[:, 2:7] + 1).compute(chunk_bytes=500), values[:, 2:7] + 1)


def test_chunks_along_other_axes_are_decoded_once_within_a_small_budget(tmp_path, monkeypatch):
    values = sample("f4", (2000, 40, 40))
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(2000, 5, 5))
    fill, decoded = ZarrSource.read_box, []

    def counting(source, corner, out):
        decoded.append(out.size)
        assert len(out) == 2000  # so whole chunks are used
        fill(source, corner, out)

    monkeypatch.setattr(ZarrSource, "read_box", counting)
    result = ooc.open(tmp_path / "a.zarr").max(axis=(1, 2)).compute(memory="10MB", threads=1)
    assert identical(result, values.max(axis=(1, 2))) and sum(decoded) == values.size


def test_format_options_reach_the_format(tmp_path):
    table = ooc.Table({"x": np.array([1.5, 2]), "s": np.array(["é", "b"])})
    table.save(tmp_path / "t.csv", decimal=",", encoding="cp1252")
    assert (tmp_path / "t.csv").read_bytes() == b"x;s\n1,5;\xe9\n2,0;b\n"
    assert ooc.open(tmp_path / "t.csv", encoding="cp1252")["x"].sum().compute() == 3.5
    table.save(tmp_path / "t.parquet", codec="zstd")
    assert pd.read_parquet(tmp_path / "t.parquet")["s"].tolist() == ["é", "b"]
    table["x"].save(tmp_path / "x.zarr", chunklen=1, shards=2)
    assert zarr.open_array(tmp_path / "x.zarr").shards == (2,)


@pytest.mark.parametrize(
    ("values", "attrs", "expected"),
    [
        (np.int16([2, -9]), {"scale_factor": "0.5", "missing_value": "-9"}, [1, np.nan]),
        (np.int8([2, 1]), {"add_offset": 1, "missing_value": [1, 258]}, [3, np.nan]),
        (np.int8([-56, -1]), {"_Unsigned": "true"}, np.uint8([200, 255])),
        (np.int8([-56, -1]), {"_Unsigned": "true", "_FillValue": -1}, [200, np.nan]),
        (np.int8([-56, -1]), {"_Unsigned": "true", "_FillValue": 255}, [200, np.nan]),
        (np.float32([1, 1e20]), {"_FillValue": 1e20}, np.float32([1, np.nan])),
    ],
)
def test_decoding(tmp_path, values, attrs, expected):
    ooc.asarray(values).save(tmp_path / "a.nc", attrs=attrs)
    assert identical(ooc.open(tmp_path / "a.nc").compute(), values)
    assert identical(ooc.open(tmp_path / "a.nc", decode=True).compute(), np.asarray(expected))


def test_a_pattern_warns_of_parts_that_are_packed_differently(tmp_path):
    for n in (2, 10):
        ooc.asarray([1]).save(tmp_path / f"{n}.h5", attrs={"scale_factor": n})
    with pytest.warns(UserWarning, match="scale_factor.*decode=True"):
        assert ooc.open(tmp_path / "*.h5").compute().tolist() == [1, 1]
    assert ooc.open(tmp_path / "*.h5", decode=True).compute().tolist() == [2, 10]


def test_a_pattern_of_csv_files_whose_types_differ(tmp_path):
    for n, rows in enumerate(["", "1,007,2024-01-31\n", "2.5,12,\n"]):
        (tmp_path / f"{n}.csv").write_text("n,zip,day\n" + rows)
    with pytest.raises(ValueError, match=r"1\.csv::zip holds <U3.*dtypes"):
        ooc.open(tmp_path / "*.csv")
    table = ooc.open(tmp_path / "*.csv", dtypes={"zip": str, "day": "M8[D]"})
    rows = table.save(tmp_path / "t.bcolz", resume=True).compute().tolist()
    assert rows == [(1, "007", datetime.date(2024, 1, 31)), (2.5, "12", None)]
    (tmp_path / "3.csv").write_text(f"n,zip,day\n{2**53 + 1},1,\n")
    with pytest.raises(TypeError, match="without loss"):
        ooc.open(tmp_path / "*.csv", "n").compute()


def test_series_and_the_attributes_of_dataframes():
    frame = pd.DataFrame({"city": ["Oslo", None], "id": pd.array([2**53 + 1, None], "Int64")})
    frame.attrs = {"by": "me"}
    assert ooc.Table({"city": frame["city"]}).compute().tolist() == [("Oslo",), ("",)]
    with pytest.raises(ooc.FormatError, match="lose digits"):
        ooc.asarray(frame["id"])
    assert ooc.Table(frame[["city"]]).to_pandas().attrs == {"by": "me"}


@pytest.mark.filterwarnings("error")
def test_write_options_warn_when_nothing_is_stored(tmp_path):
    x = ooc.arange(5)
    with pytest.warns(UserWarning, match="codec has no effect") as caught:
        assert x.compute(codec="zstd").tolist() == [0, 1, 2, 3, 4]
    assert caught[0].filename == __file__
    x.compute(chunk_bytes=16, overwrite=False, attrs=None)
    ooc.evaluate(x, x, storage=[None, tmp_path / "x"], codec="zstd")
    with ooc.config(codec="zstd"):
        x.compute()
