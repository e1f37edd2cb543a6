"""Parquet is read where it lies, only as far as it is needed, and written as the rows come."""

import collections
import os
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ooc
from ooc.storage.tables import source
from ooc.storage.tables.parquet_source import ParquetFile


@pytest.fixture
def decoded(monkeypatch, tmp_path):
    """The rows decoded for each column. Batches are short, and there is no temporary space."""
    counts, decode = collections.Counter(), ParquetFile._decode

    def counted(file, column, *args, **options):
        for array in decode(file, column, *args, **options):
            counts[column] += len(array)
            yield array

    monkeypatch.setattr(ParquetFile, "_decode", counted)
    monkeypatch.setattr(source, "BATCH_ROWS", 64)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    monkeypatch.chdir(tmp_path)
    return counts


def write(columns, *sizes, **options):
    table = pa.table(columns)
    with pq.ParquetWriter("t.parquet", table.schema, **options) as writer:
        for size in sizes:
            writer.write_table(table[:size])
            table = table[size:]
    return ooc.open("t.parquet")


@pytest.mark.parametrize("threads", [1, 3])
def test_uneven_row_groups_are_decoded_about_once(decoded, threads):
    x = np.random.default_rng(0).normal(size=9000)
    table = write({"x": x, "unused": x, "s": ["a"] * 9000}, 1000, 0, 1, 999, *[1000] * 7)
    assert decoded.total() < 20  # the width of text shows in its dictionaries
    for case in (np.cumsum, np.diff, lambda x: x[300:] - x[:-300], np.max):
        decoded.clear()
        found = case(table["x"]).compute(threads=threads, chunk_bytes=1024)
        np.testing.assert_allclose(found, case(x), atol=1e-9)
        assert set(decoded) == {"x"} and decoded["x"] < 2.5 * threads * len(x)


def test_reading_backwards_takes_linear_time(decoded, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = write({"x": np.arange(20_000)}, 20_000)
    assert table["x"][::-1].compute(chunk_bytes=512).tolist() == list(range(20_000))[::-1]
    assert decoded["x"] < 8 * 20_000


def test_statistics_prune_and_never_mislead(decoded):
    n = np.arange(6400)
    holes = n % 700 == 5
    columns = {
        "i": n - 99,
        "u": n.astype("u8") + 2**63 - 3000,
        "f": np.where(holes, np.nan, n).astype("f4"),
        "gaps": pa.array(n, mask=holes),
        "t": pa.array(n.astype("M8[s]"), mask=holes),
        "d": n.astype("M8[D]"),
        "s": pa.array([f"k{at // 100:02}" for at in n], mask=holes),
    }
    table = write(columns, *[640] * 10)
    rows = table.compute()
    for name in columns:
        value = rows[name][3300]
        for test in (np.equal, np.not_equal, np.less, np.greater_equal):
            for outcome in (lambda mask: mask, np.invert):
                decoded.clear()
                found = ooc.flatnonzero(outcome(test(table[name], value))).compute(chunk_bytes=512)
                assert found.tolist() == n[outcome(test(rows[name], value))].tolist()
                if test is np.equal and outcome is not np.invert:
                    assert decoded[name] < 1400, name
    assert np.isnan(table["f"].max().compute())  # which the footer does not show
    assert ooc.flatnonzero(np.isnan(table["f"])).compute().tolist() == n[holes].tolist()


def test_lists_of_one_length_are_further_axes(decoded):
    vectors = np.random.default_rng(0).random((300, 4), "f4")
    columns = {"v": vectors, "cube": np.arange(1800).reshape(300, 2, 3)}
    saved = ooc.Table(columns).save("lists.parquet", chunklen=70)
    assert pq.read_schema("lists.parquet").field("v").type == pa.list_(pa.float32(), 4)
    for table in (saved, saved.save("copy.parquet"), ooc.asarray(pa.table(saved[:]))):
        assert all(np.array_equal(table[name][7:], columns[name][7:]) for name in columns)
    pd.DataFrame({"v": [None, *vectors[1:]]}).to_parquet("pandas.parquet")
    vectors[0] = np.nan
    np.testing.assert_array_equal(ooc.open("pandas.parquet", "v").compute(), vectors, strict=True)
    uneven = write({"v": [[1, 2], [3], [4, 5, 6]]}, 1, 2)["v"]  # as many values as even ones have
    with pytest.raises(ooc.FormatError, match="several lengths"):
        uneven.compute()


def test_row_groups_are_written_as_they_are_completed(decoded, monkeypatch):
    monkeypatch.setattr("ooc.storage.tables.sink._FILE_BYTES", 800)
    with ooc.writer("t.parquet", chunklen=100) as writer:
        for start in range(0, 3000, 150):
            writer.append({"x": np.arange(start, start + 150)})
            assert len(os.listdir(".t.parquet.ooc/work")) <= 1
    table = ooc.open("t.parquet")
    table["y"] = table["x"] * 2.0
    for at, options in enumerate([{"threads": 3}, {"memory": "1MB"}, {"resume": True}]):
        table.save(f"{at}.parquet", chunk_bytes=512, **options)
        assert pq.read_table(f"{at}.parquet").to_pydict()["y"] == list(range(0, 6000, 2))


def test_many_columns_fit_a_small_budget(tmp_path):
    columns = {f"c{at}": np.arange(3000.0) + at for at in range(60)}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    for name in ("copy.bcolz", "copy.parquet"):
        copy = ooc.open(tmp_path / "t.parquet").save(tmp_path / name, memory="4MB")
        assert np.array_equal(copy["c59"], columns["c59"])
