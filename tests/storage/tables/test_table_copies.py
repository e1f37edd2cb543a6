"""Parquet and CSV keep what they are given, and notice what is wrong with a file."""

import datetime
import glob
import os
import subprocess
import sys
import uuid
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stores import get, identical, put

import ooc
from ooc.storage.formats import open_store

TRIALS = int(os.environ.get("OOC_TRIALS", 60))
IDS = [uuid.UUID(int=256), None, uuid.UUID(int=2**127 + 5), uuid.UUID(int=0)]
TYPED = {
    "count": pa.array([1, None, -3, 2**60]),
    "small": pa.array([None, 255, 0, 1], pa.uint8()),
    "flag": pa.array([True, None, False, True]),
    "real": pa.array([1.5, None, 0, 2], pa.float32()),
    "text": pa.array(["é", None, "abc", "d"]),
    "when": pa.array([0, None, 5, 6], pa.timestamp("us", "Asia/Tokyo")),
    "offset": pa.array([0, 1, 5, 6], pa.timestamp("ns", "-03:30")),
    "day": pa.array([datetime.date(2020, 1, 2), None] * 2),
    "clock": pa.array([1, None, 86_399_999, 0], pa.time32("ms")),
    "money": pa.array([Decimal("0.10"), None, Decimal("-1e-7"), Decimal(99)], pa.decimal128(9, 7)),
    "digest": pa.array([b"a\0", None, b"\0b", b"cd"]),
    "fixed": pa.array([b"\0\0\0", b"abc", b"a\0\0", b"b\0c"], pa.binary(3)),
    "id": pa.array([v and v.bytes for v in IDS], pa.binary(16)).cast(pa.uuid()),
    "json": pa.array(["{}", None, "[1]", "2"], pa.json_()),
    "void": pa.nulls(4),
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("by_way_of", [None, "between.bcolz"])
def test_parquet_types_survive_a_copy(by_way_of):
    pq.write_table(table := pa.table(TYPED), "in.parquet", row_group_size=3)
    opened = ooc.open("in.parquet")
    assert opened["id"].compute().tolist() == [str(v or "") for v in IDS]
    assert opened["when"].attrs == {"timezone": "Asia/Tokyo"}
    (opened.save(by_way_of) if by_way_of else opened).save("out.parquet", chunklen=2)
    assert pq.read_table("out.parquet").equals(table)


def test_a_type_that_the_values_left_is_given_up():
    hints = {"a": {"ooc_type": "int64", "ooc_nulls": True}, "b": {"ooc_type": "bool"}}
    columns = {"a": np.array([1, np.nan, 2.5]), "b": np.array([0.0, 1, 2])}
    put("t.parquet", columns, column_attrs=hints, chunklen=1)
    assert pq.read_table("t.parquet").to_pydict() == {"a": [1, None, 2.5], "b": [0, 1, 2]}


def with_rows(data, old, new, places):
    """Row counts are 64-bit fields of the footer, which follow the field before them."""
    pieces = data.split(before := bytes([0x16, 2 * old]))
    joints = [bytes([0x16, 2 * new]) if at in places else before for at in range(len(pieces) - 1)]
    return b"".join(piece + joint for piece, joint in zip(pieces, [*joints, b""]))


def test_wrong_row_counts():
    pq.write_table(pa.table({"a": np.arange(37.0)}), "t.parquet", write_statistics=False)
    with open("t.parquet", "r+b", buffering=0) as file:
        good = file.read()
        os.pwrite(file.fileno(), with_rows(good, 37, 5, [0]), 0)
        with pytest.warns(UserWarning, match="counts 5 rows"):
            assert identical(get("t.parquet")["a"], np.arange(37.0))
        for rows, places in [(5, [0, 2]), (50, [0, 1, 2])]:
            os.pwrite(file.fileno(), with_rows(good, 37, rows, places), 0)
            with pytest.raises(ooc.CorruptError, match=r"t\.parquet"):
                get("t.parquet")


def test_page_checksums_can_be_left_out():
    for checksum, counts in [(None, (3, 0)), (False, (0, 3))]:
        put("t.parquet", {"a": np.arange(9)}, checksum=checksum, chunklen=3, overwrite=True)
        report = ooc.verify("t.parquet")
        assert (report.checked, report.unchecked) == counts


FUZZ = """
import resource, sys, warnings
import numpy as np
import ooc
from ooc.storage.formats import open_store

def read(path):
    for column in open_store(path).columns.values():
        column.read(0, column.shape[0], np.empty(column.shape, column.dtype))

read("good.parquet")
warnings.simplefilter("ignore")
if sys.platform == "linux":
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
good = open("good.parquet", "rb").read()
for bit in np.random.default_rng(0).permutation(8 * len(good))[: int(sys.argv[1])]:
    bad = bytearray(good)
    bad[bit // 8] ^= 1 << bit % 8
    open("bad.parquet", "wb").write(bad)
    try:
        read("bad.parquet")
    except ooc.Error as error:
        assert "bad.parquet" in str(error), error
"""


@pytest.mark.parametrize("arrow_schema", [False, True])
def test_flipped_bits_never_end_the_process(arrow_schema):
    table = pa.table({name: TYPED[name] for name in ("count", "text", "when", "money", "id")})
    table = table.replace_schema_metadata({"PANDAS_ATTRS": '{"a": 1}'})
    pq.write_table(table, "good.parquet", store_schema=arrow_schema)
    done = subprocess.run(
        [sys.executable, "-c", FUZZ, str(3 * TRIALS)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


WORDS = ["Total", "1.5", "x", "01/02/2024", "2024-02-29", "1,234", "1.234", "-", "#a", " ", "", "7"]
WORDS += ["a;b", "a|b", "a\tb", "a,b", 'q"', "two\nlines", "NA", "a b", "Source: me", "sep=;", "$5"]
WORDS += ["Unnamed: 1", "true", "12345678901234567891", "2024-01-02 03:04Z", "0", "1", "\xa0", "é"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", [{}, {"decimal": ","}, {"delimiter": ":"}, {"delimiter": " "}])
def test_every_csv_that_is_written_opens(options):
    rng = np.random.default_rng(len(str(options)))
    for _ in range(TRIALS):
        width, rows = rng.integers(1, 4), rng.integers(0, 5)
        plain = ["a", "b", "c"] * (len(WORDS) // 2)
        names = dict.fromkeys(filter(str.strip, rng.choice(WORDS + plain, width).tolist()))
        columns = {
            name: rng.choice([*WORDS, name, "a\0b"], rows)
            if rng.random() < 0.7
            else rng.random(rows).round(3)
            for name in names or "a"
        }
        assert identical(get(put("t.csv", columns, overwrite=True, **options)), columns)
        found = get("t.csv")
        assert list(found) == list(columns), columns
        for name, values in columns.items():
            assert len(found[name]) == rows, columns
            if rows and values.dtype.kind in ("f", found[name].dtype.kind):
                assert found[name].tolist() == values.tolist(), columns


def test_only_a_doubtful_table_has_its_header_quoted():
    for label, header in [("z", "a,b"), ("Total", '"a","b"')]:
        put("t.csv", {"a": np.array(["x", label]), "b": np.arange(2)}, overwrite=True)
        with open("t.csv") as file:
            assert file.read() == f"{header}\nx,0\n{label},1\n"
    with pytest.warns(UserWarning, match="'Total'.*skip_footer=1.*kept"):
        assert get("t.csv")["b"].tolist() == [0, 1]
    with open("r.csv", "w") as file:  # others quote all their text, which says nothing
        file.write('"a","b"\n"x",0\n"Total",1\n')
    with pytest.raises(ooc.FormatError, match="skip_footer"):
        get("r.csv")


def test_formulas():
    cells = ["=1+1", "@SUM(A1)", "+cmd|x", " -2+3", "\t=x", "-5", "-", "a=b"]
    columns = {"=name": np.array(cells), "n": -np.arange(8.0)}
    with pytest.warns(UserWarning, match="formula.*escape_formulas"):
        put("t.csv", columns)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        put("t.csv", columns, overwrite=True, escape_formulas=False)
        assert pd.read_csv("t.csv")["=name"].tolist() == cells
        stored = put("t.csv", columns, overwrite=True, escape_formulas=True)
    inert = ["'" + cell for cell in cells[:5]] + cells[5:]
    assert pd.read_csv("t.csv").to_dict("list") == {"'=name": inert, "n": list(columns["n"])}
    assert get(stored)["=name"].tolist() == inert


def test_times_with_offsets_are_marked_as_utc():
    with open("t.csv", "w") as file:
        file.write("zoned,naive\n2024-01-01 01:00+01:00,2024-01-01 01:00\n")
    assert [c.attrs for c in open_store("t.csv").columns.values()] == [{"timezone": "UTC"}, {}]
    with open("t.csv", "w") as file:
        file.write("zoned\n02/01/2024 10:00+0100\n")
    zoned = ooc.open("t.csv", "zoned", date_format="%d/%m/%Y %H:%M%z")
    assert zoned.attrs == {"timezone": "UTC"} and zoned.item().hour == 9


def test_the_zone_of_numbers_is_an_ordinary_attribute():
    attrs = {"timezone": "local solar time"}
    assert ooc.arange(3).save("a.parquet", attrs=attrs).attrs == attrs


def test_a_zone_is_kept_or_else_named():
    times = pd.to_datetime(["2024-06-01", None, "1880-01-01"]).as_unit("ms")
    table = ooc.Table(frame := pd.DataFrame({"t": times.tz_localize("Asia/Tokyo")}))
    pd.testing.assert_frame_equal(table.save("t.bcolz").to_pandas(), frame)
    assert pa.table(table[1:]).schema.types == [pa.timestamp("ms", "Asia/Tokyo")]
    for saved in (table.save("t.csv")["t"], table["t"].save("u.csv"), ooc.open("t.csv", "t")):
        assert identical(saved.compute(), table["t"].compute())
    with open("t.csv") as file:
        assert file.read().startswith('t\n2024-06-01 00:00:00.000+09:00\n""\n1879-12-31 14:41:0')
    with pytest.warns(UserWarning, match="Asia/Tokyo.*in UTC"):
        table["t"].save("t.npy")


@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
@pytest.mark.parametrize(("value", "dtype"), [("\ud800", "U"), (2**62, "M8[s]"), (2**40, "M8[D]")])
def test_a_value_that_the_format_cannot_hold(path, value, dtype):
    with pytest.raises(ooc.FormatError, match=f"{path} cannot hold"):
        put(path, np.array([value], dtype))
    assert not os.listdir()


def test_far_years_come_back_from_csv_as_text():
    days = ["-0005-01-01", "2024-01-01"]
    stored = put("t.csv", np.array(days, "M8[D]"))
    with pytest.raises(ooc.FormatError, match=r"-0005.*dtypes"):
        get(stored)
    assert get(open_store("t.csv", dtypes=str))["value"].tolist() == days


def test_a_copy_leaves_a_fields_metadata_where_it_was():
    notes = {b"units": b"m", b"PARQUET:field_id": b"7"}
    schema = pa.schema([pa.field("a", pa.int64(), metadata=notes)])
    pq.write_table(pa.table({"a": [1]}, schema), "t.parquet")
    ooc.open("t.parquet").save("same.parquet")
    assert notes.items() <= pq.read_schema("same.parquet").field("a").metadata.items()
    other = ooc.open("same.parquet").save("other.parquet", column_attrs={"a": {"units": "km"}})
    assert other["a"].attrs == {"units": "km"}


def test_a_parquet_column_with_no_name():
    pq.write_table(pa.table({"": [1, None], "a": [3, 4]}), "t.parquet")
    assert identical(get("t.parquet"), {"Unnamed: 0": np.array([1, np.nan]), "a": np.array([3, 4])})


def test_a_level_past_the_last():
    with pytest.warns(UserWarning, match="end at 9"):
        assert get(put("t.parquet", np.arange(2), codec="zlib", level=99)).tolist() == [0, 1]


@pytest.mark.parametrize("rows", [0, 4])
def test_a_direct_copy_tells_apart_what_numpy_cannot(rows):
    columns = {
        "real": pa.array([np.nan, None, 1, np.nan]),
        "text": pa.array(["", None, "a\0", "b"], pa.large_string()),
        "shape": pa.array([b"a\0", b"a", None, b""]),
        "view": pa.array([b"a", b"", None, b"b"], pa.binary_view()),
        "kind": pa.array(["x", None, "y", "x"]).dictionary_encode(),
        "sure": pa.array([1, 2, 3, 4], pa.timestamp("ms", "UTC")),
    }
    fields = [pa.field(name, array.type, name != "sure") for name, array in columns.items()]
    pq.write_table(pa.table(columns, pa.schema(fields))[:rows], "t.parquet", row_group_size=3)
    before = pq.read_table("t.parquet")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        ooc.open("t.parquet").save("t.parquet", overwrite=True, chunklen=1)
    assert any("zero bytes" in str(warning.message) for warning in said) == bool(rows)
    after = pq.read_table("t.parquet")
    assert after.schema.equals(before.schema) and str(after.to_pydict()) == str(before.to_pydict())


def test_a_whole_copy_keeps_the_files_metadata():
    index = pd.Index(["x", "y"], name="key")
    (frame := pd.DataFrame({"n": pd.array([1, None], "Int32")}, index)).to_parquet("t.parquet")
    ooc.open("t.parquet").save("whole.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("whole.parquet"), frame)
    ooc.open("t.parquet")[["n"]].save("part.parquet")
    assert b"pandas" not in pq.read_schema("part.parquet").metadata


def test_partition_folders_are_columns():
    keys = {"year": [9, 10, None], "zip": ["01", "2", "a/b c"], "day": ["2024-01-02"] * 3}
    root = "seed=1/t.parquet"
    pq.write_to_dataset(pa.table(keys | {"v": [1, 2, 3]}), root, partition_cols=list(keys))
    open(f"{root}/_SUCCESS", "w").close()
    expected = {"v": np.array([1, 2, 3]), "year": np.array([9, 10, np.nan])}
    expected |= {"zip": np.array(keys["zip"]), "day": np.array(keys["day"], "M8[D]")}
    for pattern in (root, f"{root}/*/*/*/*.parquet"):
        table = ooc.open(pattern)
        assert identical({name: table[name].compute() for name in table}, expected)
    assert ooc.open(root, "zip").compute().tolist() == keys["zip"]
    assert ooc.open(root, columns=["day", "v"]).names == ["day", "v"]
    assert ooc.open(f"{root}/year=9").names == ["v", "zip", "day"]
    assert ooc.open(f"{root}/year=1*")["year"].compute().tolist() == [10]
    assert ooc.open(glob.glob(f"{root}/*/*/*/*")[0]).names == ["v"]
    assert ooc.verify(root).unchecked == 3
    os.mkdir(f"{root}/_delta_log")
    with pytest.raises(ooc.FormatError, match=r"_delta_log.*pattern"):
        ooc.open(root)
    assert len(ooc.open(f"{root}/**/*.parquet")) == 3
