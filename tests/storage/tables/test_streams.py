"""Tables go to and come from Polars, DuckDB and pyarrow."""

import datetime

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc

FRAME = pl.DataFrame(
    {
        "n": [1, None, 3],
        "x": [0.5, 1.5, None],
        "s": ["é", None, "long enough not to lie in its view"],
        "kind": pl.Series(["b", None, "a"], dtype=pl.Categorical),
        "at": pl.Series([datetime.datetime(2024, 6, 1)] * 3).dt.replace_time_zone("Asia/Tokyo"),
        "v": pl.Series([[1, 2], [3, 4], [5, 6]], dtype=pl.Array(pl.Float32, 2)),
    }
)


def test_polars_both_ways(tmp_path):
    table = ooc.asarray(FRAME)
    assert table["v"].shape == (3, 2) and table["at"].attrs == {"timezone": "Asia/Tokyo"}
    assert table["kind"].compute().tolist() == ["b", "", "a"]
    FRAME.write_parquet(tmp_path / "theirs.parquet")
    stored = [table.save(tmp_path / name) for name in ("t.parquet", "t.bcolz")]
    for same in (table, *stored, ooc.open(tmp_path / "theirs.parquet")):
        assert pl.DataFrame(same).to_dicts() == FRAME.to_dicts()
        assert pl.DataFrame(same[same["s"] != "é"]).to_dicts() == FRAME[1:].to_dicts()
    assert pl.DataFrame(table).schema == FRAME.schema
    ranked = pl.DataFrame({"e": pl.Series(["lo", "hi"], dtype=pl.Enum(["lo", "hi"]))})
    assert pl.DataFrame(ooc.Table(ranked)).to_dicts() == ranked.to_dicts()


def test_duckdb_both_ways():
    query = "select range as n, 'k' || range % 3 as s, range / 4 as x from range(5000)"
    trades = ooc.asarray(duckdb.sql(query))
    trades["twice"] = trades["n"] * 2
    with ooc.config(chunk_bytes=4096):
        found = duckdb.sql("select s, sum(twice) from trades group by s order by s").fetchall()
    assert found == [(f"k{k}", 2 * sum(range(k, 5000, 3))) for k in range(3)]
    assert duckdb.sql("select count(*) from trades").fetchall() == [(5000,)]


def test_a_stream_is_read_once_and_given_lazily(tmp_path):
    table = pa.table({"n": np.arange(100)}).replace_schema_metadata({"PANDAS_ATTRS": '{"a": 1}'})
    ours = ooc.Table(table.to_reader(7))
    assert ours.attrs == {"a": 1} and int(ours["n"].sum()) == int(ours["n"][::-1].sum()) == 4950
    endless = ooc.Table({"n": ooc.arange(10**15)})
    assert next(pa.RecordBatchReader.from_stream(endless))["n"][:2].to_pylist() == [0, 1]
    assert pa.table(ours[ours["n"] < 0]).schema.names == ["n"]
    ooc.asarray(table[:0]).save(tmp_path / "empty.parquet")
    assert pq.read_table(tmp_path / "empty.parquet").equals(table[:0])


def test_what_arrow_cannot_take_is_refused():
    with pytest.raises(ooc.FormatError, match="'z', of complex"):
        pa.table(ooc.Table({"z": np.ones(2, complex)}))
    n = ooc.asarray(pa.table({"n": [1, 2, 3]}))["n"]
    with pytest.raises(ValueError, match="differ in length"):
        pa.table(ooc.Table({"n": n, "some": n[n > 1]}))
