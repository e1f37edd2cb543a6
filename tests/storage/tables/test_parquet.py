import datetime
import gc
import os
import pickle
import tempfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import NUMBERS, sample, scatter
from stores import get, identical, put

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.formats import open_store
from ooc.storage.tables.columns import dataframe_columns


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.parquet"


@pytest.mark.parametrize("rows", [0, 23])
def test_round_trip(path, rows):
    dtypes = [*NUMBERS, "M8[D]", "M8[ns]", "m8[s]", "U4", "S3"]
    columns = {f"x.{dtype}": sample(dtype, (rows,)) for dtype in dtypes}
    stored = put(path, columns, chunklen=5, attrs={"by": "me"})
    assert identical(get(stored), columns) and stored.attrs == {"by": "me"}
    frame = pd.read_parquet(path)
    assert frame.attrs == {"by": "me"}
    for name, values in get(path).items():
        np.testing.assert_array_equal(values, columns[name])
    for name in ("x.u8", "x.f4", "x.M8[ns]", "x.U4"):
        np.testing.assert_array_equal(frame[name].to_numpy(), columns[name])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("shape", [(23,), (23, 3)])
def test_arrays(tmp_path, suffix, shape):
    values = sample("f8", shape)
    assert identical(get(scatter(tmp_path / f"a.{suffix}", values.astype(">f8"))), values)
    assert identical(
        np.stack(list(get(tmp_path / f"a.{suffix}").values()), -1).reshape(shape), values
    )


def test_missing_values_are_alike_in_files_and_dataframes(path):
    frame = pd.DataFrame(
        {
            "whole": pd.array([1, 2], "Int16"),
            "gaps": pd.array([2**60, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "text": ["né", None],
            "kind": pd.Categorical([None, "abc"]),
            "zoned": pd.to_datetime(["2020-01-01 01:00+01:00", None]).as_unit("ms"),
            "day": [datetime.date(2020, 1, 2), None],
            "clock": [datetime.time(0, 0, 1), None],
            "money": [Decimal("0.10"), None],
            "void": [None, None],
        },
        pd.Index([5, 3], name="id"),
    )
    expected = {
        "id": np.array([5, 3]),
        "whole": np.array([1, 2], "i2"),
        "gaps": np.array([2**60, np.nan]),
        "flag": np.array([1, np.nan]),
        "text": np.array(["né", ""]),
        "kind": np.array(["", "abc"]),
        "zoned": np.array(["2020-01-01", "NaT"], "M8[ms]"),
        "day": np.array(["2020-01-02", "NaT"], "M8[D]"),
        "clock": np.array([10**6, "NaT"], "m8[us]"),
        "money": np.array([0.1, np.nan]),
        "void": np.array([np.nan, np.nan]),
    }
    assert identical(dataframe_columns(frame), expected)
    frame.to_parquet(path, row_group_size=1)
    assert identical(get(open_store(path, columns=list(expected))), expected)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([2**53 + 1, None], "lose digits"),
        ([Decimal("1.00000000000000000001")] * 2, "lose digits"),
        ([[1], [2, 3]], "several lengths"),
        ([{"a": 1}, {"a": 2}], "other columns"),
    ],
)
def test_what_numpy_cannot_hold_is_refused(path, column, message):
    pq.write_table(pa.table({"bad": column, "good": [1, 2]}), path, row_group_size=1)
    with pytest.raises(FormatError, match=f"bad.*{message}"):
        open_store(path)
    assert get(open_store(path, "good")).tolist() == [1, 2]
    with pytest.raises(FormatError, match=message):
        dataframe_columns(pd.DataFrame({"bad": pd.Series(column, dtype=object)}))


def test_any_range_of_long_columns(path):
    text = np.arange(30000).astype("U5")
    pq.write_table(pa.table({"s": text}), path, row_group_size=7000)
    out = np.empty(20000, "U5")
    open_store(path, "s").read(6999, 26999, out)
    assert identical(out, text[6999:26999])


def test_a_csvs_temporary_files_go_with_the_table(tmp_path, monkeypatch):
    put(path := tmp_path / "a.csv", {"a": np.arange(3)})
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    source = open_store(path, "a")
    pickled = pickle.dumps(source)
    assert os.listdir(scratch)
    del source
    gc.collect()
    assert not os.listdir(scratch)
    assert get(pickle.loads(pickled)).tolist() == [0, 1, 2]


def test_replaced_damaged_and_refused(path):
    old = put(path, {"a": np.arange(300), "b": np.arange(300)}, codec="none")
    put(path, {"a": np.ones(300), "b": np.arange(300.0)}, overwrite=True, codec="none")
    with pytest.raises(Error, match="replaced"):
        get(old.columns["b"])
    with pytest.raises(FormatError, match="append"):
        put(path, {"a": np.ones(3)}, append=True)
    with pytest.raises(FormatError, match="complex"):
        put(path, {"a": np.ones(3, complex)}, overwrite=True)
    with open(path, "r+b") as file:
        file.seek(900)
        file.write(b"rubbish")
    with pytest.raises(CorruptError, match=r"a\.parquet"):
        get(path)


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.RangeIndex(2020, 2000, -10, name="year"), "year"),
        (pd.date_range("2020-01-01", periods=2), "__index_level_0__"),
        (pd.Index([7, 3, 1]), None),
    ],
)
def test_an_index_is_kept_unless_it_is_mere_row_numbers(path, index, name):
    pd.DataFrame({"x": 1}, index).to_parquet(path)
    table = get(path)
    assert list(table) == ["x", name][: 1 + bool(name)]
    if name:
        np.testing.assert_array_equal(table[name], index)


def test_int96_times_do_not_wrap_around(path):
    columns = {
        "far": np.array(["9999-12-31", "NaT"], "M8[us]"),
        "fine": np.array([1, "NaT"], "M8[ns]"),
    }
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True)
    assert identical(get(path), columns)


def test_a_fields_metadata_is_its_columns_attributes(path):
    field = pa.field("x", pa.int64(), metadata={"units": "m", "PARQUET:field_id": "1"})
    pq.write_table(pa.table([[1]], pa.schema([field])), path)
    assert open_store(path, "x").attrs == {"units": "m"}
