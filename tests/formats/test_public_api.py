"""The formats under the engine: every pair of them, with awkward chunks."""

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from samples import sample
from stores import identical

import ooc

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


def test_format_options_reach_the_format(tmp_path):
    table = ooc.Table({"x": np.array([1.5, 2]), "s": np.array(["é", "b"])})
    table.save(tmp_path / "t.csv", decimal=",", encoding="cp1252")
    assert (tmp_path / "t.csv").read_bytes() == b"x;s\n1,5;\xe9\n2,0;b\n"
    assert ooc.open(tmp_path / "t.csv", encoding="cp1252")["x"].sum().compute() == 3.5
    table.save(tmp_path / "t.parquet", codec="zstd")
    assert pd.read_parquet(tmp_path / "t.parquet")["s"].tolist() == ["é", "b"]
    table["x"].save(tmp_path / "x.zarr", chunklen=1, shards=2)
    assert zarr.open_array(tmp_path / "x.zarr").shards == (2,)
